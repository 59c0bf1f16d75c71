//! The merge rules: tfprof's within one worker ([`Fold`]), and ours across workers ([`reduce`], [`Graph`]).

mod catalog;
mod checks;
mod clocks;
mod fold;
mod graph;
mod reduce;
mod repeats;
mod steps;

pub use catalog::Catalog;
pub(crate) use fold::resolve as resolve_frame;
pub use fold::{Fold, Folded};
pub use graph::{Graph, GraphNode, Member};
pub use reduce::reduce;
pub use repeats::take_repeated_workers;
