//! Live sources. Each is active, disabled or failed with a reason, and its failure stops nothing else.

mod activity;
mod capture;
mod counters;
mod folder;
mod gpu;
pub(crate) mod hook;
mod host;
mod rdma;
mod service;

pub use activity::{Activities, HAND_OVER_LIMIT};
pub use capture::{Capture, Outlet, Predecessor};
use fleetprof_common::{Caveat, Plan};
use fleetprof_proto::v1::{AttachedWorker, WorkerBeat};
pub use folder::FolderTracer;
pub use gpu::GpuTracer;
pub use hook::HookTracer;
pub use host::HostTracer;
pub use service::ServiceTracer;

/// Why a tracer gives nothing.
#[derive(Debug, Clone, PartialEq)]
pub enum Unavailable {
    /// There is nothing for it to trace here, or the session turned it off.
    Disabled(String),
    Failed(String),
}

/// What a tracer has to say at the end of a session.
#[derive(Debug, Default)]
pub struct Report {
    /// Why it found no steps.
    pub idle_reasons: Vec<Caveat>,
    /// What is missing that belongs to no worker's records.
    pub losses: Vec<Caveat>,
}

pub trait Tracer: Send + Sync {
    fn name(&self) -> &'static str;

    fn check(&self) -> Result<(), Unavailable>;

    /// Runs on a thread of its own. It does its own [`Self::check`], calls [`Capture::arm`], and returns once the
    /// capture has ended and its last record is sent.
    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable>;

    /// Whether its source can serve only one session at a time, and cannot be taken up by another agent process.
    fn is_exclusive(&self) -> bool {
        false
    }

    /// Whether it has anything to trace in a session of that plan.
    fn has_source(&self, _plan: &Plan) -> bool {
        self.check().is_ok()
    }

    /// Whether a process that still runs has yet to hand over its part of that session.
    fn awaits_live_worker(&self, _session: &str) -> bool {
        false
    }

    /// Lets go of the training processes without stopping their captures, so that the next agent can take them up.
    /// Returns once all that they had sent has been read.
    fn close(&self) {}

    /// The training processes that it knows of now.
    fn workers(&self) -> Vec<AttachedWorker> {
        Vec::new()
    }

    /// How each of them goes, with the steps that have ended since the last call.
    fn take_beats(&self) -> Vec<WorkerBeat> {
        Vec::new()
    }
}
