//! What the names of frameworks, libraries and kernels mean. No other Rust code outside the collector knows any.
//!
//! It is a crate of its own so that the store can read format 1, whose spans left much of their meaning to their names.

pub mod format_1;
pub mod node;
pub mod placement;
