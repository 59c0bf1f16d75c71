//! Typical durations, to replay with in place of the measured ones.

use std::ops::Range;

use fleetprof_common::{Axis, CollectiveKind, TimelineId, collectives::CallRef, stats};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::model::{Activity, ByActivity, Cohort, Replay, Scenario, TimedStep, Work, WorkKey};

/// More peers than this add nothing to a mean.
const SAMPLED_PEERS: usize = 32;
/// Sums are taken over this many members at a time, and not by thread, so that they are the same on any machine.
const SUMMED_MEMBERS: usize = 8;

/// Each key's time in a step.
#[derive(Default)]
pub(super) struct Typical {
    times_ns: HashMap<WorkKey, f64>,
}

impl Typical {
    /// The mean over the members and steps, counting those that lack the key.
    pub(super) fn over(cohort: &Cohort, members: &[TimelineId], steps: Range<usize>) -> Self {
        let sample = members.iter().step_by(members.len().div_ceil(SAMPLED_PEERS).max(1));
        let count = (sample.len() * steps.len()) as f64;
        let mut times_ns = HashMap::<WorkKey, f64>::default();
        for work in sample.flat_map(|&member| &cohort.steps_of(member)[steps.clone()]).flat_map(|step| step.work.iter())
        {
            *times_ns.entry(work.key).or_default() += work.ns / count;
        }
        Self { times_ns }
    }

    /// The mean over the steps that have the key.
    pub(super) fn where_present(cohort: &Cohort, members: &[TimelineId]) -> Self {
        #[derive(Default)]
        struct Sum {
            ns: f64,
            steps: f64,
        }
        let sums_of = |members: &[TimelineId]| {
            let mut sums = HashMap::<WorkKey, Sum>::default();
            for work in members.iter().flat_map(|&member| cohort.steps_of(member)).flat_map(|step| step.work.iter()) {
                let sum = sums.entry(work.key).or_default();
                sum.ns += work.ns;
                sum.steps += f64::from(work.share_of_runs);
            }
            sums
        };
        let parts: Vec<_> = members.par_chunks(SUMMED_MEMBERS).map(sums_of).collect();
        let mut sums = HashMap::<WorkKey, Sum>::default();
        for (key, part) in parts.into_iter().flatten() {
            let sum = sums.entry(key).or_default();
            sum.ns += part.ns;
            sum.steps += part.steps;
        }
        Self { times_ns: sums.into_iter().map(|(key, sum)| (key, sum.ns / sum.steps.max(1.0))).collect() }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (WorkKey, f64)> {
        self.times_ns.iter().map(|(&key, &ns)| (key, ns))
    }

    pub(super) fn time_ns(&self, key: WorkKey) -> f64 {
        self.times_ns.get(&key).copied().unwrap_or(0.0)
    }

    /// The time of this work if all runs of its op were equally long.
    pub(super) fn evened_ns(&self, work: &Work) -> f64 {
        self.time_ns(work.key) * f64::from(work.share_of_runs)
    }
}

/// What calls that should take equally long have in common, in whichever group they run. A slow worker slows its own
/// groups' transfers too, so those are no yardstick for themselves.
#[derive(PartialEq, Eq, Hash)]
struct LikeCalls<'a> {
    kind: CollectiveKind,
    label: &'a str,
    axis: Option<Axis>,
    /// The calls of its collective, or 0 if it matches none.
    members: usize,
    bytes: i64,
    /// Its place among its channel's calls in the step.
    ordinal: usize,
}

/// For each call: the median transfer time of the calls that are like it.
fn median_transfers(cohort: &Cohort) -> HashMap<CallRef, f64> {
    let mut alike = HashMap::<LikeCalls, Vec<CallRef>>::default();
    for &member in &cohort.members {
        let timeline = &cohort.job.timelines[member];
        for step in cohort.steps_of(member) {
            let mut counts = vec![0; timeline.caller.channels.len()];
            for call in step.calls() {
                let call_ref = CallRef { timeline: member, call };
                let channel = timeline.caller.channel_of(call);
                let count = &mut counts[timeline.caller.calls[call].channel];
                *count += 1;
                let like = LikeCalls {
                    kind: channel.kind,
                    label: &channel.label,
                    axis: cohort.layout.axis_of(call_ref),
                    members: timeline.timings[call].collective.map_or(0, |id| cohort.job.collectives[id].members.len()),
                    bytes: timeline.queueing[call].payload.bytes,
                    ordinal: *count,
                };
                alike.entry(like).or_default().push(call_ref);
            }
        }
    }
    let mut medians = HashMap::default();
    for calls in alike.into_values() {
        let median_ns =
            stats::median(calls.iter().map(|it| cohort.job.timelines[it.timeline].timings[it.call].transfer_ns));
        medians.extend(calls.into_iter().map(|call| (call, median_ns as f64)));
    }
    medians
}

/// By role: the median time of each activity in a step.
pub(super) fn median_activities(cohort: &Cohort) -> Vec<ByActivity<f64>> {
    let of_role = |members: &Vec<TimelineId>| {
        let steps: Vec<_> = members.iter().flat_map(|&member| cohort.steps_of(member)).collect();
        ByActivity::from_fn(|activity: Activity| {
            stats::median(steps.iter().map(|step| step.work.totals_ns()[activity]))
        })
    };
    cohort.roles.iter().map(of_role).collect()
}

fn op_time_ns(step: &TimedStep, time_of: impl Fn(&Work) -> f64) -> f64 {
    step.work.iter().filter(|work| work.key.activity.is_op()).map(|work| time_of(&work)).sum()
}

/// The step time if all ops' time were spread evenly over members and steps, and all else took its median.
pub(super) fn ideal_step_ns(cohort: &Cohort, replay: &Replay) -> f64 {
    let means = Typical::where_present(cohort, &cohort.members);
    let op_times_ns = cohort.by_step(|_, _, step| op_time_ns(step, |work| work.ns));
    let even_ns = stats::mean(op_times_ns.into_iter().flatten());
    // Stages may run different ops, so each step's are scaled to an equal share. This is by timeline and step.
    let scales = cohort.by_step(|_, _, step| even_ns / op_time_ns(step, |work| means.evened_ns(work)).max(1.0));
    let medians = median_activities(cohort);
    let work = |member: TimelineId, step: usize, work: &Work| match work.key.activity {
        activity if activity.is_op() => means.evened_ns(work) * scales[member][step],
        activity => medians[cohort.role_of(member)][activity] * f64::from(work.share_of_time),
    };
    let transfers = median_transfers(cohort);
    replay.step_ns(Scenario { work: &work, transfer: &|call| transfers.get(&call).copied(), ..Scenario::default() })
}
