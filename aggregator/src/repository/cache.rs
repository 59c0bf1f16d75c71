//! The working folder in front of a bucket, and the copies of the bucket's sessions that it holds.
//!
//! A session that is marked as a copy is in the bucket too, and may be dropped. One without the mark never is.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use fleetprof_common::lock;
use fleetprof_files::Error;
use fleetprof_store::MANIFEST;
use tempfile::TempDir;

use super::{
    files, local,
    marks::{Fingerprint, IN_BUCKET, REMOVING},
    retention::StoredSession,
};

/// Begins the name of a folder that a download is filling.
const DRAFT_PREFIX: &str = ".download-";
/// Queries read a folder bit by bit, so a copy counts as in use for this long after it was asked for.
const IN_USE_FOR: Duration = Duration::from_secs(300);

pub(super) struct Cache {
    /// This bucket's part of the working folder.
    pub(super) root: PathBuf,
    limit_bytes: u64,
    /// By session id.
    last_used: Mutex<BTreeMap<String, Instant>>,
    /// Held during a download. No copy is dropped meanwhile.
    pub(super) downloading: tokio::sync::Mutex<()>,
}

impl Cache {
    /// Removes the downloads that an earlier aggregator left unfinished.
    pub(super) fn open(root: &Path, limit_bytes: u64) -> Result<Self, Error> {
        let root = local::writable(root)?;
        let entries = fs::read_dir(&root).into_iter().flatten().flatten();
        for draft in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(DRAFT_PREFIX)) {
            let _ = fs::remove_dir_all(draft.path());
        }
        Ok(Self { root, limit_bytes, last_used: Mutex::default(), downloading: Default::default() })
    }

    fn mark(&self, id: &str) -> Option<String> {
        fs::read_to_string(self.root.join(id).join(IN_BUCKET)).ok()
    }

    pub(super) fn is_copy(&self, id: &str) -> bool {
        self.mark(id).is_some_and(|mark| mark.lines().nth(1) == Some(id))
    }

    /// Which session the folder of this id was copied from.
    pub(super) fn fingerprint(&self, id: &str) -> Option<Fingerprint> {
        self.mark(id).map(|mark| Fingerprint::in_mark(&mark))
    }

    pub(super) fn mark_as_copy(&self, id: &str, folder: &Path, fingerprint: &Fingerprint) -> Result<(), Error> {
        self.note_use(id);
        fs::write(folder.join(IN_BUCKET), format!("{fingerprint}\n{id}")).map_err(Error::writing(folder))
    }

    pub(super) fn note_use(&self, id: &str) {
        lock(&self.last_used).insert(id.into(), Instant::now());
    }

    /// A folder to download into.
    pub(super) fn draft(&self) -> Result<TempDir, Error> {
        tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(&self.root).map_err(Error::writing(&self.root))
    }

    /// Moves a finished download into the session's folder, in the place of any earlier copy.
    pub(super) fn install(&self, id: &str, draft: &Path) -> Result<(), Error> {
        let folder = self.root.join(id);
        if self.is_copy(id) && folder.join(MANIFEST).exists() {
            files::begin_removal(&folder)?;
        }
        if folder.join(REMOVING).exists() {
            files::finish_removal(&folder)?;
        }
        if local::holds_session(&folder) {
            let problem = "holds another session than the bucket's of that id. Rename the folder";
            return Err(Error::unusable(&folder, problem));
        }
        files::move_into(draft, &folder).map_err(Error::writing(&folder))
    }

    /// Drops the oldest copies past the cache's size, and those whose session has left the bucket. Blocks.
    pub(super) fn trim(&self, has_left_bucket: impl Fn(&str) -> bool) {
        let Ok(_no_download) = self.downloading.try_lock() else { return };
        let ids = local::folders(&self.root).into_iter().filter(|id| self.is_copy(id));
        let mut copies: Vec<StoredSession> = ids.filter_map(|id| local::measure(&self.root, &id)).collect();
        copies.sort_by_key(|copy| copy.stored_ns);
        let mut cached_bytes: u64 = copies.iter().map(|copy| copy.bytes).sum();
        for copy in copies {
            let has_left = has_left_bucket(&copy.id);
            let folder = self.root.join(&copy.id);
            // The lock is held until the folder is no session any more, so that no query is handed it in between.
            let mut last_used = lock(&self.last_used);
            last_used.retain(|_, when| when.elapsed() < IN_USE_FOR);
            if has_left || (cached_bytes > self.limit_bytes && !last_used.contains_key(&copy.id)) {
                let begun = files::begin_removal(&folder);
                drop(last_used);
                match begun.and_then(|()| files::finish_removal(&folder)) {
                    Ok(()) => cached_bytes -= copy.bytes,
                    Err(error) => tracing::warn!("cannot drop {} from the cache: {error}", folder.display()),
                }
            }
        }
    }
}
