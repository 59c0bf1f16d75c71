//! What a reader notices in one process's trace.

use std::fmt;

use serde::{Deserialize, Serialize};

const MARK_STEPS: &str = "To be sure of them, mark steps with fleetprof.step() or the framework's own markers.";

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceCaveat {
    /// `from` is a phrase, such as "each end of Optimizer.step".
    StepsInferred {
        from: String,
    },
    TakenAsOneStep,
    /// Launches have no device work of their link. `steps` are the worker's own numbers of the steps that lack some.
    DeviceEventsLost {
        launches: u64,
        steps: Vec<i64>,
    },
}

impl TraceCaveat {
    pub fn means_inferred_steps(&self) -> bool {
        matches!(self, Self::StepsInferred { .. } | Self::TakenAsOneStep)
    }
}

impl fmt::Display for TraceCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::StepsInferred { from } => {
                write!(out, "The trace has no step markers, so steps were inferred from {from}. {MARK_STEPS}")
            }
            Self::TakenAsOneStep => {
                write!(
                    out,
                    "The trace has no step markers and nothing repeats, so it was inferred to be one step. {MARK_STEPS}"
                )
            }
            Self::DeviceEventsLost { launches, .. } => {
                write!(out, "The device's events of {launches} launches are missing.")
            }
        }
    }
}
