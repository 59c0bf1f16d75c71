//! The folder of stored sessions. No name from a peer reaches outside it.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use fleetprof_common::{
    Error, names, phrase,
    store::{MANIFEST, Manifest},
};
use fleetprof_proto::v1::{HostProgress, SessionState, session_state::Phase};
use tonic::Status;

use crate::journal::JOURNAL;

pub(crate) struct Repository {
    root: PathBuf,
}

impl Repository {
    pub(crate) fn open(root: &Path) -> Result<Self, Error> {
        let root = fs::create_dir_all(root)
            .and_then(|()| tempfile::tempfile_in(root))
            .and_then(|_| root.canonicalize())
            .map_err(Error::writing(root))?;
        Ok(Self { root })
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
        fs::rename(from, &to).map_err(|error| Status::internal(Error::writing(&to)(error).to_string()))?;
        Ok(to)
    }

    pub(crate) fn remove(&self, id: &str) {
        if let Ok(Err(error)) = self.find(id).map(fs::remove_dir_all) {
            tracing::warn!("cannot remove session {id}: {error}");
        }
    }

    fn ids(&self) -> Vec<String> {
        let folders = fs::read_dir(&self.root).into_iter().flatten().flatten();
        let sessions =
            folders.filter(|folder| [MANIFEST, JOURNAL].iter().any(|file| folder.path().join(file).is_file()));
        let mut ids: Vec<String> = sessions.filter_map(|folder| folder.file_name().into_string().ok()).collect();
        ids.sort();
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

    /// What the disk says of a session that is not open.
    pub(crate) fn state(&self, id: &str) -> Result<SessionState, Status> {
        let folder = self.find(id)?;
        let error = match Manifest::read(&folder) {
            Ok(manifest) => return Ok(SessionState { session_id: id.into(), ..stored_state(&manifest, &folder) }),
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
