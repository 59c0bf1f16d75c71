//! Steps that wait for their batch.
//!
//! A loader that makes batches more slowly than the job uses them empties any queue, so prefetching more cannot help
//! it. It shows as a wait in every step, or, if its workers deliver together, as a long wait at a fixed period. Only
//! irregular waits can be hidden by a deeper queue.
//!
//! Many loaders leave no span. Their time shows before the first op of every step, but so does other Python, and so
//! does the start of a capture. It counts as input only if no loader is traced and several steps have it.

use fleetprof_common::{
    Kind, TimelineId,
    phrase::{self, time},
    stats,
};
use fleetprof_files::Result;

use super::search::{Search, bottleneck};
use crate::{
    model::Activity,
    rules::{
        context::Context,
        finding::{Cause, Finding},
        fixes::Fix,
    },
};

/// A step waits if it has this share of the mean wait.
const LEAST_SHARE_OF_MEAN: f64 = 0.5;
/// The wait is steady if this share of the steps have it.
const STEADY_SHARE_OF_STEPS: f64 = 0.6;
/// It takes this many waits to see a period.
const LEAST_PERIODIC_WAITS: usize = 3;
/// It takes this many steps to tell untraced input from the two edges of the capture.
const LEAST_UNTRACED_STEPS: usize = 3;

const THROUGHPUT_ADVICE: &str = "Give the loader more workers and the cores for them, or make a sample cheaper: decode \
                                 ahead of time, or read from faster storage. A deeper prefetch queue will not help.";
const BURST_ADVICE: &str = "Look at what those steps read. If an epoch begins there, keep the loader's workers alive \
                            between epochs. If some batches are slow, prefetch more, and add workers if the waits return.";
const UNTRACED_ADVICE: &str = "Look at what the loop does before the model runs. If it makes the batch there, do that in \
                               background workers, while the step before runs.";

#[derive(Debug, PartialEq, Eq)]
enum Pattern {
    Steady,
    Periodic { steps: usize },
    Bursty,
}

/// Places among the cohort's steps.
fn waiting_steps(waits_ns: &[f64]) -> Vec<usize> {
    let least_ns = LEAST_SHARE_OF_MEAN * stats::mean(waits_ns.iter().copied());
    (0..waits_ns.len()).filter(|&step| waits_ns[step] >= least_ns).collect()
}

fn pattern(waiting: &[usize], steps: usize) -> Pattern {
    let periods: Vec<usize> = waiting.windows(2).map(|pair| pair[1] - pair[0]).collect();
    if waiting.len() as f64 >= STEADY_SHARE_OF_STEPS * steps as f64 {
        Pattern::Steady
    } else if waiting.len() >= LEAST_PERIODIC_WAITS && periods.iter().all(|&it| it > 1 && it == periods[0]) {
        Pattern::Periodic { steps: periods[0] }
    } else {
        Pattern::Bursty
    }
}

fn traced(search: &mut Search) -> Result<Option<Finding>> {
    let input = &[Activity::Input];
    let Some(saving_ns) = search.price_without(input) else { return Ok(None) };
    let members = search.affected(input);
    let worst = search.worst(input);
    let waits_ns = search.by_step_ns(worst, input);
    let waiting = waiting_steps(&waits_ns);
    let steps: Vec<i64> = waiting.iter().map(|&step| search.cohort.numbers[step]).collect();
    let wait = time(stats::mean(waiting.iter().map(|&step| waits_ns[step])));
    let (evidence, advice) = match pattern(&waiting, waits_ns.len()) {
        Pattern::Steady if waits_ns.len() == 1 => {
            ("One step cannot tell whether every batch is as slow. Capture more.".into(), THROUGHPUT_ADVICE)
        }
        Pattern::Steady => (
            format!("{} of {} steps wait, so the loader is slower than the job.", waiting.len(), waits_ns.len()),
            THROUGHPUT_ADVICE,
        ),
        Pattern::Periodic { steps } => (
            format!("One step in {steps} waits {wait}, as when the workers of a slow loader deliver together."),
            THROUGHPUT_ADVICE,
        ),
        Pattern::Bursty => {
            (format!("The waits come in bursts of {wait}, in steps {}.", phrase::ranges(&steps)), BURST_ADVICE)
        }
    };
    let mean = time(stats::mean(members.iter().map(|&member| search.mean_ns(member, input))));
    let summary = format!("{} waits {mean} a step for input.", search.subject(&members));
    let finding = Finding { steps, evidence: vec![evidence], ..bottleneck(Cause::Input, saving_ns, summary, advice) };
    Ok(Some(search.naming(search.locate_longest(finding, worst, Kind::Input)?, &members)))
}

/// The time before the first op that most steps have.
fn usual_untraced_ns(by_step_ns: &[f64]) -> f64 {
    if by_step_ns.len() < LEAST_UNTRACED_STEPS { 0.0 } else { stats::median(by_step_ns.iter().copied()) }
}

fn untraced(search: &mut Search) -> Result<Option<Finding>> {
    let cohort = search.cohort;
    let before = &[Activity::BeforeFirstOp];
    // A step on parameter servers begins with calls to them that leave no span.
    let uses_servers = cohort.members.iter().any(|&member| !cohort.job.timelines[member].servers.is_empty());
    if uses_servers || !search.may_be_bottleneck(before) {
        return Ok(None);
    }
    let by_step_ns: Vec<Vec<f64>> = cohort.job.timeline_ids().map(|id| search.by_step_ns(id, before)).collect();
    let usual_ns: Vec<f64> = by_step_ns.iter().map(|times_ns| usual_untraced_ns(times_ns)).collect();
    let usual_of = |member: &TimelineId| usual_ns[*member];
    let members = search.affected(before);
    let usual = time(stats::mean(members.iter().map(usual_of)));
    let fix = Fix::work(move |member, step, work, ns| match work.key.activity {
        Activity::BeforeFirstOp => ns * (1.0 - usual_ns[member] / by_step_ns[member][step].max(1.0)).max(0.0),
        _ => ns,
    });
    let Some(saving_ns) = search.price(vec![fix]) else { return Ok(None) };

    let worst = search.worst(before);
    search.forget(Activity::BeforeFirstOp);
    let gap = cohort.step(worst, cohort.numbers.len() / 2).longest_gap;
    let context = Context::at(cohort.job.profile, cohort.job.timelines[worst].worker, gap.middle())?;
    let summary =
        format!("{} spends {usual} before the first op of each step, most likely on input.", search.subject(&members));
    let mut finding = bottleneck(Cause::Input, saving_ns, summary, UNTRACED_ADVICE);
    finding.evidence.push("No loader left a span, so the time may also be other Python, such as logging.".into());
    finding.evidence.extend(context.sentence("The longest gap"));
    Ok(Some(search.naming(context.locate(finding), &members)))
}

pub(super) fn finding(search: &mut Search) -> Result<Option<Finding>> {
    let is_traced = search.cohort.members.iter().any(|&member| search.mean_ns(member, &[Activity::Input]) > 0.0);
    if is_traced { traced(search) } else { untraced(search) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_waits_from_half_the_mean_wait() {
        assert_eq!(waiting_steps(&[49.0, 51.0, 200.0]), [1, 2]);
    }

    #[test]
    fn a_wait_in_six_steps_of_ten_is_steady() {
        assert_eq!(pattern(&[0, 1, 2, 5, 9], 10), Pattern::Bursty);
        assert_eq!(pattern(&[0, 1, 2, 5, 8, 9], 10), Pattern::Steady);
    }

    #[test]
    fn three_waits_at_equal_distances_are_a_period() {
        assert_eq!(pattern(&[1, 5], 12), Pattern::Bursty);
        assert_eq!(pattern(&[1, 5, 9], 12), Pattern::Periodic { steps: 4 });
        assert_eq!(pattern(&[1, 5, 10], 12), Pattern::Bursty);
        assert_eq!(pattern(&[4, 5, 6], 12), Pattern::Bursty);
    }

    #[test]
    fn untraced_time_is_input_only_as_far_as_most_of_three_steps_have_it() {
        assert_eq!(usual_untraced_ns(&[50.0, 50.0]), 0.0);
        assert_eq!(usual_untraced_ns(&[0.0, 50.0, 9000.0]), 50.0);
    }
}
