//! The advisor: tfprof's three checkers, and one for the job as a whole.

mod accelerator;
mod expensive;
mod job;

use std::collections::BTreeMap;

use fleetprof_common::{node, phrase::printable};
use fleetprof_proto::tensorflow::{
    attr_value::Value,
    tfprof::{AdviceProto, advice_proto::Checker},
};
use prost::Message;
use serde_json::json;

use super::Nodes;
use crate::{Format, QueryError, query::json_line, selection::Selection};

/// One finding of a checker. Its lines are kept apart, so that the text can tell them from a line break in a name.
struct Report(Vec<String>);

impl From<String> for Report {
    fn from(line: String) -> Self {
        Self(vec![line])
    }
}

impl Report {
    fn joined(reports: Vec<Self>) -> Vec<String> {
        reports.into_iter().map(|report| report.0.join("\n")).collect()
    }

    fn text(&self) -> String {
        self.0.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n") + "\n"
    }
}

pub(crate) fn answer(selection: &mut Selection, format: Format) -> Result<Vec<u8>, QueryError> {
    let nodes = Nodes::measure(selection, None, false)?;
    let mut checkers = BTreeMap::from([
        ("AcceleratorUtilizationChecker", accelerator::check(&nodes)?.into_iter().map(Report::from).collect()),
        ("ExpensiveOperationChecker", expensive::check(&nodes)),
        ("OperationChecker", check_operations(&nodes)),
    ]);
    // It runs only on a distributed job, as a single process has nothing for it to check.
    checkers.extend(
        Some(job::check(selection)?).filter(|reports| !reports.is_empty()).map(|reports| ("JobChecker", reports)),
    );
    Ok(match format {
        Format::Json => {
            let checkers: serde_json::Map<_, _> = checkers
                .into_iter()
                .map(|(name, reports)| (name.into(), json!({"reports": Report::joined(reports)})))
                .collect();
            json_line(json!({"checkers": checkers}), &selection.caveats)
        }
        Format::Proto => AdviceProto {
            checkers: checkers
                .into_iter()
                .map(|(name, reports)| (name.into(), Checker { reports: Report::joined(reports) }))
                .collect(),
        }
        .encode_to_vec(),
        Format::Text => {
            let section = |(name, reports): (&str, Vec<Report>)| {
                format!("\n{name}:\n{}", reports.iter().map(Report::text).collect::<String>())
            };
            checkers.into_iter().map(section).collect::<String>().into_bytes()
        }
    })
}

/// The two sentences are tfprof's, because programs match on them.
fn check_operations(nodes: &Nodes) -> Vec<Report> {
    let all = || 0..nodes.len();
    let unfused = all().any(|node| nodes.name(node).contains("BatchNorm"))
        && !all().any(|node| nodes.op_types(node).any(|kind| kind == "FusedBatchNorm"));
    let is_nhwc =
        |node: usize| node::attr(nodes.graph.nodes[node].definition, "data_format") == Some(Value::S(b"NHWC".into()));
    let nhwc_on_gpu =
        all().any(|node| is_nhwc(node) && nodes.devices(node).iter().any(|device| device.contains("gpu")));
    let reports = [
        (unfused, "Maybe use faster FusedBatchNorm instead of BatchNorm"),
        (nhwc_on_gpu, "Found operation using NHWC data_format on GPU. Maybe NCHW is faster."),
    ];
    reports.into_iter().filter(|(holds, _)| *holds).map(|(_, report)| report.to_string().into()).collect()
}
