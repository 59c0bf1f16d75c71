//! The advisor: tfprof's three checkers, and one for the job as a whole.

mod accelerator;
mod balance;
mod expensive;
mod job;
mod load;
mod operations;
mod report;
mod traffic;

use std::{collections::BTreeMap, fmt};

pub use balance::{Balance, Diagnosed, DiagnosedFinding};
use fleetprof_common::{Caveat, caveat};
use fleetprof_files::Result;
use fleetprof_proto::tensorflow::tfprof::{AdviceProto, advice_proto};
use fleetprof_store::Selection;
use prost::Message;
use report::Report;
use serde::Serialize;

use crate::nodes::Nodes;

/// Its `Display` is tfprof's text.
#[derive(Debug, Clone, Serialize)]
pub struct Advice {
    /// By name.
    checkers: BTreeMap<&'static str, Checker>,
    /// The selection's, and then the advisor's own.
    #[serde(serialize_with = "caveat::as_sentences")]
    pub caveats: Vec<Caveat>,
}

#[derive(Debug, Clone, Serialize)]
struct Checker {
    reports: Vec<Report>,
}

/// Runs every checker on the average step of the selected workers. `diagnosed` is None for a lone `profile.pb`.
pub fn advise(selection: &Selection, diagnosed: Option<&Diagnosed>) -> Result<Advice> {
    let nodes = Nodes::measure(selection, None, false)?;
    let mut checkers = BTreeMap::from([
        ("AcceleratorUtilizationChecker", Checker { reports: accelerator::check(&nodes)? }),
        ("ExpensiveOperationChecker", Checker { reports: expensive::check(&nodes) }),
        ("OperationChecker", Checker { reports: operations::check(&nodes) }),
    ]);
    let mut caveats = selection.caveats.clone();
    let reports = job::check(selection, &nodes.graph, diagnosed, &mut caveats)?;
    // If it has nothing to say of a single process, the answer is tfprof's own.
    if !reports.is_empty() {
        checkers.insert("JobChecker", Checker { reports });
    }
    Ok(Advice { checkers, caveats })
}

impl Advice {
    /// An encoded `AdviceProto`.
    pub fn proto(&self) -> Vec<u8> {
        let mut message = AdviceProto::default();
        for (name, checker) in &self.checkers {
            let reports = checker.reports.iter().map(Report::joined).collect();
            message.checkers.insert(name.to_string(), advice_proto::Checker { reports });
        }
        message.encode_to_vec()
    }
}

impl fmt::Display for Advice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        for (name, checker) in &self.checkers {
            writeln!(out, "\n{name}:")?;
            for report in &checker.reports {
                writeln!(out, "{}", report.printable())?;
            }
        }
        Ok(())
    }
}
