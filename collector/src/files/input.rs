//! The arguments of a merge, and their paths as the user knows them.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use fleetprof_common::caveat::FileCaveat;
use fleetprof_files::Error;

/// One argument of `merge`.
#[derive(Debug, Clone)]
pub struct Input {
    pub host: Option<String>,
    pub path: PathBuf,
}

impl Input {
    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self { host: None, path: path.into() }
    }

    /// Reads `PATH` or `HOST=PATH`. A path that exists is a path, even if it holds `=`.
    pub fn parse(argument: &Path) -> Self {
        match argument.to_str().and_then(|text| text.split_once('=')) {
            Some((host, path)) if !host.is_empty() && !host.contains('/') && !argument.exists() => {
                Self { host: Some(host.into()), path: path.into() }
            }
            _ => Self::at(argument),
        }
    }
}

#[derive(Debug)]
pub(super) struct UnpackedArchive {
    pub(super) archive: PathBuf,
    /// The temporary folder that holds its entries.
    pub(super) folder: PathBuf,
}

/// Puts an archive's path in place of the temporary folder's, which means nothing to the user.
#[derive(Debug, Clone, Default)]
pub struct ShownPaths(pub(super) Arc<Vec<UnpackedArchive>>);

impl ShownPaths {
    pub fn of(&self, path: &Path) -> String {
        let through_archive = |unpacked: &UnpackedArchive| {
            let inner = path.strip_prefix(&unpacked.folder).ok()?;
            Some(unpacked.archive.components().chain(inner.components()).collect::<PathBuf>())
        };
        self.0.iter().find_map(through_archive).as_deref().unwrap_or(path).display().to_string()
    }

    pub(super) fn of_each<'a>(&self, paths: impl IntoIterator<Item = &'a PathBuf>) -> Vec<String> {
        paths.into_iter().map(|path| self.of(path)).collect()
    }

    pub fn loss(&self, error: Error) -> FileCaveat {
        error.into_loss(|path| self.of(path))
    }
}
