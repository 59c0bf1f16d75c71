//! The op view: one row for each op type. A row's total is its own value and that of all later rows.

use std::collections::BTreeMap;

use super::{Nodes, Options, ROOT, Row, View, metrics::Metrics};

/// Returns the total of all.
fn accumulate(rows: &mut [Row]) -> Metrics {
    let mut total = Metrics::default();
    for row in rows.iter_mut().rev() {
        total += row.own;
        row.total = total;
    }
    total
}

pub(super) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    let mut by_op: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for node in (0..nodes.len()).filter(|&node| nodes.is_accounted(node, &options.account_types)) {
        by_op.entry(nodes.op(node)).or_default().push(node);
    }
    let row = |(op, members): (&'a str, Vec<usize>)| {
        let own = members.iter().map(|&node| nodes.values[node]).sum();
        Row { name: op.into(), accounted: true, own, total: own, nodes: members, ..Row::default() }
    };
    let mut rows: Vec<Row> = by_op.into_iter().map(row).collect();
    rows.sort_by(|a, b| options.order(View::Op, a, b));
    let mut root = Row { name: ROOT.into(), total: accumulate(&mut rows), ..Row::default() };

    let started =
        rows.into_iter().skip_while(|row| !options.start_names.is_empty() && !options.start_names.matches(&row.name));
    let window = started.take_while(|row| !options.trim_names.matches(&row.name)).zip(0..=options.max_depth);
    let shown = window.filter(|(row, depth)| options.shows(View::Op, row, *depth));
    let mut shown: Vec<Row> = shown.zip(1..).map(|((row, _), depth)| Row { depth, ..row }).collect();
    if options.displayed_only {
        root.total = accumulate(&mut shown);
    }
    shown.insert(0, root);
    shown
}
