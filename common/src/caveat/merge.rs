//! What a merge notices within one worker, or between workers.

use std::fmt;

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MergeCaveat {
    StepsRenumbered,
    /// The host has no worker of its own.
    OnlyServes {
        tasks: Vec<String>,
    },
    /// `has_cause` says whether another of the worker's losses tells why.
    EventsLost {
        worker: String,
        events: u64,
        has_cause: bool,
    },
    /// Other workers of its host did.
    RecordedNoStep {
        worker: String,
    },
}

impl fmt::Display for MergeCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::StepsRenumbered => out.write_str(
                "The workers counted their steps differently, so steps were matched by time and by shared collectives. \
                 Call fleetprof.step(N) in the job, or end each file's name with its step, to use the job's numbers.",
            ),
            Self::OnlyServes { tasks } => {
                write!(out, "It only serves, as {}: the workers recorded its ops.", crate::phrase::list(tasks, 4))
            }
            Self::EventsLost { worker, events, has_cause } => {
                let subject = if *has_cause { "In all, worker" } else { "Worker" };
                write!(out, "{subject} {worker} lost {}.", crate::phrase::count(events, "event"))
            }
            Self::RecordedNoStep { worker } => write!(out, "Worker {worker} recorded no step."),
        }
    }
}
