//! Archives as inputs. Each is unpacked into a private folder, which is then read like any other.

mod destination;
mod tar_file;
mod zip_file;

use std::{
    fs::{self, File},
    io::{self, Read},
    path::{Path, PathBuf},
};

use destination::Destination;
use fleetprof_common::{Error, Feed, content, limits::Expansion};

use super::{Collected, Input, listing::is_hidden};

/// This leaves room for a file for each of 200 steps on each of 1,024 hosts.
const MAX_ENTRIES: usize = 250_000;
const MAX_DEPTH: usize = 64;
const TAR_BLOCK_BYTES: u64 = 512;
const TAR_MAGIC_OFFSET: usize = 257;
const EXTENSIONS: [&str; 6] = [".zip", ".tar", ".tgz", ".tar.gz", ".tzst", ".tar.zst"];

/// Each message continues a sentence whose subject is the archive.
#[derive(Debug, thiserror::Error)]
enum ArchiveError {
    #[error("is cut short or corrupt ({0}). Copy it again from where it was made, or make it again")]
    Damaged(String),
    #[error("is encrypted. Unpack it with its password, and merge the folder")]
    Encrypted,
    #[error("is compressed with {0}, which fleetprof does not read. Unpack it, and merge what comes out")]
    Method(&'static str),
    #[error(transparent)]
    Expansion(#[from] Expansion),
    #[error("has more entries than the limit of {MAX_ENTRIES}. Unpack it, and merge the folder")]
    TooManyEntries,
    #[error("has folders nested deeper than the limit of {MAX_DEPTH}. Unpack it, and merge the folder")]
    TooDeep,
    #[error("cannot be unpacked to {}: {cause}. Check that disk's free space, or unpack it yourself", path.display())]
    Write { path: PathBuf, cause: io::Error },
}

/// For errors in reading the archive.
impl From<io::Error> for ArchiveError {
    fn from(error: io::Error) -> Self {
        if Expansion::caused(&error) { Expansion.into() } else { Self::Damaged(error.to_string()) }
    }
}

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

/// An archive, and the folder that holds its entries.
#[derive(Clone)]
struct Unpacked {
    archive: String,
    folder: String,
}

/// Puts the archives' paths in place of the temporary ones, which mean nothing to the user.
fn name_archives<'a>(unpacked: &[Unpacked], sentences: impl IntoIterator<Item = &'a mut String>) {
    for sentence in sentences {
        unpacked.iter().for_each(|it| *sentence = sentence.replace(&it.folder, &it.archive));
    }
}

/// As [`collect`](super::collect), but an input may also be a zip or tar archive. Those are unpacked under `scratch`,
/// which must not exist yet, and which the caller removes once the feeds have been read.
pub fn collect_with_archives(
    inputs: &[Input],
    ranks_per_host: Option<u32>,
    scratch: &Path,
) -> Result<Collected, Error> {
    let mut inputs = inputs.to_vec();
    let mut unpacked = Vec::new();
    let mut outside_links = Vec::new();
    for (index, input) in inputs.iter_mut().enumerate() {
        let Some(kind) = Kind::of(&input.path) else { continue };
        // Loose files belong to a host that is named after their folder.
        let folder = scratch.join(index.to_string()).join(archive_stem(&input.path).unwrap_or("archive"));
        let file = File::open(&input.path).map_err(Error::reading(&input.path))?;
        let links = unpack(kind, file, &folder).map_err(|error| Error::unusable(&input.path, error.to_string()))?;
        outside_links.extend(links.into_iter().map(|link| input.path.join(link)));
        unpacked.push(Unpacked { archive: input.path.display().to_string(), folder: folder.display().to_string() });
        input.path = only_folder_in(&folder).unwrap_or(folder);
    }
    let mut collected = super::collect(&inputs, ranks_per_host)?;
    if unpacked.is_empty() {
        return Ok(collected);
    }
    for link in outside_links {
        let sentence = format!("{} is a link to something that is not in the archive", link.display());
        if super::walk::promises_trace(&link) {
            let loss = format!("{sentence}. Pack the file itself, as `tar -h` does.");
            collected.summary.caveats.push(loss.clone());
            collected.stray_losses.push(loss);
        } else {
            collected.notes.push(format!("{sentence}, so it was not followed."));
        }
    }
    let Collected { summary, feeds, notes, stray_losses } = &mut collected;
    name_archives(&unpacked, notes.iter_mut().chain(stray_losses).chain(&mut summary.caveats));
    name_archives(&unpacked, summary.hosts.iter_mut().flat_map(|host| &mut host.losses));
    *feeds = feeds.drain(..).map(|feed| naming_archives(feed, unpacked.clone())).collect();
    Ok(collected)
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

fn naming_archives(Feed { host, worker, read }: Feed, unpacked: Vec<Unpacked>) -> Feed {
    let read = move |sink: fleetprof_common::Sink| {
        read(&mut |mut record| {
            name_archives(&unpacked, record.head.losses.iter_mut().chain(&mut record.head.caveats));
            sink(record);
        })
    };
    Feed { host, worker, read: Box::new(read) }
}
