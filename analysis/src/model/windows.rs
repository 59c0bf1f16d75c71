//! Cuts a timeline into steps.
//!
//! A step ends with its last work, so what comes between two steps is the later one's. Step markers leave nothing
//! between them, and are kept to. On a device, a step lasts until the device has done its work, and does not begin
//! while the device is still busy with what was launched before. That holds however far the CPU runs ahead.

use fleetprof_common::{Caveat, HostTime, StepId, TimeRange, Usage, Worker, WorkerInfo, caveat::TraceCaveat};
use foldhash::HashSet;

use super::{
    activity::Activity,
    events::{DeviceEvents, Events, WorkerStep},
    fragments::{Fragment, union},
};

/// Inferred steps have consecutive numbers even across two cycles of a profiler. A gap between two is taken for such a
/// break if it is this many times as long as the step before it, and this long.
const BREAK_STEPS: i64 = 20;
const LEAST_BREAK_NS: i64 = 1_000_000_000;

/// One step's stretch of the worker's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub(super) id: StepId,
    pub(super) number: i64,
    local_number: i64,
    pub(super) usage: Usage,
    pub(super) range: TimeRange,
    /// The CPU's part of the step, which may lie far ahead of the device's. It is in order too.
    pub(super) on_cpu: TimeRange,
    /// None if no traced step comes right before it.
    pub(super) before_first_span_ns: Option<i64>,
    pub(super) lacks_device_events: bool,
}

/// The place of the window that holds an instant of its timeline.
pub(super) fn on_timeline(windows: &[Window], time: HostTime) -> Option<usize> {
    let place = windows.partition_point(|window| window.range.end <= time);
    windows.get(place).filter(|window| window.range.start <= time).map(|_| place)
}

/// The place of the window whose part on the CPU holds an instant.
pub(super) fn on_cpu(windows: &[Window], time: HostTime) -> Option<usize> {
    let place = windows.partition_point(|window| window.on_cpu.end <= time);
    windows.get(place).filter(|window| window.on_cpu.start <= time).map(|_| place)
}

fn cpu_range(step: &WorkerStep, cpu_reached: HostTime, follows: bool) -> TimeRange {
    let spans = step.marker.or(step.on_cpu).unwrap_or(TimeRange { start: cpu_reached, end: cpu_reached });
    let start = if follows && step.marker.is_none() { cpu_reached } else { spans.start.max(cpu_reached) };
    TimeRange { start, end: spans.end.max(start) }
}

/// The steps that have timed spans, in order of time, each with the range of those.
fn in_order(events: &Events) -> Vec<(StepId, TimeRange)> {
    let timed = |id: StepId| Some((id, events.steps[id].range?));
    let mut steps: Vec<_> = StepId::all(events.steps.len()).skip(1).filter_map(timed).collect();
    // Work that was launched before the capture starts later than the launches of the steps that follow it.
    let on_devices =
        |id: StepId| events.devices.values().filter_map(|device| Some(device.steps[id].range?.start)).min();
    if steps.iter().all(|&(id, _)| on_devices(id).is_some()) && events.steps.iter().all(|step| step.marker.is_none()) {
        steps.sort_by_cached_key(|&(id, _)| on_devices(id));
    } else {
        steps.sort_by_key(|(_, range)| range.start);
    }
    steps
}

/// When the device ran work of no step, as flat fragments.
fn earlier_work(device: &DeviceEvents) -> Vec<Fragment> {
    let work = device.work.iter().filter(|work| work.step == StepId::NONE).map(|work| work.fragment.range());
    let calls = device.calls.iter().filter(|event| event.call.step == StepId::NONE).map(|event| event.call.range());
    union(work.chain(calls), Activity::Compute)
}

/// The worker's own numbers of the steps in which its reader found launches with no device work.
fn steps_with_losses(info: &WorkerInfo) -> HashSet<i64> {
    let steps_in = |caveats: &[Caveat]| {
        let mut numbers = HashSet::default();
        for caveat in caveats {
            if let Caveat::Trace(TraceCaveat::DeviceEventsLost { steps, .. }) = caveat {
                numbers.extend(steps);
            }
        }
        numbers
    };
    let mut numbers = steps_in(&info.losses);
    // Too few launches to count as a loss, if spread over most steps, leave each of them nearly whole.
    let slight = steps_in(&info.caveats);
    if 2 * slight.len() <= info.steps.len() {
        numbers.extend(slight);
    }
    numbers
}

fn is_break(before: TimeRange, next_start: HostTime) -> bool {
    next_start - before.end > before.duration_ns().saturating_mul(BREAK_STEPS).max(LEAST_BREAK_NS)
}

pub(super) fn cut(events: &Events, device: Option<&DeviceEvents>, worker: &Worker, info: &WorkerInfo) -> Vec<Window> {
    let steps = in_order(events);
    let on_device = |id: StepId| device?.steps[id].range;
    let last_on_device = steps.iter().rposition(|&(id, _)| on_device(id).is_some());
    let earlier_work = device.map(earlier_work).unwrap_or_default();
    let steps_with_losses = steps_with_losses(info);
    let is_inferred = info.has_inferred_steps();

    let mut windows = Vec::<Window>::new();
    for (place, &(id, spans)) in steps.iter().enumerate() {
        let Some(step) = id.step().map(|place| worker.steps[place]) else { continue };
        let cpu = events.steps[id];
        let before = windows.last();
        let follows = before.is_some_and(|before| {
            before.local_number.checked_add(1) == Some(step.local_number)
                && !(is_inferred && is_break(before.range, spans.start))
        });
        let reached = before.map_or(HostTime::UNKNOWN, |before| before.range.end);

        let mut start = cpu.marker.map_or(if follows { reached } else { spans.start }, |marker| marker.start);
        if let Some(own) = on_device(id).filter(|_| !follows)
            && let Some(earlier) = earlier_work[..earlier_work.partition_point(|it| it.start < own.start)].last()
        {
            start = start.max(earlier.end.min(own.start));
        }
        start = start.max(reached);

        let device_end = on_device(id).map(|own| own.end);
        let end = match cpu.marker {
            Some(marker) if device.is_none() => marker.end,
            Some(marker) => device_end.max(cpu.last_cpu_work).map_or(marker.end, |end| end.max(marker.end)),
            None => {
                // A CPU op that waits for the device may outlast many steps.
                let next_on_device = steps.get(place + 1).and_then(|&(next, _)| on_device(next));
                let cpu_end = cpu.last_cpu_work.map(|end| next_on_device.map_or(end, |next| end.min(next.start)));
                device_end.max(cpu_end).unwrap_or(spans.end)
            }
        };

        let device_has_stopped = last_on_device.is_some_and(|last| last < place) && (cpu.has_launches || end <= start);
        let on_cpu = cpu_range(&cpu, before.map_or(HostTime::UNKNOWN, |before| before.on_cpu.end), follows);
        windows.push(Window {
            id,
            number: step.number,
            local_number: step.local_number,
            usage: step.usage,
            range: TimeRange { start, end: end.max(start) },
            on_cpu,
            before_first_span_ns: follows.then(|| (spans.start - start).max(0)),
            lacks_device_events: device_has_stopped || steps_with_losses.contains(&step.local_number),
        });
    }
    windows
}
