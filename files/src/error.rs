//! The error of all code that reads or writes files.

use std::{
    io,
    path::{Path, PathBuf},
};

use fleetprof_common::{Caveat, caveat::FileCaveat};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A failure to read or write a profile. Each message names the file, the cause and the fix.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot read {}: {cause}. Check the path and its permissions", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}. Check the folder's permissions and its disk's free space", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} is damaged: {cause}. Copy it again from where it was made, or make it again", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("{} {problem}", path.display())]
    Unusable { path: PathBuf, problem: String },
}

impl Error {
    pub fn reading(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Read { path: path.into(), cause }
    }

    pub fn writing(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Write { path: path.into(), cause }
    }

    pub fn damaged(path: &Path, cause: impl ToString) -> Self {
        Self::Damaged { path: path.into(), cause: cause.to_string() }
    }

    /// `problem` continues a sentence whose subject is the path.
    pub fn unusable(path: &Path, problem: impl Into<String>) -> Self {
        Self::Unusable { path: path.into(), problem: problem.into() }
    }

    /// For work that goes on without the file. `show` gives a path as the user knows it.
    pub fn into_loss(self, show: impl FnOnce(&Path) -> String) -> FileCaveat {
        match self {
            Self::Read { path, cause } => FileCaveat::Unreadable { path: show(&path), error: cause.to_string() },
            Self::Write { path, cause } => FileCaveat::Unwritable { path: show(&path), error: cause.to_string() },
            Self::Damaged { path, cause } => FileCaveat::Damaged { path: show(&path), cause },
            Self::Unusable { path, problem } => FileCaveat::Unusable { path: show(&path), problem },
        }
    }
}

impl From<Error> for Caveat {
    fn from(error: Error) -> Self {
        error.into_loss(|path| path.display().to_string()).into()
    }
}
