//! The step times of a whole run, from one worker's heartbeats, and whether some traced steps are typical of them.

use std::collections::VecDeque;

use fleetprof_common::{
    phrase::{self, time},
    stats,
};
use fleetprof_proto::v1::StepSummary;

/// The first steps compile and warm up.
pub(super) const FIRST_STEP: i64 = 2;
/// Two step times differ once one is this many times the other.
const DIFFERENT: f64 = 1.25;
/// The median is that of this many of the latest summaries.
const KEPT_SUMMARIES: usize = 4096;
/// A summary is a long step if it takes this many times the mean step, and as much more than the median one.
const LONG_STEP: f64 = 2.0;

#[derive(Debug, Clone, Copy)]
struct Steps {
    /// How many of the job's steps had ended with these.
    reached: u64,
    count: u32,
    /// Without saves, compiles and evaluations.
    plain_ns: f64,
}

#[derive(Default)]
pub(super) struct WholeRun {
    /// With those of the warm-up.
    seen: u64,
    pub(super) steps: u64,
    total_ns: f64,
    excused_ns: f64,
    longest_ns: f64,
    latest: VecDeque<Steps>,
    last_end_ns: i64,
}

/// At least 1.
fn ratio(a_ns: f64, b_ns: f64) -> f64 {
    a_ns.max(b_ns) / a_ns.min(b_ns).max(1.0)
}

impl WholeRun {
    /// It takes each summary once, however often it is given.
    pub(super) fn add(&mut self, summaries: &[StepSummary]) {
        for summary in summaries.iter().filter(|summary| summary.count > 0) {
            if summary.end_ns <= self.last_end_ns {
                continue;
            }
            self.last_end_ns = summary.end_ns;
            let is_warm_up = self.seen == 0 || summary.number < FIRST_STEP;
            self.seen += u64::from(summary.count);
            if is_warm_up {
                continue;
            }
            self.steps += u64::from(summary.count);
            self.total_ns += summary.duration_ns as f64;
            self.excused_ns += summary.excused_ns as f64;
            self.longest_ns = self.longest_ns.max(summary.duration_ns as f64 / f64::from(summary.count));
            if self.latest.len() == KEPT_SUMMARIES {
                self.latest.pop_front();
            }
            let plain_ns = (summary.duration_ns - summary.excused_ns) as f64;
            self.latest.push_back(Steps { reached: self.seen, count: summary.count, plain_ns });
        }
    }

    fn mean_ns(&self) -> f64 {
        self.total_ns / self.steps as f64
    }

    fn plain_mean_ns(&self) -> f64 {
        (self.total_ns - self.excused_ns) / self.steps as f64
    }

    fn median_ns(&self) -> f64 {
        stats::median(self.latest.iter().map(|steps| steps.plain_ns / f64::from(steps.count)))
    }

    /// A capture may or may not hold one of the job's saves, compiles or evaluations.
    pub(super) fn is_typical(&self, step_ns: f64) -> bool {
        self.steps == 0 || [self.mean_ns(), self.plain_mean_ns()].iter().any(|&ns| ratio(ns, step_ns) < DIFFERENT)
    }

    /// The lower, the better steps of this length stand for the run.
    pub(super) fn distance(&self, step_ns: f64) -> f64 {
        if self.steps == 0 { 1.0 } else { ratio(self.mean_ns(), step_ns) }
    }

    /// How many steps apart the long ones come, if they take enough of the run that a capture must hold one.
    pub(super) fn steps_between_long_ones(&self) -> Option<u64> {
        let mean_ns = self.plain_mean_ns();
        let median_ns = self.median_ns();
        if self.steps == 0 || mean_ns < DIFFERENT * median_ns {
            return None;
        }
        let is_long = |steps: &&Steps| steps.plain_ns - f64::from(steps.count) * median_ns > LONG_STEP * mean_ns;
        let mut long = self.latest.iter().rev().filter(is_long).map(|steps| steps.reached);
        Some(long.next()? - long.next().unwrap_or(0))
    }

    /// None before the first step.
    pub(super) fn describe(&self, traced_step_ns: f64) -> Option<String> {
        if self.steps == 0 {
            return None;
        }
        let mut text = format!(
            "The whole run: {} after the warm-up took {} on average. The median is {}, and the longest {}.",
            phrase::count(self.steps, "step"),
            time(self.mean_ns()),
            time(self.median_ns()),
            time(self.longest_ns)
        );
        if self.excused_ns > 0.0 {
            let share = phrase::percent(self.excused_ns, self.total_ns);
            text += &format!(" Saves, compiles and evaluations took {share} of it.");
        }
        text += &format!(" The traced steps took {}", time(traced_step_ns));
        text += if self.is_typical(traced_step_ns) {
            ".\n"
        } else {
            ", which is not typical: choose others with --start-step and --steps.\n"
        };
        Some(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: f64 = 1e6;

    fn run_of(step_ms: impl IntoIterator<Item = i64>) -> WholeRun {
        let mut run = WholeRun::default();
        for (ms, number) in step_ms.into_iter().zip(1..) {
            let summary =
                StepSummary { number, count: 1, end_ns: number, duration_ns: ms * 1_000_000, ..Default::default() };
            run.add(&[summary, summary]);
        }
        run
    }

    #[test]
    fn the_warm_up_does_not_count_and_no_step_counts_twice() {
        let run = run_of([9000, 100, 100, 100]);
        assert_eq!((run.steps, run.mean_ns()), (3, 100.0 * MS));
        assert_eq!([79.0, 81.0, 124.0, 126.0].map(|ms| run.is_typical(ms * MS)), [false, true, true, false]);
    }

    #[test]
    fn long_steps_that_take_much_of_the_run_give_their_period() {
        let every_twelfth = |steps: i64| run_of((1..=steps).map(|step| if step % 12 == 0 { 2700 } else { 30 }));
        assert_eq!(
            [11, 23, 40].map(|steps| every_twelfth(steps).steps_between_long_ones()),
            [None, Some(12), Some(12)]
        );
        let one_slight = run_of((1..100).map(|step| if step == 50 { 400 } else { 100 }));
        assert_eq!(one_slight.steps_between_long_ones(), None);
    }
}
