//! Live sources. Each is active, disabled or failed with a reason, and its failure stops nothing else.

mod capture;
mod counters;
mod folder;
mod gpu;
pub(crate) mod hook;
mod host;
mod service;

pub use capture::{Capture, Outlet};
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
    pub idle_reason: Option<String>,
}

pub trait Tracer: Send + Sync {
    fn name(&self) -> &'static str;

    fn check(&self) -> Result<(), Unavailable>;

    /// Runs on a thread of its own. It does its own [`Self::check`], calls [`Capture::arm`], and returns once the capture has ended and its last
    /// record is sent.
    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable>;

    /// The training processes that it knows of now.
    fn workers(&self) -> Vec<AttachedWorker> {
        Vec::new()
    }

    /// How each of them goes, with the steps that have ended since the last call.
    fn take_beats(&self) -> Vec<WorkerBeat> {
        Vec::new()
    }
}
