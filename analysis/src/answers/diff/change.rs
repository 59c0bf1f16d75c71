//! One figure before and after, and whether noise explains the difference.

use fleetprof_common::phrase;
use serde::Serialize;
use ts_rs::TS;

use super::side::{Estimate, LEAST_STEPS};

/// Two runs differ by about this share of a figure, even where the steps of each run agree.
const DRIFT: f64 = 0.02;
/// A change below this share of a step is never significant, however small the figure itself is.
const LEAST_SHARE_OF_STEP: f64 = 0.005;
/// An op's change is put down to one host where it is this many times as large there as on the mean worker.
const ONE_HOST_FACTOR: f64 = 1.5;

/// Times are means for one worker and step.
#[derive(Debug, Clone, Serialize, TS)]
pub struct Change {
    pub name: String,
    pub before_ns: i64,
    pub after_ns: i64,
    pub change_ns: i64,
    /// A change within this is no evidence. Absent where there are too few steps to tell.
    pub noise_ns: Option<i64>,
    pub significant: bool,
}

#[derive(Debug, Serialize, TS)]
pub struct OpChange {
    #[serde(flatten)]
    pub mean: Change,
    /// The host where it changed most.
    pub host: Option<Change>,
}

#[derive(Debug, Serialize, TS)]
pub struct HostChange {
    /// The step less transfer and wait.
    #[serde(flatten)]
    pub own_work: Change,
    pub parts: Vec<Change>,
}

/// Close to Student's t at 99.5%.
fn critical_t(steps: usize) -> f64 {
    3.0 + 12.0 / (steps as f64).powf(1.5)
}

impl Change {
    pub(super) fn new(name: &str, before: Estimate, after: Estimate, step_ns: f64) -> Self {
        let steps = before.steps.min(after.steps);
        let scatter_ns = critical_t(steps) * (before.variance_of_mean + after.variance_of_mean).sqrt();
        let drift_ns = DRIFT * before.mean_ns.max(after.mean_ns);
        let noise_ns = (steps >= LEAST_STEPS).then(|| scatter_ns.max(drift_ns).max(LEAST_SHARE_OF_STEP * step_ns));
        let before_ns = before.mean_ns.round() as i64;
        let after_ns = after.mean_ns.round() as i64;
        Self {
            name: name.into(),
            before_ns,
            after_ns,
            change_ns: after_ns.saturating_sub(before_ns),
            noise_ns: noise_ns.map(|ns| ns.round() as i64),
            significant: noise_ns.is_some_and(|noise_ns| (after.mean_ns - before.mean_ns).abs() > noise_ns),
        }
    }

    pub(super) fn size_ns(&self) -> f64 {
        (self.change_ns as f64).abs()
    }

    /// Orders changes by how much they matter: a significant one comes above any that is not.
    pub(super) fn importance(&self) -> (bool, u64) {
        (self.significant, self.change_ns.unsigned_abs())
    }

    /// As `+1.20 ms`.
    pub(crate) fn signed_time(&self) -> String {
        format!("{}{}", if self.change_ns < 0 { '-' } else { '+' }, phrase::time(self.size_ns()))
    }
}

impl OpChange {
    pub(super) fn importance(&self) -> (bool, u64) {
        self.host.iter().map(Change::importance).fold(self.mean.importance(), Ord::max)
    }

    /// Its change on one host, if the other hosts do not share it.
    pub(crate) fn on_one_host(&self) -> Option<&Change> {
        self.host.as_ref().filter(|host| host.significant && host.size_ns() > ONE_HOST_FACTOR * self.mean.size_ns())
    }
}
