//! Lays one worker's spans over each other, so that each instant has one owner, and cuts the result into steps.

use fleetprof_common::{Worker, limits::MAX_INSTANT_NS};

use super::{
    fragments::{Class, Fragment, flatten, over, union},
    reading::Reading,
};

/// One step's stretch of the worker's clock.
#[derive(Debug, Clone, Copy)]
pub(super) struct Window {
    pub(super) step_id: usize,
    pub(super) start: i64,
    pub(super) end: i64,
    /// How long before its first span it starts. None if no traced step comes right before it.
    pub(super) early: Option<i64>,
}

/// A server whose clock was not measured may seem to run a step long before or after the worker asked.
/// Its spans then start with the worker's. Returns whether any moved.
pub(super) fn place_servers(reading: &mut Reading) -> bool {
    let Reading { served, reaches, .. } = reading;
    served.sort_by_key(|(span, step, foreign)| (*step, *foreign, span.server, span.start));
    let mut moved = false;
    for spans in served.chunk_by_mut(|a, b| (a.1, a.2, a.0.server) == (b.1, b.2, b.0.server)) {
        let (first, reach) = (spans[0].0.start, &mut reaches[spans[0].1 as usize]);
        let length = spans.iter().map(|span| span.0.end).max().unwrap_or(first) - first;
        // A server's first op may follow all of the worker's, but it cannot come before the worker's call.
        let leeway = length.saturating_add((reach.last - reach.first.min(reach.last)).max(10_000_000));
        let is_off =
            first < reach.first.saturating_sub(leeway) || first > reach.last.saturating_add(leeway.saturating_mul(10));
        let shift = if spans[0].2 && reach.last > 0 && is_off { reach.first - first } else { 0 };
        moved |= shift != 0;
        for (span, ..) in spans {
            let shift = shift.min(MAX_INSTANT_NS - span.start);
            (span.start, span.end) = (span.start + shift, span.end + shift);
            (reach.first, reach.last_work) = (reach.first.min(span.start), reach.last_work.max(span.end));
            reach.last = reach.last.max(span.end);
        }
    }
    moved
}

/// Work on the device, or on the CPU where there is none, lies over communication, and that over input.
pub(super) fn lay(reading: &mut Reading, worker: &Worker) -> Vec<Fragment> {
    let inputs = union(reading.inputs.drain(..), Class::Input);
    let mut cpu = reading.take_cpu_ops();
    // A generator's Python runs as an op on another thread while the loop waits for its batch.
    cpu.retain(|op| {
        let input = inputs.get(inputs.partition_point(|input| input.end <= op.start));
        !(input.is_some_and(|it| it.start <= op.start)
            && worker.nodes[op.node as usize].definition.op.contains("PyFunc"))
    });
    let mut firsts: Vec<(i64, usize)> = reading.reaches.iter().map(|reach| reach.first).zip(0..).skip(1).collect();
    firsts.sort_unstable();
    for op in &cpu {
        if let Some(at) = firsts.partition_point(|first| first.0 <= op.start).checked_sub(1) {
            let reach = &mut reading.reaches[firsts[at].1];
            reach.last_work = reach.last_work.max(if op.start < reach.last { op.end.min(reach.last) } else { 0 });
        }
    }
    let (work, host): (Vec<_>, Vec<_>) = if reading.devices.is_empty() {
        cpu.into_iter().partition(|op| op.class != Class::Host)
    } else {
        let (copies, kernels) = reading.device.iter().map(|it| it.0).partition(|work| work.class == Class::Copy);
        cpu.iter_mut().for_each(|op| op.class = Class::Host);
        (over(flatten(kernels), flatten(copies)), cpu)
    };
    let calls = union(reading.calls.iter().map(|it| (it.call.start_ns, it.call.end_ns)), Class::Collective);
    let (servers, fetches) = reading.served.drain(..).map(|it| it.0).partition(|span| span.class == Class::Server);
    [calls, flatten(servers), flatten(fetches), inputs, flatten(host)].into_iter().fold(flatten(work), over)
}

/// A step ends with its last work, so what comes between two steps is the later one's. PyTorch's markers leave nothing
/// between them, and are kept to, except that a step lasts until the device has done its work.
pub(super) fn windows(reading: &Reading, worker: &Worker) -> Vec<Window> {
    let mut ids: Vec<usize> = (1..reading.reaches.len()).filter(|&id| reading.reaches[id].last > 0).collect();
    ids.sort_by_key(|&id| reading.reaches[id].first);
    let mut windows = Vec::<Window>::new();
    for step_id in ids {
        let (reach, before) = (reading.reaches[step_id], windows.last());
        let number = |id: usize| worker.steps[id - 1].local_number;
        let follows = before.is_some_and(|before| number(before.step_id).checked_add(1) == Some(number(step_id)));
        let reached = before.map_or(0, |before| before.end);
        let (start, end) = match reach.marker {
            Some((start, end)) if reading.devices.is_empty() => (start, end),
            Some((start, end)) => (start, end.max(reach.last_work)),
            None => (
                if follows { reached } else { reach.first },
                if reach.last_work > 0 { reach.last_work } else { reach.last },
            ),
        };
        let start = start.max(reached);
        let early = follows.then(|| (reach.first - start).max(0));
        windows.push(Window { step_id, start, end: end.max(start), early });
    }
    windows
}
