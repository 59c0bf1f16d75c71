//! tfprof's ExpensiveOperationChecker: where the time goes, by op type, by scope and by code. Its limits are tfprof's.

use super::report::Report;
use crate::{
    metrics::{Metric::*, Metrics},
    nodes::Nodes,
    options::Options,
    views::{code, op, row::Row, scope, tree::ROOT},
};

/// How many op types, scopes or callees are listed.
const TOP: usize = 3;
/// The root has depth 1, so these are the top-level scopes.
const SCOPE_DEPTH: i64 = 2;
const MIN_SCOPE_MICROS: i64 = 100;
const STACK_DEPTH: i64 = 100;
/// How many levels of callees are listed, and the time that each must take.
const CALLEE_LEVELS: usize = 4;
const MIN_CALLEE_MICROS: i64 = 1000;

pub(super) fn check(nodes: &Nodes) -> Vec<Report> {
    let mut reports = vec![top_op_types(nodes), top_scopes(nodes)];
    reports.retain(|report| !report.lines.is_empty());
    reports.extend(top_code(nodes));
    reports
}

fn top_op_types(nodes: &Nodes) -> Report {
    let rows = op::rows(nodes, &by_time(TOP as i64, 1));
    // tfprof's own guard against dividing by zero.
    let all_micros = rows[ROOT].total[Micros] as f64 + 1e-10;
    let line = |(row, place): (&Row, usize)| {
        let share = 100.0 * row.own[Micros] as f64 / all_micros;
        format!("top {place} operation type: {}, {} ({share:.2}%)", row.name, times(&row.own))
    };
    Report { lines: rows[1..].iter().zip(1..=TOP).map(line).collect() }
}

fn top_scopes(nodes: &Nodes) -> Report {
    let rows = scope::rows(nodes, &by_time(SCOPE_DEPTH, MIN_SCOPE_MICROS));
    let line = |(row, place): (&Row, usize)| format!("top {place} graph node: {}, {}", row.name, times(&row.total));
    Report { lines: rows[1..].iter().zip(1..=TOP).map(line).collect() }
}

fn top_code(nodes: &Nodes) -> Option<Report> {
    let rows = code::rows(nodes, &by_time(STACK_DEPTH, 1));
    // Library frames come in chains. The user's own code begins where the stacks first fork.
    let mut fork = ROOT;
    while let [only] = children(&rows, fork)[..] {
        fork = only;
    }
    if children(&rows, fork).is_empty() {
        return None;
    }
    let mut lines = Vec::new();
    describe_callees(&rows, fork, 0, &mut lines);
    Some(Report { lines })
}

fn describe_callees(rows: &[Row], caller: usize, level: usize, lines: &mut Vec<String>) {
    let callees = children(rows, caller);
    if callees.len() < 2 || level == CALLEE_LEVELS {
        return;
    }
    for callee in callees.into_iter().take(TOP).filter(|&callee| rows[callee].total[Micros] >= MIN_CALLEE_MICROS) {
        lines.push(format!("{}{}, {}", "  ".repeat(level), rows[callee].name, times(&rows[callee].total)));
        describe_callees(rows, callee, level + 1, lines);
    }
}

fn children(rows: &[Row], parent: usize) -> Vec<usize> {
    let below = (parent + 1..rows.len()).take_while(|&row| rows[row].depth > rows[parent].depth);
    below.filter(|&row| rows[row].depth == rows[parent].depth + 1).collect()
}

fn by_time(max_depth: i64, min_micros: i64) -> Options {
    let mut options = Options::default();
    options.order_by = Some(Micros);
    options.max_depth = max_depth;
    options.minimums[Micros] = min_micros;
    options
}

fn times(values: &Metrics) -> String {
    let [cpu, accelerator, total] = [CpuMicros, AcceleratorMicros, Micros].map(|metric| metric.format(values[metric]));
    format!("cpu: {cpu}, accelerator: {accelerator}, total: {total}")
}
