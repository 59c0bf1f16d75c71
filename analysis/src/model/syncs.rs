//! The calls in which a worker's CPU stops until its devices have caught up.

use fleetprof_common::{HostTime, Kind, LaneId, NodeId, OpId, TimeRange};

use super::{
    activity::Activity,
    events::{Events, RuntimeCall},
};

/// A device's clock is a little off the CPU's, so work may seem to end this long after the call that waited for it.
pub(super) const CLOCK_ERROR_NS: i64 = 50_000;
/// A long launch or allocation was blocked if it returns within this time after some device work ends.
const MOST_WAKE_UP_NS: i64 = 100_000;
/// A thread that makes under this share of the launches, as a loader's does, is not the one that feeds the device.
const LEAST_SHARE_OF_LAUNCHES: f64 = 0.05;
/// The work that a call waited for is among this many that ended last.
const RECENT_WORK: usize = 64;

#[derive(Debug, Clone, Copy)]
pub(crate) struct DeviceSync {
    pub(crate) range: TimeRange,
    /// When the work that it waits for had ended. That is before its start if the device was idle already.
    pub(crate) device_done: HostTime,
    /// False for a launch or an allocation that happened to block.
    pub(crate) is_explicit: bool,
    /// The runtime's call, and the outermost op around it if there is one.
    pub(crate) call: OpId,
    pub(crate) op: Option<OpId>,
    pub(super) call_node: NodeId,
}

impl DeviceSync {
    /// The part in which the device was still at work. It may be empty.
    pub(crate) fn wait(&self) -> TimeRange {
        TimeRange { start: self.range.start, end: self.device_done.clamp(self.range.start, self.range.end) }
    }
}

/// A kernel, copy or collective.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Finished {
    end: HostTime,
    /// Unknown for work that was launched before the capture.
    launched: HostTime,
    is_copy: bool,
}

/// In the order of their ends.
fn finished_work(events: &Events) -> Vec<Finished> {
    let launched = |link| events.launches.get(&link).copied().unwrap_or(HostTime::UNKNOWN);
    let mut all = Vec::new();
    for device in events.devices.values() {
        all.extend(device.work.iter().map(|work| Finished {
            end: work.fragment.end,
            launched: launched(work.link),
            is_copy: work.fragment.activity == Activity::Copy,
        }));
        let calls = device.calls.iter();
        all.extend(calls.map(|event| Finished { end: event.call.end, launched: launched(event.link), is_copy: false }));
    }
    all.sort_unstable();
    all
}

/// When the work that a call waited for had ended. None if it waited for none.
fn device_done(call: &RuntimeCall, finished: &[Finished]) -> Option<HostTime> {
    let TimeRange { start, end } = call.range;
    let by_then = &finished[..finished.partition_point(|work| work.end <= end + CLOCK_ERROR_NS)];
    // A call may wait for its own copy, but never for its own kernel: that only starts late if the launch is slow.
    let is_awaited = |work: &&Finished| work.launched < start || (work.launched == start && work.is_copy);
    let done = by_then.iter().rev().take(RECENT_WORK).find(is_awaited).map(|work| work.end);
    match call.kind {
        Kind::Sync => Some(done.unwrap_or(HostTime::UNKNOWN)),
        _ => done.filter(|&done| end - done <= MOST_WAKE_UP_NS),
    }
}

/// In order of time. `ops` is by node. It must run while `events` still has its threads.
pub(super) fn find(events: &Events, ops: &[OpId]) -> Vec<DeviceSync> {
    // A tracer that records no sync at all hides the CPU's waits, and they would be taken for its work.
    if events.devices.is_empty() || events.runtime_calls.iter().all(|call| call.kind != Kind::Sync) {
        return Vec::new();
    }
    let finished = finished_work(events);
    let least_launches = LEAST_SHARE_OF_LAUNCHES * events.launches.len() as f64;
    let feeds_the_device = |lane: LaneId| {
        events.marking_threads.contains(&lane)
            || events.launch_counts.get(&lane).is_some_and(|&count| count as f64 >= least_launches)
    };
    let outermost_ops = events.threads.outermost_ops();
    let mut syncs = Vec::new();
    for call in events.runtime_calls.iter().filter(|call| feeds_the_device(call.lane)) {
        let Some(device_done) = device_done(call, &finished) else { continue };
        syncs.push(DeviceSync {
            range: call.range,
            device_done,
            is_explicit: call.kind == Kind::Sync,
            call: ops[call.node],
            op: outermost_ops.at(call.lane, call.range.start).map(|node| ops[node]),
            call_node: call.node,
        });
    }
    syncs.sort_by_key(|sync| sync.range);
    syncs
}
