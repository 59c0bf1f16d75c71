//! What the hook in a training process, or the agent's end of its socket, has to report.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::phrase::{self, printable};

/// The variants up to `OptionHasNoEffect` come from the Python package, under these names and with these fields.
/// An `error` there is the `repr` of an exception.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HookCaveat {
    HookFailed {
        function: String,
        error: String,
    },
    ThreadNotStarted {
        error: String,
    },
    ProfilerBusy,
    ProfilerNotStarted {
        framework: String,
        error: String,
    },
    ProfilerTakenByJob,
    ProfilerNotStopped,
    TraceNotSent {
        error: String,
    },
    TraceTooLarge {
        mebibytes: u64,
        limit_gibibytes: u64,
    },
    StepNotSent {
        error: String,
    },
    GraphNotRead {
        error: String,
    },
    CallsDropped {
        calls: u64,
        waiting_mebibytes: u64,
    },
    GroupsUnknown {
        calls: u64,
    },
    ModuleCallsDropped {
        calls: u64,
    },
    ModulesEndedByCompile,
    SamplesThinned {
        samples: u64,
    },
    StartedLate {
        step: i64,
        wanted: i64,
    },
    StepCutShort {
        step: i64,
    },
    StepsCeased {
        after_step: i64,
        seconds: u64,
    },
    NoStepsMarked {
        window_ms: u64,
    },
    StepsFromCalls {
        function: String,
    },
    CuptiStaysAttached,
    CuptiCannotAttach,
    AgentGone {
        waited_ms: u64,
    },
    /// `cause` is a signal's name, or `os._exit`.
    ProcessEnded {
        cause: String,
    },
    OptionHasNoEffect {
        framework: String,
        option: String,
    },

    OptionNeedsService {
        option: String,
    },
    AgentReplaced,
    UnreadableMessage {
        worker: String,
        error: String,
    },
    WorkerEnded {
        worker: String,
    },
    WorkerCutOff {
        worker: String,
        error: String,
    },
    WorkerStillSending {
        worker: String,
    },
    WorkerDidNotStop {
        worker: String,
    },
    /// It did not attach again to the agent that took over its session, or no longer had its trace.
    WorkerNotBack {
        worker: String,
    },
    NoStepRan,
    NoProcessAttached {
        job: Option<String>,
        state_dir: String,
    },
}

impl fmt::Display for HookCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        // Names and errors are the job's text, and must not forge a line or drive a terminal.
        out.write_str(&printable(&self.sentence()))
    }
}

impl HookCaveat {
    fn sentence(&self) -> String {
        let lost_steps = |worker: &str, what: &str| format!("Worker {worker} {what}, so its last steps are missing.");
        let time = |ms: u64| phrase::time(ms as f64 * 1e6);
        match self {
            Self::HookFailed { function, error } => {
                format!("The hook failed in {function}, so steps may be missing: {error}.")
            }
            Self::ThreadNotStarted { error } => format!("The hook could not start a thread: {error}."),
            Self::ProfilerBusy => {
                "The job's own profiler was running, so the hook left it alone. Capture again later.".into()
            }
            Self::ProfilerNotStarted { framework, error } => {
                format!("The hook could not start the {framework} profiler: {error}.")
            }
            Self::ProfilerTakenByJob => {
                "The job started its own profiler, so the hook stopped early to make way for it.".into()
            }
            Self::ProfilerNotStopped => "The steps have no ops, because only the training thread can stop this \
                profiler, and it did not answer. PyTorch 2.15 and later need no answer, at a host_tracer_level below 3."
                .into(),
            Self::TraceNotSent { error } => format!("The hook could not hand over its trace: {error}."),
            Self::TraceTooLarge { mebibytes, limit_gibibytes } => {
                format!("The trace has {mebibytes} MiB, and the limit is {limit_gibibytes} GiB. Capture fewer steps.")
            }
            Self::StepNotSent { error } => format!("The hook could not hand over a step: {error}."),
            Self::GraphNotRead { error } => format!("The hook could not read the graph: {error}."),
            Self::CallsDropped { calls, waiting_mebibytes } => format!(
                "The hook dropped {}, because {waiting_mebibytes} MB of traces were already waiting for the agent. \
                 Capture fewer steps.",
                phrase::count(calls, "traced call")
            ),
            Self::GroupsUnknown { calls } => format!(
                "The hook could not tell the group of {}. Call fleetprof.attach() before the job makes its \
                 process groups, or start it with `fleetprof run`.",
                phrase::count(calls, "collective call")
            ),
            Self::ModuleCallsDropped { calls } => format!(
                "The hook left out the last {}, so their ops have no module. Capture fewer steps.",
                phrase::count(calls, "module call")
            ),
            Self::ModulesEndedByCompile => {
                "The job compiled during the capture, so the ops from then on have no module.".into()
            }
            Self::SamplesThinned { samples } => format!(
                "The capture was long, so the hook dropped {} of the stack evenly. A short gap may have no line.",
                phrase::count(samples, "sample")
            ),
            Self::StartedLate { step, wanted } => {
                format!("Tracing began at step {step}, because it was too late for step {wanted}.")
            }
            Self::StepCutShort { step } => format!("Step {step} had not ended when the capture did, and is cut short."),
            Self::StepsCeased { after_step, seconds } => {
                format!(
                    "No step began for {} after step {after_step}, so tracing ended.",
                    time(seconds.saturating_mul(1000))
                )
            }
            Self::NoStepsMarked { window_ms } => format!(
                "The job marks no steps, so the hook traced a window of up to {} instead of counting them. \
                 Call fleetprof.step() at the top of the loop, or capture with --duration-ms.",
                time(*window_ms)
            ),
            Self::StepsFromCalls { function } => format!(
                "The job marks no steps, so each call of {function} counts as one. If that is wrong, call \
                 fleetprof.step() at the top of the loop."
            ),
            Self::CuptiStaysAttached => "The job uses CUDA graphs on a CUDA older than 12.6, so CUPTI stays attached. \
                Later steps may be slower until the job restarts."
                .into(),
            Self::CuptiCannotAttach => {
                "The GPU was not traced: the job has made CUDA graphs since an earlier capture, \
                and attaching CUPTI again would crash it on a CUDA older than 12.6. Start it with TEARDOWN_CUPTI=0."
                    .into()
            }
            Self::AgentGone { waited_ms } => {
                format!("Tracing ended early, because the host had no agent for {}.", time(*waited_ms))
            }
            Self::ProcessEnded { cause } => format!("The process ended by {cause} before the capture did."),
            Self::OptionHasNoEffect { framework, option } => {
                format!("The {framework} profiler has no {option}, so it had no effect.")
            }
            Self::OptionNeedsService { option } => {
                format!("The hook cannot honour {option}. Only a profiler service can.")
            }
            Self::AgentReplaced => "Another agent took over in mid-session, so the host's counters have a gap.".into(),
            Self::UnreadableMessage { worker, error } => {
                format!("Worker {worker} sent a message that cannot be read: {error}.")
            }
            Self::WorkerEnded { worker } => lost_steps(worker, "ended in mid-session"),
            Self::WorkerCutOff { worker, error } => lost_steps(worker, &format!("was cut off ({error})")),
            Self::WorkerStillSending { worker } => {
                lost_steps(worker, "had not handed over its trace when the session ended")
            }
            Self::WorkerDidNotStop { worker } => lost_steps(worker, "did not answer the request to stop"),
            Self::WorkerNotBack { worker } => {
                format!("Its agent was restarted in mid-session, so worker {worker}'s last steps are missing.")
            }
            Self::NoStepRan => "A training process is attached, but no step ran during the session. \
                Capture for longer, or with --steps. If `fleetprof status` shows no step either, call \
                fleetprof.step() at the top of the loop."
                .into(),
            Self::NoProcessAttached { job, state_dir } => format!(
                "No training process{} is attached. Start the job with `fleetprof run`, or call fleetprof.attach() \
                 in it, with FLEETPROF_STATE_DIR={state_dir}.",
                job.as_ref().map(|job| format!(" of job '{job}'")).unwrap_or_default()
            ),
        }
    }
}
