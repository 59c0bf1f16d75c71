//! How much of a device's peak the job's flops use, over whole steps.

use std::collections::BTreeSet;

use fleetprof_common::{Caveat, StepId};
use fleetprof_files::Result;
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use crate::{
    model::{Job, TimedStep, Timeline},
    op_work::{self, Names, Piece, Sums},
    peaks,
};

/// Counting flops reads a worker's events again, so a large job is judged by this many of its devices.
const SAMPLED_DEVICES: usize = 16;

/// Of the mean device. What is not known is null.
#[derive(Debug, Clone, Default, Serialize, TS)]
pub struct Utilization {
    pub flops_per_s: Option<f64>,
    /// For the job's mix of element types.
    pub peak_flops_per_s: Option<f64>,
    pub mfu: Option<f64>,
    /// The share of the kernel time that has known flops.
    pub covered: Option<f64>,
    /// So much has no known flops that the true figures may be well above these.
    pub is_lower_bound: bool,
    #[serde(skip)]
    pub(crate) caveat: Option<Caveat>,
}

/// A device, or a worker of a job that has none, with the steps that count.
struct Measured<'a> {
    timeline: &'a Timeline,
    steps: Vec<&'a TimedStep>,
}

impl<'a> Measured<'a> {
    fn new(timeline: &'a Timeline, numbers: &BTreeSet<i64>) -> Self {
        let counts =
            |step: &&TimedStep| !step.lacks_device_events && (numbers.is_empty() || numbers.contains(&step.number));
        Self { timeline, steps: timeline.steps.iter().filter(counts).collect() }
    }

    fn compute_ns_per_step(&self) -> i64 {
        let total_ns = self.steps.iter().map(|step| step.parts.compute_ns).fold(0, i64::saturating_add);
        total_ns / self.steps.len().max(1) as i64
    }

    fn sum(&self, job: &Job, pieces: &[Piece]) -> Sums {
        let worker = &job.profile.workers[self.timeline.worker];
        let numbers: BTreeSet<i64> = self.steps.iter().map(|step| step.number).collect();
        let is_in_steps = |id: StepId| id.step().is_some_and(|place| numbers.contains(&worker.steps[place].number));
        let is_own =
            |piece: &&Piece| worker.lanes[piece.lane].device == self.timeline.device && is_in_steps(piece.step);
        let mut sums = Sums::default();
        let mut peaks = peaks::Cache::default();
        // A compiler also counts the additions of an all-reduce, which are no part of the model.
        for piece in pieces.iter().filter(is_own).filter(|piece| piece.computes) {
            sums.add_piece(piece, worker, &mut peaks);
        }
        sums
    }
}

/// The middle one of each of `most` equal shares.
fn spread_over<T>(sorted: &[T], most: usize) -> Vec<&T> {
    let count = sorted.len().min(most);
    (0..count).map(|share| &sorted[(2 * share + 1) * sorted.len() / (2 * count)]).collect()
}

impl Utilization {
    /// Over the steps of these numbers, or over all if none is given.
    pub(crate) fn of(job: &Job, step_numbers: &[i64]) -> Result<Self> {
        let numbers = step_numbers.iter().copied().collect();
        let has_devices = job.timelines.iter().any(|timeline| timeline.device.is_some());
        let timelines = job.timelines.iter().filter(|timeline| timeline.device.is_some() == has_devices);
        let mut all: Vec<Measured> = timelines.map(|timeline| Measured::new(timeline, &numbers)).collect();
        all.retain(|measured| !measured.steps.is_empty());
        // Devices of one role compute about equally long, so each role gets its share of a sample in this order.
        all.sort_by_cached_key(Measured::compute_ns_per_step);
        let mut sample = spread_over(&all, SAMPLED_DEVICES);
        sample.sort_by_key(|measured| measured.timeline.worker);

        let Some(first) = sample.first().map(|measured| measured.timeline) else { return Ok(Self::default()) };
        let device = first.device.and_then(|id| job.profile.workers[first.worker].devices.get(id.index()));
        let peak_of_any_type = device.and_then(|device| peaks::of(device, None));
        let workers: Vec<_> = sample.iter().map(|measured| measured.timeline.worker).collect();
        let mut nodes = workers.iter().flat_map(|&worker| &job.profile.workers[worker].nodes);
        if nodes.all(|node| node.definition.float_ops == 0) {
            return Ok(Self { peak_flops_per_s: peak_of_any_type, covered: Some(0.0), ..Self::default() });
        }

        let names = Names::of(job.profile, &workers);
        let by_worker = sample.par_chunk_by(|a, b| a.timeline.worker == b.timeline.worker).map(|of_worker| {
            let pieces = op_work::read(job.profile, of_worker[0].timeline.worker, &names, None)?;
            Ok(of_worker.iter().map(|measured| measured.sum(job, &pieces)).collect())
        });
        let by_worker: Vec<Vec<Sums>> = by_worker.collect::<Result<_>>()?;
        let mut sums = Sums::default();
        by_worker.iter().flatten().for_each(|of_device| sums.add(of_device));
        let steps_ns = sample.iter().flat_map(|measured| &measured.steps).map(|step| step.duration_ns as f64).sum();
        let mfu = sums.peak_share(steps_ns);
        Ok(Self {
            flops_per_s: sums.flops_per_s(steps_ns),
            peak_flops_per_s: sums.peak_flops_per_s().or(peak_of_any_type),
            mfu,
            covered: sums.covered(),
            is_lower_bound: sums.is_lower_bound(),
            caveat: mfu.and(sums.caveat()),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::spread_over;

    #[test]
    fn each_role_gets_its_share_of_the_sample() {
        let roles = [['a'; 256], ['b'; 256], ['b'; 256], ['c'; 256]].concat();
        assert_eq!(spread_over(&roles, 8).into_iter().collect::<String>(), "aabbbbcc");
        assert_eq!(spread_over(&[1, 2, 3], 8), [&1, &2, &3]);
    }
}
