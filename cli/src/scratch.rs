//! A private temporary folder that does not outlive the command.

use std::path::{Path, PathBuf};

use anyhow::Context;

use crate::cleanup::{self, Cleanup};

pub(crate) struct Scratch {
    path: PathBuf,
    _cleanup: Cleanup,
}

impl Scratch {
    pub(crate) fn new() -> anyhow::Result<Self> {
        let (path, _cleanup) = Cleanup::after(|| {
            let path = tempfile::tempdir().context("cannot make a temporary folder. Check TMPDIR")?.keep();
            Ok((path.clone(), move || cleanup::remove_folder(&path)))
        })?;
        Ok(Self { path, _cleanup })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }
}
