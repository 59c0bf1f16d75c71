//! What the names of frameworks, libraries and kernels mean. No other Rust code outside the collector knows any.
//!
//! Each file has the tables of one source of names. A row's pattern must match the whole name, `*` stands for any
//! text, and the first row that matches counts. To add a communication kernel, add a row to `kernels.rs`.
//!
//! ```
//! use fleetprof_common::{CollectiveKind, Kind};
//!
//! let meaning = fleetprof_vocabulary::kernels::meaning("void vllm::cross_device_reduce_1stage<half, 8>(int)");
//! assert_eq!((meaning.kind, meaning.collective), (Kind::Collective, CollectiveKind::AllReduce));
//! ```
//!
//! A look-up scans a table, so readers make one for each name and not for each event. This is a crate of its own so
//! that the store can read format 1, whose spans left much of their meaning to their names.

pub mod categories;
pub mod cluster;
pub mod collectives;
pub mod element_types;
pub mod flops;
pub mod format_1;
pub mod groups;
pub mod kernel_names;
pub mod kernels;
mod meaning;
pub mod node;
mod pattern;
pub mod peaks;
pub mod placement;
pub mod python;
pub mod pytorch;
pub mod runtime;
pub mod tensorflow;
pub mod traffic;
pub mod uncounted;
pub mod xla;

pub use meaning::{Meaning, StepSign};

/// The attribute of a graph node that holds the name scopes of an XLA op.
pub const SCOPE_ATTRIBUTE: &str = "op_name";
