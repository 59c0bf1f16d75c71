//! The session folder: its tables, its manifest, and the upgrade from format 1. docs/format.md describes it for other
//! readers.
//!
//! A merge gives each worker's spans to an [`EventWriter`] as they come. A [`Profile`] holds the small tables and scans
//! the events on demand. It answers queries once it is [`Profile::placed`], and [`Profile::complete_folder`] then writes
//! the rest, so that it can be opened again.

mod events;
mod file;
mod finish;
mod format_1;
mod ids;
mod layout;
mod manifest;
mod modules;
mod open;
mod profile;
mod runs;
mod selection;
mod table;
mod tables;
#[cfg(test)]
mod tests;
mod xspace;

pub use events::writer::EventWriter;
pub use file::StoredFile;
pub use format_1::summary::summary_from_format_1;
pub use layout::{DEFAULT_PROFILE_PB_BYTES, MANIFEST, PROFILE_PB, is_session_entry};
pub use manifest::{Manifest, Origin, SessionOptions};
pub use modules::Modules;
pub use profile::{Events, Profile};
pub use runs::{NodeRuns, Runs, RunsByNode};
pub use selection::{Filter, Selection, SelectionError};
pub use xspace::{IncompleteXSpace, XSpaceWriter};
