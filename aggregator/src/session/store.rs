//! From a closed session's journal to its folder, however many tries that takes.

use std::{
    fs::{self, File},
    io,
    path::Path,
    time::Duration,
};

use fleetprof_files::Error;
use fleetprof_proto::v1::session_state::Phase;
use fleetprof_store::{MANIFEST, Manifest, is_session_entry};
use tokio::task::JoinError;

use super::task::Session;
use crate::{
    journal::JOURNAL,
    merge::{Merge, Progress},
    repository::stored_state,
};

const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
enum StoreError {
    #[error(transparent)]
    File(#[from] Error),
    #[error(transparent)]
    Crashed(#[from] JoinError),
}

impl Session {
    /// Ends once the folder is whole and synced, or someone has removed the journal.
    pub(super) async fn store(mut self, manifest: Manifest) {
        let id = self.id.clone();
        let folder = self.folder.clone();
        let mut pause = FIRST_PAUSE;
        while self.journal.path.exists() {
            let error = match self.merge(manifest.clone()).await {
                Ok(manifest) => {
                    tracing::info!("session {id} is stored in {}", folder.display());
                    self.shared.totals.count(Some(&manifest.summary));
                    self.state.send_replace(stored_state(&manifest, &folder));
                    // Syncing takes longer than merging, and until it is done the journal still holds everything.
                    let retire = move || sync(&folder).and_then(|()| fs::remove_file(folder.join(JOURNAL)));
                    if let Ok(Err(error)) = tokio::task::spawn_blocking(retire).await {
                        tracing::warn!("session {id} keeps its journal: {error}");
                    }
                    break;
                }
                Err(error) => format!("{error}. Its journal is kept, and the aggregator keeps trying to store it"),
            };
            tracing::error!("session {id} is not stored: {error}");
            if pause == FIRST_PAUSE {
                self.shared.totals.count(None);
            }
            self.state.send_modify(|state| {
                state.phase = Phase::Failed.into();
                state.error = error;
            });
            tokio::time::sleep(pause).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        self.shared.sessions.open.remove(&id);
    }

    async fn merge(&mut self, mut manifest: Manifest) -> Result<Manifest, StoreError> {
        self.journal.write().await.map_err(Error::writing(&self.journal.path))?;
        // The merge need not wait for the disk.
        drop(self.journal.sync(Vec::new(), true));
        let folder = self.folder.clone();
        let summary = std::mem::take(&mut manifest.summary);
        let feeds = self.journal.feeds();
        let profile_pb_bytes = self.shared.profile_pb_bytes;
        let merge = move || {
            clear(&folder).map_err(Error::writing(&folder))?;
            let merge =
                Merge { folder: &folder, manifest, summary, feeds, profile_pb_bytes, progress: &Progress::default() };
            merge.run().inspect_err(|_| drop(clear(&folder)))
        };
        Ok(tokio::task::spawn_blocking(merge).await??)
    }
}

/// Removes what a merge writes, and leaves the journal and users' files. The manifest goes first, so that the folder
/// never looks whole when it is not.
pub(super) fn clear(folder: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name() != MANIFEST);
    entries.iter().filter(|entry| is_session_entry(&entry.file_name().to_string_lossy())).try_for_each(|entry| {
        if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }
    })
}

fn sync(folder: &Path) -> io::Result<()> {
    let mut entries = walkdir::WalkDir::new(folder).contents_first(true).into_iter();
    entries.try_for_each(|entry| File::open(entry?.path())?.sync_all())
}
