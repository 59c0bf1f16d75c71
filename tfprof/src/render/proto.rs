//! A view as tfprof's result message.

use fleetprof_proto::{
    tensorflow::tfprof::{GraphNodeProto, MultiGraphNodeProto},
    wire::{put_header, varint_len},
};
use fleetprof_vocabulary::node::shape_proto;
use prost::Message;

use crate::{metrics::Metric::*, nodes::Nodes, view::View, views::row::Row};

/// The number of the field `children` in `GraphNodeProto`, and in `MultiGraphNodeProto`. Each takes one byte.
const NODE_CHILDREN: u32 = 12;
const GROUP_CHILDREN: u32 = 11;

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

fn node_message(row: &Row, nodes: &Nodes) -> GraphNodeProto {
    let placements = row.nodes.iter().flat_map(|&node| nodes.placements(node));
    let input_shapes = row.nodes.iter().flat_map(|&node| nodes.input_shapes(node));
    with_values!(GraphNodeProto, row,
        run_count: row.own[Runs],
        total_run_count: row.total[Runs],
        total_definition_count: row.total[Definitions],
        devices: placements.map(String::from).collect(),
        input_shapes: (0..).zip(input_shapes.map(shape_proto)).collect(),
        tensor_value: row.tensor.as_ref().map(|tensor| tensor.values.clone()),
    )
}

fn group_message(row: &Row, nodes: &Nodes) -> MultiGraphNodeProto {
    let graph_nodes = row.nodes.iter().map(|&node| node_message(&Row::listed(nodes, node), nodes)).collect();
    with_values!(MultiGraphNodeProto, row, graph_nodes)
}

/// prost encodes each row, and this nests them: prost would recurse, and measure a subtree once for every ancestor.
pub(crate) fn render(view: View, rows: &[Row], nodes: &Nodes) -> Vec<u8> {
    let encode = |row: &Row| match view.groups_nodes() {
        true => group_message(row, nodes).encode_to_vec(),
        false => node_message(row, nodes).encode_to_vec(),
    };
    let encoded: Vec<Vec<u8>> = rows.iter().map(encode).collect();

    // Going backwards, `waiting_bytes[depth]` sums the rows at that depth whose parent has yet to come.
    let mut subtree_bytes = vec![0; rows.len()];
    let mut waiting_bytes = vec![0; rows.len() + 1];
    for (index, row) in rows.iter().enumerate().rev() {
        let bytes = encoded[index].len() + std::mem::take(&mut waiting_bytes[row.depth + 1]);
        subtree_bytes[index] = bytes;
        waiting_bytes[row.depth] += 1 + varint_len(bytes as u64) + bytes;
    }

    let children_field = if view.groups_nodes() { GROUP_CHILDREN } else { NODE_CHILDREN };
    let mut out = Vec::with_capacity(subtree_bytes[0]);
    for (index, own) in encoded.iter().enumerate() {
        if index > 0 {
            put_header(&mut out, children_field, subtree_bytes[index]);
        }
        out.extend_from_slice(own);
    }
    out
}
