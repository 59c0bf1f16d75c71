//! How far this host has got in each open session. It is on disk, so that the next agent process can take them up.

use std::{collections::BTreeMap, fs, path::PathBuf, sync::Mutex};

use fleetprof_collector::tracers::Predecessor;
use fleetprof_common::lock;
use serde::{Deserialize, Serialize};

use crate::state_dir::write_json;

const REMEMBERED_SESSIONS: usize = 64;

pub(crate) struct Ledger {
    path: PathBuf,
    contents: Mutex<Contents>,
}

#[derive(Default, Serialize, Deserialize)]
struct Contents {
    /// By session token.
    open: BTreeMap<String, Entry>,
    /// The tokens of the latest sessions that were closed, oldest first.
    closed: Vec<String>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// How many agent processes had the session before the latest.
    pub(crate) attempt: u32,
    /// By name, whether all that the worker traced has reached the spool.
    pub(crate) workers: BTreeMap<String, bool>,
    /// The tracers at work that no other agent process can take up.
    pub(crate) exclusive_tracers: Vec<String>,
    /// The host's last message has reached the spool.
    pub(crate) finished: bool,
}

impl Entry {
    pub(crate) fn predecessor(&self) -> Predecessor {
        let workers = |wanted: bool| {
            let matching = self.workers.iter().filter(|(_, is_finished)| **is_finished == wanted);
            matching.map(|(name, _)| name.clone()).collect()
        };
        Predecessor { finished: workers(true), unfinished: workers(false) }
    }
}

impl Ledger {
    pub(crate) fn open(path: PathBuf) -> Self {
        let contents = fs::read(&path).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        Self { path, contents: Mutex::new(contents) }
    }

    pub(crate) fn get(&self, token: &str) -> Option<Entry> {
        lock(&self.contents).open.get(token).cloned()
    }

    /// Adds the session if it is new.
    pub(crate) fn update(&self, token: &str, change: impl FnOnce(&mut Entry)) {
        let mut contents = lock(&self.contents);
        change(contents.open.entry(token.into()).or_default());
        self.save(&contents);
    }

    pub(crate) fn retain(&self, is_open: impl Fn(&str) -> bool) {
        let mut contents = lock(&self.contents);
        let ended = contents.open.extract_if(.., |token, _| !is_open(token));
        let ended: Vec<String> = ended.map(|(token, _)| token).collect();
        if ended.is_empty() {
            return;
        }
        contents.closed.extend(ended);
        let forgotten = contents.closed.len().saturating_sub(REMEMBERED_SESSIONS);
        contents.closed.drain(..forgotten);
        self.save(&contents);
    }

    pub(crate) fn was_closed(&self, token: &str) -> bool {
        lock(&self.contents).closed.iter().any(|closed| closed == token)
    }

    /// An outdated ledger would hide a loss. With none, the next agent's records clash with ours, which is reported.
    fn save(&self, contents: &Contents) {
        if let Err(error) = write_json(&self.path, contents) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
            let _ = fs::remove_file(&self.path);
        }
    }
}
