//! Folds records while their session is still open, so that little is left to do at its end.
//!
//! The journal holds everything all the same. After any trouble here, the merge simply starts over at the end.

use std::path::{Path, PathBuf};

use tokio::task::JoinHandle;

use crate::{
    journal::{Bookmarks, Journal},
    merge::Merge,
};

/// Each turn of a worker ends a row group of its tables, so it waits for about this much: some 10,000 events.
const LEAST_WORKER_BYTES: u64 = 64 << 10;
/// For each thread. The end of a session waits for the round at hand.
const ROUND_BYTES: u64 = 4 << 20;

pub(super) struct HeadStart {
    folder: PathBuf,
    bookmarks: Bookmarks,
    state: State,
}

enum State {
    Idle(Merge),
    /// It gives None if it has failed.
    Folding(JoinHandle<Option<Merge>>),
    GivenUp,
}

impl HeadStart {
    pub(super) fn new(folder: &Path) -> Self {
        Self { folder: folder.into(), bookmarks: Bookmarks::default(), state: State::Idle(Merge::new(folder)) }
    }

    /// Returns when the round at hand ends, and never if there is none. It may be cancelled.
    pub(super) async fn round_ends(&mut self) {
        let State::Folding(round) = &mut self.state else { return std::future::pending().await };
        self.state = round.await.ok().flatten().map_or(State::GivenUp, State::Idle);
    }

    /// Begins a round, if none is under way and enough records are waiting.
    pub(super) fn advance(&mut self, journal: &Journal) {
        if !matches!(self.state, State::Idle(_)) || !journal.is_written() || !journal.continues(&self.bookmarks) {
            return;
        }
        let round_bytes = ROUND_BYTES * rayon::current_num_threads() as u64;
        let feeds = journal.next_feeds(&mut self.bookmarks, LEAST_WORKER_BYTES, round_bytes);
        if !feeds.is_empty()
            && let State::Idle(mut merge) = std::mem::replace(&mut self.state, State::GivenUp)
        {
            let folder = self.folder.clone();
            self.state = State::Folding(tokio::task::spawn_blocking(move || {
                // If the disk is full, the journal needs the room more.
                merge.advance(feeds).inspect_err(|_| drop(super::folder::clear(&folder))).ok().map(|()| merge)
            }));
        }
    }

    /// The merge so far and how far it has read, if it is of use. It is given only once.
    pub(super) async fn take(&mut self, journal: &Journal) -> Option<(Merge, Bookmarks)> {
        if matches!(self.state, State::Folding(_)) {
            self.round_ends().await;
        }
        let State::Idle(merge) = std::mem::replace(&mut self.state, State::GivenUp) else { return None };
        journal.continues(&self.bookmarks).then(|| (merge, std::mem::take(&mut self.bookmarks)))
    }
}
