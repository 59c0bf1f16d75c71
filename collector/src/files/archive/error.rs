//! Why an archive cannot be unpacked, and the limits on one.

use std::{io, path::PathBuf};

use fleetprof_files::compression::Expansion;

/// This leaves room for a file for each of 200 steps on each of 1,024 hosts.
pub(super) const MAX_ENTRIES: usize = 250_000;
pub(super) const MAX_DEPTH: usize = 64;

/// Each message continues a sentence whose subject is the archive.
#[derive(Debug, thiserror::Error)]
pub(super) enum ArchiveError {
    #[error("is cut short or corrupt ({0}). Copy it again from where it was made, or make it again")]
    Damaged(String),
    #[error("is encrypted. Unpack it with its password, and merge the folder")]
    Encrypted,
    #[error("is compressed with {0}, which fleetprof does not read. Unpack it, and merge what comes out")]
    Method(&'static str),
    #[error(transparent)]
    Expansion(#[from] Expansion),
    #[error("has more entries than the limit of {MAX_ENTRIES}. Unpack it, and merge the folder")]
    TooManyEntries,
    #[error("has folders nested deeper than the limit of {MAX_DEPTH}. Unpack it, and merge the folder")]
    TooDeep,
    #[error("cannot be unpacked to {}: {cause}. Check that disk's free space, or unpack it yourself", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// For errors in reading the archive.
impl From<io::Error> for ArchiveError {
    fn from(error: io::Error) -> Self {
        if Expansion::caused(&error) { Expansion.into() } else { Self::Damaged(error.to_string()) }
    }
}
