//! `diff --fail-above`: whether the step became too much slower.

use super::{answer::DiffAnswer, verdict::DiffVerdict};

/// The percentages are of the earlier step.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gate {
    Passed,
    /// Slower by more than the limit, and noise cannot explain that.
    Failed {
        percent: f64,
    },
    /// Slower by more than the limit, but the two profiles are too short or too noisy to show that it is real.
    Undecided {
        percent: f64,
    },
}

impl DiffAnswer {
    pub fn gate(&self, limit_percent: f64) -> Gate {
        // Steps that were set aside, such as those that save or compile, cost the job time too.
        let unusual = self.set_aside.as_ref().map(|steps| &steps.per_step).filter(|cost| cost.significant);
        let unusual_ns = unusual.map_or(0.0, |cost| cost.change_ns as f64);
        let percent_of = |ns: f64| 100.0 * ns / self.step.before_ns.max(1) as f64;
        let percent = percent_of(self.step.change_ns as f64 + unusual_ns);
        let beyond_noise = if self.step.significant { percent } else { percent_of(unusual_ns) };
        if percent <= limit_percent {
            Gate::Passed
        } else if beyond_noise > limit_percent && self.verdict != DiffVerdict::Unknown {
            Gate::Failed { percent }
        } else {
            Gate::Undecided { percent }
        }
    }
}
