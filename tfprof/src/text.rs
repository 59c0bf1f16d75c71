//! A view in tfprof's text layout.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt::Write,
};

use fleetprof_common::phrase::printable;

use super::{
    GRAPH_PARENT, Nodes, Options, Row, SCOPE_PARENT, View,
    metrics::Metric::{self, *},
};

/// Deeper rows give their depth as a number, or a long chain would print gigabytes of spaces.
const MAX_INDENT: usize = 500;

#[derive(Clone, Copy, PartialEq)]
enum Column {
    Number(Metric),
    Devices,
    OpTypes,
    Occurrence,
    InputShapes,
}

/// The selected columns with their headings, in tfprof's fixed order.
fn columns(view: View, options: &Options) -> Vec<(Column, &'static str)> {
    let counts = [("params", Params, "# parameters"), ("float_ops", FloatOps, "# float_ops")];
    let costs = [
        ("bytes", Bytes, "requested bytes"),
        ("peak_bytes", PeakBytes, "peak bytes"),
        ("residual_bytes", ResidualBytes, "residual bytes"),
        ("output_bytes", OutputBytes, "output bytes"),
        ("micros", Micros, "total execution time"),
        ("accelerator_micros", AcceleratorMicros, "accelerator execution time"),
        ("cpu_micros", CpuMicros, "cpu execution time"),
    ];
    let numbers = if view.is_multi() { [&costs[..], &counts].concat() } else { [&counts[..], &costs].concat() };
    let others = [
        ("device", Column::Devices, "assigned devices"),
        ("op_types", Column::OpTypes, "op types"),
        (
            "occurrence",
            Column::Occurrence,
            if view.is_multi() { "op occurrence (run|defined)" } else { "op count (run|defined)" },
        ),
        ("input_shapes", Column::InputShapes, "input shapes"),
    ];
    let all = numbers.into_iter().map(|(name, metric, heading)| (name, Column::Number(metric), heading)).chain(others);
    let selected =
        all.filter(|(name, ..)| options.selects(name) || (name.ends_with("_micros") && options.selects("micros")));
    selected.map(|(_, column, heading)| (column, heading)).collect()
}

fn joined<T: ToString>(items: impl IntoIterator<Item = T>, separator: &str) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(separator)
}

fn input_shapes(nodes: &Nodes, node: usize, separator: &str) -> String {
    let shape = |shape: &[i64]| if shape.is_empty() { "unknown".into() } else { joined(shape, "x") };
    joined(nodes.input_shapes(node).enumerate().map(|(input, sizes)| format!("{input}:{}", shape(sizes))), separator)
}

pub(super) fn render(view: View, rows: &[Row], nodes: &Nodes, options: &Options) -> String {
    let (columns, headings): (Vec<Column>, Vec<&str>) = columns(view, options).into_iter().unzip();
    let mut out = format!("node name | {}\n", headings.join(" | "));
    for row in &rows[usize::from(view == View::Op)..] {
        let _ = if view == View::Op {
            let cells = joined(columns.iter().filter_map(|&column| op_cell(column, row, &rows[0], nodes)), ", ");
            let name = printable(&row.name);
            let shapes = if columns.contains(&Column::InputShapes) {
                format!("\n{}\n\n", shape_groups(row, nodes))
            } else {
                String::new()
            };
            // tfprof pads by bytes.
            write!(out, "{name}{}{}\n{shapes}", " ".repeat(25usize.saturating_sub(name.len())), printable(&cells))
        } else {
            let cells = joined(columns.iter().filter_map(|&column| tree_cell(view, column, row, nodes)), ", ");
            let depth = if row.depth > MAX_INDENT { format!("[depth {}] ", row.depth) } else { String::new() };
            let (indent, values) =
                ("  ".repeat(row.depth.min(MAX_INDENT)), row.tensor.as_ref().map(|tensor| tensor.text()));
            write!(
                out,
                "{indent}{depth}{} ({})\n{}",
                printable(&row.name),
                printable(&cells),
                values.unwrap_or_default()
            )
        };
    }
    out
}

fn tree_cell(view: View, column: Column, row: &Row, nodes: &Nodes) -> Option<String> {
    let node = row.nodes.first().copied().filter(|_| view != View::Code);
    let pair = |metric: Metric| {
        let own = if row.accounted { metric.format(row.own[metric]) } else { "--".into() };
        format!("{own}/{}", metric.format(row.total[metric]))
    };
    Some(match column {
        Column::Number(Params) => {
            let shape = node.map(|node| nodes.shape(node)).filter(|shape| !shape.is_empty());
            format!("{}{} params", shape.map_or(String::new(), |shape| joined(shape, "x") + ", "), pair(Params))
        }
        Column::Number(FloatOps) => pair(FloatOps) + " flops",
        Column::Number(metric) => pair(metric),
        Column::Devices if view == View::Code && row.nodes.is_empty() => return None,
        Column::Devices | Column::OpTypes if view == View::Code => op_cell(column, row, row, nodes)?,
        Column::Occurrence if view == View::Code => "occurrence N/A in code view".into(),
        Column::InputShapes if view == View::Code => "input_shapes N/A in code view".into(),
        Column::OpTypes if view == View::Graph && node.is_none() => GRAPH_PARENT.into(),
        Column::Devices => Some(nodes.devices(node?).join("|")).filter(|devices| !devices.is_empty())?,
        Column::OpTypes => node.map_or(SCOPE_PARENT.into(), |node| joined(nodes.op_types(node), "|")),
        Column::Occurrence => format!("{}|{}", pair(Runs), pair(Definitions)),
        Column::InputShapes => node.map_or(String::new(), |node| input_shapes(nodes, node, "|")),
    })
}

fn op_cell(column: Column, row: &Row, root: &Row, nodes: &Nodes) -> Option<String> {
    let members = || row.nodes.iter().copied();
    Some(match column {
        Column::Number(metric) => {
            let is_memory = metric.unit() == "bytes";
            let has_share = if is_memory { row.own[metric] > 0 } else { row.total[metric] > 0 };
            let share = |value: i64| if has_share { 100.0 * value as f64 / root.total[metric] as f64 } else { 0.0 };
            let unit = match metric {
                Params => " params",
                FloatOps => " float_ops",
                _ => "",
            };
            let value = metric.format(row.own[metric]);
            format!(
                "{:>30}",
                format!("{value}{unit} ({:.2}%, {:.2}%)", share(row.total[metric]), share(row.own[metric]))
            )
        }
        Column::Devices => {
            // A node that never ran adds an empty name.
            let devices =
                members().flat_map(|node| Some(nodes.devices(node)).filter(|all| !all.is_empty()).unwrap_or(vec![""]));
            joined(devices.collect::<BTreeSet<_>>(), "|")
        }
        Column::OpTypes => joined(members().flat_map(|node| nodes.op_types(node)).collect::<BTreeSet<_>>(), "|"),
        Column::Occurrence => format!("{:>10}", format!("{}|{}", row.own[Runs], row.nodes.len())),
        Column::InputShapes => return None,
    })
}

/// An op type's nodes by their input shapes, most runs first.
fn shape_groups(row: &Row, nodes: &Nodes) -> String {
    let mut groups = BTreeMap::<String, super::Metrics>::new();
    row.nodes
        .iter()
        .for_each(|&node| *groups.entry(input_shapes(nodes, node, ",\t")).or_default() += nodes.values[node]);
    let mut groups: Vec<_> = groups.into_iter().collect();
    groups.sort_by_key(|(_, sums)| std::cmp::Reverse(sums[Runs]));
    let line = |(shapes, sums): (String, super::Metrics)| {
        format!(
            "input_type: {shapes}\t(run*{}|defined*{})\texec_time: {}",
            sums[Runs],
            sums[Definitions],
            Micros.format(sums[Micros])
        )
    };
    joined(groups.into_iter().map(line), "\n")
}
