//! What holds a device up: each gap between its kernels is a wait for a launch, a wait for a collective, or its own.
//!
//! The streams that compute or copy form one lane, since they share the device's processors. Each stream of collectives
//! is a lane of its own, which `queueing` orders.

use fleetprof_common::{CallId, ChannelId, HostTime, LaneId, TimeRange, collectives::Flow};
use foldhash::HashMap;

use super::{
    action::{Action, Actions, LaunchId, SyncId},
    activity::Activity,
    events::{CallEvent, DeviceEvents, Events, LAUNCH_LATENCY_NS},
    fragments::Fragment,
    queueing::Progress,
    syncs::{CLOCK_ERROR_NS, DeviceSync},
    windows::{self, Window},
};

/// A timeline gets a CPU lane if this share of the work of its steps has a launch in the trace.
const LEAST_LINKED_SHARE: f64 = 0.5;
/// A collective's end may be recorded this long after the start of the kernel that waited for it.
const LATE_END_NS: i64 = 5_000;
/// A launch-bound step has an edge for every kernel. To bound their number, launches that follow each other within one
/// in this many nanoseconds of a step share one.
const LAUNCH_EDGES_IN_A_STEP: i64 = 1000;

/// The edges between a device, its collectives and the CPU that feeds it.
pub(super) struct DeviceLane {
    /// The idle time that no edge explains, as flat fragments.
    pub(super) gaps: Vec<Fragment>,
    pub(super) device_actions: Actions,
    pub(super) cpu_actions: Actions,
}

/// A kernel or copy that starts while no other runs.
#[derive(Clone, Copy)]
struct Start {
    time: HostTime,
    /// When the work before it had ended.
    idle_since: HostTime,
    launched: Option<HostTime>,
    /// When the launch had reached the device.
    arrived: Option<HostTime>,
    fragment: Fragment,
}

/// A start whose launch is known.
#[derive(Clone, Copy)]
struct LaunchEdge {
    launched: HostTime,
    /// When the launch had reached the device, and when the device could go on.
    arrived: HostTime,
    ready: HostTime,
    start: HostTime,
    /// Whether the launch was the last thing that the device waited for.
    is_binding: bool,
}

/// Whether the trace shows enough of how the CPU feeds this device to replay the two apart.
pub(super) fn is_traced(events: &Events, device: &DeviceEvents, syncs: &[DeviceSync]) -> bool {
    let in_steps = || device.work.iter().filter(|work| work.step.step().is_some());
    let linked = in_steps().filter(|work| events.launches.contains_key(&work.link)).count();
    !syncs.is_empty() && linked > 0 && linked as f64 >= LEAST_LINKED_SHARE * in_steps().count() as f64
}

fn starts(events: &Events, device: &DeviceEvents) -> Vec<Start> {
    let mut work: Vec<_> = device.work.iter().collect();
    work.sort_by_key(|work| work.fragment.start);
    let mut starts = Vec::new();
    let mut reached = HostTime::UNKNOWN;
    for work in work {
        let fragment = work.fragment;
        if fragment.start >= reached {
            let launched = events.launches.get(&work.link).copied();
            // A slow call that starts a kernel is the CPU's work. One that starts a copy may be waiting for it.
            let slow_end = events.slow_launch_ends.get(&work.link).filter(|_| fragment.activity != Activity::Copy);
            let arrived = slow_end.copied().or(launched.map(|launched| launched + LAUNCH_LATENCY_NS));
            let arrived = arrived.map(|arrived| arrived.min(fragment.start));
            starts.push(Start { time: fragment.start, idle_since: reached, launched, arrived, fragment });
        }
        reached = reached.max(fragment.end);
    }
    starts
}

/// A timeline's calls that run on its device.
struct DeviceCalls<'a> {
    all: &'a [CallEvent],
    by_end: Vec<CallId>,
    by_launch: Vec<(HostTime, CallId)>,
    stream_waits: &'a [HostTime],
    /// By stream: the channel of its last call, if the next kernel was launched with no wait for that.
    left_running: HashMap<LaneId, ChannelId>,
}

impl<'a> DeviceCalls<'a> {
    fn new(events: &'a Events, all: &'a [CallEvent]) -> Self {
        let mut by_end: Vec<CallId> = CallId::all(all.len()).filter(|&id| all[id].call.on_device).collect();
        by_end.sort_by_key(|&id| all[id].call.end);
        let launch = |&id: &CallId| Some((*events.launches.get(&all[id].link)?, id));
        let mut by_launch: Vec<_> = by_end.iter().filter_map(launch).collect();
        by_launch.sort_unstable();
        Self { all, by_end, by_launch, stream_waits: &events.stream_waits, left_running: HashMap::default() }
    }

    /// Those that end after `from`, and by `until`. A send that is not the last of them ended then by chance: nothing
    /// needs its result.
    fn ending(&self, from: HostTime, until: HostTime) -> impl Iterator<Item = CallId> {
        let first = self.by_end.partition_point(|&id| self.all[id].call.end <= from);
        let last = self.by_end.partition_point(|&id| self.all[id].call.end <= until).max(first);
        let ending = &self.by_end[first..last];
        ending.iter().copied().filter(move |id| self.all[*id].call.flow != Flow::Send || ending.last() == Some(id))
    }

    /// The calls that the CPU launched between two kernels, and then told a stream to wait for. The second kernel
    /// would have waited for them, had it been launched sooner. The trace does not say what a wait is for. If a call of
    /// another kind was left running on the same stream, as a prefetch is, the wait is taken to be for that one.
    fn blocking(&mut self, launches: TimeRange, start: HostTime) -> Vec<CallId> {
        let last_wait = self.stream_waits[..self.stream_waits.partition_point(|&it| it < launches.end)].last();
        let later = &self.by_launch[self.by_launch.partition_point(|&(launched, _)| launched <= launches.start)..];
        let mut blocking = Vec::new();
        for &(launched, id) in later.iter().take_while(|&&(launched, _)| launched < launches.end) {
            let call = self.all[id].call;
            let follows_a_prefetch = self.left_running.remove(&call.lane).is_some_and(|other| other != call.channel);
            if last_wait.is_none_or(|&wait| wait <= launched) {
                self.left_running.insert(call.lane, call.channel);
            } else if !follows_a_prefetch && call.end <= start {
                blocking.push(id);
            }
        }
        blocking
    }
}

impl DeviceLane {
    pub(super) fn of(
        events: &Events,
        device: &DeviceEvents,
        calls: &[CallEvent],
        syncs: &[DeviceSync],
        windows: &[Window],
    ) -> Self {
        let mut lane = Self {
            gaps: Vec::new(),
            device_actions: Actions::for_steps(windows.len()),
            cpu_actions: Actions::for_steps(windows.len()),
        };
        let mut calls = DeviceCalls::new(events, calls);
        let edges = lane.explain_gaps(&starts(events, device), &mut calls, windows);
        lane.add_launches(&edges, &calls, syncs, windows);
        lane.add_syncs(&Progress::of(events, device), &calls, syncs, windows);
        lane
    }

    fn explain_gaps(&mut self, starts: &[Start], calls: &mut DeviceCalls, windows: &[Window]) -> Vec<LaunchEdge> {
        let mut edges = Vec::<LaunchEdge>::new();
        for start in starts {
            let step = windows::on_timeline(windows, start.time);
            let arrived = start.arrived;
            let mut awaited: Vec<CallId> = calls.ending(start.idle_since, start.time + LATE_END_NS).collect();
            awaited.retain(|&id| calls.all[id].call.start < start.time);
            // If the launch came later still, they ended in this gap by chance.
            if awaited.last().is_some_and(|&last| arrived > Some(calls.all[last].call.end)) {
                awaited.clear();
            }
            if let (Some(before), Some(launched)) = (edges.last(), start.launched) {
                awaited.extend(calls.blocking(TimeRange { start: before.launched, end: launched }, start.time));
            }
            let mut ready = start.idle_since;
            for id in awaited {
                let ended = calls.all[id].call.end.clamp(start.idle_since, start.time);
                self.device_actions.add(step, ended, Action::AwaitCall(id));
                ready = ready.max(ended);
            }
            if let (Some(launched), Some(arrived)) = (start.launched, arrived) {
                let is_binding = arrived > ready;
                ready = ready.max(arrived);
                edges.push(LaunchEdge { launched, arrived, ready, start: start.time, is_binding });
            }
            if ready < start.time {
                let gap = Fragment::new(ready, start.time, Activity::DeviceGap);
                self.gaps.push(Fragment { node: start.fragment.node, ..gap });
            }
        }
        edges
    }

    fn add_launches(&mut self, edges: &[LaunchEdge], calls: &DeviceCalls, syncs: &[DeviceSync], windows: &[Window]) {
        // The device's time must be exact wherever something else depends on it.
        let mut dependants: Vec<HostTime> = syncs.iter().map(|sync| sync.range.start).collect();
        dependants.extend(calls.by_launch.iter().map(|&(launched, _)| launched));
        dependants.extend(windows.iter().map(|window| window.on_cpu.end));
        dependants.sort_unstable();
        let dependants_before = |time: HostTime| dependants.partition_point(|&it| it < time);

        let mut last_kept = HostTime::UNKNOWN;
        let mut count = 0;
        for (place, edge) in edges.iter().enumerate() {
            let Some(step) = windows::on_timeline(windows, edge.start) else { continue };
            let is_near = edge.launched - last_kept < windows[step].range.duration_ns() / LAUNCH_EDGES_IN_A_STEP;
            let next_stands_in = edges.get(place + 1).is_some_and(|next| {
                (next.is_binding || !edge.is_binding)
                    && dependants_before(edge.launched) == dependants_before(next.launched)
            });
            if is_near && next_stands_in {
                continue;
            }
            let id = LaunchId(count);
            self.cpu_actions.add(windows::on_cpu(windows, edge.launched), edge.arrived, Action::Launch(id));
            self.device_actions.add(Some(step), edge.ready, Action::AwaitLaunch(id));
            last_kept = edge.launched;
            count += 1;
        }
    }

    fn add_syncs(&mut self, progress: &Progress, calls: &DeviceCalls, syncs: &[DeviceSync], windows: &[Window]) {
        for (id, sync) in (0..).map(SyncId).zip(syncs) {
            let wait = sync.wait();
            let own_done = progress.done_with(sync.range.start);
            // A call that returns at once from a busy device waits for some older event, which the trace does not name.
            if wait.duration_ns() == 0 && own_done > sync.range.end + CLOCK_ERROR_NS {
                continue;
            }
            let step = windows::on_cpu(windows, sync.range.start);
            let reached = own_done.min(sync.device_done).min(sync.range.end);
            self.device_actions.add(windows::on_timeline(windows, reached - 1), reached, Action::Reach(id));
            self.cpu_actions.add(step, wait.end, Action::AwaitDevices(id));
            for call in calls.ending(reached.max(sync.range.start), sync.device_done) {
                self.cpu_actions.add(step, wait.end, Action::AwaitCall(call));
            }
        }
    }
}
