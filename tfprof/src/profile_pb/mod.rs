//! `profile.pb`: one `ProfileProto` that real tfprof loads, with added fields that split it by worker again.
//!
//! tfprof sums all keys of a node's `cpu_execs` and `accelerator_execs`, and all its `memory_execs`. So each worker's
//! runs go under keys of its own, and `memory_execs` has one entry for each CPU time, in the order of the keys.
//!
//! The runs are most of the file, and are read and written field by field. Building prost's maps and vectors for each
//! would take many times the memory and time.

mod keys;
mod pieces;
mod read;
mod schema;
mod write;

pub(crate) use keys::key_prefix;
pub use read::open;
pub use write::write;
