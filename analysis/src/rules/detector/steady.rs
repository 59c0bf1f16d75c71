//! Rows that are slow in every step.

use fleetprof_common::stats;

use super::{Outlier, SlowSteps, comparison::Comparison};

/// Where most of the members seem slow, the odd ones out are the fast ones. The excess must then be this share of a step.
const LEAST_EXCESS_OF_MOST: f64 = 0.2;

/// Compares the rows that stood out from the faster half with all that did not.
pub(super) fn find(comparison: &Comparison, has_slow_steps: impl Fn(usize) -> bool) -> Vec<Outlier> {
    let calm_rows: Vec<usize> = comparison.usual_rows.iter().copied().filter(|&row| !has_slow_steps(row)).collect();
    let peers = if calm_rows.is_empty() { &comparison.usual_rows } else { &calm_rows };
    let odd = &comparison.odd_rows;
    let mut least_share = comparison.table.thresholds.least_excess;
    if 2 * odd.len() > comparison.rows.len() {
        least_share = least_share.max(LEAST_EXCESS_OF_MOST);
    }
    let excesses = odd.iter().zip(comparison.excesses(odd, peers));
    let slow = excesses.filter(|(_, excess_ns)| comparison.is_steady(excess_ns, least_share));
    let outlier = |(&row, excess_ns)| Outlier {
        row,
        steps: SlowSteps::All,
        excess_ns: stats::mean(excess_ns),
        confidence: comparison.confidence(),
    };
    slow.map(outlier).collect()
}
