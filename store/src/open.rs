//! Opening a session folder.

use std::path::Path;

use fleetprof_common::Worker;
use fleetprof_files::Result;
use rayon::prelude::*;

use crate::{
    format_1::{self, events::UpgradedEvents},
    manifest::Manifest,
    profile::{Events, Profile},
    tables::read::{self, Loader},
};

impl Profile {
    /// Opens a session folder of any format, and changes nothing in it. `fleetprof_tfprof::open` also opens a lone
    /// `profile.pb`.
    pub fn open(folder: &Path) -> Result<Self> {
        let mut manifest = Manifest::read(folder)?;
        let summary = std::mem::take(&mut manifest.summary);
        let frames = read::frames(folder, &manifest.files)?;
        let mut workers = Worker::listed_in(&summary);
        let mut loader = Loader::new(folder, &manifest.files, &summary, &mut workers, frames.len());
        let files = loader.files_by_worker();
        let events = if manifest.format_version == 1 {
            format_1::tables::load(&mut loader)?;
            let upgrade = |(worker, files)| Events::Upgraded(UpgradedEvents::new(folder, files, worker));
            workers.par_iter_mut().zip(files).map(upgrade).collect()
        } else {
            loader.load()?;
            files.into_iter().map(Events::Files).collect()
        };
        Ok(Self { manifest: Some(manifest), ..Self::new(folder, summary, workers, frames, events) })
    }
}
