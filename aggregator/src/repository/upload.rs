//! Bringing the bucket up to date with what was stored, renamed and removed here.

use std::{collections::BTreeMap, time::Duration};

use bytes::Bytes;
use fleetprof_common::{lock, phrase};
use tokio::time::Instant;

use super::{error::RepositoryError, marks::Fingerprint, remote::Remote};

/// The pause after a failed upload starts at the first of these, and doubles up to the second.
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

/// When each failed upload is tried again, by session id.
#[derive(Default)]
pub(super) struct Retries(BTreeMap<String, Retry>);

struct Retry {
    due: Instant,
    pause: Duration,
}

impl Retries {
    fn is_due(&self, id: &str) -> bool {
        self.0.get(id).is_none_or(|retry| Instant::now() >= retry.due)
    }

    /// Returns the pause.
    fn postpone(&mut self, id: &str) -> Duration {
        let pause = self.0.get(id).map_or(FIRST_PAUSE, |last| (last.pause * 2).min(LONGEST_PAUSE));
        self.0.insert(id.into(), Retry { due: Instant::now() + pause, pause });
        pause
    }
}

impl Remote {
    /// Uploads those of the `finished` sessions that are not in the bucket yet.
    pub(super) async fn upload_all(&self, finished: &[String], retries: &mut Retries) {
        self.remove_withdrawn().await;
        retries.0.retain(|id, _| finished.contains(id));
        lock(&self.failures).retain(|id, _| finished.contains(id));
        for id in finished {
            if self.cache.is_copy(id) || !retries.is_due(id) {
                continue;
            }
            match self.upload(id).await {
                Ok(()) => {
                    lock(&self.failures).remove(id);
                    tracing::info!("session {id} is uploaded to {}", self.bucket.url(id));
                }
                Err(error) => {
                    let pause = phrase::time(retries.postpone(id).as_nanos() as f64);
                    tracing::warn!("session {id} is not uploaded: {error}. The next try is in {pause}");
                    lock(&self.failures).insert(id.clone(), error);
                }
            }
        }
    }

    /// The local folder counts as a copy only once the session has been seen in the bucket.
    async fn upload(&self, id: &str) -> Result<(), RepositoryError> {
        let folder = self.cache.root.join(id);
        self.finish_removal(id).await?;
        let fingerprint = self.bucket.upload(id, &folder).await?;
        if !self.list(id).await? {
            return Err(RepositoryError::UploadVanished(self.bucket.url(id)));
        }
        Ok(self.cache.mark_as_copy(id, &folder, &fingerprint)?)
    }

    async fn remove_withdrawn(&self) {
        let withdrawn = lock(&self.withdrawn).clone();
        for (id, manifest) in withdrawn {
            let Ok(holder) = self.bucket.holder(&id).await else { break };
            let was_uploaded = holder == Some(Fingerprint::of(&manifest));
            if !was_uploaded || self.remove(&id, manifest).await.is_ok() {
                lock(&self.withdrawn).remove(&id);
            }
        }
    }

    pub(super) async fn remove(&self, id: &str, manifest: Bytes) -> Result<(), RepositoryError> {
        lock(&self.listed).remove(id);
        self.bucket.remove(id, manifest).await
    }

    /// Does nothing unless a removal under this id was cut short.
    pub(super) async fn finish_removal(&self, id: &str) -> Result<(), RepositoryError> {
        match self.bucket.unfinished_removal(id).await? {
            Some(manifest) => self.remove(id, manifest).await,
            None => Ok(()),
        }
    }
}
