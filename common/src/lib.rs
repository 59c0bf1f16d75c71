//! The model of a profile, the rules that merge workers into one, and the session folder that stores it.

pub mod collectives;
pub mod content;
mod credentials;
pub mod device;
mod error;
mod feed;
pub mod limits;
pub mod merge;
pub mod names;
pub mod node;
pub mod phrase;
mod plan;
mod profile;
mod record;
mod share;
mod span;
pub mod store;
mod summary;
pub mod terminal;

pub use credentials::{Credentials, TextSource};
pub use error::{Error, Result};
pub use feed::{Feed, Sink};
pub use plan::{Plan, SERVICE_PORTS};
pub use profile::{Counter, Node, Profile, Step, Worker};
pub use record::Record;
pub use share::{HeldShares, Share};
pub use span::{Counts, Details, INPUT_PIPELINE, Kind, Rounder, Span, Spans};
pub use summary::{Hang, Health, Host, HostStatus, StalledWorker, Summary, TracerReport, WorkerInfo};

/// How the caveat begins for a worker whose steps were inferred. Stored profiles hold these words.
pub const NO_MARKERS: &str = "The trace has no step markers";

/// This machine's clock, as Unix time.
pub fn now_ns() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}

/// Locks a mutex even after a panic in another holder. One tracer's failure must not spread to the rest.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
