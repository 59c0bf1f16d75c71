//! The merge of a live session, in which each feed is one worker. It can begin while records are still arriving.

use std::{collections::BTreeMap, path::Path};

use fleetprof_common::{Feed, Summary};
use fleetprof_files::Result;
use fleetprof_store::{Manifest, Profile};
use rayon::prelude::*;

use super::writer::{Kept, Progress, SessionWriter, WorkerWriter};

/// Its methods block, and use the current rayon pool. Only a failure to write is an error, and it ends the merge.
pub struct Merge {
    session: SessionWriter,
    /// By host and worker.
    begun: BTreeMap<(String, String), WorkerWriter>,
}

impl Merge {
    /// The folder must exist.
    pub fn new(folder: &Path) -> Self {
        Self { session: SessionWriter::new(folder, Kept::All), begun: BTreeMap::new() }
    }

    /// Each feed holds the next records of another worker.
    pub fn advance(&mut self, feeds: Vec<Feed>) -> Result<()> {
        let advance = |(mut writer, feed): (WorkerWriter, Feed)| {
            writer.advance(feed.read).map(|()| ((feed.host, feed.worker), writer))
        };
        let advanced: Vec<_> = self.with_writers(feeds).map(advance).collect::<Result<_>>()?;
        self.begun.extend(advanced);
        Ok(())
    }

    /// There is a feed for every worker, with the rest of its records. `summary` is what is known of the hosts apart
    /// from their records, and `manifest` gives the session's id and options.
    pub fn finish(mut self, feeds: Vec<Feed>, summary: Summary, manifest: Manifest) -> Result<Profile> {
        let progress = &Progress::default();
        let folded = self.with_writers(feeds).map(|(writer, feed)| writer.finish(feed.read, progress));
        let folded = folded.collect::<Result<_>>()?;
        self.session.finish(summary, folded, manifest)
    }

    fn with_writers(&mut self, feeds: Vec<Feed>) -> impl ParallelIterator<Item = (WorkerWriter, Feed)> + use<> {
        let with_writer = |feed: Feed| {
            let key = (feed.host.clone(), feed.worker.clone());
            (self.begun.remove(&key).unwrap_or_else(|| self.session.add_worker(key.0, key.1)), feed)
        };
        feeds.into_iter().map(with_writer).collect::<Vec<_>>().into_par_iter().with_max_len(1)
    }
}
