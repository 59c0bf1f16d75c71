//! tfprof's OperationChecker: ops that have a faster form. The sentences are tfprof's, because programs match on them.

use fleetprof_proto::tensorflow::attr_value::Value;
use fleetprof_vocabulary::node;

use super::report::Report;
use crate::nodes::Nodes;

pub(super) fn check(nodes: &Nodes) -> Vec<Report> {
    let mut reports = Vec::new();
    if has_only_unfused_batch_norms(nodes) {
        reports.push(Report::line("Maybe use faster FusedBatchNorm instead of BatchNorm"));
    }
    if nodes.all().any(|node| is_nhwc_on_gpu(nodes, node)) {
        reports.push(Report::line("Found operation using NHWC data_format on GPU. Maybe NCHW is faster."));
    }
    reports
}

fn has_only_unfused_batch_norms(nodes: &Nodes) -> bool {
    let is_fused = |node: usize| nodes.op_types(node).any(|op_type| op_type == "FusedBatchNorm");
    nodes.all().any(|node| nodes.name(node).contains("BatchNorm")) && !nodes.all().any(is_fused)
}

fn is_nhwc_on_gpu(nodes: &Nodes, node: usize) -> bool {
    let data_format = node::attr(nodes.graph.nodes[node].definition, "data_format");
    matches!(data_format, Some(Value::S(format)) if format == b"NHWC")
        && nodes.placements(node).iter().any(|placement| placement.contains("gpu"))
}
