//! tfprof's OperationChecker: ops that have a faster form. The sentences are tfprof's, because programs match on them.
//!
//! They recommend TensorFlow's ops and attributes, so the nodes of other frameworks are passed over.

use fleetprof_proto::tensorflow::attr_value::Value;
use fleetprof_vocabulary::{node, tensorflow};

use super::report::Report;
use crate::nodes::Nodes;

pub(super) fn check(nodes: &Nodes) -> Vec<Report> {
    let own: Vec<usize> = nodes.all().filter(|&node| is_tensorflows(nodes, node)).collect();
    let mut reports = Vec::new();
    if has_only_unfused_batch_norms(nodes, &own) {
        reports.push(Report::line("Maybe use faster FusedBatchNorm instead of BatchNorm"));
    }
    if own.iter().any(|&node| is_nhwc_on_gpu(nodes, node)) {
        reports.push(Report::line("Found operation using NHWC data_format on GPU. Maybe NCHW is faster."));
    }
    reports
}

fn is_tensorflows(nodes: &Nodes, node: usize) -> bool {
    let mut members = nodes.graph.nodes[node].members.iter();
    members.any(|member| tensorflow::may_be_framework(&nodes.graph.profile().info(member.worker).framework))
}

fn has_only_unfused_batch_norms(nodes: &Nodes, among: &[usize]) -> bool {
    let is_fused = |&node: &usize| nodes.op_types(node).any(|op_type| op_type == "FusedBatchNorm");
    among.iter().any(|&node| nodes.name(node).contains("BatchNorm")) && !among.iter().any(is_fused)
}

fn is_nhwc_on_gpu(nodes: &Nodes, node: usize) -> bool {
    let data_format = node::attr(nodes.graph.nodes[node].definition, "data_format");
    matches!(data_format, Some(Value::S(format)) if format == b"NHWC")
        && nodes.placements(node).iter().any(|placement| placement.contains("gpu"))
}
