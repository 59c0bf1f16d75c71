//! What went wrong with a live session: on an agent, on the way, or on the aggregator.
//!
//! Most are shown after a host's name, and "it" is that host.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase;

/// Where a variant has a `worker`, the empty name stands for the host's own counters.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionCaveat {
    // Why a host is idle.
    NoStepTracer,
    StoppedBeforeStart,
    WatchedFolderMissing { folder: String },
    WatchedFolderHasNothingNew { folder: String },

    // A framework's own profiler server.
    Service { address: String, fault: ServiceFault },
    ServiceIgnoresStartStep,

    // On an agent.
    TracerFailed { tracer: String, reason: String },
    TracerDidNotStop { tracer: String },
    TracerLostInRestart { tracer: String },
    AgentShutDown,
    EndNotSaved,
    GpuLost { gpu: String, error: String },
    UnknownOptions { faults: Vec<String> },
    RecordsDropped { worker: String, cause: DropCause },

    // As the aggregator sees a host.
    NoAgent,
    AgentReplaced,
    AgentRefused { sent: String },
    RecordsNeverArrived { records: u64 },
    RecordsUnreadable { worker: String, records: u64 },
    Unfinished { delay: Delay, ending: SessionEnding },
    LacksSteps { ending: SessionEnding },
    DirectCallBrokenOff,

    // On the session as a whole.
    BeganLate { host: String, late_ns: i64 },
    DisconnectedBefore { hosts: Vec<String> },
    JournalNotSynced { error: String },
    JournalNotWritten { ending: SessionEnding },
    JobHung,
    JobStalled,
    JobWentOn,
    SharesMissing { held: Vec<u32>, count: u32 },
    NotUploaded { bucket: String, failure: Option<String> },
}

/// Why a profiler server gave no trace.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceFault {
    NotAllowed,
    Unreachable { cause: String },
    Failed { message: String },
    TracedNoOp,
}

/// Why an agent could not keep a record.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum DropCause {
    #[error("the agent's spool reached its limit of {megabytes} MB (spool_mb)")]
    SpoolFull { megabytes: u64 },
    #[error("the agent's spool {folder} cannot be written ({error})")]
    SpoolUnwritable { folder: String, error: String },
    #[error("one record passed the limit of {megabytes} MB")]
    RecordTooLarge { megabytes: u64 },
}

/// What kept a host from finishing before its session ended.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Delay {
    Disconnected,
    Silent,
    Tracing { tracers: Vec<String> },
    Sending,
    ServiceSilent,
}

/// What ended a session. It is shown as the clause after "when".
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionEnding {
    Finished,
    Stopped,
    Deadline,
    StepTimeout,
    Hang,
}

impl SessionEnding {
    /// The manifest's `ended_by`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Deadline => "max_session_duration_ms",
            Self::StepTimeout => "step_timeout",
            Self::Hang => "hang",
        }
    }
}

impl fmt::Display for SessionEnding {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Finished => "the session ended",
            Self::Stopped => "the session was stopped",
            Self::Deadline => "max_session_duration_ms ran out",
            Self::StepTimeout => "steps had stopped coming (see --step-timeout-ms)",
            Self::Hang => "the job's steps stopped",
        })
    }
}

impl fmt::Display for SessionCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoStepTracer => out.write_str(
                "No tracer of steps was on: the session's host_tracer_level is 0, and no folder is watched.",
            ),
            Self::StoppedBeforeStart => out.write_str("The session was stopped before its start."),
            Self::WatchedFolderMissing { folder } => write!(out, "The watched folder {folder} does not exist."),
            Self::WatchedFolderHasNothingNew { folder } => {
                write!(out, "The watched folder {folder} holds no trace that an earlier session has not had.")
            }
            Self::Service { address, fault } => write_service_fault(out, address, fault),
            Self::ServiceIgnoresStartStep => {
                out.write_str("A profiler service cannot wait for a step number, so tracing began at once.")
            }
            Self::TracerFailed { tracer, reason } => write!(out, "Its {tracer} tracer failed: {reason}."),
            Self::TracerDidNotStop { tracer } => write!(out, "Its {tracer} tracer did not finish when told to stop."),
            Self::TracerLostInRestart { tracer } => {
                write!(out, "Its agent was restarted in mid-session, and its {tracer} tracer gave nothing after that.")
            }
            Self::EndNotSaved => out.write_str(
                "The aggregator was restarted before it had saved the end of the session, so steps may be missing.",
            ),
            Self::AgentShutDown => out.write_str("Its agent was shut down in mid-session."),
            Self::GpuLost { gpu, error } => {
                write!(out, "The driver gives no counters for its {gpu}: {error}. Check it with nvidia-smi.")
            }
            Self::UnknownOptions { faults } => {
                write!(out, "Its agent does not know the session's options ({}). Upgrade it.", faults.join("; "))
            }
            Self::RecordsDropped { worker, cause } => match worker.as_str() {
                "" => write!(out, "Counter samples were dropped: {cause}."),
                worker => write!(out, "Steps of worker {worker} were dropped: {cause}."),
            },
            Self::NoAgent => out.write_str("No agent is connected under that name. Start `fleetprof agent` there."),
            Self::AgentReplaced => {
                out.write_str("Its agent was replaced in mid-session by one with another state folder.")
            }
            Self::AgentRefused { sent } => write!(out, "Its agent sent {sent}. Nothing after that was kept."),
            Self::RecordsNeverArrived { records } => {
                write!(out, "{} never arrived from its spool.", phrase::count(records, "record"))
            }
            Self::RecordsUnreadable { worker, records } => {
                let records = phrase::count(records, "record");
                let whose = if worker.is_empty() { "its counters".into() } else { format!("worker {worker}") };
                write!(out, "{records} of {whose} could not be read from a spool or the journal.")
            }
            Self::Unfinished { delay, ending } => write_delay(out, delay, *ending),
            Self::LacksSteps { ending } => write!(out, "It had not traced all the steps asked for when {ending}."),
            Self::DirectCallBrokenOff => {
                out.write_str("The aggregator was restarted during its call to the profiler service.")
            }
            Self::BeganLate { host, late_ns } => {
                let late = phrase::time(*late_ns as f64);
                write!(out, "{host} began tracing {late} late, so its first steps may be missing.")
            }
            Self::DisconnectedBefore { hosts } => {
                let hosts = phrase::list(hosts, 5);
                write!(out, "Not in this session, because their agents had disconnected before it: {hosts}.")
            }
            Self::JournalNotSynced { error } => write!(out, "The session ended early: {error}."),
            Self::JournalNotWritten { ending } => {
                write!(out, "The aggregator could not write to its disk when {ending}, so agents had to wait.")
            }
            Self::JobHung => out.write_str("The job hung. `fleetprof diagnose` says who never arrived."),
            Self::JobStalled => out.write_str(
                "The job had stopped running steps when the session ended, and nothing showed a hang. \
                 `fleetprof status` shows where each is.",
            ),
            Self::JobWentOn => out.write_str(
                "The job stood still for so long that the capture ended, and then it went on. That was no hang.",
            ),
            Self::SharesMissing { held, count } => write!(
                out,
                "This is only share {} of the {count} that aggregators took of this session's hosts. \
                 Join all their folders with `fleetprof merge` to see the whole job.",
                phrase::list(held, 8)
            ),
            Self::NotUploaded { bucket, failure } => {
                write!(out, "It is not in {bucket} yet, but only on the aggregator's disk: ")?;
                match failure {
                    Some(error) => write!(out, "{error}. It is tried again."),
                    None => out.write_str("its upload is under way."),
                }
            }
        }
    }
}

fn write_service_fault(out: &mut fmt::Formatter, address: &str, fault: &ServiceFault) -> fmt::Result {
    let service = format_args!("The profiler service at {address}");
    match fault {
        ServiceFault::NotAllowed => {
            write!(out, "{address} was not dialled, as dial_allow does not hold it. Add it there to trace it.")
        }
        ServiceFault::Unreachable { cause } => {
            write!(out, "{service} cannot be reached: {cause}. Check that the job has started its server there.")
        }
        ServiceFault::Failed { message } => write!(out, "{service} failed: {}.", message.trim_end_matches('.')),
        ServiceFault::TracedNoOp => {
            write!(out, "{service} traced no op. Its process is idle, or stuck in a collective.")
        }
    }
}

fn write_delay(out: &mut fmt::Formatter, delay: &Delay, ending: SessionEnding) -> fmt::Result {
    match delay {
        Delay::Disconnected => {
            write!(out, "Its agent disconnected in mid-session, and had not come back when {ending}.")
        }
        Delay::Silent => {
            write!(out, "Its agent stopped answering, and had not finished when {ending}. The host may be frozen.")
        }
        Delay::Tracing { tracers } => {
            write!(out, "Its {} tracer had not finished when {ending}.", phrase::list(tracers, 4))
        }
        Delay::Sending => write!(out, "Its agent was still sending when {ending}."),
        Delay::ServiceSilent => write!(out, "Its profiler service had not answered when {ending}."),
    }
}
