//! An open session's folder on the disk.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use fleetprof_store::{MANIFEST, is_session_entry};

/// Removes what a merge writes, and leaves the journal and users' files. The manifest goes first, so that the folder
/// never looks whole when it is not.
pub(super) fn clear(folder: &Path) -> io::Result<()> {
    let mut entries = fs::read_dir(folder)?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(|entry| entry.file_name() != MANIFEST);
    entries.iter().filter(|entry| is_session_entry(&entry.file_name().to_string_lossy())).try_for_each(|entry| {
        if entry.file_type()?.is_dir() { fs::remove_dir_all(entry.path()) } else { fs::remove_file(entry.path()) }
    })
}

pub(super) fn sync(folder: &Path) -> io::Result<()> {
    let mut entries = walkdir::WalkDir::new(folder).contents_first(true).into_iter();
    entries.try_for_each(|entry| File::open(entry?.path())?.sync_all())
}
