use std::{
    io,
    path::{Path, PathBuf},
};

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
}
