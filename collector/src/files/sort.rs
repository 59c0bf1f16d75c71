//! Sorts one file by its first bytes: a trace, a saved profile, a loss, or none of our business.

use std::path::{Path, PathBuf};

use fleetprof_common::caveat::FileCaveat;
use fleetprof_files::content::{self, Format};

use super::{input::ShownPaths, names};

pub(crate) enum Sorted {
    Trace(TraceFile),
    /// A ProfileProto or a session folder.
    Profile,
    /// Meant as a trace, but not one.
    Unusable(FileCaveat),
    Other,
}

/// Files sort into the order in which they are applied: graphs, op logs, then steps, each by number.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct TraceFile {
    pub(crate) format: Format,
    /// It goes after the worker's own graph, or after the numbered steps that an unnumbered one may be a copy of.
    goes_last: bool,
    /// The number that ends its name.
    pub(crate) number: Option<i64>,
    pub(crate) path: PathBuf,
}

impl TraceFile {
    fn new(path: &Path, format: Format) -> Self {
        let number = names::ending_number(&names::file_name(path));
        Self { format, goes_last: format == Format::RunMetadata && number.is_none(), number, path: path.into() }
    }

    /// For a graph or op log that serves several workers.
    pub(super) fn shared(self) -> Self {
        Self { goes_last: true, ..self }
    }
}

/// A file of no known format is a loss if the user named it, or if its name promises a trace.
pub(crate) fn sort_file(path: &Path, is_named: bool, shown: &ShownPaths) -> Sorted {
    if !is_named && names::is_derived_from_xspace(path) {
        return Sorted::Other;
    }
    match content::detect(path) {
        Ok(Some(Format::Profile)) => Sorted::Profile,
        Ok(Some(format)) => Sorted::Trace(TraceFile::new(path, format)),
        Ok(None) if !is_named && !names::promises_trace(path) => Sorted::Other,
        Ok(None) if path.metadata().is_ok_and(|metadata| metadata.len() == 0) => {
            Sorted::Unusable(FileCaveat::Empty { path: shown.of(path) })
        }
        Ok(None) => Sorted::Unusable(FileCaveat::UnknownFormat { path: shown.of(path) }),
        Err(error) => Sorted::Unusable(shown.loss(error)),
    }
}

/// A file or a session folder under one input.
pub(super) struct Entry {
    /// The index of its input.
    pub(super) input: usize,
    pub(super) path: PathBuf,
    pub(super) sorted: Sorted,
}

impl Entry {
    /// None for all but a framework's own files.
    pub(super) fn trace_format(&self) -> Option<Format> {
        if let Sorted::Trace(file) = &self.sorted { Some(file.format) } else { None }
    }

    /// Whether it holds steps as a framework wrote them.
    pub(super) fn holds_raw_steps(&self) -> bool {
        self.trace_format().is_some_and(|format| format == Format::RunMetadata || format.is_whole_trace())
    }

    /// Graphs and op logs hold none. They are rightly the same on every host, and reading one twice changes nothing.
    pub(super) fn holds_steps(&self) -> bool {
        self.holds_raw_steps() || matches!(self.sorted, Sorted::Profile)
    }
}
