//! A view in tfprof's text layout.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use fleetprof_common::phrase::printable;

use crate::{
    metrics::{
        Metric::{self, *},
        Metrics, Unit,
    },
    nodes::Nodes,
    options::{Column, Options},
    view::View,
    views::{graph::ROOT_OP_TYPE, row::Row, scope::SCOPE_OP_TYPE},
};

/// Deeper rows give their depth as a number, or a long chain would print gigabytes of spaces.
const MAX_INDENT: usize = 500;
/// The op view pads its names to this many bytes, not characters.
const OP_NAME_BYTES: usize = 25;

pub(crate) fn render(view: View, rows: &[Row], nodes: &Nodes, options: &Options) -> String {
    let columns = columns(view, options);
    let headings = joined(columns.iter().map(|&column| heading(view, column)), " | ");
    let mut out = format!("node name | {headings}\n");
    match (view, rows) {
        (View::Op, [root, op_types @ ..]) => {
            op_types.iter().for_each(|row| put_op_row(&mut out, &columns, row, root, nodes))
        }
        _ => rows.iter().for_each(|row| put_tree_row(&mut out, view, &columns, row, nodes)),
    }
    out
}

/// The selected columns, in tfprof's fixed order.
fn columns(view: View, options: &Options) -> Vec<Column> {
    let counts = [Params, FloatOps];
    let costs = [Bytes, PeakBytes, ResidualBytes, OutputBytes, Micros, AcceleratorMicros, CpuMicros];
    let numbers = if view.groups_nodes() { [&costs[..], &counts].concat() } else { [&counts[..], &costs].concat() };
    let others = [Column::Devices, Column::OpTypes, Column::Number(Runs), Column::InputShapes];
    let is_selected = |column: &Column| {
        let is_part_of_micros = matches!(column, Column::Number(AcceleratorMicros | CpuMicros));
        options.selects(*column) || (is_part_of_micros && options.selects(Column::Number(Micros)))
    };
    numbers.into_iter().map(Column::Number).chain(others).filter(is_selected).collect()
}

fn heading(view: View, column: Column) -> &'static str {
    match column {
        Column::Number(Params) => "# parameters",
        Column::Number(FloatOps) => "# float_ops",
        Column::Number(Bytes) => "requested bytes",
        Column::Number(PeakBytes) => "peak bytes",
        Column::Number(ResidualBytes) => "residual bytes",
        Column::Number(OutputBytes) => "output bytes",
        Column::Number(Micros) => "total execution time",
        Column::Number(AcceleratorMicros) => "accelerator execution time",
        Column::Number(CpuMicros) => "cpu execution time",
        Column::Number(Runs | Definitions) if view.groups_nodes() => "op occurrence (run|defined)",
        Column::Number(Runs | Definitions) => "op count (run|defined)",
        Column::Devices => "assigned devices",
        Column::OpTypes => "op types",
        Column::InputShapes => "input shapes",
        // Values go below their row, and have no heading.
        Column::TensorValue => "",
    }
}

fn put_tree_row(out: &mut String, view: View, columns: &[Column], row: &Row, nodes: &Nodes) {
    out.extend(std::iter::repeat_n("  ", row.depth.min(MAX_INDENT)));
    if row.depth > MAX_INDENT {
        *out += &format!("[depth {}] ", row.depth);
    }
    let cell = |&column: &Column| match view {
        View::Code => code_cell(column, row, nodes),
        _ => node_cell(view, column, row, nodes),
    };
    let cells = joined(columns.iter().filter_map(cell), ", ");
    out.extend([&*printable(&row.name), " (", &*printable(&cells), ")\n"]);
    out.extend(row.tensor.as_ref().map(|tensor| tensor.text()));
}

/// As `12us/340us`.
fn own_and_total(row: &Row, metric: Metric) -> String {
    let own = if row.is_accounted { metric.format(row.own[metric]) } else { "--".into() };
    let noun = match metric {
        Params => " params",
        FloatOps => " flops",
        _ => "",
    };
    format!("{own}/{}{noun}", metric.format(row.total[metric]))
}

/// For the scope and graph views.
fn node_cell(view: View, column: Column, row: &Row, nodes: &Nodes) -> Option<String> {
    let node = row.nodes.first().copied();
    Some(match column {
        Column::Number(Params) => match node.map(|node| nodes.shape(node)).filter(|shape| !shape.is_empty()) {
            Some(shape) => format!("{}, {}", joined(shape, "x"), own_and_total(row, Params)),
            None => own_and_total(row, Params),
        },
        Column::Number(Runs) => format!("{}|{}", own_and_total(row, Runs), own_and_total(row, Definitions)),
        Column::Number(metric) => own_and_total(row, metric),
        Column::Devices => Some(nodes.placements(node?).join("|")).filter(|devices| !devices.is_empty())?,
        Column::OpTypes => match node {
            Some(node) => joined(nodes.op_types(node), "|"),
            None if view == View::Graph => ROOT_OP_TYPE.into(),
            None => SCOPE_OP_TYPE.into(),
        },
        Column::InputShapes => node.map(|node| input_shapes(nodes, node, "|")).unwrap_or_default(),
        Column::TensorValue => return None,
    })
}

fn code_cell(column: Column, row: &Row, nodes: &Nodes) -> Option<String> {
    match column {
        Column::Number(Runs) => Some("occurrence N/A in code view".into()),
        Column::Number(metric) => Some(own_and_total(row, metric)),
        Column::Devices => (!row.nodes.is_empty()).then(|| all_devices(row, nodes)),
        Column::OpTypes => Some(all_op_types(row, nodes)),
        Column::InputShapes => Some("input_shapes N/A in code view".into()),
        Column::TensorValue => None,
    }
}

fn put_op_row(out: &mut String, columns: &[Column], row: &Row, root: &Row, nodes: &Nodes) {
    let cell = |&column: &Column| match column {
        Column::Number(Runs) => Some(format!("{:>10}", format!("{}|{}", row.own[Runs], row.nodes.len()))),
        Column::Number(metric) => Some(format!("{:>30}", value_and_shares(row, root, metric))),
        Column::Devices => Some(all_devices(row, nodes)),
        Column::OpTypes => Some(all_op_types(row, nodes)),
        Column::InputShapes | Column::TensorValue => None,
    };
    let cells = joined(columns.iter().filter_map(cell), ", ");
    let name = printable(&row.name);
    let padding = " ".repeat(OP_NAME_BYTES.saturating_sub(name.len()));
    out.extend([&*name, &padding, &*printable(&cells), "\n"]);
    if columns.contains(&Column::InputShapes) {
        out.extend(["\n", &shape_groups(row, nodes), "\n\n"]);
    }
}

/// An op type's value, the share of it and all later rows, and its own share.
fn value_and_shares(row: &Row, root: &Row, metric: Metric) -> String {
    // tfprof prints both shares as 0 for an op type with no bytes of its own, whatever the later rows have.
    let has_share = if metric.unit() == Unit::Bytes { row.own[metric] > 0 } else { row.total[metric] > 0 };
    let share = |value: i64| if has_share { 100.0 * value as f64 / root.total[metric] as f64 } else { 0.0 };
    let noun = match metric {
        Params => " params",
        FloatOps => " float_ops",
        _ => "",
    };
    let value = metric.format(row.own[metric]);
    format!("{value}{noun} ({:.2}%, {:.2}%)", share(row.total[metric]), share(row.own[metric]))
}

fn all_devices(row: &Row, nodes: &Nodes) -> String {
    let mut devices = BTreeSet::new();
    for &node in &row.nodes {
        let placements = nodes.placements(node);
        // tfprof lists an empty name for a node that never ran.
        if placements.is_empty() {
            devices.insert("");
        }
        devices.extend(placements);
    }
    joined(devices, "|")
}

fn all_op_types(row: &Row, nodes: &Nodes) -> String {
    joined(row.nodes.iter().flat_map(|&node| nodes.op_types(node)).collect::<BTreeSet<_>>(), "|")
}

/// An op type's nodes by their input shapes, most runs first.
fn shape_groups(row: &Row, nodes: &Nodes) -> String {
    let mut groups: BTreeMap<String, Metrics> = BTreeMap::new();
    for &node in &row.nodes {
        *groups.entry(input_shapes(nodes, node, ",\t")).or_default() += nodes.values[node];
    }
    let mut groups = Vec::from_iter(groups);
    groups.sort_by_key(|(_, sums)| Reverse(sums[Runs]));
    let line = |(shapes, sums): (String, Metrics)| {
        let time = Micros.format(sums[Micros]);
        format!("input_type: {shapes}\t(run*{}|defined*{})\texec_time: {time}", sums[Runs], sums[Definitions])
    };
    joined(groups.into_iter().map(line), "\n")
}

fn input_shapes(nodes: &Nodes, node: usize, separator: &str) -> String {
    let describe = |(input, shape): (usize, &[i64])| match shape {
        [] => format!("{input}:unknown"),
        _ => format!("{input}:{}", joined(shape, "x")),
    };
    joined(nodes.input_shapes(node).enumerate().map(describe), separator)
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}
