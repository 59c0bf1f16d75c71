//! Where each call of a collective stands in its timeline's own work: when it could start, and whether it was awaited.

use fleetprof_common::{CallId, HostTime, LaneId, StepId};
use foldhash::HashMap;

use super::{
    action::{Action, Actions},
    activity::Activity,
    events::{CallEvent, DeviceEvents, DeviceWork, Events, LAUNCH_LATENCY_NS, Payload},
    fragments::{Fragment, overlaps},
    windows::{self, Window},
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

/// How far a device has come with what was launched.
pub(super) struct Progress {
    /// Each launch in order, with the time by which its work and that of all before it was done.
    launches: Vec<(HostTime, HostTime)>,
}

impl Progress {
    pub(super) fn of(events: &Events, device: &DeviceEvents) -> Self {
        let launch = |work: &DeviceWork| Some((*events.launches.get(&work.link)?, work.fragment.end));
        let mut launches: Vec<_> = device.work.iter().filter_map(launch).collect();
        launches.sort_unstable();
        let mut all_done = HostTime::UNKNOWN;
        for (_, done) in &mut launches {
            all_done = all_done.max(*done);
            *done = all_done;
        }
        Self { launches }
    }

    /// When the kernels and copies that were launched up to an instant had ended. Unknown if there are none.
    pub(super) fn done_with(&self, instant: HostTime) -> HostTime {
        let earlier = &self.launches[..self.launches.partition_point(|&(launched, _)| launched <= instant)];
        earlier.last().map_or(HostTime::UNKNOWN, |&(_, done)| done)
    }
}

/// When a call could have started, by what it needs. Neither is after its start.
#[derive(Debug, Clone, Copy)]
pub(super) struct Issue {
    /// Its launch, or its handing over to a backend on the CPU. None if the trace lacks that.
    by_cpu: Option<HostTime>,
    /// The end of the last kernel launched before it, which makes its input.
    by_device: HostTime,
}

/// By call.
pub(super) fn issues(events: &Events, device: Option<&DeviceEvents>, calls: &[CallEvent]) -> Vec<Issue> {
    let progress = device.filter(|device| !device.calls.is_empty()).map(|device| Progress::of(events, device));
    let mut cpu_calls = HashMap::<StepId, usize>::default();
    events.cpu_calls.iter().for_each(|event| *cpu_calls.entry(event.call.step).or_default() += 1);
    let mut seen = HashMap::<StepId, usize>::default();
    // Calls start in the order of their handing over. That names each one's only if a step has equally many of both.
    let mut handed_over = |step: StepId| {
        let later = &events.enqueues[events.enqueues.partition_point(|&(of_step, _)| of_step < step)..];
        let enqueues = &later[..later.partition_point(|&(of_step, _)| of_step == step)];
        let seen = seen.entry(step).or_default();
        let (_, time) = *enqueues.get(*seen).filter(|_| cpu_calls.get(&step) == Some(&enqueues.len()))?;
        *seen += 1;
        Some(time)
    };
    let issue = |event: &CallEvent| {
        let call = event.call;
        if !call.on_device {
            return Issue { by_cpu: handed_over(call.step).map(|it| it.min(call.start)), by_device: HostTime::UNKNOWN };
        }
        match (events.launches.get(&event.link), &progress) {
            (Some(&launched), Some(progress)) => Issue {
                by_cpu: Some((launched + LAUNCH_LATENCY_NS).min(call.start)),
                by_device: progress.done_with(launched).min(call.start),
            },
            _ => Issue { by_cpu: None, by_device: call.start },
        }
    };
    calls.iter().map(issue).collect()
}

/// The lanes of a timeline, to which its calls' actions are added.
pub(super) enum Lanes<'a> {
    One(&'a mut Actions),
    Two { device: &'a mut Actions, cpu: &'a mut Actions },
}

/// By call. `calls` are in the order of their starts, and `waits` are those of the one lane, or of the CPU's.
pub(super) fn schedule(
    calls: &[CallEvent],
    issues: &[Issue],
    waits: &[Fragment],
    windows: &[Window],
    mut lanes: Lanes,
) -> Vec<Queueing> {
    let mut all = Vec::new();
    let mut last_on_lane = HashMap::<LaneId, CallId>::default();
    for (id, &CallEvent { call, payload, .. }) in CallId::all(calls.len()).zip(calls) {
        let Issue { by_cpu, by_device } = issues[id];
        let issued = by_cpu.map_or(call.start, |by_cpu| by_cpu.max(by_device));
        let behind = last_on_lane.insert(call.lane, id).filter(|&ahead| {
            calls[ahead].call.end <= call.start + ROUNDING_NS && (call.on_device || issued < call.start)
        });
        let step = windows::on_timeline(windows, call.start);
        let in_its_step = |time: HostTime| step.map_or(time, |step| time.max(windows[step].range.start));
        let is_awaited = overlaps(waits, call.range());
        let end = call.end.max(call.start + 1);
        let issued = match &mut lanes {
            Lanes::One(lane) => {
                lane.add(step, in_its_step(issued), Action::Issue(id));
                // A call that nothing waited for must still have ended when its step does.
                let last = windows.partition_point(|window| window.range.end < call.end);
                let last = step.map(|first| last.clamp(first, windows.len() - 1));
                lane.add(last, if is_awaited { end } else { HostTime::MAX }, Action::AwaitCall(id));
                in_its_step(issued)
            }
            Lanes::Two { device, cpu } if call.on_device => {
                device.add(step, in_its_step(by_device), Action::Issue(id));
                if let Some(launched) = by_cpu {
                    cpu.add(windows::on_cpu(windows, launched - LAUNCH_LATENCY_NS), launched, Action::Issue(id));
                }
                in_its_step(issued)
            }
            Lanes::Two { cpu, .. } => {
                cpu.add(windows::on_cpu(windows, issued), issued, Action::Issue(id));
                let last = windows::on_cpu(windows, end - 1).or(windows::on_cpu(windows, issued));
                cpu.add(last.filter(|_| is_awaited), end, Action::AwaitCall(id));
                issued
            }
        };

        let ready = behind.map_or(issued, |ahead| issued.max(calls[ahead].call.end));
        let ends_just_before = |&other: &CallId| {
            let end = calls[other].call.end;
            call.on_device && ready < end && end <= call.start && call.start - end <= CHAINED_NS
        };
        let recent = CallId::all(id.index()).rev().take(RECENT_CALLS);
        let chained_to = recent.filter(ends_just_before).max_by_key(|&it| (calls[it].call.end, it));
        let ready = chained_to.map_or(ready, |other| calls[other].call.end);
        all.push(Queueing { behind, chained_to, delay_ns: call.start - ready, payload });
    }
    all
}
