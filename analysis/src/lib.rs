//! Read-only answers from a profile. The command line and gRPC both ask through [`Query`].

mod diagnosis;
mod diff;
mod error;
mod explorer;
mod export;
mod hosts;
mod job;
mod lanes;
pub mod monitor;
mod query;
mod selection;
mod stats;
pub mod status;
mod steps;
pub mod table;
mod tfprof;
mod top;
mod words;

pub use error::QueryError;
pub use explorer::Explorer;
pub use export::Export;
pub use query::{Answer, Format, Query, Tool, check_view_options};
pub use tfprof::{OPTIONS as VIEW_OPTIONS, OptionSpec, option_choices};
