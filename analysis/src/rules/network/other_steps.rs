//! Steps in which a group's bus bandwidth is far below what it has in others.

use std::collections::BTreeMap;

use fleetprof_common::stats;

use super::{
    slowness::{SlowTransfer, Slowness, Yardstick, is_telling},
    transfers::{GroupTransfers, Transfer},
};

/// A transfer is slow if it takes this many times as long as the slowest of a good step. One transfer varies more than
/// a group's median does, so this is above the factor between groups.
const SLOW_FACTOR: f64 = 3.0;
/// The quantile of the steps that stands for the good ones.
const GOOD_QUANTILE: f64 = 0.25;
/// A group's slow transfers in one step must lose this share of a step together.
const LEAST_LOSS: f64 = 0.1;
/// It takes this many steps to know which are the usual ones, unless this many transfers of one step are slow.
const LEAST_SAMPLES: usize = 3;

fn is_slow(ns: f64, expected_ns: f64) -> bool {
    ns > SLOW_FACTOR * expected_ns
}

/// Whether a group's slow transfers in one step are more than noise.
fn is_slow_step(slow_transfers: usize, lost_share: f64, steps: usize) -> bool {
    lost_share >= LEAST_LOSS && steps.max(slow_transfers) >= LEAST_SAMPLES
}

/// `series` is in the order of its steps. Calls of one size may differ within a step, by what runs beside them, so each
/// step counts with its slowest.
fn good_ns_per_amount(series: &[&Transfer]) -> f64 {
    let steps = series.chunk_by(|a, b| a.step == b.step);
    let slowest = steps.map(|in_step| stats::most(in_step.iter().map(|transfer| transfer.ns_per_amount())));
    stats::quantile(slowest.filter(|&it| it > 0.0), GOOD_QUANTILE)
}

fn slow_transfers<'a>(group: &'a GroupTransfers<'a>, step_ns: f64, steps: usize) -> Vec<SlowTransfer<'a>> {
    let mut by_step = BTreeMap::<usize, Vec<SlowTransfer>>::new();
    for series in group.by_signature().into_values() {
        let good = good_ns_per_amount(&series);
        for transfer in series {
            let expected_ns = good * transfer.amount();
            if is_slow(transfer.ns, expected_ns) {
                by_step.entry(transfer.step).or_default().push(SlowTransfer { transfer, expected_ns });
            }
        }
    }
    let counts = |in_step: &Vec<SlowTransfer>| {
        let lost_ns: f64 = in_step.iter().map(|slow| slow.transfer.ns - slow.expected_ns).sum();
        is_slow_step(in_step.len(), lost_ns / step_ns, steps)
    };
    // The first step alone may be slow because it sets up the connections.
    let is_slowed = by_step.range(1..).any(|(_, in_step)| counts(in_step));
    if is_slowed { by_step.into_values().flatten().collect() } else { Vec::new() }
}

pub(super) fn find<'a>(groups: &'a [GroupTransfers<'a>], step_ns: f64, steps: usize) -> Option<Slowness<'a>> {
    let mut slowness = Slowness::against(Yardstick::OtherSteps);
    for group in groups {
        let slow = slow_transfers(group, step_ns, steps);
        if !slow.is_empty() {
            slowness.add(group, slow);
        } else if is_steady(group, step_ns * steps as f64) {
            slowness.sound_groups.push(group);
        }
    }
    (!slowness.transfers.is_empty()).then_some(slowness)
}

/// A group that is slowed but moves too little to lose much must not clear its hosts.
fn is_steady(group: &GroupTransfers, all_steps_ns: f64) -> bool {
    let steady_ns = |series: Vec<&Transfer>| {
        let good = good_ns_per_amount(&series);
        let is_steady = !series.iter().any(|transfer| is_slow(transfer.ns_per_amount(), good));
        if is_steady { series.iter().map(|transfer| transfer.ns).sum() } else { 0.0 }
    };
    let steady_ns: f64 = group.by_signature().into_values().map(steady_ns).sum();
    let all_ns: f64 = group.transfers.iter().map(|transfer| transfer.ns).sum();
    let is_mostly_steady = steady_ns > all_ns - steady_ns;
    is_mostly_steady && is_telling(steady_ns, all_steps_ns)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_transfer_is_slow_from_three_times_the_time() {
        assert!(!is_slow(299.0, 100.0));
        assert!(is_slow(301.0, 100.0));
    }

    #[test]
    fn a_step_must_lose_a_tenth_and_have_three_steps_or_three_transfers_to_show_it() {
        assert!(!is_slow_step(1, 0.099, 3));
        assert!(is_slow_step(1, 0.101, 3));
        assert!(!is_slow_step(2, 0.5, 2));
        assert!(is_slow_step(3, 0.5, 2));
    }
}
