//! Where the time goes: by op type, by scope and by code.

use super::Report;
use crate::tfprof::{
    Nodes, Options, Row, code,
    metrics::{Metric::*, Metrics},
    op, scope,
};

fn by_time(max_depth: &str, min_micros: &str) -> Options {
    let mut options = Options::default();
    for (name, value) in [("max_depth", max_depth), ("min_micros", min_micros), ("order_by", "micros")] {
        options.set(name, value).expect("these options are valid");
    }
    options
}

fn times(values: &Metrics) -> String {
    let [cpu, accelerator, total] = [CpuMicros, AcceleratorMicros, Micros].map(|metric| metric.format(values[metric]));
    format!("cpu: {cpu}, accelerator: {accelerator}, total: {total}")
}

fn children(rows: &[Row], parent: usize) -> Vec<usize> {
    let below = (parent + 1..rows.len()).take_while(|&row| rows[row].depth > rows[parent].depth);
    below.filter(|&row| rows[row].depth == rows[parent].depth + 1).collect()
}

pub(super) fn check(nodes: &Nodes) -> Vec<Report> {
    let ops = op::rows(nodes, &by_time("3", "1"));
    let top_ops = ops[1..].iter().zip(1..=3).map(|(row, place)| {
        let share = 100.0 * row.own[Micros] as f64 / (ops[0].total[Micros] as f64 + 1e-10);
        format!("top {place} operation type: {}, {} ({share:.2}%)", row.name, times(&row.own))
    });
    let scopes = scope::rows(nodes, &by_time("2", "100"));
    let top_scopes = scopes[1..]
        .iter()
        .zip(1..=3)
        .map(|(row, place)| format!("top {place} graph node: {}, {}", row.name, times(&row.total)));
    let mut reports = vec![Report(top_ops.collect()), Report(top_scopes.collect())];
    reports.retain(|report| !report.0.is_empty());

    // Library frames come in chains. The user's own code begins where the stacks first fork.
    let (frames, mut fork) = (code::rows(nodes, &by_time("100", "1")), 0);
    while let [only] = children(&frames, fork)[..] {
        fork = only;
    }
    if !children(&frames, fork).is_empty() {
        let mut lines = Vec::new();
        describe_forks(&frames, fork, 0, &mut lines);
        reports.push(Report(lines));
    }
    reports
}

fn describe_forks(rows: &[Row], parent: usize, level: usize, lines: &mut Vec<String>) {
    let children = children(rows, parent);
    if children.len() > 1 && level < 4 {
        for child in children.into_iter().take(3).filter(|&child| rows[child].total[Micros] >= 1000) {
            lines.push(format!("{}{}, {}", "  ".repeat(level), rows[child].name, times(&rows[child].total)));
            describe_forks(rows, child, level + 1, lines);
        }
    }
}
