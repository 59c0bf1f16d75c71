//! The steps that are not typical, compared among themselves.

use fleetprof_common::stats;
use serde::Serialize;
use ts_rs::TS;

use super::{
    change::Change,
    typical::{JobStep, SortedSteps},
};

/// A checkpoint or an evaluation varies by this share from one time to the next, and there are too few to measure that.
const LENGTH_NOISE: f64 = 0.25;
/// Their cost counts from this share of a step, as a bottleneck's does.
const LEAST_COST: f64 = 0.1;

#[derive(Debug, Serialize, TS)]
pub struct SetAside {
    pub before_steps: Vec<i64>,
    pub after_steps: Vec<i64>,
    /// How much longer than a typical step a long one is. Null unless both profiles have long ones.
    pub each: Option<Change>,
    /// What the long ones add to the mean step.
    pub per_step: Change,
}

impl SetAside {
    /// None if all steps are typical.
    pub(super) fn of(before: &SortedSteps, after: &SortedSteps, step_ns: f64) -> Option<Self> {
        if before.unusual.is_empty() && after.unusual.is_empty() {
            return None;
        }
        let numbers = |steps: &[JobStep]| steps.iter().map(|step| step.number).collect();
        Some(Self {
            before_steps: numbers(&before.unusual),
            after_steps: numbers(&after.unusual),
            each: each(&before.excesses_ns(), &after.excesses_ns(), step_ns),
            per_step: per_step(before, after, step_ns),
        })
    }
}

fn each(before_ns: &[f64], after_ns: &[f64], step_ns: f64) -> Option<Change> {
    let [before, after] = [before_ns, after_ns].map(|excesses| stats::mean(excesses.iter().copied()));
    let noise_ns = (LENGTH_NOISE * before.max(after)).max(LEAST_COST * step_ns);
    let both_have_some = !before_ns.is_empty() && !after_ns.is_empty();
    both_have_some.then(|| Change::with_noise("a long step's extra time", before, after, noise_ns))
}

fn per_step(before: &SortedSteps, after: &SortedSteps, step_ns: f64) -> Change {
    let [before_ns, after_ns] = [before, after].map(|it| it.excesses_ns().iter().sum::<f64>() / it.count() as f64);
    // A capture catches one more or one fewer by chance, so a single step never makes a change.
    let one_step_ns = stats::most([before, after].map(|it| stats::most(it.excesses_ns()) / it.count() as f64));
    let noise_ns = one_step_ns + LENGTH_NOISE * before_ns.max(after_ns);
    Change::with_noise("their cost in the mean step", before_ns, after_ns, noise_ns.max(LEAST_COST * step_ns))
}

#[cfg(test)]
mod tests {
    use super::{super::typical::tests::sorted, *};

    /// Each profile has ten steps of 100, and these are longer.
    fn compare(before_extra: &[f64], after_extra: &[f64]) -> SetAside {
        let steps = |extra: &[f64]| {
            let durations: Vec<f64> = (0..10).map(|step| 100.0 + extra.get(step).unwrap_or(&0.0)).collect();
            sorted(&durations, &[])
        };
        SetAside::of(&steps(before_extra), &steps(after_extra), 100.0).unwrap()
    }

    #[test]
    fn one_long_step_more_is_chance_and_two_are_a_change() {
        assert!(!compare(&[], &[5000.0]).per_step.significant);
        assert!(!compare(&[500.0], &[500.0, 500.0]).per_step.significant);
        assert!(compare(&[], &[500.0, 500.0]).per_step.significant);
    }

    #[test]
    fn their_cost_counts_from_a_tenth_of_a_step() {
        assert!(!compare(&[], &[49.0, 49.0]).per_step.significant);
        assert!(compare(&[], &[51.0, 51.0]).per_step.significant);
    }

    #[test]
    fn a_long_step_has_changed_once_it_differs_by_a_quarter() {
        assert!(!compare(&[760.0], &[1000.0]).each.unwrap().significant);
        assert!(compare(&[740.0], &[1000.0]).each.unwrap().significant);
        assert!(compare(&[], &[1000.0]).each.is_none());
    }
}
