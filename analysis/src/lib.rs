//! Read-only answers from a profile. The command line and gRPC both ask through [`Query`].

mod error;
mod hosts;
mod query;
mod selection;
pub mod table;
mod tfprof;

pub use error::QueryError;
pub use query::{Answer, Format, Query, Tool};
pub use tfprof::{OPTIONS as VIEW_OPTIONS, OptionSpec};
