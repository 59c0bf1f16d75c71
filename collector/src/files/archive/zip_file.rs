//! Zip archives, stored or deflated.

use std::{
    fs::File,
    io::{BufReader, Read},
};

use zip::{CompressionMethod, ZipArchive, result::ZipError};

use super::{destination::Destination, error::ArchiveError};

/// Linux allows no longer path.
const MAX_LINK_BYTES: u64 = 4096;

impl From<ZipError> for ArchiveError {
    fn from(error: ZipError) -> Self {
        Self::Damaged(error.to_string())
    }
}

pub(super) fn unpack(file: File, destination: &mut Destination) -> Result<(), ArchiveError> {
    let mut archive = ZipArchive::new(BufReader::new(file))?;
    // The directory states every size, so a bomb is refused before anything is written.
    destination.check_room(archive.len(), 0)?;
    let mut stated_bytes = 0u64;
    for index in 0..archive.len() {
        let entry = archive.by_index_raw(index)?;
        if entry.encrypted() {
            return Err(ArchiveError::Encrypted);
        }
        if ![CompressionMethod::STORE, CompressionMethod::DEFLATE].contains(&entry.compression()) {
            return Err(ArchiveError::Method("a zip method other than deflate"));
        }
        stated_bytes = stated_bytes.saturating_add(entry.size());
    }
    destination.check_room(0, stated_bytes)?;

    for index in 0..archive.len() {
        let entry = archive.by_index(index)?;
        let name = entry.name_raw().to_vec();
        if entry.is_symlink() {
            let mut target = Vec::new();
            entry.take(MAX_LINK_BYTES).read_to_end(&mut target)?;
            destination.add_symbolic_link(&name, &target)?;
        } else if !entry.is_dir() {
            destination.add_file(&name, entry.size(), entry)?;
        }
    }
    Ok(())
}
