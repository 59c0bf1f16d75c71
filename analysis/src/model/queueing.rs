//! Where each call of a collective stands in its timeline's own work: when it could start, and whether it was awaited.

use fleetprof_common::{CallId, HostTime, LaneId, LaneKind, StepId, Worker};
use foldhash::HashMap;

use super::{
    activity::Activity,
    events::{CallEvent, DeviceEvents, Events, Payload},
    fragments::{Fragment, overlaps},
    windows::Window,
};

/// A gap beside a running collective is a wait for it if it is this long. A shorter one is the timeline's own.
const LEAST_WAIT_NS: i64 = 500_000;
/// The same for a gap that the collective's end closes.
const LEAST_CLOSED_WAIT_NS: i64 = 50_000;
/// Clocks round, so a call may seem to start this much before the one ahead of it has ended.
const ROUNDING_NS: i64 = 500_000;
/// A call that starts on a device this soon after one on another stream has ended was waiting for that one.
const CHAINED_NS: i64 = 20_000;
/// That one is among this many that started last.
const RECENT_CALLS: usize = 8;

/// What held a call back on its own timeline.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Queueing {
    /// The call before it on its stream or thread.
    pub(super) behind: Option<CallId>,
    /// The call on another stream whose result it takes.
    pub(super) chained_to: Option<CallId>,
    /// From when it could have started until it did.
    pub(super) delay_ns: i64,
    pub(crate) payload: Payload,
}

/// What happens to a call. At one instant, they come in this order.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Action {
    /// The timeline cannot go on until the call has ended.
    Await,
    /// The call's input is ready.
    Issue,
    Start,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct TimedAction {
    pub(super) time: HostTime,
    pub(super) action: Action,
    pub(super) call: CallId,
}

/// The stretches of a flat timeline in which it stood still for a collective.
pub(super) fn waits(flat: &[Fragment], calls: &[CallEvent]) -> Vec<Fragment> {
    let mut by_end: Vec<_> = calls.iter().map(|event| event.call.range()).collect();
    by_end.sort_unstable_by_key(|call| (call.end, call.start));
    let is_wait = |stretch: &&Fragment| {
        let length_ns = stretch.duration_ns();
        // A call's end may be recorded a little after the timeline has gone on.
        let next_to_end = by_end.get(by_end.partition_point(|call| call.end <= stretch.start));
        let closing = next_to_end.filter(|call| call.end <= stretch.end + length_ns);
        length_ns >= LEAST_WAIT_NS
            || closing.is_some_and(|call| length_ns >= LEAST_CLOSED_WAIT_NS || call.start >= stretch.start)
    };
    flat.iter().filter(|stretch| stretch.activity == Activity::Collective).filter(is_wait).copied().collect()
}

/// The device has done all that was launched up to `launched` by `done`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Progress {
    launched: HostTime,
    done: HostTime,
}

fn progress(events: &Events, device: Option<&DeviceEvents>) -> Vec<Progress> {
    let work = device.into_iter().filter(|device| !device.calls.is_empty()).flat_map(|device| &device.work);
    let mut all: Vec<Progress> = work
        .filter_map(|work| Some(Progress { launched: *events.launches.get(&work.link)?, done: work.fragment.end }))
        .collect();
    all.sort_unstable();
    let mut done = HostTime::UNKNOWN;
    for progress in &mut all {
        done = done.max(progress.done);
        progress.done = done;
    }
    all
}

/// When each call's input was ready: the end of the last kernel launched before it, or its handing over to a backend
/// on the CPU. Where neither is known, it is the call's start.
pub(super) fn issue_times(
    events: &Events,
    device: Option<&DeviceEvents>,
    calls: &[CallEvent],
    worker: &Worker,
) -> Vec<HostTime> {
    let progress = progress(events, device);
    let on_device = |event: &CallEvent| {
        let launched = *events.launches.get(&event.link)?;
        let earlier = progress[..progress.partition_point(|it| it.launched <= launched)].last();
        Some(earlier.map_or(launched, |earlier| earlier.done.max(launched)))
    };
    let mut cpu_calls = HashMap::<StepId, usize>::default();
    events.cpu_calls.iter().for_each(|event| *cpu_calls.entry(event.call.step).or_default() += 1);
    let mut seen = HashMap::<StepId, usize>::default();
    // Calls start in the order of their handing over. That names each one's only if a step has equally many of both.
    let mut on_cpu = |step: StepId| {
        let later = &events.enqueues[events.enqueues.partition_point(|&(of_step, _)| of_step < step)..];
        let enqueues = &later[..later.partition_point(|&(of_step, _)| of_step == step)];
        let seen = seen.entry(step).or_default();
        let (_, time) = *enqueues.get(*seen).filter(|_| cpu_calls.get(&step) == Some(&enqueues.len()))?;
        *seen += 1;
        Some(time)
    };
    let issues = calls.iter().map(|event| {
        let call = event.call;
        let issue = if worker.lanes[call.lane].kind == LaneKind::Stream { on_device(event) } else { on_cpu(call.step) };
        issue.map_or(call.start, |issue| issue.min(call.start))
    });
    issues.collect()
}

pub(super) struct Schedule {
    /// By call.
    pub(super) queueing: Vec<Queueing>,
    /// By window, in order of time.
    pub(super) actions: Vec<Vec<TimedAction>>,
}

/// `calls` are in the order of their starts, and `issues` is by call.
pub(super) fn schedule(
    calls: &[CallEvent],
    issues: &[HostTime],
    waits: &[Fragment],
    windows: &[Window],
    worker: &Worker,
) -> Schedule {
    let mut schedule = Schedule { queueing: Vec::new(), actions: vec![Vec::new(); windows.len()] };
    let mut last_on_lane = HashMap::<LaneId, CallId>::default();
    for (id, &CallEvent { call, payload, .. }) in CallId::all(calls.len()).zip(calls) {
        let on_device = worker.lanes[call.lane].kind == LaneKind::Stream;
        let behind = last_on_lane.insert(call.lane, id).filter(|&ahead| {
            calls[ahead].call.end <= call.start + ROUNDING_NS && (on_device || issues[id] < call.start)
        });
        let first = windows.partition_point(|window| window.range.end <= call.start);
        let issue = windows.get(first).map_or(issues[id], |window| issues[id].max(window.range.start.min(call.start)));
        let ready = behind.map_or(issue, |ahead| issue.max(calls[ahead].call.end));
        let ends_just_before = |&other: &CallId| {
            let end = calls[other].call.end;
            on_device && ready < end && end <= call.start && call.start - end <= CHAINED_NS
        };
        let recent = CallId::all(id.index()).rev().take(RECENT_CALLS);
        let chained_to = recent.filter(ends_just_before).max_by_key(|&it| (calls[it].call.end, it));
        let ready = chained_to.map_or(ready, |other| calls[other].call.end);
        schedule.queueing.push(Queueing { behind, chained_to, delay_ns: call.start - ready, payload });

        if windows.get(first).is_some_and(|window| window.range.start <= call.start) {
            let timed = |time, action| TimedAction { time, action, call: id };
            schedule.actions[first].extend([timed(issue, Action::Issue), timed(call.start, Action::Start)]);
            // A call that nothing waited for must still have ended when its step does.
            let awaited = if overlaps(waits, call.range()) { call.end.max(call.start + 1) } else { HostTime::MAX };
            let last = windows.partition_point(|window| window.range.end < call.end).clamp(first, windows.len() - 1);
            schedule.actions[last].push(timed(awaited, Action::Await));
        }
    }
    schedule.actions.iter_mut().for_each(|actions| actions.sort_unstable());
    schedule
}
