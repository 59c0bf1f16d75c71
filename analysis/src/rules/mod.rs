//! The diagnosis: why the step is slow, and what each fix would save. docs/diagnosis.md has the method.
//!
//! Each cause has a file with its thresholds, its sentence and its advice. `diagnosis` runs them in this order, and each
//! is priced on top of the `fixes` before it:
//!
//! | Looks for | Files |
//! |---|---|
//! | Members that are slower than their peers | `suspects` finds them, and `stragglers` has them explained and priced |
//! | Slow links, and uneven work | `network`, `stage`, `variation` |
//! | What costs all workers alike | `bottlenecks` |
//! | What needs no replay | `server`, `hang` |

mod baseline;
mod bottlenecks;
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
mod typical;
mod variation;
mod vetting;
mod workload;

pub(crate) use context::Context;
pub(crate) use diagnosis::Diagnosis;
pub(crate) use finding::Finding;
pub use finding::{Cause, Verdict};
