//! Makes one worker's timelines.

use std::{cmp::Reverse, sync::Arc};

use fleetprof_common::{CallId, DeviceId, HostTime, OpId, TimeRange, WorkerId, caveat::JobCaveat, collectives::Caller};
use fleetprof_files::Result;
use fleetprof_store::Profile;

use super::{
    action::Actions,
    activity::Activity,
    bands::{Band, coarsen},
    device_lane::{self, DeviceLane},
    device_time::DeviceTime,
    events::{CallEvent, DeviceEvents, Events},
    fragments::{Fragment, within},
    hidden_collectives::KernelSample,
    layers::{self, CpuLayers},
    queueing::{self, Lanes},
    step::TimedStep,
    stretches,
    syncs::{self, DeviceSync},
    timeline::Timeline,
    windows::{self, Window},
    work::WorkBuilder,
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
    let syncs = syncs::find(&events, options.ops).into();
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

    let source = Source { profile, id, events: &events, syncs, options };
    let mut timelines = Vec::new();
    let mut samples = Vec::new();
    for &device in &devices {
        let timeline = timeline(&source, device, &mut layers);
        timelines.push(Timeline { is_one_of_several: devices.len() > 1, ..timeline });
        if options.samples_kernels {
            let sample =
                device.map(|device| KernelSample::of(&events.devices[&device], &profile.workers[id], options.ops));
            samples.push(sample.unwrap_or_default());
        }
    }
    Ok(BuiltWorker { id, timelines, samples, device_times, caveats })
}

/// What all timelines of one worker are made from.
struct Source<'a> {
    profile: &'a Profile,
    id: WorkerId,
    events: &'a Events<'a>,
    syncs: Arc<[DeviceSync]>,
    options: &'a Options<'a>,
}

/// The steps with their times and calls, and still without work.
fn bare_steps(
    source: &Source,
    device: Option<&DeviceEvents>,
    calls: &[CallEvent],
    windows: &[Window],
) -> Vec<TimedStep> {
    let step = |window: &Window| {
        let on_cpu_ns = source.events.steps[window.id].summed_cpu_op_ns;
        TimedStep {
            id: window.id,
            usage: window.usage,
            number: window.number,
            start: window.range.start,
            duration_ns: window.range.duration_ns(),
            before_first_span_ns: window.before_first_span_ns,
            summed_op_ns: device.map_or(on_cpu_ns, |device| device.steps[window.id].summed_op_ns),
            lacks_device_events: window.lacks_device_events,
            ..TimedStep::default()
        }
    };
    let mut steps: Vec<TimedStep> = windows.iter().map(step).collect();
    for (id, event) in CallId::all(calls.len()).zip(calls) {
        if let Some(place) = windows::on_timeline(windows, event.call.start) {
            steps[place].calls.push(id);
        }
    }
    steps
}

/// Gives a step its totals, and its bands if those are wanted.
fn measure(step: &mut TimedStep, stretches: &[Fragment], options: &Options) {
    step.measure(stretches);
    if options.keeps_bands {
        let band = |it: &Fragment| Band { start_ns: it.start.unix_ns(), end_ns: it.end.unix_ns(), kind: it.activity };
        step.bands = coarsen(stretches.iter().map(band), step.duration_ns / BANDS_IN_A_STEP + 1);
    }
}

fn timeline(source: &Source, device_id: Option<DeviceId>, layers: &mut CpuLayers) -> Timeline {
    let Source { profile, id, events, options, .. } = *source;
    let worker = &profile.workers[id];
    let info = profile.info(id);
    let device = device_id.map(|device| &events.devices[&device]);
    // A collective on the CPU holds up each of the worker's devices.
    let mut calls: Vec<_> = device.iter().flat_map(|device| &device.calls).chain(&events.cpu_calls).copied().collect();
    calls.sort_by_key(|event| event.call.start);
    let caller = Caller::new(calls.iter().map(|event| event.call).collect(), worker, &info.job).with_rank(info.rank);
    calls.iter_mut().zip(&caller.calls).for_each(|(event, &call)| event.call = call);

    let flat = layers.lay(device);
    let windows = windows::cut(events, device, worker, info);
    let issues = queueing::issues(events, device, &calls);
    let mut steps = bare_steps(source, device, &calls, &windows);
    let fed_device = device.filter(|device| device_lane::is_traced(events, device, &source.syncs));

    let mut work = WorkBuilder::default();
    let queueing;
    if let Some(device) = fed_device {
        let mut lane = DeviceLane::of(events, device, &calls, &source.syncs, &windows);
        let on_device = layers::lay_device(device, &lane.gaps);
        let on_cpu = layers.lay_cpu(&source.syncs);
        let waits = queueing::waits(&on_cpu, &events.cpu_calls);
        let lanes = Lanes::Two { device: &mut lane.device_actions, cpu: &mut lane.cpu_actions };
        queueing = queueing::schedule(&calls, &issues, &waits, &windows, lanes);
        for (place, (step, window)) in steps.iter_mut().zip(&windows).enumerate() {
            measure(step, &stretches::of_step(&flat, window.range, Activity::Compute), options);
            let stretches: Vec<Fragment> = within(&on_device, window.range).collect();
            let actions = lane.device_actions.take(place);
            step.lane = step.add_lane(&mut work, window.range, &stretches, &[], &actions, options.ops);
            let stretches = stretches::of_step(&on_cpu, window.on_cpu, Activity::Host);
            let actions = lane.cpu_actions.take(place);
            step.cpu_lane = Some(step.add_lane(&mut work, window.on_cpu, &stretches, &waits, &actions, options.ops));
            step.work = work.finish_step();
        }
    } else {
        let waits = queueing::waits(&flat, &calls);
        let mut actions = Actions::for_steps(windows.len());
        queueing = queueing::schedule(&calls, &issues, &waits, &windows, Lanes::One(&mut actions));
        for (place, (step, window)) in steps.iter_mut().zip(&windows).enumerate() {
            let stretches = stretches::of_step(&flat, window.range, Activity::Compute);
            measure(step, &stretches, options);
            step.lane = step.add_lane(&mut work, window.range, &stretches, &waits, &actions.take(place), options.ops);
            step.work = work.finish_step();
        }
    }

    Timeline {
        worker: id,
        device: device_id,
        is_one_of_several: false,
        steps,
        caller,
        queueing,
        timings: Vec::new(),
        servers: events.servers.used.clone(),
        syncs: if fed_device.is_some() { source.syncs.clone() } else { Arc::default() },
        clock: None,
        range: events.steps.iter().filter_map(|step| step.range).reduce(TimeRange::hull),
        last_work: flat.last().map_or(HostTime::UNKNOWN, |last| last.end),
    }
}
