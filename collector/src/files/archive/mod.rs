//! Archives as inputs. Each is unpacked into a private folder, which is then read like any other.

mod destination;
mod error;
mod tar_file;
mod zip_file;

use std::{
    fs::{self, File},
    io::Read,
    path::{Path, PathBuf},
};

use destination::Destination;
use error::ArchiveError;
use fleetprof_files::{Error, content};

use super::{
    input::{Input, ShownPaths, UnpackedArchive},
    listing::is_hidden,
};

const TAR_BLOCK_BYTES: u64 = 512;
const TAR_MAGIC_OFFSET: usize = 257;
const EXTENSIONS: [&str; 6] = [".zip", ".tar", ".tgz", ".tar.gz", ".tzst", ".tar.zst"];

enum Kind {
    Zip,
    Tar,
    Unsupported(&'static str),
}

impl Kind {
    /// None for anything that is no archive. A file that cannot be read is reported later, as a trace.
    fn of(path: &Path) -> Option<Self> {
        let mut head = Vec::new();
        let stream = path.is_file().then(|| content::open(path).ok())??;
        let _ = stream.take(TAR_BLOCK_BYTES).read_to_end(&mut head);
        match &head[..] {
            [b'P', b'K', 3, 4, ..] | [b'P', b'K', 5, 6, ..] => Some(Self::Zip),
            _ if head.get(TAR_MAGIC_OFFSET..).is_some_and(|magic| magic.starts_with(b"ustar")) => Some(Self::Tar),
            [0xfd, b'7', b'z', b'X', b'Z', ..] => Some(Self::Unsupported("xz")),
            [b'B', b'Z', b'h', b'1'..=b'9', ..] => Some(Self::Unsupported("bzip2")),
            [b'7', b'z', 0xbc, 0xaf, ..] => Some(Self::Unsupported("7-Zip")),
            _ => None,
        }
    }
}

/// The name without its archive extension, if it has one.
pub(super) fn archive_stem(path: &Path) -> Option<&str> {
    let name = path.file_name()?.to_str()?;
    let extension = EXTENSIONS.iter().find(|extension| name.to_ascii_lowercase().ends_with(*extension))?;
    Some(&name[..name.len() - extension.len()]).filter(|stem| !stem.is_empty() && !stem.starts_with('.'))
}

pub(super) struct Unpacked {
    /// With a folder in place of each archive.
    pub(super) inputs: Vec<Input>,
    pub(super) shown: ShownPaths,
    /// The links that lead out of their archives, by paths through those.
    pub(super) outside_links: Vec<PathBuf>,
}

pub(super) fn unpack_all(inputs: &[Input], scratch: &Path) -> Result<Unpacked, Error> {
    let mut inputs = inputs.to_vec();
    let mut archives = Vec::new();
    let mut outside_links = Vec::new();
    for (index, input) in inputs.iter_mut().enumerate() {
        let Some(kind) = Kind::of(&input.path) else { continue };
        let archive = input.path.clone();
        // Loose files belong to a host that is named after their folder.
        let folder = scratch.join(index.to_string()).join(archive_stem(&archive).unwrap_or("archive"));
        let file = File::open(&archive).map_err(Error::reading(&archive))?;
        let links = unpack(kind, file, &folder).map_err(|error| Error::unusable(&archive, error.to_string()))?;
        outside_links.extend(links.into_iter().map(|link| archive.join(link)));
        input.path = only_folder_in(&folder).unwrap_or_else(|| folder.clone());
        archives.push(UnpackedArchive { archive, folder });
    }
    Ok(Unpacked { inputs, shown: ShownPaths(archives.into()), outside_links })
}

/// Returns the links that lead out of the archive, which are not made.
fn unpack(kind: Kind, archive: File, folder: &Path) -> Result<Vec<PathBuf>, ArchiveError> {
    let mut destination = Destination::create(folder, archive.metadata()?.len())?;
    match kind {
        Kind::Zip => zip_file::unpack(archive, &mut destination)?,
        Kind::Tar => tar_file::unpack(archive, &mut destination)?,
        Kind::Unsupported(method) => return Err(ArchiveError::Method(method)),
    }
    destination.make_links()
}

/// An archive that was made of one folder stands for that folder.
fn only_folder_in(folder: &Path) -> Option<PathBuf> {
    let mut visible = fs::read_dir(folder).ok()?.flatten().filter(|entry| !is_hidden(&entry.file_name()));
    let only = visible.next().filter(|_| visible.next().is_none())?;
    Some(only.path()).filter(|path| path.is_dir())
}
