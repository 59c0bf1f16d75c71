//! The model of a profile: hosts, workers, lanes, devices, spans, groups and caveats. It does no I/O.
//!
//! A [`Worker`] holds the tables that its [`Span`]s refer to by id. A [`Record`] carries additions to those tables, and
//! a batch of spans, from the collector to the merge. A [`Summary`] says who took part and what is missing.

pub mod caveat;
pub mod collectives;
mod definitions;
mod feed;
mod field;
mod group;
mod ids;
mod innermost;
mod lane;
pub mod limits;
mod named;
pub mod names;
mod packing;
pub mod phrase;
mod plan;
mod record;
mod request;
mod share;
mod span;
pub mod stats;
mod status;
mod summary;
pub mod terminal;
mod time;
mod worker;

pub use caveat::Caveat;
pub use feed::{Feed, Sink};
pub use field::Field;
pub use group::{Axis, CollectiveCall, CollectiveKind, Group};
pub use ids::{
    CallId, ChannelId, CollectiveId, DeviceId, GroupId, HostId, LaneId, LinkId, NodeId, OpId, SpanId, StepId, StringId,
    TimelineId, WorkerId,
};
pub use innermost::Innermost;
pub use lane::{Device, DeviceKind, Lane, LaneKind};
pub use plan::{BadOption, Plan, SERVICE_PORTS};
pub use record::{OversizedRecord, Record};
pub use request::SessionRequest;
pub use share::{HeldShares, Share};
pub use span::{Counts, Details, Kind, Memory, Span, Spans};
pub use status::HostStatus;
pub use summary::{Hang, Health, Host, StalledWorker, Summary, TracerReport, WorkerInfo};
pub use time::{CommonTime, HostTime, TimeRange};
pub use worker::{Counter, Node, Step, Usage, Worker};

/// This machine's clock, as Unix time.
pub fn now_ns() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_nanos() as i64)
}

/// Locks a mutex even after a panic in another holder. One tracer's failure must not spread to the rest.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
