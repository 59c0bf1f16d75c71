//! What users get, as serde types. Their fields are the keys of the JSON, and times are in nanoseconds.

pub mod collectives;
pub mod diagnosis;
pub mod diff;
pub mod hosts;
pub mod monitor;
pub mod status;
pub mod steps;
pub mod top;
pub mod top_by;
