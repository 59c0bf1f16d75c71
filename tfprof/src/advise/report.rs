//! One finding of a checker.

use fleetprof_common::phrase::printable;
use serde::{Serialize, Serializer};

/// Its lines are kept apart, so that the text can tell them from a line break in a node's name.
#[derive(Debug, Clone)]
pub(super) struct Report {
    pub(super) lines: Vec<String>,
}

impl Report {
    pub(super) fn line(line: impl Into<String>) -> Self {
        Self { lines: vec![line.into()] }
    }

    /// As tfprof's message holds it.
    pub(super) fn joined(&self) -> String {
        self.lines.join("\n")
    }

    /// Safe to show on a terminal.
    pub(super) fn printable(&self) -> String {
        self.lines.iter().map(|line| printable(line)).collect::<Vec<_>>().join("\n")
    }
}

impl Serialize for Report {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&self.joined())
    }
}
