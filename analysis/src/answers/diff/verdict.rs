//! Whether the job became slower or faster.

use serde::Serialize;
use ts_rs::TS;

use super::change::Change;

/// A change of this share of a step is not called none, even if noise could explain it.
const SUSPICIOUS_CHANGE: f64 = 0.2;
/// The same where the noise is assumed and not measured.
const SUSPICIOUS_CHANGE_OF_FEW_STEPS: f64 = 0.05;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum DiffVerdict {
    Slower,
    Faster,
    Unchanged,
    Unknown,
}

/// How well the two profiles show a typical step. The worse of them counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    EnoughSteps,
    FewSteps,
    /// The few steps of one profile all save or compile, and those of the other do not.
    NoTypicalStep,
}

impl DiffVerdict {
    /// `unusual` is what the steps that were set aside cost. It decides only if the typical step shows no change.
    pub(super) fn of(step: &Change, unusual: Option<&Change>, evidence: Evidence) -> Self {
        let suspicious = match evidence {
            Evidence::EnoughSteps => SUSPICIOUS_CHANGE,
            Evidence::FewSteps => SUSPICIOUS_CHANGE_OF_FEW_STEPS,
            Evidence::NoTypicalStep => return Self::Unknown,
        };
        match [step].into_iter().chain(unusual).find(|change| change.significant) {
            Some(change) if change.change_ns > 0 => Self::Slower,
            Some(_) => Self::Faster,
            None if step.size_ns() > suspicious * step.before_ns as f64 => Self::Unknown,
            None => Self::Unchanged,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::{DiffVerdict::*, Evidence::*, *};

    fn step(after_ns: f64) -> Change {
        Change::with_noise("step", 1000.0, after_ns, 300.0)
    }

    #[test]
    fn a_large_change_within_the_noise_is_unknown() {
        let verdict = |after_ns, evidence| DiffVerdict::of(&step(after_ns), None, evidence);
        assert_eq!([1199.0, 1201.0, 1301.0].map(|ns| verdict(ns, EnoughSteps)), [Unchanged, Unknown, Slower]);
        assert_eq!([951.0, 949.0, 699.0].map(|ns| verdict(ns, FewSteps)), [Unchanged, Unknown, Faster]);
        assert_eq!(verdict(9000.0, NoTypicalStep), Unknown);
    }

    #[test]
    fn unusual_steps_decide_only_where_the_typical_ones_do_not() {
        let costlier = Change::with_noise("", 0.0, 500.0, 300.0);
        assert_eq!(DiffVerdict::of(&step(1000.0), Some(&costlier), EnoughSteps), Slower);
        assert_eq!(DiffVerdict::of(&step(600.0), Some(&costlier), EnoughSteps), Faster);
    }
}
