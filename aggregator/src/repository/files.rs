//! The files that fleetprof wrote for a session, and their removal from a folder that may hold others too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use fleetprof_common::{
    Error,
    store::{MANIFEST, Manifest, PROFILE_PB},
};
use walkdir::WalkDir;

use super::{REMOVING, remote::COPY};

/// Holds the id that the aggregator gave a session after it was stored.
pub(super) const RENAMED: &str = ".renamed";

/// The files of a session, apart from its manifest: each one's relative path, and its size where that is known.
pub(super) struct Written(BTreeMap<PathBuf, Option<u64>>);

impl Written {
    pub(super) fn of(manifest: &Manifest) -> Self {
        let tables = manifest.files.iter().map(|file| (file.path.as_str().into(), Some(file.bytes)));
        let profile_pb_bytes = manifest.origin.as_ref().map(|origin| origin.profile_pb_bytes);
        Self(tables.chain([(PROFILE_PB.into(), profile_pb_bytes)]).collect())
    }

    /// A file of another size is one that a user has put in the place of ours.
    pub(super) fn includes(&self, path: &Path, bytes: u64) -> bool {
        self.0.get(path).is_some_and(|written| written.is_none_or(|written| written == bytes))
    }

    fn folders(&self) -> BTreeSet<&Path> {
        self.0.keys().flat_map(|path| path.ancestors().skip(1)).collect()
    }
}

/// Whether an aggregator stored this session in this very folder, under the name that the folder has now.
pub(super) fn is_original(folder: &Path, manifest: &Manifest) -> bool {
    let id = fs::read_to_string(folder.join(RENAMED)).unwrap_or_else(|_| manifest.session_id.clone());
    folder.file_name().is_some_and(|name| *name == *id) && manifest.origin.as_ref().is_some_and(|it| it.is(folder))
}

/// From here on the folder is no session. Its manifest stays under another name, as the list of what is to go.
pub(super) fn condemn(folder: &Path) -> Result<(), Error> {
    fs::rename(folder.join(MANIFEST), folder.join(REMOVING)).map_err(Error::writing(folder))
}

/// The manifest of a condemned session.
pub(super) fn condemned(folder: &Path) -> Result<Manifest, Error> {
    Manifest::read_as(folder, REMOVING)
}

fn remove_if_empty(folder: &Path) -> io::Result<()> {
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        removed => removed,
    }
}

/// Removes the files of a condemned session, and each of its folders that holds nothing else. It goes by what it finds,
/// and not by the manifest's paths, so that it follows no link and never leaves the folder.
pub(super) fn clear(folder: &Path) -> Result<(), Error> {
    let written = Written::of(&condemned(folder)?);
    remove_written(folder, &written).map_err(Error::writing(folder))
}

fn remove_written(folder: &Path, written: &Written) -> io::Result<()> {
    let folders = written.folders();
    let mut emptied = Vec::new();
    let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
    let walk = WalkDir::new(folder).follow_root_links(false).min_depth(1).into_iter();
    for entry in walk.filter_entry(|it| !it.file_type().is_dir() || folders.contains(&*relative(it.path()))) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            emptied.push(entry.into_path());
        } else if entry.file_type().is_file() && written.includes(&relative(entry.path()), entry.metadata()?.len()) {
            fs::remove_file(entry.path())?;
        }
    }
    emptied.iter().rev().try_for_each(|inner| remove_if_empty(inner))?;
    // The marks go last, so that a removal that is cut short is taken up again.
    for mark in [RENAMED, COPY, REMOVING].map(|name| folder.join(name)) {
        if mark.is_file() {
            fs::remove_file(mark)?;
        }
    }
    remove_if_empty(folder)
}

/// Moves a session into a folder that may hold a user's files already. The manifest goes last.
pub(super) fn move_into(from: &Path, to: &Path) -> io::Result<()> {
    for entry in WalkDir::new(from).sort_by_key(|entry| entry.file_name() == MANIFEST) {
        let entry = entry?;
        let target = to.join(entry.path().strip_prefix(from).map_err(io::Error::other)?);
        if entry.file_type().is_dir() { fs::create_dir_all(target)? } else { fs::rename(entry.path(), target)? }
    }
    Ok(())
}
