//! From a closed session's journal to its folder, however many tries that takes.

use std::{fs, sync::Arc, time::Duration};

use fleetprof_files::Error;
use fleetprof_proto::v1::session_state::Phase;
use fleetprof_store::Manifest;
use tokio::task::{JoinError, spawn_blocking};

use super::{
    folder::{clear, sync},
    task::Session,
};
use crate::{
    journal::JOURNAL,
    merge::{Merge, complete},
    repository::stored_state,
};

const NICENESS: i32 = 10;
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
    /// Ends once the folder is whole and synced, someone has removed the journal, or a try at shutdown has failed.
    pub(super) async fn store(mut self, manifest: Manifest) {
        let id = self.id.clone();
        let folder = self.folder.clone();
        let mut pause = FIRST_PAUSE;
        let mut closing = self.shared.sessions.closing.subscribe();
        while self.journal.path.exists() {
            let is_last_try = *closing.borrow();
            let error = match self.merge(manifest.clone()).await {
                Ok(manifest) => {
                    tracing::info!("session {id} is stored in {}", folder.display());
                    self.shared.totals.count(Some(&manifest.summary));
                    self.state.send_replace(stored_state(&manifest, &folder));
                    self.merged.send_replace(None);
                    // Syncing takes longer than merging, and until it is done the journal still holds everything.
                    let retire = move || sync(&folder).and_then(|()| fs::remove_file(folder.join(JOURNAL)));
                    if let Ok(Err(error)) = spawn_blocking(retire).await {
                        tracing::warn!("session {id} keeps its journal: {error}");
                    }
                    break;
                }
                Err(error) => format!("{error}. Its journal is kept, and the aggregator keeps trying to store it"),
            };
            self.merged.send_replace(None);
            let failed = folder.clone();
            let _ = spawn_blocking(move || clear(&failed)).await;
            tracing::error!("session {id} is not stored: {error}");
            if pause == FIRST_PAUSE {
                self.shared.totals.count(None);
            }
            self.state.send_modify(|state| {
                state.phase = Phase::Failed.into();
                state.answers_queries = false;
                state.error = error;
            });
            if is_last_try {
                break;
            }
            let _ = tokio::time::timeout(pause, closing.wait_for(|&is_closing| is_closing)).await;
            pause = (2 * pause).min(LONGEST_PAUSE);
        }
        self.shared.sessions.open.remove(&id);
    }

    async fn merge(&mut self, mut manifest: Manifest) -> Result<Manifest, StoreError> {
        self.journal.write().await.map_err(Error::writing(&self.journal.path))?;
        // The merge need not wait for the disk.
        drop(self.journal.sync(Vec::new(), true));
        let (begun, bookmarks) = self.head_start.take(&self.journal).await.unzip();
        let feeds = self.journal.last_feeds(&bookmarks.unwrap_or_default());
        let summary = std::mem::take(&mut manifest.summary);
        let folder = self.folder.clone();
        let fold = move || {
            let start_over = || clear(&folder).map(|()| Merge::new(&folder)).map_err(Error::writing(&folder));
            begun.map_or_else(start_over, Ok)?.finish(feeds, summary, manifest)
        };
        let profile = Arc::new(spawn_blocking(fold).await??);

        self.merged.send_replace(Some(profile.clone()));
        self.state.send_modify(|state| state.answers_queries = true);
        let profile_pb_bytes = self.shared.profile_pb_bytes;
        Ok(spawn_blocking(move || behind_queries(|| complete(&profile, profile_pb_bytes))).await??)
    }
}

/// Runs parallel work on threads of its own and at a lower priority, so that queries neither queue nor wait for it.
fn behind_queries<T: Send>(work: impl FnOnce() -> T + Send) -> T {
    // On Linux each thread has its own priority.
    let pool = rayon::ThreadPoolBuilder::new().start_handler(|_| _ = rustix::process::nice(NICENESS));
    match pool.num_threads(rayon::current_num_threads()).build() {
        Ok(pool) => pool.install(work),
        Err(_) => work(),
    }
}
