//! What a merge notices within one worker, or between workers.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase;

const SHOWN_NAMES: usize = 3;
const SHOWN_TASKS: usize = 4;
const SHOWN_PATHS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum MergeCaveat {
    // On the whole profile.
    StepsRenumbered,
    /// `paths` are the first few of the files.
    EarlierRunsLeftOut {
        files: u64,
        paths: Vec<String>,
    },

    // On a host.
    /// The host has no worker of its own.
    OnlyServes {
        tasks: Vec<String>,
    },
    /// It has only a graph.
    NoStep,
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

    // On a worker.
    RepeatedWorker {
        repeat: String,
        kept: String,
    },
    /// A process with no rank and no device, beside ranked workers.
    FrontEnd {
        worker: String,
    },
    /// A worker of several cycles can store only one XSpace.
    OnlyLastXSpaceKept,
    XSpaceIncomplete,
    NoGraph,
    NodesNotInGraph {
        unknown: u64,
        ran: u64,
    },
    /// `names` are the first few.
    InputsUndefined {
        inputs: u64,
        names: Vec<String>,
    },
    ImpossibleTimes {
        events: u64,
    },
    FramesLackNames,
    OpLogOfAnotherGraph,
    RecordsOnSecondDevice {
        records: u64,
    },
    /// tfprof's rules count no time on these placements.
    UncountedDevices {
        placements: Vec<String>,
    },
    NoKernelTimes,
    /// Lanes, devices or groups that were out of order, named something unknown, or were past a limit.
    DefinitionsRefused {
        definitions: u64,
    },
    /// The worker sent more losses or caveats than are kept.
    RemarksLeftOut {
        remarks: u64,
    },
}

impl fmt::Display for MergeCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::StepsRenumbered => out.write_str(
                "The workers counted their steps differently, so steps were matched by time and by shared collectives. \
                 Call fleetprof.step(N) in the job, or end each file's name with its step, to use the job's numbers.",
            ),
            Self::EarlierRunsLeftOut { files, paths } => write!(
                out,
                "The traces are of several runs, and only the latest is merged. Left out {} from before it: {}. \
                 To see an earlier run, give only its files.",
                phrase::count(files, "file"),
                first_of(*files, paths, SHOWN_PATHS)
            ),
            Self::OnlyServes { tasks } => {
                write!(
                    out,
                    "It only serves other workers, as {}, and they recorded its ops.",
                    phrase::list(tasks, SHOWN_TASKS)
                )
            }
            Self::NoStep => out.write_str("It has no step. Add its RunMetadata to get times."),
            Self::EventsLost { worker, events, has_cause } => {
                let subject = if *has_cause { "In all, worker" } else { "Worker" };
                write!(out, "{subject} {worker} lost {}.", phrase::count(events, "event"))
            }
            Self::RecordedNoStep { worker } => write!(out, "Worker {worker} recorded no step."),
            Self::RepeatedWorker { repeat, kept } => {
                write!(out, "Worker {repeat} repeats worker {kept}; it counts once.")
            }
            Self::FrontEnd { worker } => write!(
                out,
                "Worker {worker} has no rank and no device, so it was taken for a front end: its events are stored, \
                 but it has no steps and is not compared."
            ),
            Self::OnlyLastXSpaceKept => {
                out.write_str("All of its captures are merged, but xprof will show only the last of them.")
            }
            Self::XSpaceIncomplete => {
                out.write_str("Its XSpace did not arrive whole, so xprof will not show it. Raise the agent's spool_mb.")
            }
            Self::NoGraph => out.write_str(
                "No graph was read, so each node is its own op type, with no shape or parameters. \
                 Add the job's GraphDef.",
            ),
            Self::NodesNotInGraph { unknown, ran } => write!(
                out,
                "{unknown} of the {ran} nodes that ran are not in the graph, which may be another model's or cut \
                 short. Each of them is its own op type. Use the GraphDef of the same run."
            ),
            Self::InputsUndefined { inputs, names } => write!(
                out,
                "The graph names {} that it never defines ({}), so it is incomplete. Add the rest of the GraphDef.",
                phrase::count(inputs, "input"),
                first_of(*inputs, names, SHOWN_NAMES)
            ),
            Self::ImpossibleTimes { events } => write!(
                out,
                "{} began outside the limits of 1970 to 2116, or did not last 0 to 11 days. Such a start is left out, \
                 and such a length is cut to the limit. Check the host's clock, and trace again.",
                phrase::count(events, "event")
            ),
            Self::FramesLackNames => out.write_str(
                "The op log lacks the strings that its stack frames name, so it may be cut short: frames show as '?', \
                 and float_ops may be too low. Write the op log again.",
            ),
            Self::OpLogOfAnotherGraph => out.write_str(
                "The op log names no node of the graph, so it adds nothing. Use the op log of the same run.",
            ),
            Self::RecordsOnSecondDevice { records } => write!(
                out,
                "Views leave out {} of nodes that first ran on another device, as tfprof does. \
                 If the files come from several workers, give each worker its own folder.",
                phrase::count(records, "record")
            ),
            Self::UncountedDevices { placements } => write!(
                out,
                "Records on device {} add no time to the views, because tfprof's rules count only CPU and GPU devices. \
                 Read their times from the session folder's events table.",
                phrase::list(placements, SHOWN_NAMES)
            ),
            Self::NoKernelTimes => out.write_str(
                "Ops ran on a GPU, but the trace has no accelerator stream records, so accelerator time is missing. \
                 Make libcupti loadable by the job and trace again.",
            ),
            Self::DefinitionsRefused { definitions } => write!(
                out,
                "Left out {} of lanes, devices or groups that followed a lost record or passed a limit, and the events \
                 that name them. Trace again, with fewer steps.",
                phrase::count(definitions, "definition")
            ),
            Self::RemarksLeftOut { remarks } => {
                write!(out, "It reported {}, which are too many to keep.", phrase::count(remarks, "more problem"))
            }
        }
    }
}

/// Lists a few of `all` things, of which only the `first` are known by name.
fn first_of(all: u64, first: &[String], most: usize) -> String {
    let shown = &first[..first.len().min(most)];
    match all.saturating_sub(shown.len() as u64) {
        0 => phrase::list(shown, most),
        more => format!("{} and {more} more", phrase::list(shown, most)),
    }
}
