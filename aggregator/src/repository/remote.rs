//! What is known of the sessions in a bucket, and which of them the working folder holds.
//!
//! A local session with the mark of a copy is in the bucket too, and may be dropped. One without it never is.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, Instant},
};

use bytes::Bytes;
use fleetprof_common::{
    Error, lock, names,
    store::{MANIFEST, Manifest, PROFILE_PB},
};
use fleetprof_proto::v1::SessionState;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::ObjectStoreExt;

use super::{
    REMOVING,
    bucket::Bucket,
    claim::fingerprint,
    files,
    retention::{self, Kept},
    stored_state,
};
use crate::{AggregatorError, Settings, journal::JOURNAL};

/// Its lines are the fingerprint of the session in the bucket, and the id, which is wrong in a user's copy of the folder.
pub(super) const COPY: &str = ".in-bucket";
const REACHED: &str = ".bucket-was-reached";
const DOWNLOAD: &str = ".download-";
/// Queries read a folder bit by bit, so one that was asked for this lately is not dropped.
const IN_USE: Duration = Duration::from_secs(300);

pub(super) struct Listed {
    pub(super) state: SessionState,
    pub(super) kept: Kept,
    fingerprint: String,
}

pub(super) struct Remote {
    pub(super) bucket: Bucket,
    /// This bucket's part of the working folder.
    pub(super) root: PathBuf,
    cache_bytes: u64,
    /// By id, as are the next three.
    pub(super) listed: Mutex<BTreeMap<String, Listed>>,
    /// Why the last upload failed.
    pub(super) failures: Mutex<BTreeMap<String, String>>,
    /// The manifests of sessions that were removed or renamed here, and may have been uploaded before that.
    pub(super) withdrawn: Mutex<BTreeMap<String, Bytes>>,
    asked_for: Mutex<BTreeMap<String, Instant>>,
    downloading: tokio::sync::Mutex<()>,
}

impl Remote {
    /// A bucket that never answered is taken for a wrong setting, and one that did for an outage.
    pub(super) async fn open(url: &str, settings: &Settings) -> Result<Self, AggregatorError> {
        let bucket = Bucket::new(url, settings.s3_instance_credentials).map_err(AggregatorError::Settings)?;
        let remote = Self {
            root: super::writable(&settings.work_dir.join(url.replacen("s3://", "", 1).replace('/', "+")))?,
            bucket,
            cache_bytes: settings.cache_mb.saturating_mul(1 << 20),
            listed: Mutex::default(),
            failures: Mutex::default(),
            withdrawn: Mutex::default(),
            asked_for: Mutex::default(),
            downloading: Default::default(),
        };
        let entries = fs::read_dir(&remote.root).into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_name().to_string_lossy().starts_with(DOWNLOAD)) {
            let _ = fs::remove_dir_all(entry.path());
        }
        let reached = remote.root.join(REACHED);
        match remote.refresh().await {
            Ok(_) => fs::write(&reached, "").map_err(Error::writing(&reached))?,
            Err(error) if reached.exists() => {
                tracing::warn!("{error}. Until it answers, sessions stay on this machine")
            }
            Err(error) => return Err(AggregatorError::Bucket(error)),
        }
        Ok(remote)
    }

    /// Reads the manifests of new folders. Returns the folders whose removal was cut short.
    pub(super) async fn refresh(&self) -> Result<Vec<String>, String> {
        let mut ids: BTreeSet<String> = self.bucket.folders().await?.into_iter().collect();
        lock(&self.listed).retain(|id, _| ids.remove(id));
        let look = |id: String| async move {
            let is_other = names::check("session id", &id).is_ok() && !self.list(&id).await?;
            Ok::<_, String>((is_other && self.bucket.condemned(&id).await?.is_some()).then_some(id))
        };
        let condemned: Vec<_> = stream::iter(ids).map(look).buffer_unordered(8).try_collect().await?;
        Ok(condemned.into_iter().flatten().collect())
    }

    /// Returns whether the bucket has a whole session of this id.
    pub(super) async fn list(&self, id: &str) -> Result<bool, String> {
        let url = PathBuf::from(self.bucket.url(id));
        let Some((bytes, stored_ns)) = self.bucket.read(id, MANIFEST).await? else { return Ok(false) };
        let Ok(manifest) = Manifest::parse(&url, &bytes) else { return Ok(false) };
        let key = self.bucket.key(id, PROFILE_PB)?;
        let profile_pb_bytes = match self.bucket.store.head(&key).await {
            Ok(object) => object.size,
            Err(object_store::Error::NotFound { .. }) => return Ok(false),
            Err(error) => return Err(self.bucket.fault("read", &key, &error)),
        };
        let is_original = self.bucket.is_original(id, &bytes).await?;
        let sizes = manifest.files.iter().map(|file| file.bytes).chain([profile_pb_bytes, bytes.len() as u64]);
        let listed = Listed {
            state: SessionState { session_id: id.into(), ..stored_state(&manifest, &url) },
            kept: Kept { id: id.into(), stored_ns, bytes: sizes.fold(0, u64::saturating_add), is_original },
            fingerprint: fingerprint(&bytes),
        };
        lock(&self.listed).insert(id.into(), listed);
        Ok(true)
    }

    pub(super) fn is_copy(&self, id: &str) -> bool {
        let mark = fs::read_to_string(self.root.join(id).join(COPY));
        mark.is_ok_and(|mark| mark.lines().nth(1).is_none_or(|marked| marked == id))
    }

    /// Whether it is a copy of some other session than the bucket now has under its id.
    fn is_stale(&self, id: &str) -> bool {
        let Ok(copied) = fs::read_to_string(self.root.join(id).join(COPY)) else { return false };
        lock(&self.listed).get(id).is_some_and(|listed| copied.lines().next() != Some(&listed.fingerprint))
    }

    pub(super) fn mark_as_copy(&self, id: &str, folder: &Path, fingerprint: &str) -> Result<(), String> {
        lock(&self.asked_for).insert(id.into(), Instant::now());
        fs::write(folder.join(COPY), format!("{fingerprint}\n{id}"))
            .map_err(|error| Error::writing(folder)(error).to_string())
    }

    /// The local folder of a stored session, which is downloaded if need be.
    pub(super) async fn folder(&self, id: &str) -> Result<PathBuf, String> {
        lock(&self.asked_for).insert(id.into(), Instant::now());
        let folder = self.root.join(id);
        let is_here = || folder.join(MANIFEST).exists() && !self.is_stale(id);
        if is_here() {
            return Ok(folder);
        }
        let _downloading = self.downloading.lock().await;
        if !is_here() {
            let unwritable = |error| Error::writing(&folder)(error).to_string();
            let draft = tempfile::Builder::new().prefix(DOWNLOAD).tempdir_in(&self.root).map_err(unwritable)?;
            let fingerprint = self.bucket.download(id, draft.path()).await?;
            self.mark_as_copy(id, draft.path(), &fingerprint)?;
            if let Some(listed) = lock(&self.listed).get_mut(id) {
                listed.fingerprint = fingerprint;
            }
            self.make_way(id, &folder).map_err(|error| error.to_string())?;
            files::move_into(draft.path(), &folder).map_err(unwritable)?;
        }
        Ok(folder)
    }

    /// Removes an earlier copy from the folder that a download is to fill.
    fn make_way(&self, id: &str, folder: &Path) -> Result<(), Error> {
        if self.is_copy(id) && folder.join(MANIFEST).exists() {
            files::condemn(folder)?;
        }
        if folder.join(REMOVING).exists() {
            files::clear(folder)?;
        }
        if [MANIFEST, JOURNAL].iter().any(|file| folder.join(file).exists()) {
            return Err(Error::unusable(
                folder,
                "holds another session than the bucket's of that id. Rename the folder",
            ));
        }
        Ok(())
    }

    /// Drops the oldest copies past the cache's size, and with `is_current` those that have left the bucket. Blocks.
    pub(super) fn trim_cache(&self, is_current: bool) {
        let Ok(_no_download) = self.downloading.try_lock() else { return };
        let copies = retention::folders(&self.root).into_iter().filter(|id| self.is_copy(id));
        let mut copies: Vec<Kept> = copies.filter_map(|id| retention::measure(&self.root, &id)).collect();
        copies.sort_by_key(|copy| copy.stored_ns);
        let mut bytes: u64 = copies.iter().map(|copy| copy.bytes).sum();
        for copy in copies {
            let is_gone = is_current && !lock(&self.listed).contains_key(&copy.id);
            let (folder, mut asked_for) = (self.root.join(&copy.id), lock(&self.asked_for));
            asked_for.retain(|_, when| when.elapsed() < IN_USE);
            if is_gone || (bytes > self.cache_bytes && !asked_for.contains_key(&copy.id)) {
                let condemned = files::condemn(&folder);
                drop(asked_for);
                match condemned.and_then(|()| files::clear(&folder)) {
                    Ok(()) => bytes -= copy.bytes,
                    Err(error) => tracing::warn!("cannot drop {} from the cache: {error}", folder.display()),
                }
            }
        }
    }
}
