//! The merge: each worker's records fold in parallel under tfprof's rules, and the workers then reduce to one profile.
//!
//! A live session calls [`Merge`]. Files go through [`Offline`], which also decides which of them make up one worker.
//! Either gives a profile that answers queries, and [`complete`] then writes the rest of its folder.

mod catalog;
mod clocks;
mod fold;
mod folded;
mod live;
mod offline;
mod reduce;
mod steps;
mod tasks;
mod writer;

pub use live::Merge;
pub use offline::Offline;
pub use writer::{Kept, Progress, complete};
