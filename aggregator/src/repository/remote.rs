//! What is known of the sessions in a bucket.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::PathBuf,
    sync::Mutex,
};

use bytes::Bytes;
use fleetprof_common::{lock, names};
use fleetprof_files::Error;
use fleetprof_proto::v1::SessionState;
use fleetprof_store::{MANIFEST, Manifest, PROFILE_PB};
use futures::{StreamExt, TryStreamExt, stream};

use super::{
    bucket::{Bucket, SCHEME},
    cache::Cache,
    error::RepositoryError,
    marks::Fingerprint,
    retention::StoredSession,
    state::stored_state,
};
use crate::settings::Settings;

/// In the working folder, once the bucket has answered.
const WAS_REACHED: &str = ".bucket-was-reached";
const MANIFESTS_AT_ONCE: usize = 8;

/// A whole session in the bucket.
pub(super) struct Listed {
    pub(super) state: SessionState,
    pub(super) stored: StoredSession,
    fingerprint: Fingerprint,
}

/// Its maps are by session id.
pub(super) struct Remote {
    pub(super) bucket: Bucket,
    pub(super) cache: Cache,
    pub(super) listed: Mutex<BTreeMap<String, Listed>>,
    /// Why each session's last upload failed.
    pub(super) failures: Mutex<BTreeMap<String, RepositoryError>>,
    /// The manifests of sessions that were removed or renamed here, and may have been uploaded before that.
    pub(super) withdrawn: Mutex<BTreeMap<String, Bytes>>,
}

impl Remote {
    /// A bucket that has never answered is taken for a wrong setting, and one that once did for an outage.
    pub(super) async fn open(bucket: Bucket, url: &str, settings: &Settings) -> Result<Self, RepositoryError> {
        let own_folder = url.replacen(SCHEME, "", 1).replace('/', "+");
        let remote = Self {
            bucket,
            cache: Cache::open(&settings.work_dir.join(own_folder), settings.cache_bytes())?,
            listed: Mutex::default(),
            failures: Mutex::default(),
            withdrawn: Mutex::default(),
        };
        let was_reached = remote.cache.root.join(WAS_REACHED);
        match remote.refresh().await {
            Ok(_) => fs::write(&was_reached, "").map_err(Error::writing(&was_reached))?,
            Err(error) if was_reached.exists() => {
                tracing::warn!("{error}. Until it answers, sessions stay on this machine")
            }
            Err(error) => return Err(error),
        }
        Ok(remote)
    }

    /// Forgets the sessions that have gone, and reads the manifests of new folders. Returns the folders whose removal
    /// was cut short.
    pub(super) async fn refresh(&self) -> Result<Vec<String>, RepositoryError> {
        let mut new_ids: BTreeSet<String> = self.bucket.folders().await?.into_iter().collect();
        lock(&self.listed).retain(|id, _| new_ids.remove(id));
        new_ids.retain(|id| names::check("session id", id).is_ok());
        let inspect = |id: String| async move {
            let is_half_removed = !self.list(&id).await? && self.bucket.unfinished_removal(&id).await?.is_some();
            Ok::<_, RepositoryError>(is_half_removed.then_some(id))
        };
        let inspected = stream::iter(new_ids).map(inspect).buffer_unordered(MANIFESTS_AT_ONCE);
        let half_removed: Vec<Option<String>> = inspected.try_collect().await?;
        Ok(half_removed.into_iter().flatten().collect())
    }

    /// Adds the bucket's session of this id to the list. Returns whether there is a whole one.
    pub(super) async fn list(&self, id: &str) -> Result<bool, RepositoryError> {
        let url = PathBuf::from(self.bucket.url(id));
        let Some(object) = self.bucket.read(id, MANIFEST).await? else { return Ok(false) };
        let Ok(manifest) = Manifest::parse(&url, &object.bytes) else { return Ok(false) };
        let Some(profile_pb_bytes) = self.bucket.size(id, PROFILE_PB).await? else { return Ok(false) };
        let is_original = self.bucket.is_original(id, &object.bytes).await?;
        let sizes = manifest.files.iter().map(|file| file.bytes).chain([profile_pb_bytes, object.bytes.len() as u64]);
        let bytes = sizes.fold(0, u64::saturating_add);
        let listed = Listed {
            state: SessionState { session_id: id.into(), ..stored_state(&manifest, &url) },
            stored: StoredSession { id: id.into(), stored_ns: object.modified_ns, bytes, is_original },
            fingerprint: Fingerprint::of(&object.bytes),
        };
        lock(&self.listed).insert(id.into(), listed);
        Ok(true)
    }

    /// Whether the working folder has the session, and not a copy of another that the bucket once had under its id.
    fn is_here(&self, id: &str) -> bool {
        let is_stale = |copied| lock(&self.listed).get(id).is_some_and(|listed| listed.fingerprint != copied);
        self.cache.root.join(id).join(MANIFEST).exists() && !self.cache.fingerprint(id).is_some_and(is_stale)
    }

    /// The local folder of a stored session, which is downloaded if need be.
    pub(super) async fn folder(&self, id: &str) -> Result<PathBuf, RepositoryError> {
        let folder = self.cache.root.join(id);
        self.cache.note_use(id);
        if self.is_here(id) {
            return Ok(folder);
        }
        let _one_at_a_time = self.cache.downloading.lock().await;
        if !self.is_here(id) {
            let draft = self.cache.draft()?;
            let fingerprint = self.bucket.download(id, draft.path()).await?;
            self.cache.mark_as_copy(id, draft.path(), &fingerprint)?;
            if let Some(listed) = lock(&self.listed).get_mut(id) {
                listed.fingerprint = fingerprint;
            }
            self.cache.install(id, draft.path())?;
        }
        Ok(folder)
    }
}
