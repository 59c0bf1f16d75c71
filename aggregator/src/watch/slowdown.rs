//! The check on a job that still steps: whether its step time rose, and whether a straggler explains that.

use std::time::Duration;

use fleetprof_common::{phrase::time, stats};
use fleetprof_proto::v1::{AlertWorker, alert::Kind};
use tokio::time::Instant;

use super::{
    alerts::{self, Finding},
    straggler::{self, Straggler},
    window::Window,
    worker::{Slowed, Worker},
};

/// A slice of a window holds this many typical steps, within these bounds on its length.
const STEPS_IN_SLICE: f64 = 2.0;
const LEAST_SLICE_NS: f64 = 1.5e9;
const LONGEST_SLICE_NS: f64 = fleetprof_common::limits::MAX_DURATION_NS as f64;
/// A worker whose last step ended this many slices before the latest of all is left out, or the windows would be stale.
const STALE_SLICES: i64 = 2;
/// Steps have slowed once they are longer than before by this share.
const RISE: f64 = 0.25;
/// They have recovered once they are back within this one.
const RECOVERED: f64 = RISE / 2.0;
/// A rise that has lasted this long is the job's normal step time from then on.
const ACCEPTED_AFTER: Duration = Duration::from_secs(600);

pub(super) enum Check {
    /// Too few steps have run of late to say anything new.
    Inconclusive,
    Steady,
    Found(Finding),
}

/// Windows that end at one instant for all workers, so that they cover the same steps.
fn windows(mut workers: Vec<&mut Worker>) -> Vec<Window<'_>> {
    let typical_ns = stats::median(workers.iter().map(|worker| worker.typical_step_ns()));
    // Each slice needs a sampled step of its own.
    let stride = stats::median(workers.iter().map(|worker| f64::from(worker.sampled.stride)));
    let slice_ns = (STEPS_IN_SLICE.max(stride) * typical_ns).clamp(LEAST_SLICE_NS, LONGEST_SLICE_NS) as i64;
    let latest = workers.iter().filter_map(|worker| worker.last_end()).max().unwrap_or_default();
    workers.retain(|worker| worker.last_end().is_some_and(|end| latest - end < STALE_SLICES * slice_ns));
    let end = workers.iter().filter_map(|worker| worker.last_end()).min().unwrap_or_default();
    workers.into_iter().filter_map(|worker| Window::new(worker, end, slice_ns)).collect()
}

/// Whether the window's worker counts as slowed now.
fn slowed(window: &Window, now: Instant) -> Option<Slowed> {
    if let Some(slowed) = window.worker.slowed {
        let is_still_slow = window.whole.step_ns() > slowed.earlier_step_ns * (1.0 + RECOVERED);
        return (is_still_slow && now.duration_since(slowed.since) < ACCEPTED_AFTER).then_some(slowed);
    }
    let earlier_step_ns = window.earlier_step_ns?;
    let has_risen = window.slices.iter().all(|slice| slice.step_ns() > earlier_step_ns * (1.0 + RISE));
    has_risen.then_some(Slowed { earlier_step_ns, since: now })
}

/// The job's step time before it rose, if most workers have slowed.
fn step_ns_before_rise(windows: &[Window]) -> Option<f64> {
    let slowed = windows.iter().filter_map(|window| window.worker.slowed);
    let earlier_ns: Vec<f64> = slowed.map(|slowed| slowed.earlier_step_ns).collect();
    (2 * earlier_ns.len() > windows.len()).then(|| stats::median(earlier_ns))
}

/// `known_stragglers` stay stragglers on weaker evidence.
pub(super) fn check(workers: Vec<&mut Worker>, known_stragglers: &[AlertWorker], now: Instant) -> Check {
    let mut windows = windows(workers);
    if windows.is_empty() {
        return Check::Inconclusive;
    }
    for window in &mut windows {
        window.worker.slowed = slowed(window, now);
    }
    let step_ns = stats::median(windows.iter().map(|window| window.whole.step_ns()));
    let before_ns = step_ns_before_rise(&windows);
    let mut stragglers = straggler::holding_up_peers(&windows, step_ns, known_stragglers);
    if stragglers.is_empty() && before_ns.is_none() {
        stragglers = straggler::falling_behind(&windows, step_ns);
    }
    if stragglers.is_empty() && before_ns.is_none() {
        return Check::Steady;
    }
    Check::Found(finding(&stragglers, before_ns, step_ns))
}

fn finding(stragglers: &[Straggler], before_ns: Option<f64>, step_ns: f64) -> Finding {
    let workers: Vec<AlertWorker> = stragglers.iter().map(|slow| slow.worker.blamed_for(slow.reason.clone())).collect();
    let mut sentences = Vec::new();
    if let Some(first) = stragglers.first() {
        sentences.push(format!("Slow: {} {}.", first.worker.title(), first.reason));
    }
    if workers.len() > 1 {
        sentences.push(format!("The same goes for {}.", alerts::listed(&workers[1..])));
    }
    if let Some(before_ns) = before_ns {
        sentences.push(format!("Step time rose from {} to {}.", time(before_ns), time(step_ns)));
    }
    let kind = if workers.is_empty() { Kind::Slowdown } else { Kind::Straggler };
    Finding { kind, summary: sentences.join(" "), workers }
}
