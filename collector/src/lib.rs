//! Where trace data comes from: [`files`] offline and [`tracers`] live. Both yield the same step records.

pub mod files;
mod kineto;
mod recorder;
pub mod service;
mod stored;
mod tensorflow;
mod timeline;
pub mod tracers;
mod xspace;
