//! A session folder that is being filled, and one worker's way into it.

use std::{
    fs,
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use fleetprof_common::{Feed, Record, Sink, Summary, caveat::MergeCaveat};
use fleetprof_files::{Error, Result};
use fleetprof_proto::v1::Frame;
use fleetprof_store::{EventWriter, Manifest, Profile, RunsByNode, StoredFile, XSpaceWriter};
use rayon::prelude::*;

use super::{catalog::Catalog, fold::Fold, folded::Folded, reduce::reduce};

/// Counts up while a merge runs.
#[derive(Debug, Default)]
pub struct Progress {
    pub events: AtomicU64,
    pub feeds: AtomicU64,
}

/// What a merge keeps of its input. One that serves a single command need not keep all.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kept {
    All,
    /// All but the copies of XSpaces.
    Events,
    /// Only [`Profile::runs_by_node`].
    Sums,
}

pub(super) struct SessionWriter {
    pub(super) folder: PathBuf,
    kept: Kept,
    catalog: Arc<Catalog>,
    next_table_key: u32,
}

impl SessionWriter {
    /// The folder must exist.
    pub(super) fn new(folder: &Path, kept: Kept) -> Self {
        Self { folder: folder.into(), kept, catalog: Arc::default(), next_table_key: 0 }
    }

    pub(super) fn add_worker(&mut self, host: String, name: String) -> WorkerWriter {
        let table_key = self.next_table_key;
        self.next_table_key += 1;
        WorkerWriter {
            fold: Fold::new(self.catalog.clone(), host, name, table_key),
            sums: (self.kept == Kept::Sums).then(RunsByNode::default),
            events: EventWriter::new(&self.folder, table_key),
            xspace: XSpaceWriter::new(&self.folder, table_key),
        }
    }

    /// Writes each feed's events, and returns the workers in the feeds' order.
    pub(super) fn fold_all(&mut self, feeds: Vec<Feed>, progress: &Progress) -> Result<Vec<Folded>> {
        let workers: Vec<_> =
            feeds.into_iter().map(|feed| (self.add_worker(feed.host, feed.worker), feed.read)).collect();
        workers.into_par_iter().with_max_len(1).map(|(writer, read)| writer.finish(read, progress)).collect()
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

    /// The profile answers queries. [`complete`] makes a whole session of its folder.
    pub(super) fn finish(self, summary: Summary, mut folded: Vec<Folded>, manifest: Manifest) -> Result<Profile> {
        let counters = folded.iter_mut().flat_map(|folded| std::mem::take(&mut folded.counters)).collect();
        reduce(&self.folder, summary, folded, &self.catalog).placed(counters, manifest)
    }
}

/// Writes what only later readers need: the small tables, `profile.pb` and the manifest. The merge must have kept the
/// events.
pub fn complete(profile: &Profile, profile_pb_bytes: u64) -> Result<Manifest> {
    profile.complete_folder(|path| fleetprof_tfprof::write_profile_pb(profile, path, profile_pb_bytes, None))
}

pub(super) struct WorkerWriter {
    fold: Fold,
    /// If it has these, it writes no events.
    sums: Option<RunsByNode>,
    events: EventWriter,
    xspace: XSpaceWriter,
}

impl WorkerWriter {
    /// Takes some of the worker's records, and then holds as little memory as it can.
    pub(super) fn advance(&mut self, read: impl FnOnce(Sink)) -> Result<()> {
        self.add_all(read, &Progress::default())?;
        self.fold.rest();
        self.events.rest()
    }

    /// Takes the worker's last records.
    pub(super) fn finish(mut self, read: impl FnOnce(Sink), progress: &Progress) -> Result<Folded> {
        self.add_all(read, progress)?;
        let mut folded = Folded { files: self.events.finish()?, sums: self.sums, ..self.fold.finish() };
        match self.xspace.finish() {
            Ok(file) => folded.files.extend(file),
            Err(_) => folded.info.caveats.push(MergeCaveat::XSpaceIncomplete.into()),
        }
        progress.feeds.fetch_add(1, Relaxed);
        Ok(folded)
    }

    fn add_all(&mut self, read: impl FnOnce(Sink), progress: &Progress) -> Result<()> {
        let mut written = Ok(());
        read(&mut |record| {
            if written.is_ok() {
                written = self.add(record, progress);
            }
        });
        written
    }

    fn add(&mut self, record: Record, progress: &Progress) -> Result<()> {
        self.xspace.write(&record.head)?;
        let spans = self.fold.add(record);
        progress.events.fetch_add(spans.rows.len() as u64, Relaxed);
        match &mut self.sums {
            Some(sums) => sums.add(&spans),
            None => self.events.write(&spans)?,
        }
        Ok(())
    }
}
