//! The sessions that were looked at last, kept ready.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use fleetprof_analysis::{Explorer, QueryError};
use fleetprof_common::lock;
use fleetprof_store::MANIFEST;

const KEPT: usize = 3;

struct Entry {
    folder: PathBuf,
    /// A session's id may be used again, and then only this tells the two apart.
    stored_at: Option<SystemTime>,
    /// Empty until the session has been read.
    explorer: Mutex<Option<Arc<Explorer>>>,
}

/// Least recently used first.
#[derive(Default)]
pub(super) struct Library(Mutex<VecDeque<Arc<Entry>>>);

impl Library {
    /// Blocks. Requests that come while a session is read wait for that one reading.
    pub(super) fn open(&self, folder: &Path) -> Result<Arc<Explorer>, QueryError> {
        let entry = self.entry_for(folder);
        let mut explorer = lock(&entry.explorer);
        if let Some(explorer) = &*explorer {
            return Ok(explorer.clone());
        }
        Ok(explorer.insert(Arc::new(Explorer::open(folder)?)).clone())
    }

    fn entry_for(&self, folder: &Path) -> Arc<Entry> {
        let stored_at = folder.join(MANIFEST).metadata().and_then(|file| file.modified()).ok();
        let mut entries = lock(&self.0);
        let place = entries.iter().position(|entry| entry.folder == folder && entry.stored_at == stored_at);
        let known = place.and_then(|place| entries.remove(place));
        let entry =
            known.unwrap_or_else(|| Arc::new(Entry { folder: folder.into(), stored_at, explorer: Mutex::default() }));
        if entries.len() == KEPT {
            entries.pop_front();
        }
        entries.push_back(entry.clone());
        entry
    }
}
