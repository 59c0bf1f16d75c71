//! The session folders on this machine's disk.

use std::{
    fs,
    path::{Path, PathBuf},
    time::UNIX_EPOCH,
};

use fleetprof_files::Error;
use fleetprof_store::{MANIFEST, Manifest, PROFILE_PB};

use super::{files, retention::StoredSession};
use crate::journal::JOURNAL;

/// Makes the folder if need be, proves that it takes files, and returns its whole path.
pub(super) fn writable(root: &Path) -> Result<PathBuf, Error> {
    fs::create_dir_all(root)
        .and_then(|()| tempfile::tempfile_in(root))
        .and_then(|_| root.canonicalize())
        .map_err(Error::writing(root))
}

/// Whether a session was begun in this folder, whole or not.
pub(super) fn holds_session(folder: &Path) -> bool {
    [MANIFEST, JOURNAL].iter().any(|file| folder.join(file).is_file())
}

/// The names of the real folders in `root`. A link leads to something that is not ours to remove.
pub(super) fn folders(root: &Path) -> Vec<String> {
    let entries = fs::read_dir(root).into_iter().flatten().flatten();
    let folders = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    folders.filter_map(|entry| entry.file_name().into_string().ok()).filter(|name| !name.starts_with('.')).collect()
}

/// When the session in `folder` was stored, unless it is open, awaits recovery or is no session.
pub(super) fn stored_ns(folder: &Path) -> Option<i64> {
    let modified = folder.join(MANIFEST).metadata().and_then(|manifest| manifest.modified()).ok()?;
    let is_finished = Manifest::is_in(folder) && !folder.join(JOURNAL).exists();
    is_finished.then(|| modified.duration_since(UNIX_EPOCH).map_or(0, |since| since.as_nanos() as i64))
}

pub(super) fn measure(root: &Path, id: &str) -> Option<StoredSession> {
    let folder = root.join(id);
    let stored_ns = stored_ns(&folder)?;
    let manifest = Manifest::read(&folder).ok()?;
    let unlisted = [MANIFEST, PROFILE_PB].map(|file| folder.join(file).metadata().map_or(0, |file| file.len()));
    let bytes = manifest.files.iter().map(|file| file.bytes).chain(unlisted).fold(0, u64::saturating_add);
    Some(StoredSession { id: id.into(), stored_ns, bytes, is_original: files::is_original(&folder, &manifest) })
}
