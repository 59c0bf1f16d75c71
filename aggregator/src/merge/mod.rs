//! The merge: each worker's records fold in parallel under tfprof's rules, and the workers then reduce to one profile.
//!
//! A live session calls [`Merge`]. Files go through [`Offline`], which also decides which of them make up one worker.

mod catalog;
mod clocks;
mod fold;
mod folded;
mod offline;
mod reduce;
mod run;
mod steps;
mod tasks;

pub use offline::Offline;
pub use run::{Merge, Progress};
