//! The files that fleetprof wrote for a session, and their removal from a folder that may hold others too.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs, io,
    path::{Path, PathBuf},
};

use fleetprof_files::Error;
use fleetprof_store::{MANIFEST, Manifest, PROFILE_PB};
use walkdir::WalkDir;

use super::marks::{IN_BUCKET, REMOVING, RENAMED};

/// The files of a session, apart from its manifest: each one's relative path, and its size where that is known.
/// The manifest lists them, so nothing here depends on the layout of a stored format.
pub(super) struct SessionFiles(BTreeMap<PathBuf, Option<u64>>);

impl SessionFiles {
    pub(super) fn of(manifest: &Manifest) -> Self {
        let tables = manifest.files.iter().map(|file| (file.path.as_str().into(), Some(file.bytes)));
        let profile_pb_bytes = manifest.origin.as_ref().map(|origin| origin.profile_pb_bytes);
        Self(tables.chain([(PROFILE_PB.into(), profile_pb_bytes)]).collect())
    }

    /// A file of another size is one that a user has put in the place of ours.
    pub(super) fn includes(&self, path: &Path, bytes: u64) -> bool {
        self.0.get(path).is_some_and(|size| size.is_none_or(|size| size == bytes))
    }

    fn folders(&self) -> BTreeSet<&Path> {
        self.0.keys().flat_map(|path| path.ancestors().skip(1)).collect()
    }
}

/// Whether an aggregator stored this session in this very folder, under the name that the folder has now.
pub(super) fn is_original(folder: &Path, manifest: &Manifest) -> bool {
    let id = fs::read_to_string(folder.join(RENAMED)).unwrap_or_else(|_| manifest.session_id.clone());
    folder.file_name().is_some_and(|name| *name == *id)
        && manifest.origin.as_ref().is_some_and(|origin| origin.is(folder))
}

/// From here on the folder is no session. Its manifest stays under another name, as the list of what is to go.
pub(super) fn begin_removal(folder: &Path) -> Result<(), Error> {
    fs::rename(folder.join(MANIFEST), folder.join(REMOVING)).map_err(Error::writing(folder))
}

/// The manifest of a session whose removal has begun.
pub(super) fn unfinished_removal(folder: &Path) -> Result<Manifest, Error> {
    Manifest::read_as(folder, REMOVING)
}

fn remove_if_empty(folder: &Path) -> io::Result<()> {
    match fs::remove_dir(folder) {
        Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
        removed => removed,
    }
}

/// Removes the files of a session whose removal has begun, and each of its folders that holds nothing else. It goes by
/// what it finds, and not by the manifest's paths, so that it follows no link and never leaves the folder.
pub(super) fn finish_removal(folder: &Path) -> Result<(), Error> {
    let ours = SessionFiles::of(&unfinished_removal(folder)?);
    remove_files(folder, &ours).map_err(Error::writing(folder))
}

pub(super) fn remove(folder: &Path) -> Result<(), Error> {
    begin_removal(folder)?;
    finish_removal(folder)
}

fn remove_files(folder: &Path, ours: &SessionFiles) -> io::Result<()> {
    let our_folders = ours.folders();
    let relative = |path: &Path| path.strip_prefix(folder).unwrap_or(path).to_owned();
    let may_enter = |entry: &walkdir::DirEntry| {
        !entry.file_type().is_dir() || our_folders.contains(relative(entry.path()).as_path())
    };
    let mut emptied = Vec::new();
    for entry in WalkDir::new(folder).follow_root_links(false).min_depth(1).into_iter().filter_entry(may_enter) {
        let entry = entry?;
        if entry.file_type().is_dir() {
            emptied.push(entry.into_path());
        } else if entry.file_type().is_file() && ours.includes(&relative(entry.path()), entry.metadata()?.len()) {
            fs::remove_file(entry.path())?;
        }
    }
    emptied.iter().rev().try_for_each(|inner| remove_if_empty(inner))?;
    // The marks go last, so that a removal that is cut short is taken up again.
    for mark in [RENAMED, IN_BUCKET, REMOVING].map(|name| folder.join(name)) {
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
