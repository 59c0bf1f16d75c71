//! What limits a comparison, a page or an export.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Caveat, phrase};

const SHOWN_HOSTS: usize = 5;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum AnswerCaveat {
    /// A caveat of the earlier of two compared profiles.
    Before(Box<Caveat>),
    /// A caveat of the later one.
    After(Box<Caveat>),
    /// The other of two compared profiles lacks these hosts.
    HostsOnlyHere {
        hosts: Vec<String>,
    },
    UntimedEvents {
        events: u64,
    },
    SomeRanks {
        present: usize,
        all: i64,
    },
    /// The profile lacks some member's call in this many collectives.
    WaitsUnknown {
        calls: usize,
        all: usize,
    },
    NoPythonStacks,
    NoAllocations,
    NoModules,
    /// The share of the computing time that has known flops, where the rest may hold many.
    FlopsUncounted {
        covered_percent: u8,
    },
    CountersCut {
        shown: usize,
        all: usize,
    },
    OpenWorkersCut {
        most: usize,
    },
    RowsCut {
        most: usize,
    },
    /// A stock client's `max_events` shortened this file in the reply.
    ReplyEventsCut {
        file: String,
        events: u64,
    },
    /// A stock client's `max_events` kept the timeline out of the reply.
    ReplyLacksTimeline,
    NoAgent {
        aggregator: String,
    },
    /// These attached workers have shown no step.
    NoStepsFound {
        workers: Vec<String>,
    },
    StepSummariesDropped {
        steps: u64,
    },
    SessionFailed {
        session: String,
        error: String,
    },
}

impl fmt::Display for AnswerCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Before(caveat) => write!(out, "Before: {caveat}"),
            Self::After(caveat) => write!(out, "After: {caveat}"),
            Self::HostsOnlyHere { hosts } => {
                let (is, counts) = if hosts.len() == 1 { ("is", "counts") } else { ("are", "count") };
                let hosts = phrase::list(hosts, SHOWN_HOSTS);
                write!(out, "{hosts} {is} only in this profile, and {counts} only in the means.")
            }
            Self::UntimedEvents { events } => {
                write!(out, "The timeline leaves out {} with no start time.", phrase::count(events, "event"))
            }
            Self::SomeRanks { present, all } => write!(out, "The profile has {present} of the job's {all} ranks."),
            Self::WaitsUnknown { calls, all } => write!(
                out,
                "In {calls} of {all} collectives, not every member's call is in the profile, so wait cannot be told \
                 from transfer. They count only in the duration and the exposed time."
            ),
            Self::NoPythonStacks => {
                out.write_str("This profile has no Python stacks. Capture with --python-tracer-level 1.")
            }
            Self::NoAllocations => {
                out.write_str("This profile has no allocations. Capture with --host-tracer-level 3.")
            }
            Self::NoModules => out.write_str(
                "This profile names no modules, ranges or scopes. Capture it live, record it with with_stack=True, \
                 or put the model's parts in named ranges.",
            ),
            Self::FlopsUncounted { covered_percent } => write!(
                out,
                "Flops are known for only {covered_percent}% of the computing time, so their rates and the MFU are \
                 lower bounds."
            ),
            Self::CountersCut { shown, all } => {
                write!(out, "Only {shown} of {all} counters are shown. Filter by host.")
            }
            Self::OpenWorkersCut { most } => write!(out, "At most {most} workers show their spans at once."),
            Self::RowsCut { most } => {
                write!(out, "A worker shows its first {most} rows. `fleetprof export --to perfetto` has all.")
            }
            Self::ReplyEventsCut { file, events } => {
                write!(out, "max_events cut {events} events from {file} in this reply. The aggregator has them all.")
            }
            Self::ReplyLacksTimeline => out.write_str(
                "The timeline has more than max_events events, and is not in this reply. \
                 Use `fleetprof export --to perfetto`.",
            ),
            Self::NoAgent { aggregator } => {
                write!(out, "No agent is connected. Start `fleetprof agent --aggregator {aggregator}` on each host.")
            }
            Self::NoStepsFound { workers } => write!(
                out,
                "No step has been found yet in {}. If that lasts, call fleetprof.step() at the top of the loop.",
                phrase::list(workers, SHOWN_HOSTS)
            ),
            Self::StepSummariesDropped { steps } => write!(
                out,
                "The summaries of {} were dropped while an agent or the aggregator was away.",
                phrase::count(steps, "step")
            ),
            Self::SessionFailed { session, error } => write!(out, "Session {session} has no profile: {error}."),
        }
    }
}
