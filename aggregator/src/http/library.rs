//! The sessions that were looked at last, kept ready.

use std::{
    collections::VecDeque,
    path::{Path, PathBuf},
    sync::{Arc, Mutex},
    time::SystemTime,
};

use fleetprof_analysis::{Explorer, QueryError};
use fleetprof_common::{lock, store::MANIFEST};

const KEPT: usize = 3;

/// A folder, and when it was stored: an id may be used again.
type Key = (PathBuf, Option<SystemTime>);
type Slot = Arc<Mutex<Option<Arc<Explorer>>>>;

/// Least recently used first.
#[derive(Default)]
pub(super) struct Library(Mutex<VecDeque<(Key, Slot)>>);

impl Library {
    /// Blocks. Requests that come while a session is read wait for that one reading.
    pub(super) fn open(&self, folder: &Path) -> Result<Arc<Explorer>, QueryError> {
        let key = (folder.to_owned(), folder.join(MANIFEST).metadata().and_then(|it| it.modified()).ok());
        let slot = {
            let mut kept = lock(&self.0);
            let known = kept.iter().position(|known| known.0 == key).and_then(|at| kept.remove(at));
            let slot = known.map(|known| known.1).unwrap_or_default();
            if kept.len() == KEPT {
                kept.pop_front();
            }
            kept.push_back((key, slot.clone()));
            slot
        };
        let mut slot = lock(&slot);
        let explorer = slot.clone().map_or_else(|| Explorer::open(folder).map(Arc::new), Ok)?;
        Ok(slot.insert(explorer).clone())
    }
}
