//! The `steps` answer: each device's steps, split into compute, input, transfer, wait and idle.

use fleetprof_common::{Caveat, CommonTime, TimelineId, WorkerId, caveat};
use fleetprof_store::{Profile, Selection};
use serde::Serialize;

use crate::{
    model::{DeviceTime, Job, Parts},
    words,
};

#[derive(Debug, Clone, Serialize)]
pub struct StepsAnswer {
    /// Some worker's trace has no step markers.
    pub inferred: bool,
    /// By number.
    pub steps: Vec<StepRow>,
    pub devices: Vec<DeviceRow>,
    #[serde(serialize_with = "caveat::as_sentences")]
    pub caveats: Vec<Caveat>,
}

/// What a row is about.
#[derive(Debug, Clone, Serialize)]
pub struct Place {
    pub host: String,
    pub rank: Option<i64>,
    pub worker: String,
    /// As `gpu:1`. None for a worker that has none.
    pub device: Option<String>,
}

#[derive(Debug, Clone, Serialize)]
pub struct StepRow {
    pub step: i64,
    #[serde(flatten)]
    pub place: Place,
    #[serde(rename = "start_ns")]
    pub start: CommonTime,
    pub duration_ns: i64,
    #[serde(flatten)]
    pub parts: Parts,
    /// Ops that ran side by side add up here.
    pub summed_op_ns: i64,
    /// Of the worker's fullest device, or of the process if it has none. Only a live capture has these two.
    pub peak_memory_bytes: Option<i64>,
    /// How long a CPU quota held its cgroup back, summed over the CPUs.
    pub throttled_ns: Option<i64>,
    #[serde(skip)]
    pub(crate) timeline: TimelineId,
}

/// Over the whole capture.
#[derive(Debug, Clone, Serialize)]
pub struct DeviceRow {
    #[serde(flatten)]
    pub place: Place,
    pub span_ns: i64,
    pub busy_ns: i64,
    pub idle_ns: i64,
    pub compute_ns: i64,
    pub non_compute_ns: i64,
    pub communication_ns: i64,
    pub overlap_ns: i64,
    /// The part of communication that ran beside compute.
    pub overlap_percent: Option<f64>,
}

impl Place {
    pub(super) fn new(profile: &Profile, worker: WorkerId, device: Option<String>) -> Self {
        let info = profile.info(worker);
        Self { host: profile.host_of(worker).name.clone(), rank: info.rank, worker: info.name.clone(), device }
    }
}

impl DeviceRow {
    fn new(profile: &Profile, time: &DeviceTime) -> Self {
        Self {
            place: Place::new(profile, time.worker, words::device(profile, time.worker, time.device)),
            span_ns: time.span_ns,
            busy_ns: time.busy_ns,
            idle_ns: time.span_ns - time.busy_ns,
            compute_ns: time.compute_ns,
            non_compute_ns: time.busy_ns - time.compute_ns,
            communication_ns: time.communication_ns,
            overlap_ns: time.overlap_ns,
            overlap_percent: (time.communication_ns > 0)
                .then(|| 100.0 * time.overlap_ns as f64 / time.communication_ns as f64),
        }
    }
}

impl StepsAnswer {
    pub(crate) fn new(job: &Job, selection: &Selection) -> Self {
        let mut steps = Vec::new();
        for id in job.timeline_ids().filter(|&id| selection.includes_worker(job.timelines[id].worker)) {
            let timeline = &job.timelines[id];
            let place = Place::new(job.profile, timeline.worker, timeline.device_name(job.profile));
            steps.extend(timeline.steps.iter().map(|step| StepRow {
                step: step.number,
                place: place.clone(),
                start: timeline.aligned(step.start),
                duration_ns: step.duration_ns,
                parts: step.parts,
                summed_op_ns: step.summed_op_ns,
                peak_memory_bytes: step.usage.peak_device_memory_bytes.or(step.usage.peak_process_memory_bytes),
                throttled_ns: step.usage.throttled_ns,
                timeline: id,
            }));
        }
        steps.sort_by_key(|row| row.step);
        let devices = job.device_times.iter().filter(|time| selection.includes_worker(time.worker));
        Self {
            inferred: job.has_inferred_steps(),
            steps,
            devices: devices.map(|time| DeviceRow::new(job.profile, time)).collect(),
            caveats: [selection.caveats.clone(), job.caveats()].concat(),
        }
    }
}
