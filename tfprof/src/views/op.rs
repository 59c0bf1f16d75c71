//! The op view: one row for each op type. The rows form a chain, so a row's total is its own value and that of all
//! later rows.

use std::collections::BTreeMap;

use super::row::Row;
use crate::{metrics::Metrics, nodes::Nodes, options::Options, view::View};

pub(crate) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    let mut all = op_types(nodes, options);
    all.sort_by(|a, b| a.compare(b, View::Op, options));
    let mut root = Row { total: fill_totals(&mut all), ..Row::root() };

    let is_before_start = |row: &Row| !options.start_names.is_empty() && !options.start_names.matches(&row.name);
    let window = all.into_iter().skip_while(is_before_start).take_while(|row| !options.trim_names.matches(&row.name));
    let mut shown = Vec::new();
    for (row, place) in window.zip(0..=options.max_depth) {
        if row.is_shown(View::Op, place, options) {
            shown.push(Row { depth: shown.len() + 1, ..row });
        }
    }
    if options.account_displayed_only {
        root.total = fill_totals(&mut shown);
    }
    shown.insert(0, root);
    shown
}

/// In name order, and each with only its own values as its total.
fn op_types<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    let mut by_op: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for node in nodes.all().filter(|&node| nodes.is_accounted(node, &options.account_types)) {
        by_op.entry(nodes.op(node)).or_default().push(node);
    }
    let row = |(op, members): (&'a str, Vec<usize>)| {
        let own = members.iter().map(|&node| nodes.values[node]).sum();
        Row { name: op.into(), is_accounted: true, own, total: own, nodes: members, ..Row::default() }
    };
    by_op.into_iter().map(row).collect()
}

/// Returns the total of all.
fn fill_totals(rows: &mut [Row]) -> Metrics {
    let mut total = Metrics::default();
    for row in rows.iter_mut().rev() {
        total += row.own;
        row.total = total;
    }
    total
}
