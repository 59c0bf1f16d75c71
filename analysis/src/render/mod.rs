//! Answers as text, JSON and CSV.

pub mod collectives;
pub mod csv;
pub mod diagnosis;
pub mod diff;
pub mod flops;
pub mod hosts;
pub mod monitor;
pub mod status;
pub mod steps;
mod table;
pub mod top;

use serde::Serialize;
pub use table::{clock, table};

/// One line, with its line break.
pub fn json(answer: &impl Serialize) -> String {
    let mut line = serde_json::to_string(answer).expect("an answer has no map whose keys are not text");
    line.push('\n');
    line
}
