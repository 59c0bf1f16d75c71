//! The stored sessions: a folder, or a bucket with a working folder before it. No name from a peer reaches outside.

mod bucket;
mod cache;
mod claim;
mod error;
mod files;
mod local;
mod marks;
mod remote;
mod retention;
mod state;
mod transfer;
mod upkeep;
mod upload;

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

use bucket::Bucket;
pub use bucket::bucket_url;
pub use error::{BadBucket, RepositoryError};
use fleetprof_common::{caveat::SessionCaveat, lock, names, phrase};
use fleetprof_files::{BadSettings, Error};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use fleetprof_store::{MANIFEST, Manifest};
use remote::Remote;
use retention::Retention;
pub(crate) use state::stored_state;
use tonic::Status;
pub use transfer::download;
pub(crate) use upkeep::{upkeep, upload_the_rest};

use crate::{journal::JOURNAL, settings::Settings};

/// How long one who watches a session is kept waiting for its upload, and how often that is checked.
const UPLOAD_WAIT: Duration = Duration::from_secs(60);
const UPLOAD_POLL_PERIOD: Duration = Duration::from_millis(50);

pub(crate) struct Repository {
    /// Where sessions are written.
    root: PathBuf,
    remote: Option<Remote>,
    retention: Retention,
}

/// A repository whose settings are sound. Nothing has been written or sent yet.
pub(crate) struct Unopened {
    /// With its URL.
    bucket: Option<(Bucket, String)>,
    retention: Retention,
}

impl Unopened {
    pub(crate) fn new(settings: &Settings) -> Result<Self, BadSettings> {
        let mut faults = BadSettings::default();
        let retention = faults.note(Retention::new(settings));
        let bucket = bucket_url(&settings.repository_root).and_then(|url| {
            let bucket = faults.note(Bucket::new(url, settings.s3_instance_credentials))?;
            Some((bucket, url.into()))
        });
        Ok(Self { bucket, retention: faults.or_value(retention)? })
    }

    pub(crate) async fn open(self, settings: &Settings) -> Result<Repository, RepositoryError> {
        let Self { bucket, retention } = self;
        let Some((bucket, url)) = bucket else {
            return Ok(Repository { root: local::writable(&settings.repository_root)?, remote: None, retention });
        };
        let remote = Remote::open(bucket, &url, settings).await?;
        Ok(Repository { root: remote.cache.root.clone(), remote: Some(remote), retention })
    }
}

fn check_id(id: &str) -> Result<(), Status> {
    names::check("session id", id).map_err(|error| Status::invalid_argument(error.to_string()))
}

fn unwritable(path: &Path, cause: io::Error) -> Status {
    Status::internal(Error::writing(path)(cause).to_string())
}

impl Repository {
    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    fn in_bucket(&self, id: &str) -> Option<SessionState> {
        lock(&self.remote.as_ref()?.listed).get(id).map(|listed| listed.state.clone())
    }

    pub(crate) fn has(&self, id: &str) -> bool {
        self.in_bucket(id).is_some() || self.find(id).is_ok()
    }

    /// Has the session taken out of the bucket, should its upload have begun.
    fn withdraw(&self, id: &str, folder: &Path) {
        if let (Some(remote), Ok(manifest)) = (&self.remote, fs::read(folder.join(MANIFEST))) {
            lock(&remote.withdrawn).insert(id.into(), manifest.into());
        }
    }

    /// None if the id is taken.
    fn create_folder(&self, id: &str) -> Result<Option<PathBuf>, Status> {
        check_id(id)?;
        if self.in_bucket(id).is_some() {
            return Ok(None);
        }
        let folder = self.root.join(id);
        match fs::create_dir(&folder) {
            Ok(()) => Ok(Some(folder)),
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(None),
            Err(error) => Err(unwritable(&folder, error)),
        }
    }

    /// Makes the folder of a new session, and returns its id and path. Without an id, the time is one.
    pub(crate) fn create(&self, id: &str) -> Result<(String, PathBuf), Status> {
        if !id.is_empty() {
            let taken = format!("there is a session '{id}' already. Choose another id, or leave it out");
            return Ok((id.into(), self.create_folder(id)?.ok_or_else(|| Status::already_exists(taken))?));
        }
        let time = jiff::Timestamp::now().strftime("%Y_%m_%d_%H_%M_%S").to_string();
        let mut id = time.clone();
        let mut number = 1;
        loop {
            if let Some(folder) = self.create_folder(&id)? {
                return Ok((id, folder));
            }
            number += 1;
            id = format!("{time}_{number}");
        }
    }

    /// Only for a session that is no longer open. Returns the new folder.
    pub(crate) fn rename(&self, id: &str, new_id: &str) -> Result<PathBuf, Status> {
        let from = self.find(id)?;
        let (_, to) = self.create(new_id)?;
        let renamed = fs::write(from.join(marks::RENAMED), new_id).and_then(|()| fs::rename(&from, &to));
        renamed.map_err(|error| unwritable(&to, error))?;
        self.withdraw(id, &to);
        let _ = fs::remove_file(to.join(marks::IN_BUCKET));
        Ok(to)
    }

    /// Only for a session that is stored.
    pub(crate) fn remove(&self, id: &str) {
        let Ok(folder) = self.find(id) else { return };
        self.withdraw(id, &folder);
        // A journal that was kept would bring the session back at the next start.
        let _ = fs::remove_file(folder.join(JOURNAL));
        if let Err(error) = files::remove(&folder) {
            tracing::warn!("cannot remove session {id}: {error}");
        }
    }

    fn ids(&self) -> BTreeSet<String> {
        let entries = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let sessions = entries.filter(|entry| local::holds_session(&entry.path()));
        let mut ids: BTreeSet<String> = sessions.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        if let Some(remote) = &self.remote {
            ids.extend(lock(&remote.listed).keys().cloned());
        }
        ids
    }

    /// The folder of a session that was begun here, whole or not.
    fn find(&self, id: &str) -> Result<PathBuf, Status> {
        check_id(id)?;
        let folder = self.root.join(id);
        if local::holds_session(&folder) {
            return Ok(folder);
        }
        let known = match self.ids() {
            ids if ids.is_empty() => "There are none yet: run `fleetprof capture`".into(),
            ids => format!("There are {}", phrase::list(ids.iter().rev(), 10)),
        };
        Err(Status::not_found(format!("the aggregator has no session '{id}'. {known}")))
    }

    /// The local folder of a stored session, from the bucket if need be.
    pub(crate) async fn folder(&self, id: &str) -> Result<PathBuf, Status> {
        match &self.remote {
            Some(remote) if self.in_bucket(id).is_some() => {
                remote.folder(id).await.map_err(|error| Status::unavailable(error.to_string()))
            }
            _ => self.find(id),
        }
    }

    /// Gives a stored session its URL if it is in the bucket, and a caveat if it should be and is not.
    pub(crate) fn with_location(&self, mut state: SessionState) -> SessionState {
        let Some(remote) = &self.remote else { return state };
        if remote.cache.is_copy(&state.session_id) {
            state.path = remote.bucket.url(&state.session_id);
        } else {
            let failure = lock(&remote.failures).get(&state.session_id).map(ToString::to_string);
            state.caveats.push(SessionCaveat::NotUploaded { bucket: remote.bucket.url(""), failure }.to_string());
        }
        state
    }

    /// Returns at once unless the session is stored here and its upload has neither ended nor failed yet.
    pub(crate) async fn wait_for_upload(&self, id: &str) {
        let (Some(remote), Ok(())) = (&self.remote, check_id(id)) else { return };
        let tried = async {
            while self.awaits_upload(id) && !lock(&remote.failures).contains_key(id) {
                tokio::time::sleep(UPLOAD_POLL_PERIOD).await;
            }
        };
        let _ = tokio::time::timeout(UPLOAD_WAIT, tried).await;
    }

    /// Whether this machine has a session of this id that is not in the bucket, whatever the bucket has under the id.
    fn awaits_upload(&self, id: &str) -> bool {
        let is_no_copy = self.remote.as_ref().is_some_and(|remote| !remote.cache.is_copy(id));
        is_no_copy && self.root.join(id).join(MANIFEST).exists()
    }

    /// What the disk or the bucket says of a session that is not open.
    pub(crate) fn state(&self, id: &str) -> Result<SessionState, Status> {
        if let Some(state) = self.in_bucket(id).filter(|_| !self.awaits_upload(id)) {
            return Ok(state);
        }
        let folder = self.find(id)?;
        let error = match Manifest::read(&folder) {
            Ok(manifest) => {
                let state = SessionState { session_id: id.into(), ..stored_state(&manifest, &folder) };
                return Ok(self.with_location(state));
            }
            Err(_) if !folder.join(MANIFEST).exists() => "it ended before it was stored. Capture again".into(),
            Err(error) => error.to_string(),
        };
        Ok(SessionState {
            session_id: id.into(),
            phase: Phase::Failed.into(),
            error,
            path: folder.display().to_string(),
            ..Default::default()
        })
    }

    pub(crate) fn states(&self) -> Vec<SessionState> {
        self.ids().iter().filter_map(|id| self.state(id).ok()).collect()
    }
}
