//! Step times, waits for input and idle devices, for the Monitor call of stock profiler clients.

use fleetprof_common::{Caveat, caveat, stats};
use fleetprof_store::{Profile, Selection};
use serde::Serialize;

use crate::{
    error::QueryError,
    model::{Job, TimedStep, Timeline},
};

#[derive(Debug, Serialize)]
pub struct MonitorAnswer {
    /// One for each device, and for each worker that has none.
    pub workers: Vec<MonitoredWorker>,
    #[serde(serialize_with = "caveat::as_sentences")]
    pub caveats: Vec<Caveat>,
}

#[derive(Debug, Serialize)]
pub struct MonitoredWorker {
    pub host: String,
    pub worker: String,
    pub device: Option<String>,
    /// None for a worker that has no device.
    pub device_idle_percent: Option<f64>,
    /// By step, as are the waits for input.
    pub step_ns: Vec<f64>,
    pub input_percent: Vec<f64>,
}

/// All are 0 for no values.
#[derive(Debug, Clone, Copy, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub least: f64,
    pub most: f64,
}

impl Spread {
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Self {
        Self {
            mean: stats::mean(values.clone()),
            least: stats::quantile(values.clone(), 0.0),
            most: stats::most(values),
        }
    }
}

impl MonitorAnswer {
    pub fn new(profile: &Profile) -> Result<Self, QueryError> {
        let job = Job::read(profile, "Monitor")?;
        let stepping = job.timelines.iter().filter(|timeline| !timeline.steps.is_empty());
        Ok(Self {
            workers: stepping.map(|timeline| MonitoredWorker::new(profile, timeline)).collect(),
            caveats: Selection::all(profile).caveats,
        })
    }
}

impl MonitoredWorker {
    fn new(profile: &Profile, timeline: &Timeline) -> Self {
        let steps = &timeline.steps;
        let percent_of = |step: &TimedStep, ns: i64| 100.0 * ns as f64 / step.duration_ns.max(1) as f64;
        // A device runs nothing while its worker waits for input.
        let idle_percents = steps.iter().map(|step| percent_of(step, step.parts.idle_ns + step.parts.input_ns));
        Self {
            host: profile.host_of(timeline.worker).name.clone(),
            worker: profile.info(timeline.worker).name.clone(),
            device: timeline.device.map(|device| profile.workers[timeline.worker].devices[device].name()),
            device_idle_percent: timeline.device.is_some().then(|| stats::mean(idle_percents)),
            step_ns: steps.iter().map(|step| step.duration_ns as f64).collect(),
            input_percent: steps.iter().map(|step| percent_of(step, step.parts.input_ns)).collect(),
        }
    }
}
