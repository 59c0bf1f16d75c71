//! The agent's folder: who has it, the agent's id, and what it tells others on the host of itself.
//!
//! Three file locks decide who has it. They go with their process, so a crash leaves nothing stale.

use std::{
    fs::{self, DirBuilder, File, TryLockError},
    io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use fleetprof_collector::tracers::HookTracer;
use serde::{Deserialize, Serialize};

use crate::{AgentError, Settings};

/// Held by the process that is the agent now.
const AGENT_LOCK: &str = "lock";
/// Held by `fleetprof agent`, also while it waits for a stand-in to give way.
const DAEMON_LOCK: &str = "daemon.lock";
/// Shared by all stand-ins, whether at work or waiting.
const STAND_INS_LOCK: &str = "stand-ins.lock";
const STANDING: &str = "standing.json";
const ID: &str = "id";
pub(crate) const SPOOL: &str = "spool";
pub(crate) const LEDGER: &str = "sessions.json";
pub(crate) const WATCHED: &str = "watched.json";
/// What the folders that we make in the temporary one are called.
const OWN_PARENT_PREFIX: &str = "fleetprof-";

/// A stand-in first reads the traces that have reached it.
const GIVE_WAY_PATIENCE: Duration = Duration::from_secs(30);
/// Looking at a lock takes it for a moment, so one refusal proves nothing.
const GLANCE_PATIENCE: Duration = Duration::from_millis(200);
const LOCK_POLL: Duration = Duration::from_millis(20);

/// How the folder's agent stands with its aggregator.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Standing {
    /// The name under which it joins the fleet.
    pub host: String,
    pub aggregator: String,
    pub connection: ConnectionState,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum ConnectionState {
    Dialling,
    Connected,
    /// With the cause. The agent keeps trying.
    Failed(String),
}

#[derive(Clone)]
pub struct StateDir {
    pub(crate) path: PathBuf,
}

/// The right to be the folder's agent.
pub(crate) struct Claim {
    pub(crate) folder: StateDir,
    /// The same for every agent process that uses this folder.
    pub(crate) agent_id: String,
    _locks: Vec<File>,
}

impl StateDir {
    /// The default path is repeated in python/fleetprof/_agent/link.py, so it must not depend on the environment.
    pub(crate) fn create(settings: &Settings) -> Result<Self, AgentError> {
        let user = rustix::process::getuid().as_raw();
        let users_folder = PathBuf::from(format!("/tmp/fleetprof-{user}"));
        let default_name = settings.host_name.as_ref().map_or("agent".into(), |host| format!("agent-{host}"));
        let path = settings.state_dir.clone().unwrap_or_else(|| users_folder.join(default_name));
        let create = || {
            DirBuilder::new().recursive(true).mode(0o700).create(&path)?;
            if settings.state_dir.is_none() && users_folder.symlink_metadata()?.uid() != user {
                return Err(io::Error::other("it belongs to another user"));
            }
            Ok(Self { path: std::path::absolute(&path)? })
        };
        create().map_err(|cause| AgentError::StateDir { path: path.clone(), cause })
    }

    /// Where training processes find the agent.
    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn unusable(&self, cause: io::Error) -> AgentError {
        AgentError::StateDir { path: self.path.clone(), cause }
    }

    /// Waits for a stand-in to give way, and fails if another daemon has the folder.
    pub(crate) fn claim_as_daemon(&self) -> io::Result<Claim> {
        let in_use = || io::Error::other("another agent is using it");
        let daemon_lock = self.lock(DAEMON_LOCK, GLANCE_PATIENCE)?.ok_or_else(in_use)?;
        let patience = if self.has_stand_ins() { GIVE_WAY_PATIENCE } else { GLANCE_PATIENCE };
        let agent_lock = self.lock(AGENT_LOCK, patience)?.ok_or_else(in_use)?;
        self.claim(vec![agent_lock, daemon_lock])
    }

    /// None while another process is the agent, or a daemon is about to be.
    pub(crate) fn claim_as_stand_in(&self) -> io::Result<Option<Claim>> {
        if self.has_daemon() {
            return Ok(None);
        }
        self.lock(AGENT_LOCK, Duration::ZERO)?.map(|agent_lock| self.claim(vec![agent_lock])).transpose()
    }

    fn claim(&self, locks: Vec<File>) -> io::Result<Claim> {
        let id_file = self.path.join(ID);
        if fs::read(&id_file).map_or(true, |id| id.is_empty()) {
            fs::write(&id_file, format!("{:x}-{:x}", fleetprof_common::now_ns(), std::process::id()))?;
        }
        Ok(Claim { folder: self.clone(), agent_id: fs::read_to_string(id_file)?, _locks: locks })
    }

    /// None if another process still holds it after `patience`.
    fn lock(&self, name: &str, patience: Duration) -> io::Result<Option<File>> {
        let file = File::create(self.path.join(name))?;
        let began = Instant::now();
        loop {
            match file.try_lock() {
                Ok(()) => return Ok(Some(file)),
                Err(TryLockError::Error(error)) => return Err(error),
                Err(TryLockError::WouldBlock) if began.elapsed() >= patience => return Ok(None),
                Err(TryLockError::WouldBlock) => thread::sleep(LOCK_POLL),
            }
        }
    }

    /// This process counts as a stand-in until the file is dropped.
    pub(crate) fn enlist_as_stand_in(&self) -> io::Result<File> {
        let file = File::create(self.path.join(STAND_INS_LOCK))?;
        file.lock_shared()?;
        // The last stand-in of an earlier job has removed the folder meanwhile.
        if file.metadata()?.nlink() == 0 {
            return Err(io::ErrorKind::NotFound.into());
        }
        Ok(file)
    }

    /// Removes what agents keep here, and the folder if that is all. It stays while an agent or a stand-in uses it, and
    /// while its spool holds records.
    pub fn remove_if_unused(&self) {
        let locks = [STAND_INS_LOCK, AGENT_LOCK].iter().map(|name| self.lock(name, GLANCE_PATIENCE).ok().flatten());
        let Some(_held) = locks.collect::<Option<Vec<File>>>() else { return };
        if self.has_daemon() || fs::remove_dir(self.path.join(SPOOL)).is_err() {
            return;
        }
        for name in [HookTracer::SOCKET, STANDING, ID, LEDGER, WATCHED, DAEMON_LOCK, AGENT_LOCK, STAND_INS_LOCK] {
            let _ = fs::remove_file(self.path.join(name));
        }
        let _ = fs::remove_dir(&self.path);
        let is_ours = |folder: &&Path| {
            folder.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(OWN_PARENT_PREFIX.as_bytes()))
        };
        let _ = self.path.parent().filter(is_ours).map(fs::remove_dir);
    }

    pub(crate) fn has_stand_ins(&self) -> bool {
        let file = File::open(self.path.join(STAND_INS_LOCK));
        file.is_ok_and(|file| matches!(file.try_lock(), Err(TryLockError::WouldBlock)))
    }

    pub(crate) fn has_daemon(&self) -> bool {
        let file = File::open(self.path.join(DAEMON_LOCK));
        file.is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
    }

    /// That of the present agent, or else of the last one.
    pub fn standing(&self) -> Option<Standing> {
        serde_json::from_slice(&fs::read(self.path.join(STANDING)).ok()?).ok()
    }

    pub(crate) fn publish(&self, standing: &Standing) -> io::Result<()> {
        write_json(&self.path.join(STANDING), standing)
    }
}

/// A reader sees the old content or the new, never a part.
pub(crate) fn write_json(path: &Path, content: &impl Serialize) -> io::Result<()> {
    let draft = path.with_extension("partial");
    fs::write(&draft, serde_json::to_vec(content)?)?;
    fs::rename(&draft, path)
}
