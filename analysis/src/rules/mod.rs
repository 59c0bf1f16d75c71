//! The diagnosis: which worker is slow, why, and what a fix would save. docs/diagnosis.md has the method.
//!
//! Each cause has a file with its thresholds, its sentence and its advice: `input`, `compute`, `pause`, `stage`,
//! `workload`, `network`, `server` and `hang`. `diagnosis` runs them. The first three explain the timelines that
//! `suspects` finds to be slower than their peers, and `stragglers` prices those.

mod baseline;
mod compute;
mod context;
mod counters;
pub mod detector;
mod diagnosis;
mod doubt;
mod excess;
mod finding;
mod fixes;
mod hang;
mod input;
mod load;
mod network;
mod pause;
mod server;
mod side;
mod slow_cpu;
mod stage;
mod stragglers;
mod suspects;
mod transfers;
mod typical;
mod variation;
mod vetting;
mod workload;

pub(crate) use diagnosis::Diagnosis;
pub(crate) use finding::Finding;
pub use finding::{Cause, Verdict};
