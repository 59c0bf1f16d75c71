//! `profile.pb`: one `ProfileProto` that real tfprof loads, with added fields that split it by worker again.
//!
//! tfprof sums all keys of a node's `cpu_execs` and `accelerator_execs`, and all its `memory_execs`. So each worker's
//! runs go under keys of its own, and `memory_execs` has one entry for each CPU time, in the order of the keys.

mod execs;
mod foreign;
mod read;
mod runs;
mod write;

pub(crate) use read::open;
pub use write::write;

/// The number of our field in `ProfileProto`, `ProfileNode` and `ExecProfile`.
const SHARES_FIELD: u32 = 1000;
pub(crate) const HOST_PREFIX: &str = "/host:";
