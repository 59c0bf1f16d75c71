//! The stored sessions: a folder, or a bucket with a working folder before it. No name from a peer reaches outside.

mod bucket;
mod claim;
mod files;
mod remote;
mod retention;
mod transfer;
mod upkeep;

use std::{
    fs, io,
    path::{Path, PathBuf},
    time::Duration,
};

pub use bucket::bucket_url;
use fleetprof_common::{
    Error, lock, names, phrase,
    store::{MANIFEST, Manifest},
};
use fleetprof_proto::v1::{HostProgress, SessionState, session_state::Phase};
use remote::{COPY, Remote};
use retention::Retention;
use tonic::Status;
pub use transfer::download;
pub(crate) use upkeep::{upkeep, upload_the_rest};

use crate::{AggregatorError, Settings, journal::JOURNAL};

/// What the manifest is called once a session's removal has begun.
const REMOVING: &str = ".fleetprof-removing";
/// How long one who watches a session is kept waiting for its upload.
const UPLOAD_PATIENCE: Duration = Duration::from_secs(60);

pub(crate) struct Repository {
    /// Where sessions are written.
    root: PathBuf,
    remote: Option<Remote>,
    retention: Retention,
}

fn writable(root: &Path) -> Result<PathBuf, Error> {
    fs::create_dir_all(root)
        .and_then(|()| tempfile::tempfile_in(root))
        .and_then(|_| root.canonicalize())
        .map_err(Error::writing(root))
}

impl Repository {
    pub(crate) async fn open(settings: &Settings) -> Result<Self, AggregatorError> {
        let retention = Retention::new(settings).map_err(AggregatorError::Settings)?;
        let Some(url) = bucket_url(&settings.repository_root) else {
            return Ok(Self { root: writable(&settings.repository_root)?, remote: None, retention });
        };
        let remote = Remote::open(url, settings).await?;
        Ok(Self { root: remote.root.clone(), remote: Some(remote), retention })
    }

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

    /// Makes the folder of a new session, and returns its id and path. Without an id, the time is one.
    pub(crate) fn create(&self, id: &str) -> Result<(String, PathBuf), Status> {
        let stamp = jiff::Timestamp::now().strftime("%Y_%m_%d_%H_%M_%S").to_string();
        let ids: Box<dyn Iterator<Item = String>> = match id {
            "" => Box::new([stamp.clone()].into_iter().chain((2..).map(|copy| format!("{stamp}_{copy}")))),
            id => Box::new([id.to_string()].into_iter()),
        };
        for id in ids {
            names::check("session id", &id).map_err(Status::invalid_argument)?;
            if self.in_bucket(&id).is_some() {
                continue;
            }
            let folder = self.root.join(&id);
            match fs::create_dir(&folder) {
                Ok(()) => return Ok((id, folder)),
                Err(error) if error.kind() == io::ErrorKind::AlreadyExists => {}
                Err(error) => return Err(Status::internal(Error::writing(&folder)(error).to_string())),
            }
        }
        Err(Status::already_exists(format!("there is a session '{id}' already. Choose another id, or leave it out")))
    }

    /// Only for a session that is no longer open. Returns the new folder.
    pub(crate) fn rename(&self, id: &str, new_id: &str) -> Result<PathBuf, Status> {
        let (from, (_, to)) = (self.find(id)?, self.create(new_id)?);
        let renamed = fs::write(from.join(files::RENAMED), new_id).and_then(|()| fs::rename(&from, &to));
        renamed.map_err(|error| Status::internal(Error::writing(&to)(error).to_string()))?;
        self.withdraw(id, &to);
        let _ = fs::remove_file(to.join(COPY));
        Ok(to)
    }

    /// Only for a session that is stored.
    pub(crate) fn remove(&self, id: &str) {
        let Ok(folder) = self.find(id) else { return };
        self.withdraw(id, &folder);
        // A journal that was kept would bring the session back at the next start.
        let _ = fs::remove_file(folder.join(JOURNAL));
        if let Err(error) = files::condemn(&folder).and_then(|()| files::clear(&folder)) {
            tracing::warn!("cannot remove session {id}: {error}");
        }
    }

    fn ids(&self) -> Vec<String> {
        let folders = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let sessions =
            folders.filter(|folder| [MANIFEST, JOURNAL].iter().any(|file| folder.path().join(file).is_file()));
        let mut ids: Vec<String> = sessions.filter_map(|folder| folder.file_name().into_string().ok()).collect();
        ids.extend(self.remote.iter().flat_map(|remote| lock(&remote.listed).keys().cloned().collect::<Vec<_>>()));
        ids.sort();
        ids.dedup();
        ids
    }

    /// The folder of a session that was begun here, whole or not.
    pub(crate) fn find(&self, id: &str) -> Result<PathBuf, Status> {
        names::check("session id", id).map_err(Status::invalid_argument)?;
        let folder = self.root.join(id);
        if [MANIFEST, JOURNAL].iter().any(|file| folder.join(file).is_file()) {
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
            Some(remote) if self.in_bucket(id).is_some() => remote.folder(id).await.map_err(Status::unavailable),
            _ => self.find(id),
        }
    }

    /// Has a stored session say whether it is in the bucket.
    fn placed(&self, mut state: SessionState) -> SessionState {
        match &self.remote {
            Some(remote) if remote.is_copy(&state.session_id) => state.path = remote.bucket.url(&state.session_id),
            Some(remote) => {
                let failure = lock(&remote.failures).get(&state.session_id).cloned();
                state.caveats.push(format!(
                    "It is not in {} yet, but only on the aggregator's disk: {}.",
                    remote.bucket.url(""),
                    failure.map_or("its upload is under way".into(), |error| format!("{error}. It is tried again"))
                ));
            }
            None => {}
        }
        state
    }

    /// The state of a session that was just stored, once its upload has ended or failed.
    pub(crate) async fn after_upload(&self, state: SessionState) -> SessionState {
        let (Some(remote), id) = (&self.remote, &state.session_id) else { return state };
        let tried = async {
            while !remote.is_copy(id) && !lock(&remote.failures).contains_key(id) && self.root.join(id).exists() {
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
        };
        let _ = tokio::time::timeout(UPLOAD_PATIENCE, tried).await;
        self.placed(state)
    }

    /// What the disk or the bucket says of a session that is not open.
    pub(crate) fn state(&self, id: &str) -> Result<SessionState, Status> {
        let is_only_here =
            || self.remote.as_ref().is_some_and(|it| !it.is_copy(id)) && self.root.join(id).join(MANIFEST).exists();
        if let Some(state) = self.in_bucket(id).filter(|_| !is_only_here()) {
            return Ok(state);
        }
        let folder = self.find(id)?;
        let error = match Manifest::read(&folder) {
            Ok(manifest) => {
                return Ok(self.placed(SessionState { session_id: id.into(), ..stored_state(&manifest, &folder) }));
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

pub(crate) fn stored_state(manifest: &Manifest, folder: &Path) -> SessionState {
    let (summary, options) = (&manifest.summary, manifest.options.clone().unwrap_or_default());
    let hosts = summary.hosts.iter().map(|host| HostProgress {
        name: host.name.clone(),
        status: host.status.as_str().into(),
        reason: host.reason.clone(),
        events: host.events(),
    });
    SessionState {
        session_id: manifest.session_id.clone(),
        phase: Phase::Stored.into(),
        created_ns: options.created_ns,
        start_ns: options.start_ns,
        hosts: hosts.collect(),
        path: folder.display().to_string(),
        error: String::new(),
        complete: summary.is_complete(),
        caveats: summary.caveats_for(|_| true).into_iter().chain(manifest.profile_pb_caveat.clone()).collect(),
    }
}
