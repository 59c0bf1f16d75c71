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

use fleetprof_common::{Caveat, WorkerId, caveat};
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

/// Runs every checker on the average step of the selected workers.
///
/// `peers` are the sets of workers that do the same work, such as those of one pipeline stage. Load is compared within
/// each set, or with None among all workers.
pub fn advise(selection: &Selection, peers: Option<&[Vec<WorkerId>]>) -> Result<Advice> {
    let nodes = Nodes::measure(selection, None, false)?;
    let mut checkers = BTreeMap::from([
        ("AcceleratorUtilizationChecker", Checker { reports: accelerator::check(&nodes)? }),
        ("ExpensiveOperationChecker", Checker { reports: expensive::check(&nodes) }),
        ("OperationChecker", Checker { reports: operations::check(&nodes) }),
    ]);
    let mut caveats = selection.caveats.clone();
    let reports = job::check(selection, &nodes.graph, peers, &mut caveats)?;
    // A single process gives it nothing to check, and then the answer is tfprof's own.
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
