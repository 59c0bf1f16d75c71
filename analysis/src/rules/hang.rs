//! A job whose steps stopped: as the aggregator saw it, or as a collective that some worker never joined.

use std::collections::BTreeSet;

use fleetprof_common::{
    Hang, StalledWorker, TimelineId,
    caveat::SessionCaveat,
    collectives::{CallRef, Flow},
    phrase::{self, time},
    stats,
};

use super::finding::{Cause, Finding, Verdict};
use crate::{model::Job, words::Who};

const ADVICE: &str = "Look at what that worker is doing, such as a blocked read, a lock, or a branch that skips a \
                      collective. Then restart the job.";
/// A last collective is stuck once it has lasted this many steps, and this long.
const STUCK_STEPS: i64 = 4;
const LEAST_STUCK_NS: i64 = 1_000_000_000;
const SHOWN_WORKERS: usize = 4;
const SHOWN_FRAMES: usize = 6;

pub(super) fn finding(job: &Job) -> Option<Finding> {
    let summary = &job.profile.summary;
    if summary.caveats.contains(&SessionCaveat::JobWentOn.into()) {
        return None;
    }
    summary.hang.as_ref().map(seen_live).or_else(|| seen_in_traces(job))
}

fn what_it_does(worker: &StalledWorker) -> String {
    let who = Who::new([(worker.host.as_str(), worker.rank)]).capitalized();
    match &worker.stack[worker.stack.len().saturating_sub(SHOWN_FRAMES)..] {
        [] => format!("{who} {}.", worker.reason),
        stack => format!("{who} {}. Its stack ends in {}.", worker.reason, stack.join(" > ")),
    }
}

fn seen_live(hang: &Hang) -> Finding {
    let (blamed, waiting): (Vec<_>, Vec<_>) = hang.workers.iter().partition(|worker| worker.blamed);
    let who = Who::new(blamed.iter().map(|worker| (worker.host.as_str(), worker.rank)));
    let steps: BTreeSet<i64> = blamed.iter().filter_map(|worker| worker.last_step).collect();
    let steps: Vec<i64> = steps.into_iter().collect();
    let stalled = time(hang.stalled_ns as f64);
    let summary = if blamed.is_empty() {
        format!("No step has begun for {stalled}, and no worker stands out from the rest.")
    } else if steps.is_empty() {
        format!("{} never arrived, and no step has begun for {stalled}.", who.capitalized())
    } else {
        format!(
            "{} stopped in step {}, and the job has stood still for {stalled}.",
            who.capitalized(),
            phrase::ranges(&steps)
        )
    };
    let shown = blamed.into_iter().take(SHOWN_WORKERS).chain(waiting.into_iter().take(1));
    let evidence = hang.explanation.iter().cloned().chain(shown.map(what_it_does)).collect();
    Finding {
        hosts: who.hosts,
        ranks: who.ranks,
        steps,
        evidence,
        ..Finding::new(Verdict::Hang, Cause::Hang, summary, ADVICE)
    }
}

/// Each timeline's long call that its trace ends with, if it has one.
fn stuck_calls(job: &Job) -> Vec<CallRef> {
    let step_ns = stats::median(job.timelines.iter().flat_map(|timeline| &timeline.steps).map(|step| step.duration_ns));
    let least_ns = step_ns.saturating_mul(STUCK_STEPS).max(LEAST_STUCK_NS);
    let stuck_call = |id: TimelineId| {
        let timeline = &job.timelines[id];
        let call = timeline.caller.call_ids().find(|&call| {
            let call = &timeline.caller.calls[call];
            call.flow == Flow::Together && call.duration_ns() > least_ns && call.end > timeline.last_work - step_ns
        })?;
        Some(CallRef { timeline: id, call })
    };
    job.timeline_ids().filter_map(stuck_call).collect()
}

fn seen_in_traces(job: &Job) -> Option<Finding> {
    let stuck = stuck_calls(job);
    let range_of = |call: &CallRef| job.timelines[call.timeline].call_range(call.call);
    let first = stuck.iter().min_by_key(|call| range_of(call).start)?;
    let range = range_of(first);
    let channel = job.timelines[first.timeline].caller.channel_of(first.call);
    let never_joined = |&id: &TimelineId| {
        let timeline = &job.timelines[id];
        let is_whole = !job.info(id).is_lossy() && !timeline.lacks_device_events();
        let is_member = timeline.caller.channels.iter().any(|used| **used == *channel);
        is_whole && is_member && timeline.caller.call_ids().all(|call| timeline.call_range(call).end <= range.middle())
    };
    let absent: Vec<TimelineId> = job.timeline_ids().filter(never_joined).collect();
    let last_step = job.timelines[*absent.first()?].steps.last().map(|step| step.number);
    let summary = format!(
        "{} never joined the last {}, in which {} waited {}.{}",
        job.who(&absent).capitalized(),
        channel.name(),
        phrase::count(job.workers_of(stuck.iter().map(|call| call.timeline)).len(), "other worker"),
        time(range.duration_ns() as f64),
        last_step.map_or(String::new(), |step| format!(" Its last step is {step}."))
    );
    let evidence = vec![
        "A trace that merely ends early looks the same. The workers' stacks, from a live capture, would tell.".into(),
    ];
    let finding = Finding::new(Verdict::Hang, Cause::Hang, summary, ADVICE).blaming(job, &absent);
    Some(Finding { steps: last_step.into_iter().collect(), evidence, ..finding })
}
