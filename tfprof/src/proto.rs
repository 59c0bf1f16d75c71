//! A view as tfprof's result message.

use fleetprof_common::node::shape_proto;
use fleetprof_proto::{
    tensorflow::tfprof::{GraphNodeProto, MultiGraphNodeProto},
    wire::{put_header, varint_len},
};
use prost::Message;

use super::{Nodes, Row, View, metrics::Metric::*};

/// Fills the fields that both messages have.
macro_rules! with_values {
    ($message:ident, $row:expr, $($rest:tt)*) => {
        $message {
            name: $row.name.to_string(),
            exec_micros: $row.own[Micros],
            accelerator_exec_micros: $row.own[AcceleratorMicros],
            cpu_exec_micros: $row.own[CpuMicros],
            requested_bytes: $row.own[Bytes],
            peak_bytes: $row.own[PeakBytes],
            residual_bytes: $row.own[ResidualBytes],
            output_bytes: $row.own[OutputBytes],
            parameters: $row.own[Params],
            float_ops: $row.own[FloatOps],
            total_exec_micros: $row.total[Micros],
            total_accelerator_exec_micros: $row.total[AcceleratorMicros],
            total_cpu_exec_micros: $row.total[CpuMicros],
            total_requested_bytes: $row.total[Bytes],
            total_peak_bytes: $row.total[PeakBytes],
            total_residual_bytes: $row.total[ResidualBytes],
            total_output_bytes: $row.total[OutputBytes],
            total_parameters: $row.total[Params],
            total_float_ops: $row.total[FloatOps],
            children: Vec::new(),
            $($rest)*
        }
    };
}

fn graph_node(row: &Row, nodes: &Nodes) -> GraphNodeProto {
    let node = row.nodes.iter().copied();
    with_values!(GraphNodeProto, row,
        run_count: row.own[Runs],
        total_run_count: row.total[Runs],
        total_definition_count: row.total[Definitions],
        devices: node.clone().flat_map(|node| nodes.devices(node)).map(String::from).collect(),
        input_shapes: (0..).zip(node.flat_map(|node| nodes.input_shapes(node)).map(shape_proto)).collect(),
        tensor_value: row.tensor.as_ref().map(|tensor| tensor.values.clone()),
    )
}

/// Children are appended by hand: prost would recurse, and measure each subtree once for every ancestor.
pub(super) fn render(view: View, rows: &[Row], nodes: &Nodes) -> Vec<u8> {
    let encode = |row: &Row| {
        if !view.is_multi() {
            return graph_node(row, nodes).encode_to_vec();
        }
        let graph_nodes = row.nodes.iter().map(|&node| graph_node(&Row::listed(nodes, node), nodes)).collect();
        with_values!(MultiGraphNodeProto, row, graph_nodes).encode_to_vec()
    };
    let own: Vec<Vec<u8>> = rows.iter().map(encode).collect();
    // Going backwards, `below[depth]` sums the rows at that depth whose parent has not been reached.
    let (mut sizes, mut below) = (vec![0; rows.len()], vec![0; rows.len() + 1]);
    for (index, row) in rows.iter().enumerate().rev() {
        sizes[index] = own[index].len() + std::mem::take(&mut below[row.depth + 1]);
        below[row.depth] += 1 + varint_len(sizes[index] as u64) + sizes[index];
    }
    let mut out = Vec::with_capacity(sizes[0]);
    for (index, bytes) in own.iter().enumerate() {
        if index > 0 {
            put_header(&mut out, if view.is_multi() { 11 } else { 12 }, sizes[index]);
        }
        out.extend_from_slice(bytes);
    }
    out
}
