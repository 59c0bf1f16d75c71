//! Makes one worker's timelines.

use std::cmp::Reverse;

use fleetprof_common::{DeviceId, HostTime, OpId, TimeRange, WorkerId, caveat::JobCaveat, collectives::Caller};
use fleetprof_files::Result;
use fleetprof_store::Profile;

use super::{
    bands::{Band, coarsen},
    device_time::DeviceTime,
    events::Events,
    hidden_collectives::KernelSample,
    layers::CpuLayers,
    queueing::{self, Schedule},
    step::TimedStep,
    stretches,
    timeline::Timeline,
    windows,
};
use crate::words;

const BANDS_IN_A_STEP: i64 = 1000;
/// A process often touches a device that it does not train on. One that is busy for less than this share of the time
/// of the worker's busiest gets no timeline, since it would seem to pause through every step.
const LEAST_BUSY_SHARE: f64 = 0.05;
/// Each timeline holds the worker's CPU time again, so their number is bounded. No machine has this many devices.
const MOST_TIMELINES: usize = 128;

pub(super) struct Options<'a> {
    /// By node.
    pub(super) ops: &'a [OpId],
    /// The kernels that count as collectives although they are not marked so, rising.
    pub(super) hidden_collectives: &'a [OpId],
    pub(super) keeps_bands: bool,
    pub(super) samples_kernels: bool,
}

pub(super) struct BuiltWorker {
    pub(super) id: WorkerId,
    pub(super) timelines: Vec<Timeline>,
    /// One for each timeline, if they were asked for.
    pub(super) samples: Vec<KernelSample>,
    pub(super) device_times: Vec<DeviceTime>,
    pub(super) caveats: Vec<JobCaveat>,
}

/// Rising.
fn compared_devices(times: &[DeviceTime]) -> Vec<DeviceId> {
    let mut busiest_first: Vec<&DeviceTime> = times.iter().collect();
    busiest_first.sort_by_key(|time| Reverse(time.busy_ns));
    let least_ns = busiest_first.first().map_or(0.0, |busiest| LEAST_BUSY_SHARE * busiest.busy_ns as f64);
    let used = busiest_first.into_iter().take(MOST_TIMELINES).filter(|time| time.busy_ns as f64 >= least_ns);
    let mut devices: Vec<DeviceId> = used.map(|time| time.device).collect();
    devices.sort_unstable();
    devices
}

pub(super) fn worker(profile: &Profile, id: WorkerId, options: &Options) -> Result<BuiltWorker> {
    let communicates: Vec<bool> =
        options.ops.iter().map(|op| options.hidden_collectives.binary_search(op).is_ok()).collect();
    let mut events = Events::read(profile, id, &communicates)?;
    let mut caveats = Vec::new();
    if events.has_background {
        caveats.push(JobCaveat::BackgroundThread);
    }
    if events.servers.correct_clocks(|step| events.steps[step].range) {
        caveats.push(JobCaveat::ServerClockMoved);
    }
    let mut layers = CpuLayers::take_from(&mut events);

    let device_times: Vec<DeviceTime> =
        events.devices.iter().map(|(&device, of)| DeviceTime::of(id, device, of)).collect();
    let compared = compared_devices(&device_times);
    if compared.len() < device_times.len() {
        let others = events.devices.keys().filter(|device| compared.binary_search(device).is_err());
        let devices = others.filter_map(|&device| words::device(profile, id, device)).collect();
        caveats.push(JobCaveat::DevicesBarelyUsed { devices });
    }
    let devices = if compared.is_empty() { vec![None] } else { compared.into_iter().map(Some).collect() };

    let mut timelines = Vec::new();
    let mut samples = Vec::new();
    for &device in &devices {
        let timeline = timeline(profile, id, device, &events, &mut layers, options);
        timelines.push(Timeline { is_one_of_several: devices.len() > 1, ..timeline });
        if options.samples_kernels {
            let sample =
                device.map(|device| KernelSample::of(&events.devices[&device], &profile.workers[id], options.ops));
            samples.push(sample.unwrap_or_default());
        }
    }
    Ok(BuiltWorker { id, timelines, samples, device_times, caveats })
}

fn timeline(
    profile: &Profile,
    id: WorkerId,
    device_id: Option<DeviceId>,
    events: &Events,
    layers: &mut CpuLayers,
    options: &Options,
) -> Timeline {
    let worker = &profile.workers[id];
    let info = profile.info(id);
    let device = device_id.map(|device| &events.devices[&device]);
    // A collective on the CPU holds up each of the worker's devices.
    let mut calls: Vec<_> = device.iter().flat_map(|device| &device.calls).chain(&events.cpu_calls).copied().collect();
    calls.sort_by_key(|event| event.call.start);

    let flat = layers.lay(device, &calls);
    let windows = windows::cut(events, device, worker, info);
    let waits = queueing::waits(&flat, &calls);
    let issues = queueing::issue_times(events, device, &calls, worker);
    let Schedule { queueing, actions } = queueing::schedule(&calls, &issues, &waits, &windows, worker);

    let mut steps = Vec::new();
    for (window, actions) in windows.iter().zip(&actions) {
        let on_cpu_ns = events.steps[window.id].summed_cpu_op_ns;
        let mut step = TimedStep {
            id: window.id,
            number: window.number,
            start: window.range.start,
            duration_ns: window.range.duration_ns(),
            before_first_span_ns: window.before_first_span_ns,
            summed_op_ns: device.map_or(on_cpu_ns, |device| device.steps[window.id].summed_op_ns),
            lacks_device_events: window.lacks_device_events,
            ..TimedStep::default()
        };
        let stretches = stretches::of_step(&flat, window.range);
        step.fill(&stretches, &waits, actions, options.ops);
        if options.keeps_bands {
            let bands = stretches.iter().map(|it| Band {
                start_ns: it.start.unix_ns(),
                end_ns: it.end.unix_ns(),
                kind: it.activity,
            });
            step.bands = coarsen(bands, step.duration_ns / BANDS_IN_A_STEP + 1);
        }
        steps.push(step);
    }
    Timeline {
        worker: id,
        device: device_id,
        is_one_of_several: false,
        steps,
        caller: Caller::new(calls.iter().map(|event| event.call).collect(), worker, &info.job).with_rank(info.rank),
        queueing,
        timings: Vec::new(),
        servers: events.servers.used.clone(),
        clock: None,
        range: events.steps.iter().filter_map(|step| step.range).reduce(TimeRange::hull),
        last_work: flat.last().map_or(HostTime::UNKNOWN, |last| last.end),
    }
}
