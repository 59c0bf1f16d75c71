//! Where trace data comes from: [`files`] offline and [`tracers`] live. Both yield the same step records.

mod dial_list;
mod fault;
pub mod files;
mod kineto;
mod recorder;
pub mod service;
mod tensorflow;
mod timeline;
pub mod tracers;
mod xspace;

pub use dial_list::{BadDialEntry, DialList, DialSetting};
pub use recorder::Recorder;

#[cfg(any(test, feature = "fuzzing"))]
pub use tracers::hook::fuzzing::fuzz_hook_frames;
