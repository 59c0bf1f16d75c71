//! What a reader notices in one process's trace.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase;

const MARK_STEPS: &str = "To be sure of them, mark steps with fleetprof.step() or the framework's own markers.";

/// `source` is the path of the file, or "The trace" for one that a job sent.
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
    UntimedEvents {
        events: u64,
    },
    OddNames {
        names: u64,
    },
    UnfinishedSpans,
    /// `offsets` are where the first few begin, and `limit` is the first that any of them was past.
    BadEvents {
        source: String,
        events: u64,
        offsets: Vec<u64>,
        limit: Option<TraceLimit>,
    },
    /// A JSON trace was read only up to this byte.
    StoppedEarly {
        source: String,
        offset: u64,
        cause: TraceDamage,
    },
    /// The next two quote what the framework wrote into its trace.
    ProfilerError {
        text: String,
    },
    ProfilerWarning {
        text: String,
    },
    PlanePastLimit {
        source: String,
        limit: TraceLimit,
    },
    PlaneDamaged {
        source: String,
        error: String,
    },
    ProgramDamaged {
        source: String,
    },
    ImpossibleEvents {
        plane: String,
    },
    ImpossibleRecords {
        source: String,
        records: u64,
    },
}

/// A reader's limit that a trace is past. It is shown as the rest of a sentence on the trace.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceLimit {
    Name { mebibytes: u32 },
    Depth { levels: u32 },
    Value { mebibytes: u32 },
    Overlap { mebibytes: u32 },
}

/// Why a JSON trace could not be read to its end.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TraceDamage {
    CutShort,
    NotJson,
    Unreadable {
        error: String,
    },
    /// `error` is the rest of a sentence on the trace.
    ExpandsTooFar {
        error: String,
    },
    PastLimit(TraceLimit),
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
            Self::TakenAsOneStep => write!(
                out,
                "The trace has no step markers and nothing else that tells its steps apart, so it was inferred to be \
                 one step. {MARK_STEPS}"
            ),
            Self::DeviceEventsLost { launches, steps } => {
                let noun = if *launches == 1 { "launch" } else { "launches" };
                write!(out, "The device's events of {launches} {noun} are missing")?;
                if !steps.is_empty() {
                    write!(out, ", in step{} {}", if steps.len() == 1 { "" } else { "s" }, phrase::ranges(steps))?;
                }
                out.write_str(
                    ", so the device looks idle where it may have worked. A profiler drops them once its buffers are \
                     full: trace fewer steps.",
                )
            }
            Self::UntimedEvents { events } => {
                let events = phrase::count(events, "event");
                write!(out, "{events} had no start time: `top` counts that time, and timelines leave it out.")
            }
            Self::OddNames { names } => {
                let names = phrase::count(names, "name");
                write!(out, "The trace has {names} with control bytes or bytes that are not UTF-8; all were kept.")
            }
            Self::UnfinishedSpans => out.write_str("Some spans were still open when tracing stopped, and end there."),
            Self::BadEvents { source, events, offsets, limit } => {
                let count = phrase::count(events, "event");
                let places = phrase::list(offsets, offsets.len());
                write!(out, "{source}: left out {count} with bad JSON or an impossible time, at byte {places}")?;
                match events.saturating_sub(offsets.len() as u64) {
                    0 => out.write_str(".")?,
                    more => write!(out, " and {more} more.")?,
                }
                limit.map_or(Ok(()), |limit| write!(out, " It {limit}."))
            }
            Self::StoppedEarly { source, offset, cause } => {
                let damaged = format_args!(
                    "at byte {offset}, and only the events before that are here. Copy or export it again."
                );
                let refused = format_args!("Only the events before byte {offset} are here.");
                match cause {
                    TraceDamage::CutShort => write!(out, "{source} is cut short {damaged}"),
                    TraceDamage::NotJson => write!(out, "{source} is not JSON {damaged}"),
                    TraceDamage::Unreadable { error } => write!(out, "{source} cannot be read ({error}) {damaged}"),
                    TraceDamage::ExpandsTooFar { error } => write!(out, "{source} {error}. {refused}"),
                    TraceDamage::PastLimit(limit) => write!(out, "{source} {limit}. {refused}"),
                }
            }
            Self::ProfilerError { text } => write!(out, "The framework's profiler reported: {text}"),
            Self::ProfilerWarning { text } => write!(out, "The framework's profiler warned: {text}"),
            Self::PlanePastLimit { source, limit } => {
                write!(out, "{source} {limit}. Only its other planes are whole here.")
            }
            Self::PlaneDamaged { source, error } => write!(
                out,
                "{source} is cut short or corrupt ({error}), so some or all of its events are missing. \
                 Copy or capture it again."
            ),
            Self::ProgramDamaged { source } => write!(
                out,
                "{source} has an XLA program that is corrupt or nests deeper than the limit of 100, so some ops lack \
                 their types, shapes and stacks. Copy or capture it again."
            ),
            Self::ImpossibleEvents { plane } => {
                write!(out, "Plane {plane} has events of a negative or impossible duration, which were left out.")
            }
            Self::ImpossibleRecords { source, records } => write!(
                out,
                "{source}: left out {} with a negative or impossible duration. \
                 The host's clock may have been set during the step: trace it again.",
                phrase::count(records, "record")
            ),
        }
    }
}

impl fmt::Display for TraceLimit {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let again = "Copy or export it again";
        match self {
            Self::Name { mebibytes } => {
                write!(
                    out,
                    "has a name longer than the limit of {mebibytes} MiB. Shorten it in the job, and trace again"
                )
            }
            Self::Depth { levels } => write!(out, "nests values deeper than the limit of {levels}. {again}"),
            Self::Value { mebibytes } => {
                write!(out, "has an event or a value longer than the limit of {mebibytes} MiB. {again}")
            }
            Self::Overlap { mebibytes } => {
                write!(out, "has bad events that overlap by more than the limit of {mebibytes} MiB. {again}")
            }
        }
    }
}
