//! Read-only answers from a profile. The command line and gRPC both ask through [`Query`].

mod diagnosis;
mod diff;
mod error;
mod export;
mod hosts;
mod job;
pub mod monitor;
mod query;
mod selection;
mod stats;
mod steps;
pub mod table;
mod tfprof;
mod top;
mod words;

pub use error::QueryError;
pub use export::Export;
pub use query::{Answer, Format, Query, Tool, check_view_options};
pub use tfprof::{OPTIONS as VIEW_OPTIONS, OptionSpec, option_choices};
