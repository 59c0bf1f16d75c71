//! The parallel merge: workers fold on rayon, then reduce into one session folder.

use std::{
    fs,
    path::Path,
    sync::atomic::{AtomicU64, Ordering::Relaxed},
};

use fleetprof_common::{Feed, Summary, caveat::MergeCaveat};
use fleetprof_files::{Error, Result};
use fleetprof_proto::v1::Frame;
use fleetprof_store::{EventWriter, Manifest, StoredFile, XSpaceWriter, write_folder};
use rayon::prelude::*;

use super::{catalog::Catalog, fold::Fold, folded::Folded, reduce::reduce};

/// Counts up while a merge runs.
#[derive(Debug, Default)]
pub struct Progress {
    pub events: AtomicU64,
    pub feeds: AtomicU64,
}

/// A merge in which each feed is one worker, as in a live session.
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
        let mut writer = SessionWriter::new(self.folder);
        let folded = writer.fold_all(self.feeds, self.progress)?;
        writer.finish(self.summary, folded, self.manifest, self.profile_pb_bytes)
    }
}

/// A session folder that is being filled.
pub(super) struct SessionWriter<'a> {
    pub(super) folder: &'a Path,
    catalog: Catalog,
    next_table_key: u32,
}

impl<'a> SessionWriter<'a> {
    pub(super) fn new(folder: &'a Path) -> Self {
        Self { folder, catalog: Catalog::default(), next_table_key: 0 }
    }

    /// Writes each feed's events, and returns the workers in the feeds' order.
    pub(super) fn fold_all(&mut self, feeds: Vec<Feed>, progress: &Progress) -> Result<Vec<Folded>> {
        let first_key = self.next_table_key;
        self.next_table_key += feeds.len() as u32;
        let feeds = feeds.into_par_iter().enumerate().with_max_len(1);
        feeds.map(|(index, feed)| self.fold(feed, first_key + index as u32, progress)).collect()
    }

    fn fold(&self, feed: Feed, table_key: u32, progress: &Progress) -> Result<Folded> {
        let mut fold = Fold::new(&self.catalog, feed.host, feed.worker, table_key);
        let mut events = EventWriter::new(self.folder, table_key);
        let mut xspace = XSpaceWriter::new(self.folder, table_key);
        let mut written = Ok(());
        (feed.read)(&mut |record| {
            if written.is_ok() {
                written = xspace.write(&record.head).and_then(|()| {
                    let spans = fold.add(record);
                    progress.events.fetch_add(spans.rows.len() as u64, Relaxed);
                    events.write(&spans)
                });
            }
        });
        written?;
        let mut folded = fold.finish();
        folded.files = events.finish()?;
        match xspace.finish() {
            Ok(file) => folded.files.extend(file),
            Err(_) => folded.info.caveats.push(MergeCaveat::XSpaceIncomplete.into()),
        }
        progress.feeds.fetch_add(1, Relaxed);
        Ok(folded)
    }

    /// The stack frames of the workers that have been folded.
    pub(super) fn frames(&self) -> Vec<Frame> {
        self.catalog.frames()
    }

    /// Removes the files of a worker that will not be in the session.
    pub(super) fn discard(&self, files: &[StoredFile]) -> Result<()> {
        let mut paths = files.iter().map(|file| self.folder.join(&file.path));
        paths.try_for_each(|path| fs::remove_file(&path).map_err(Error::writing(&path)))
    }

    pub(super) fn finish(
        self,
        summary: Summary,
        mut folded: Vec<Folded>,
        manifest: Manifest,
        profile_pb_bytes: u64,
    ) -> Result<Manifest> {
        let counters = folded.iter_mut().flat_map(|folded| std::mem::take(&mut folded.counters)).collect();
        let profile = reduce(self.folder, summary, folded, &self.catalog);
        write_folder(profile, counters, manifest, |profile, path| {
            fleetprof_tfprof::write_profile_pb(profile, path, profile_pb_bytes, None)
        })
    }
}
