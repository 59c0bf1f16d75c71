//! The agent's folder: its lock, its id, the hook's socket and the spool.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
};

use crate::AgentError;

const HOST: &str = "host";

/// The name under which the agent of that state folder has joined the fleet.
pub fn host_of(state_dir: &Path) -> io::Result<String> {
    fs::read_to_string(state_dir.join(HOST))
}

pub(crate) struct StateDir {
    pub(crate) path: PathBuf,
    /// The same for every agent process that uses this folder.
    pub(crate) agent_id: String,
    _lock: File,
}

impl StateDir {
    /// The default path is worked out again in python/fleetprof/_link.py, so it must not depend on the environment.
    pub(crate) fn claim(path: Option<&Path>, host_name: Option<&str>) -> Result<Self, AgentError> {
        let user = rustix::process::getuid().as_raw();
        let users_folder = PathBuf::from(format!("/tmp/fleetprof-{user}"));
        let own = path.map_or_else(
            || users_folder.join(host_name.map_or("agent".into(), |host| format!("agent-{host}"))),
            Path::to_owned,
        );
        let claim = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&own)?;
            if path.is_none() && users_folder.symlink_metadata()?.uid() != user {
                return Err(io::Error::other("it belongs to another user"));
            }
            let lock = File::create(own.join("lock"))?;
            lock.try_lock().map_err(|error| match error {
                TryLockError::WouldBlock => io::Error::new(io::ErrorKind::WouldBlock, "another agent is using it"),
                TryLockError::Error(error) => error,
            })?;
            // `fleetprof run` marks the folder while its own agent has it.
            let _ = fs::remove_file(own.join("embedded"));
            let id_file = own.join("id");
            if fs::read(&id_file).map_or(true, |id| id.is_empty()) {
                fs::write(&id_file, format!("{:x}-{:x}", fleetprof_common::now_ns(), std::process::id()))?;
            }
            Ok(Self { path: std::path::absolute(&own)?, agent_id: fs::read_to_string(id_file)?, _lock: lock })
        };
        claim().map_err(|cause| AgentError::StateDir { path: own.clone(), cause })
    }

    pub(crate) fn name_host(&self, host: &str) {
        if let Err(error) = fs::write(self.path.join(HOST), host) {
            tracing::warn!("cannot write {}: {error}", self.path.join(HOST).display());
        }
    }

    /// Notes that tracing for a session begins. False if an earlier process of this agent had begun it.
    pub(crate) fn begin(&self, token: &str) -> bool {
        let marker = self.path.join("session");
        let is_new = fs::read_to_string(&marker).map_or(true, |last| last != token);
        if let Err(error) = fs::write(&marker, token) {
            tracing::warn!("cannot write {}: {error}", marker.display());
        }
        is_new
    }
}
