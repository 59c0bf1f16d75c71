//! One figure before and after, and whether noise explains the difference.

use fleetprof_common::phrase;
use serde::Serialize;
use ts_rs::TS;

use crate::model::Part;

/// An op's change is put down to one host where it is this many times as large there as on the mean worker.
const ONE_HOST_FACTOR: f64 = 1.5;
/// A change explains another only if it is at least this share of it.
const LEAST_EXPLAINED_SHARE: f64 = 0.2;

/// Times are means for one worker and typical step.
#[derive(Debug, Clone, Serialize, TS)]
pub struct Change {
    pub name: String,
    pub before_ns: i64,
    pub after_ns: i64,
    pub change_ns: i64,
    /// A change within this is no evidence.
    pub noise_ns: i64,
    pub significant: bool,
}

#[derive(Debug, Serialize, TS)]
pub struct OpChange {
    #[serde(flatten)]
    pub mean: Change,
    /// The host where it changed most.
    pub host: Option<Change>,
}

/// Of one host's workers, or of one rank.
#[derive(Debug, Serialize, TS)]
pub struct WorkChange {
    /// The step less transfer and wait.
    #[serde(flatten)]
    pub own_work: Change,
    pub parts: Vec<Change>,
    /// The host in the earlier profile, if that is another.
    pub before_host: Option<String>,
}

#[derive(Debug, Serialize, TS)]
pub struct RankChange {
    pub rank: i64,
    /// Where it runs in the later profile.
    pub host: String,
    #[serde(flatten)]
    pub work: WorkChange,
}

/// Pairs a list of the parts' changes with the parts.
pub(super) fn by_part(parts: &[Change]) -> impl Iterator<Item = (Part, &Change)> {
    Part::ALL.into_iter().zip(parts)
}

impl Change {
    pub(super) fn with_noise(name: &str, before_ns: f64, after_ns: f64, noise_ns: f64) -> Self {
        let [before, after, noise] = [before_ns, after_ns, noise_ns].map(|ns| ns.round() as i64);
        Self {
            name: name.into(),
            before_ns: before,
            after_ns: after,
            change_ns: after.saturating_sub(before),
            noise_ns: noise,
            significant: (after_ns - before_ns).abs() > noise_ns,
        }
    }

    pub(super) fn with_more_noise(self, ns: f64) -> Self {
        let noise_ns = self.noise_ns.saturating_add(ns.round() as i64);
        Self { noise_ns, significant: self.significant && self.size_ns() > noise_ns as f64, ..self }
    }

    pub(super) fn size_ns(&self) -> f64 {
        (self.change_ns as f64).abs()
    }

    /// Orders changes by how much they matter: a significant one comes above any that is not.
    pub(super) fn importance(&self) -> (bool, u64) {
        (self.significant, self.change_ns.unsigned_abs())
    }

    pub(super) fn goes_with(&self, step: &Self) -> bool {
        self.significant && self.change_ns.signum() == step.change_ns.signum()
    }

    pub(super) fn explains(&self, step: &Self) -> bool {
        self.goes_with(step) && self.size_ns() > LEAST_EXPLAINED_SHARE * step.size_ns()
    }

    pub(crate) fn signed_time(&self) -> String {
        signed_time(self.change_ns)
    }
}

/// As `+1.20 ms`.
pub(crate) fn signed_time(ns: i64) -> String {
    format!("{}{}", if ns < 0 { '-' } else { '+' }, phrase::time((ns as f64).abs()))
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
