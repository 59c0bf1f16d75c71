//! Read-only answers from a profile.
//!
//! `model` turns spans into timelines and steps, and `rules` finds in those what slows the job. [`answers`] are the
//! serde types that users get, and [`render`] turns them into text. The command line, HTTP and gRPC all ask through a
//! [`Query`].

mod advisor;
pub mod answers;
mod derived;
mod error;
mod explorer;
mod export;
mod model;
mod op_table;
mod op_work;
mod peaks;
mod query;
pub mod render;
mod rules;
mod short_names;
mod tool;
mod tracks;
mod utilization;
#[cfg(test)]
mod web_types;
mod words;

pub use derived::write_derived_tables;
pub use error::{Absent, QueryError, UsageFault, UsageFaults};
pub use explorer::{Explorer, Report};
pub use export::Export;
pub use model::{Upstream, roles};
pub use peaks::{BadPeak, DevicePeaks};
pub use query::{Answer, Query, check_view_options, diagnose};
pub use rules::detector;
pub use tool::{Format, Tool};
