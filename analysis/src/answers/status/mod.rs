//! What an aggregator says of itself: its sessions, hosts and alerts. The command line and HTTP give the same.

mod alert;
mod fleet;
mod session;

pub(crate) use alert::is_in_library;
pub use alert::{Alert, AlertKind, AlertWorker};
pub use fleet::{FleetStatus, LiveHost, LiveTracer, LiveWorker};
use serde::Serialize;
pub use session::{Session, SessionHost, SessionList, SessionPhase};
use ts_rs::TS;

#[derive(Debug, Clone, Serialize, TS)]
pub struct ServerInfo {
    pub version: &'static str,
    /// False under `fleetprof ui`, which has no aggregator behind it.
    pub live: bool,
    /// Always empty. Every answer has the key.
    pub caveats: Vec<String>,
}

impl ServerInfo {
    pub fn new(live: bool) -> Self {
        Self { version: env!("CARGO_PKG_VERSION"), live, caveats: Vec::new() }
    }
}

/// The body of an HTTP error.
#[derive(Debug, Serialize, TS)]
pub struct Refusal {
    pub error: String,
}
