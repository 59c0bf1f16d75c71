//! Where trace data comes from: [`files`] offline and [`tracers`] live. Both yield the same step records.

pub mod files;
mod recorder;
mod stored;
mod tensorflow;
pub mod tracers;
