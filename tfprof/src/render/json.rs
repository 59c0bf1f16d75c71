//! A view as JSON, with the field names of tfprof's result messages.

use fleetprof_common::{Caveat, caveat};
use serde::Serialize;

use crate::{checkpoint::Tensor, metrics::Metric::*, nodes::Nodes, view::View, views::row::Row};

/// A row without its `children`.
#[derive(Serialize)]
struct JsonRow<'a> {
    name: &'a str,
    exec_micros: i64,
    total_exec_micros: i64,
    accelerator_exec_micros: i64,
    total_accelerator_exec_micros: i64,
    cpu_exec_micros: i64,
    total_cpu_exec_micros: i64,
    requested_bytes: i64,
    total_requested_bytes: i64,
    peak_bytes: i64,
    total_peak_bytes: i64,
    residual_bytes: i64,
    total_residual_bytes: i64,
    output_bytes: i64,
    total_output_bytes: i64,
    parameters: i64,
    total_parameters: i64,
    float_ops: i64,
    total_float_ops: i64,
    run_count: i64,
    total_run_count: i64,
    total_definition_count: i64,
    #[serde(flatten)]
    subject: Subject<'a>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Subject<'a> {
    /// In the scope and graph views.
    Node {
        devices: Vec<&'a str>,
        /// Null for an unknown shape.
        input_shapes: Vec<Option<&'a [i64]>>,
        #[serde(skip_serializing_if = "Option::is_none")]
        tensor_value: Option<TensorValue<'a>>,
    },
    /// In the op and code views.
    Group { graph_nodes: Vec<JsonRow<'a>> },
}

#[derive(Serialize)]
struct TensorValue<'a> {
    dtype: &'static str,
    value_double: &'a [f64],
    value_int64: &'a [i64],
    value_str: &'a [String],
}

impl<'a> JsonRow<'a> {
    fn new(name: &'a str, row: &Row, subject: Subject<'a>) -> Self {
        let Row { own, total, .. } = row;
        Self {
            name,
            exec_micros: own[Micros],
            total_exec_micros: total[Micros],
            accelerator_exec_micros: own[AcceleratorMicros],
            total_accelerator_exec_micros: total[AcceleratorMicros],
            cpu_exec_micros: own[CpuMicros],
            total_cpu_exec_micros: total[CpuMicros],
            requested_bytes: own[Bytes],
            total_requested_bytes: total[Bytes],
            peak_bytes: own[PeakBytes],
            total_peak_bytes: total[PeakBytes],
            residual_bytes: own[ResidualBytes],
            total_residual_bytes: total[ResidualBytes],
            output_bytes: own[OutputBytes],
            total_output_bytes: total[OutputBytes],
            parameters: own[Params],
            total_parameters: total[Params],
            float_ops: own[FloatOps],
            total_float_ops: total[FloatOps],
            run_count: own[Runs],
            total_run_count: total[Runs],
            total_definition_count: total[Definitions],
            subject,
        }
    }
}

impl<'a> Subject<'a> {
    /// `node` is empty for a scope that is no node.
    fn node(nodes: &'a Nodes, node: &[usize], tensor: Option<&'a Tensor>) -> Self {
        let shapes = node.iter().flat_map(|&node| nodes.input_shapes(node));
        Self::Node {
            devices: node.iter().flat_map(|&node| nodes.placements(node)).collect(),
            input_shapes: shapes.map(|shape| (!shape.is_empty()).then_some(shape)).collect(),
            tensor_value: tensor.map(|Tensor { values, .. }| TensorValue {
                dtype: values.dtype().as_str_name(),
                value_double: &values.value_double,
                value_int64: &values.value_int64,
                value_str: &values.value_str,
            }),
        }
    }

    fn group(nodes: &'a Nodes, members: &[usize]) -> Self {
        let listed =
            |&node: &usize| JsonRow::new(nodes.name(node), &Row::listed(nodes, node), Self::node(nodes, &[node], None));
        Self::Group { graph_nodes: members.iter().map(listed).collect() }
    }
}

/// serde writes each row, and this loop nests them: serde would recurse, and a view can be deeper than the stack.
pub(crate) fn render(view: View, rows: &[Row], nodes: &Nodes, caveats: &[Caveat]) -> Vec<u8> {
    let mut out = Vec::new();
    // How many rows still have their list of children open.
    let mut open_rows = 0;
    for row in rows {
        // The op view's rows are all children of the root. As a chain they would pass most parsers' nesting limit.
        let depth = if view == View::Op { row.depth.min(1) } else { row.depth };
        if open_rows > depth {
            out.extend(b"]}".repeat(open_rows - depth));
            out.push(b',');
        }
        let subject = match view.groups_nodes() {
            true => Subject::group(nodes, &row.nodes),
            false => Subject::node(nodes, &row.nodes, row.tensor.as_deref()),
        };
        put(&mut out, &JsonRow::new(&row.name, row, subject));
        // The closing brace makes way for one more key.
        out.pop();
        out.extend(br#","children":["#);
        open_rows = depth + 1;
    }
    out.extend(b"]}".repeat(open_rows - 1));
    out.extend(br#"],"caveats":"#);
    put(&mut out, &caveat::sentences(caveats));
    out.extend(b"}\n");
    out
}

fn put(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("numbers, strings and lists can be written to memory");
}
