//! One worker's steps of the last few seconds, summed in slices of time.
//!
//! A finding must hold in every slice, so that a lone pause raises nothing.

use fleetprof_common::{CommonTime, stats};

use super::worker::{Steps, Worker};

pub(super) const SLICES: usize = 4;
/// The step time before the window is the median of up to this many earlier slices, and needs the least of them.
const EARLIER_SLICES: usize = 40;
const LEAST_EARLIER_SLICES: usize = 2;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Sums {
    steps: f64,
    duration_ns: f64,
    /// The steps less their waits for other ranks, and less the time that is no fault of a host.
    own_ns: f64,
    /// The part of that for which the training thread had no core.
    queued_ns: f64,
}

/// Own time as a share of the step. Shares can be compared although two workers' slices do not hold the same steps.
#[derive(Debug, Clone, Copy)]
pub(super) struct OwnShare {
    pub(super) all: f64,
    /// Without the time for which it had no core.
    pub(super) on_core: f64,
}

impl Sums {
    fn add(&mut self, steps: &Steps, own_ns: f64) {
        self.steps += f64::from(steps.count);
        self.duration_ns += f64::from(steps.duration_ns);
        self.own_ns += own_ns;
        self.queued_ns += f64::from(steps.queued_ns);
    }

    fn is_empty(&self) -> bool {
        self.steps == 0.0
    }

    pub(super) fn step_ns(&self) -> f64 {
        self.duration_ns / self.steps
    }

    pub(super) fn own_share(&self) -> OwnShare {
        OwnShare { all: self.own_ns / self.duration_ns, on_core: (self.own_ns - self.queued_ns) / self.duration_ns }
    }
}

pub(super) struct Window<'a> {
    pub(super) worker: &'a mut Worker,
    /// The latest comes first.
    pub(super) slices: [Sums; SLICES],
    pub(super) whole: Sums,
    /// The standard error of the own time's share. None where some waits are not known.
    pub(super) own_share_error: Option<f64>,
    pub(super) earlier_step_ns: Option<f64>,
}

impl<'a> Window<'a> {
    /// None unless a step ended in each slice.
    pub(super) fn new(worker: &'a mut Worker, end: CommonTime, slice_ns: i64) -> Option<Self> {
        let mut slices = [Sums::default(); SLICES];
        let mut earlier = [Sums::default(); EARLIER_SLICES];
        let mut whole = Sums::default();
        let mut own_ns_per_step = Vec::new();
        for steps in worker.history.iter().filter(|steps| steps.end <= end) {
            let slices_back = ((end - steps.end) / slice_ns) as usize;
            if let Some(slice) = slices.get_mut(slices_back) {
                let wait_ns = worker.least_wait_ns(steps);
                let own_ns = f64::from(steps.duration_ns - wait_ns.unwrap_or(0.0) - steps.excused_ns).max(0.0);
                slice.add(steps, own_ns);
                whole.add(steps, own_ns);
                own_ns_per_step.push(wait_ns.map(|_| own_ns / f64::from(steps.count)));
            } else if let Some(slice) = earlier.get_mut(slices_back - SLICES) {
                slice.add(steps, 0.0);
            }
        }
        if slices.iter().any(Sums::is_empty) {
            return None;
        }
        let earlier_ns: Vec<f64> = earlier.iter().filter(|slice| !slice.is_empty()).map(Sums::step_ns).collect();
        let earlier_step_ns = (earlier_ns.len() >= LEAST_EARLIER_SLICES).then(|| stats::median(earlier_ns));
        let own_ns_per_step: Option<Vec<f64>> = own_ns_per_step.into_iter().collect();
        let own_share_error = own_ns_per_step.map(|own_ns| {
            let error_ns = (stats::variance(&own_ns) / own_ns.len() as f64).sqrt();
            error_ns / whole.step_ns()
        });
        Some(Self { worker, slices, whole, own_share_error, earlier_step_ns })
    }
}
