//! Which steps of a profile are typical. One checkpoint or evaluation would move the mean and swell the noise, and so
//! hide a change in all the other steps.

use fleetprof_common::stats;

use crate::rules::detector::robust_deviation;

/// It takes this many steps to tell which are the usual ones, and how much those vary.
pub(super) const LEAST_STEPS: usize = 3;
/// A step is unusual if its length is off the usual by this share, and by this many deviations. Less than that is
/// noise, and leaving it out would make a noisy job look steady.
const LEAST_SHARE_OFF: f64 = 0.2;
const LEAST_DEVIATIONS_OFF: f64 = 5.0;
/// A step that saves or compiles needs no such proof: it is unusual if it is longer by this share.
const LEAST_SHARE_LONGER: f64 = 0.05;
/// A capture's first step starts on an idle device and an empty pipeline, so it is unusual if it is off by this share.
const LEAST_SHARE_OFF_AT_FIRST: f64 = 0.05;

/// One step of the whole job.
#[derive(Debug, Clone, Copy)]
pub(super) struct JobStep {
    pub(super) number: i64,
    pub(super) duration_ns: f64,
    /// Some worker spends a notable part of it on a checkpoint or a compile.
    pub(super) saves_or_compiles: bool,
}

pub(super) struct SortedSteps {
    /// There is at least one, if there were any steps.
    pub(super) typical: Vec<JobStep>,
    pub(super) unusual: Vec<JobStep>,
}

fn is_unusual_start(first: &JobStep, later: &[JobStep]) -> bool {
    let later_ns: Vec<f64> = later.iter().map(|step| step.duration_ns).collect();
    let usual_ns = stats::mean(later_ns.iter().copied());
    let off_ns = (first.duration_ns - usual_ns).abs();
    // Where two steps differ widely, the second may be the unusual one.
    let is_clear = later.len() > 1 || (later.len() == 1 && off_ns <= LEAST_SHARE_OFF * usual_ns);
    let noise_ns = LEAST_DEVIATIONS_OFF * stats::variance(&later_ns).sqrt();
    is_clear && off_ns > noise_ns.max(LEAST_SHARE_OFF_AT_FIRST * usual_ns)
}

impl SortedSteps {
    pub(super) fn of(steps: Vec<JobStep>) -> Self {
        let all_save_or_compile = steps.iter().all(|step| step.saves_or_compiles);
        let is_marked = |step: &JobStep| step.saves_or_compiles && !all_save_or_compile;
        let plain_ns: Vec<f64> = steps.iter().filter(|step| !is_marked(step)).map(|step| step.duration_ns).collect();
        let usual_ns = stats::median(plain_ns.iter().copied());
        let most_off_ns = (LEAST_SHARE_OFF * usual_ns).max(LEAST_DEVIATIONS_OFF * robust_deviation(&plain_ns));
        let is_unusual = |step: &JobStep| {
            let off_ns = step.duration_ns - usual_ns;
            let stands_out = plain_ns.len() >= LEAST_STEPS && off_ns.abs() > most_off_ns;
            stands_out || (is_marked(step) && off_ns > LEAST_SHARE_LONGER * usual_ns)
        };
        let starts_typical = steps.first().is_some_and(|first| !is_unusual(first));
        let (mut unusual, mut typical): (Vec<_>, Vec<_>) = steps.into_iter().partition(is_unusual);
        if starts_typical && is_unusual_start(&typical[0], &typical[1..]) {
            unusual.insert(0, typical.remove(0));
        }
        Self { typical, unusual }
    }

    fn typical_ns(&self) -> f64 {
        stats::mean(self.typical.iter().map(|step| step.duration_ns))
    }

    /// How far its first step is from a typical one, if it was set aside.
    pub(super) fn first_step_off_ns(&self) -> f64 {
        let first = self.unusual.first().filter(|first| self.typical.iter().all(|step| first.number < step.number));
        first.map_or(0.0, |first| (first.duration_ns - self.typical_ns()).abs())
    }

    /// Whether its few steps all save or compile, so that it may hold no typical step at all.
    pub(super) fn may_lack_typical(&self) -> bool {
        self.typical.len() < LEAST_STEPS && self.typical.iter().all(|step| step.saves_or_compiles)
    }

    /// How much longer than a typical step each unusual one is. The shorter ones are left out.
    pub(super) fn excesses_ns(&self) -> Vec<f64> {
        let typical_ns = self.typical_ns();
        self.unusual.iter().map(|step| step.duration_ns - typical_ns).filter(|&ns| ns > 0.0).collect()
    }

    pub(super) fn count(&self) -> usize {
        self.typical.len() + self.unusual.len()
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// The steps at the places in `saving` save a checkpoint.
    pub(in super::super) fn sorted(durations: &[f64], saving: &[i64]) -> SortedSteps {
        let step =
            |(&duration_ns, number)| JobStep { number, duration_ns, saves_or_compiles: saving.contains(&number) };
        SortedSteps::of(durations.iter().zip(0..).map(step).collect())
    }

    fn unusual(durations: &[f64], saving: &[i64]) -> Vec<i64> {
        sorted(durations, saving).unusual.iter().map(|step| step.number).collect()
    }

    #[test]
    fn a_step_a_fifth_longer_or_shorter_is_unusual() {
        assert!(unusual(&[100.0, 119.0, 100.0, 81.0, 100.0], &[]).is_empty());
        assert_eq!(unusual(&[100.0, 121.0, 100.0, 79.0, 100.0], &[]), [1, 3]);
    }

    #[test]
    fn in_a_noisy_job_it_takes_five_deviations() {
        assert!(unusual(&[90.0, 100.0, 110.0, 100.0, 173.0], &[]).is_empty());
        assert_eq!(unusual(&[90.0, 100.0, 110.0, 100.0, 175.0], &[]), [4]);
    }

    #[test]
    fn the_first_step_is_unusual_from_a_twentieth_if_the_others_agree() {
        assert!(unusual(&[96.0, 100.0, 100.0], &[]).is_empty());
        assert_eq!(unusual(&[94.0, 100.0, 100.0], &[]), [0]);
        assert!(unusual(&[94.0, 99.0, 101.0], &[]).is_empty());
        assert_eq!(unusual(&[81.0, 100.0], &[]), [0]);
        assert!(unusual(&[79.0, 100.0], &[]).is_empty());
    }

    #[test]
    fn the_second_of_two_steps_is_unusual_only_if_it_saves() {
        assert!(unusual(&[100.0, 500.0], &[]).is_empty());
        assert!(unusual(&[100.0, 104.0], &[1]).is_empty());
        assert_eq!(unusual(&[100.0, 106.0], &[1]), [1]);
    }

    #[test]
    fn steps_that_compile_are_unusual_even_if_they_are_most_but_not_if_they_are_all() {
        assert_eq!(unusual(&[900.0, 900.0, 900.0, 100.0], &[0, 1, 2]), [0, 1, 2]);
        assert!(unusual(&[900.0, 900.0, 900.0], &[0, 1, 2]).is_empty());
        assert!(sorted(&[900.0, 900.0], &[0, 1]).may_lack_typical());
        assert!(!sorted(&[900.0, 900.0, 900.0], &[0, 1, 2]).may_lack_typical());
    }
}
