//! A job whose steps stopped: as the aggregator saw it, or as a collective that some worker never joined.

use fleetprof_common::{Hang, collectives::Flow, phrase};

use super::{Cause, Finding, Verdict};
use crate::{
    job::Job,
    stats::median,
    words::{self, time},
};

/// A last collective is stuck once it has lasted this many steps, and this long.
const STUCK_STEPS: f64 = 4.0;
const STUCK_NS: f64 = 1e9;
const SHOWN_FRAMES: usize = 6;

pub(super) fn finding(job: &Job) -> Option<Finding> {
    job.profile.summary.hang.as_ref().map(watched).or_else(|| traced(job))
}

fn watched(hang: &Hang) -> Finding {
    let blamed: Vec<_> = hang.workers.iter().filter(|worker| worker.blamed).collect();
    let sorted = |mut values: Vec<i64>| (values.sort_unstable(), values.dedup(), values).2;
    let (ranks, steps) = (
        sorted(blamed.iter().filter_map(|it| it.rank).collect()),
        sorted(blamed.iter().filter_map(|it| it.last_step).collect()),
    );
    let hosts: std::collections::BTreeSet<String> = blamed.iter().map(|worker| worker.host.clone()).collect();
    let hosts: Vec<String> = hosts.into_iter().collect();
    let stalled = time(hang.stalled_ns as f64);
    let summary = match (words::opening(&words::place(&hosts, &ranks)), &steps[..]) {
        _ if blamed.is_empty() => format!("No step has begun for {stalled}, and no worker stands out from the rest."),
        (who, []) => format!("{who} never arrived, and no step has begun for {stalled}."),
        (who, steps) => {
            format!("{who} stopped in step {}, and the job has stood still for {stalled}.", phrase::ranges(steps))
        }
    };
    let shown = blamed.iter().copied().take(4).chain(hang.workers.iter().filter(|worker| !worker.blamed).take(1));
    let evidence = shown.map(|worker| {
        let who = words::opening(&words::place(std::slice::from_ref(&worker.host), worker.rank.as_slice()));
        match &worker.stack[worker.stack.len().saturating_sub(SHOWN_FRAMES)..] {
            [] => format!("{who} {}.", worker.reason),
            stack => format!("{who} {}. Its stack ends in {}.", worker.reason, stack.join(" > ")),
        }
    });
    Finding { hosts, ranks, steps, evidence: evidence.collect(), ..Finding::new(Verdict::Hang, Cause::Hang, summary) }
}

fn traced(job: &Job) -> Option<Finding> {
    let step_ns = median(job.workers.iter().flat_map(|it| &it.steps).map(|step| step.duration_ns as f64));
    let last_calls = job.workers.iter().enumerate().filter_map(|(at, worker)| {
        let open = worker.caller.calls.iter().enumerate().filter(|(_, call)| {
            let length = (call.end_ns - call.start_ns) as f64;
            length > STUCK_NS.max(STUCK_STEPS * step_ns)
                && call.end_ns.saturating_sub(job.offset_ns(at)) as f64 > job.last_seen_ns(at) as f64 - step_ns
        });
        open.into_iter().find(|(_, call)| call.flow == Flow::Together).map(|(call, _)| (at, call))
    });
    let stuck: Vec<(usize, usize)> = last_calls.collect();
    let &(first, call) = stuck.iter().min_by_key(|&&call| job.reach(call).0)?;
    let (caller, (start, end)) = (&job.workers[first].caller, job.reach((first, call)));
    let channel = &caller.channels[caller.calls[call].channel as usize];
    let is_absent = |&at: &usize| {
        let worker = &job.workers[at];
        let is_whole = !job.profile.info(worker.worker).is_lossy();
        let came = (0..worker.caller.calls.len()).any(|call| job.reach((at, call)).1 > start.midpoint(end));
        is_whole && worker.caller.channels.contains(channel) && !came
    };
    let absent: Vec<usize> = (0..job.workers.len()).filter(is_absent).collect();
    let workers: Vec<usize> = absent.iter().map(|&at| job.workers[at].worker).collect();
    let last_step = job.workers[*absent.first()?].steps.last().map(|step| step.number);
    let who = words::opening(&words::workers(job.profile, &workers));
    let after = last_step.map_or(String::new(), |step| format!(" Its last step is {step}."));
    let (waiters, waited) = (phrase::count(stuck.len(), "other worker"), time((end - start) as f64));
    let summary = format!("{who} never joined the last {}, in which {waiters} waited {waited}.{after}", channel.kind);
    let evidence = vec![
        "A trace that merely ends early looks the same. The workers' stacks, from a live capture, would tell.".into(),
    ];
    let finding = Finding::new(Verdict::Hang, Cause::Hang, summary).blaming(job.profile, &workers);
    Some(Finding { steps: last_step.into_iter().collect(), evidence, ..finding })
}
