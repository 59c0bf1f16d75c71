//! The parallel merge: workers fold on rayon, then reduce into one session folder. Files and live sessions share it.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use fleetprof_common::{
    Error, Feed, Result, Summary,
    merge::{Catalog, Fold, Folded, reduce, take_repeated_workers},
    store::{self, EventWriter, Manifest, XSpaceWriter},
};
use rayon::prelude::*;

/// Counts up while a merge runs.
#[derive(Debug, Default)]
pub struct Progress {
    pub events: AtomicU64,
    pub feeds: AtomicU64,
}

pub struct Merge<'a> {
    /// An existing folder.
    pub folder: &'a Path,
    /// Gives the session's id and options.
    pub manifest: Manifest,
    /// What is known of the hosts apart from their records.
    pub summary: Summary,
    pub feeds: Vec<Feed>,
    pub profile_pb_bytes: u64,
    pub progress: &'a Progress,
}

impl Merge<'_> {
    /// Blocks, and uses the current rayon pool. Only a failure to write is an error.
    pub fn run(self) -> Result<Manifest> {
        let catalog = Catalog::default();
        let feeds = self.feeds.into_par_iter().enumerate().with_max_len(1);
        let folds = feeds.map(|(id, feed)| fold(feed, id as u32, &catalog, self.folder, self.progress));
        let mut folded = folds.collect::<Result<Vec<_>>>()?;
        // In a live session each worker has its own connection, so only files can repeat one.
        if self.manifest.options.is_none() {
            for file in take_repeated_workers(&mut folded).into_iter().flat_map(|repeat| repeat.files) {
                let path = self.folder.join(file.path);
                fs::remove_file(&path).map_err(Error::writing(&path))?;
            }
        }
        let counters = folded.iter_mut().flat_map(|folded| std::mem::take(&mut folded.counters)).collect();
        store::write_folder(
            self.folder,
            reduce(self.summary, folded, &catalog),
            counters,
            self.manifest,
            self.profile_pb_bytes,
        )
    }
}

fn fold(feed: Feed, id: u32, catalog: &Catalog, folder: &Path, progress: &Progress) -> Result<Folded> {
    let (mut fold, mut writer, mut written) =
        (Fold::new(catalog, feed.host, id, feed.worker), EventWriter::new(folder, id), Ok(()));
    let mut xspace = XSpaceWriter::new(folder, id);
    (feed.read)(&mut |record| {
        if written.is_ok() {
            written = xspace.write(&record.head);
        }
        let spans = fold.add(record);
        progress.events.fetch_add(spans.rows.len() as u64, Relaxed);
        if written.is_ok() {
            written = writer.write(spans);
        }
    });
    written?;
    let mut folded = fold.finish();
    folded.files = writer.finish()?;
    match xspace.finish() {
        Ok(file) => folded.files.extend(file),
        Err(caveat) => folded.info.caveats.push(caveat),
    }
    progress.feeds.fetch_add(1, Relaxed);
    Ok(folded)
}
