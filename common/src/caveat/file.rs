//! What is wrong with the files of a merge or a watched folder, and which of them were skipped.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{caveat::trace::TraceLimit, phrase};

const SHOWN_PATHS: usize = 5;

/// A path is as the user knows it: that of a file in an archive goes through the archive.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileCaveat {
    Unreadable {
        path: String,
        error: String,
    },
    Unwritable {
        path: String,
        error: String,
    },
    Damaged {
        path: String,
        cause: String,
    },
    /// `problem` continues a sentence whose subject is the path.
    Unusable {
        path: String,
        problem: String,
    },
    Empty {
        path: String,
    },
    UnknownFormat {
        path: String,
    },
    PastLimit {
        path: String,
        limit: TraceLimit,
    },
    /// A RunMetadata of a step that was not traced.
    Untraced {
        path: String,
    },
    /// A RunMetadata with the records of another one.
    RepeatedRuns {
        name: String,
    },
    /// A link in an archive that is named like a trace, and leads out of the archive.
    TraceOutsideArchive {
        link: String,
    },
    // The rest lose nothing. A merge prints them as notes, and does not store them.
    LinkOutsideArchive {
        link: String,
    },
    LinksSkipped {
        links: Vec<String>,
    },
    OtherFilesSkipped {
        paths: Vec<String>,
    },
    InnerArchivesSkipped {
        paths: Vec<String>,
    },
    OwnOutputSkipped {
        paths: Vec<String>,
    },
    DuplicatesSkipped {
        duplicates: Vec<Duplicate>,
    },
    /// A saved profile was given a host's name, which cannot serve for all its hosts.
    SeveralHosts {
        path: String,
    },
    /// A saved profile holds a worker that an earlier one has given already.
    RepeatedWorker {
        path: String,
        host: String,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Duplicate {
    pub copy: String,
    /// The file that is read in its place.
    pub original: String,
}

impl fmt::Display for Duplicate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { copy, original } = self;
        if copy == original { write!(out, "{copy} is given twice") } else { write!(out, "{copy} repeats {original}") }
    }
}

impl fmt::Display for FileCaveat {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let listed = |paths: &[String]| phrase::list(paths, SHOWN_PATHS);
        match self {
            Self::Unreadable { path, error } => {
                write!(out, "cannot read {path}: {error}. Check the path and its permissions.")
            }
            Self::Unwritable { path, error } => {
                write!(out, "cannot write {path}: {error}. Check the folder's permissions and its disk's free space.")
            }
            Self::Damaged { path, cause } => {
                write!(out, "{path} is damaged: {cause}. Copy it again from where it was made, or make it again.")
            }
            Self::Unusable { path, problem } => write!(out, "{path} {problem}."),
            Self::Empty { path } => write!(
                out,
                "{path} is empty. If it is a RunMetadata, pass RunOptions(trace_level=FULL_TRACE) to Session.run; \
                 else save it again."
            ),
            Self::UnknownFormat { path } => write!(
                out,
                "{path} is not an XSpace, a Kineto trace, a GraphDef, an OpLogProto, a ProfileProto or a RunMetadata \
                 with step_stats. Save it again, or leave it out."
            ),
            Self::PastLimit { path, limit } => write!(out, "{path} {limit}."),
            Self::Untraced { path } => {
                write!(out, "{path} has no step_stats. Pass RunOptions(trace_level=FULL_TRACE) to Session.run.")
            }
            Self::RepeatedRuns { name } => write!(out, "{name} repeats the runs of another file; they count once."),
            Self::TraceOutsideArchive { link } => write!(
                out,
                "{link} is a link to something that is not in the archive. Pack the file itself, as `tar -h` does."
            ),
            Self::LinkOutsideArchive { link } => {
                write!(out, "{link} is a link to something that is not in the archive, so it was not followed.")
            }
            Self::LinksSkipped { links } => write!(
                out,
                "Skipped links back to folders of the input, so that each trace counts once: {}.",
                listed(links)
            ),
            Self::OtherFilesSkipped { paths } => {
                write!(out, "Passed over {} of no trace format: {}.", phrase::count(paths.len(), "file"), listed(paths))
            }
            Self::InnerArchivesSkipped { paths } => write!(
                out,
                "Passed over {}: {}. An archive is opened only if it is an input itself.",
                phrase::count(paths.len(), "archive"),
                listed(paths)
            ),
            Self::OwnOutputSkipped { paths } => write!(
                out,
                "Skipped what fleetprof wrote earlier among the traces: {}. To merge it too, give it as an input.",
                listed(paths)
            ),
            Self::DuplicatesSkipped { duplicates } => write!(
                out,
                "Skipped {}, so that each trace counts once: {}.",
                phrase::count(duplicates.len(), "duplicate"),
                phrase::list(duplicates, SHOWN_PATHS)
            ),
            Self::SeveralHosts { path } => write!(out, "{path} holds several hosts, which keep their own names."),
            Self::RepeatedWorker { path, host } => {
                write!(out, "{path} repeats a worker of {host} from another input; it counts once.")
            }
        }
    }
}
