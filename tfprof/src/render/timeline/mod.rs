//! tfprof's timelines, as Chrome's trace JSON.

mod activity;
mod flame;
mod memory;
mod step;
mod trace;

pub(crate) use flame::of_tree;
pub(crate) use step::of_step;
