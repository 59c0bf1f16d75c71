//! The folder that an archive is unpacked into. Nothing that an entry says can lead a write out of it.
//!
//! Names lose their `..` and their root. Symbolic links are made only after the last file has been written, and only
//! to paths inside the folder.

use std::{
    ffi::OsStr,
    fs::{self, DirBuilder, File},
    io::{self, Read, Write},
    os::unix::{
        ffi::OsStrExt,
        fs::{DirBuilderExt, symlink},
    },
    path::{Component, Path, PathBuf},
};

use fleetprof_common::limits;
use fleetprof_files::compression::Expansion;

use super::error::{ArchiveError, MAX_DEPTH, MAX_ENTRIES};

const CHUNK_BYTES: usize = 256 << 10;

struct Link {
    /// Relative to the folder.
    path: PathBuf,
    /// As the archive has it.
    target: PathBuf,
}

impl Link {
    /// The target relative to the folder, or None if it lies outside.
    fn target_inside(&self) -> Option<PathBuf> {
        let mut target = self.path.parent()?.to_owned();
        for part in self.target.components() {
            match part {
                Component::Normal(name) => target.push(name),
                Component::CurDir => {}
                Component::ParentDir => target.pop().then_some(())?,
                Component::RootDir | Component::Prefix(_) => return None,
            }
        }
        Some(target)
    }
}

pub(super) struct Destination {
    /// Absolute, so that links can point into it.
    folder: PathBuf,
    archive_bytes: u64,
    unpacked_bytes: u64,
    entries: usize,
    links: Vec<Link>,
    chunk: Vec<u8>,
}

fn writing(path: &Path) -> impl FnOnce(io::Error) -> ArchiveError {
    move |cause| ArchiveError::Write { path: path.into(), cause }
}

fn create_private_folder(path: &Path) -> Result<(), ArchiveError> {
    DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(writing(path))
}

/// Some Windows programs put backslashes between the folders.
fn relative_path(name: &[u8]) -> Result<PathBuf, ArchiveError> {
    let parts = name.split(|byte| b"/\\".contains(byte)).filter(|part| !matches!(*part, b"" | b"." | b".."));
    let path: PathBuf = parts.take(MAX_DEPTH + 1).map(OsStr::from_bytes).collect();
    if path.components().count() > MAX_DEPTH { Err(ArchiveError::TooDeep) } else { Ok(path) }
}

impl Destination {
    pub(super) fn create(folder: &Path, archive_bytes: u64) -> Result<Self, ArchiveError> {
        create_private_folder(folder)?;
        Ok(Self {
            folder: folder.canonicalize().map_err(writing(folder))?,
            archive_bytes,
            unpacked_bytes: 0,
            entries: 0,
            links: Vec::new(),
            chunk: vec![0; CHUNK_BYTES],
        })
    }

    /// Fails if this many more entries and bytes would pass a limit.
    pub(super) fn check_room(&self, entries: usize, bytes: u64) -> Result<(), ArchiveError> {
        if self.entries.saturating_add(entries) > MAX_ENTRIES {
            return Err(ArchiveError::TooManyEntries);
        }
        if limits::expands_too_far(self.archive_bytes, self.unpacked_bytes.saturating_add(bytes)) {
            return Err(Expansion.into());
        }
        Ok(())
    }

    /// Counts an entry and makes the folders above it. Returns its path relative to the folder.
    fn admit(&mut self, name: &[u8], bytes: u64) -> Result<PathBuf, ArchiveError> {
        self.check_room(1, bytes)?;
        self.entries += 1;
        self.unpacked_bytes += bytes;
        let path = relative_path(name)?;
        let parent = path.parent().ok_or_else(|| ArchiveError::Damaged("an entry has no name".into()))?;
        create_private_folder(&self.folder.join(parent))?;
        Ok(path)
    }

    /// `bytes` is the size that the archive states. A later entry replaces an earlier one of its name.
    pub(super) fn add_file(&mut self, name: &[u8], bytes: u64, mut content: impl Read) -> Result<(), ArchiveError> {
        let relative = self.admit(name, bytes)?;
        let path = self.folder.join(&relative);
        let mut file = File::create(&path).map_err(writing(&path))?;
        let wrong_size = || ArchiveError::Damaged(format!("{} does not have its stated size", relative.display()));
        let mut bytes_left = bytes;
        loop {
            let count = content.read(&mut self.chunk)?;
            if count == 0 {
                return if bytes_left == 0 { Ok(()) } else { Err(wrong_size()) };
            }
            bytes_left = bytes_left.checked_sub(count as u64).ok_or_else(wrong_size)?;
            file.write_all(&self.chunk[..count]).map_err(writing(&path))?;
        }
    }

    /// `original` is the name of an earlier entry.
    pub(super) fn add_hard_link(&mut self, name: &[u8], original: &[u8]) -> Result<(), ArchiveError> {
        let path = self.admit(name, 0)?;
        if fs::hard_link(self.folder.join(relative_path(original)?), self.folder.join(&path)).is_err() {
            // The original is a symbolic link or is absent, or the file system has no hard links.
            let up: PathBuf = path.components().skip(1).map(|_| Component::ParentDir).collect();
            self.links.push(Link { target: up.join(relative_path(original)?), path });
        }
        Ok(())
    }

    pub(super) fn add_symbolic_link(&mut self, name: &[u8], target: &[u8]) -> Result<(), ArchiveError> {
        let path = self.admit(name, target.len() as u64)?;
        self.links.push(Link { path, target: OsStr::from_bytes(target).into() });
        Ok(())
    }

    /// Returns the links that lead outside, which are not made.
    pub(super) fn make_links(self) -> Result<Vec<PathBuf>, ArchiveError> {
        let mut outside = Vec::new();
        for link in self.links {
            let path = self.folder.join(&link.path);
            match link.target_inside() {
                None => outside.push(link.path),
                // Other entries have made a file or a folder of this name, and they count.
                Some(_) if path.symlink_metadata().is_ok() => {}
                Some(target) => symlink(self.folder.join(target), &path).map_err(writing(&path))?,
            }
        }
        Ok(outside)
    }
}
