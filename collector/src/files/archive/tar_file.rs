//! Tar archives, plain or compressed with gzip or zstd.

use std::{
    fs::File,
    io::{self, BufReader},
};

use fleetprof_files::compression;
use tar::EntryType;

use super::{destination::Destination, error::ArchiveError};

pub(super) fn unpack(file: File, destination: &mut Destination) -> Result<(), ArchiveError> {
    let mut archive = tar::Archive::new(compression::decompressed(BufReader::new(file))?);
    for entry in archive.entries()? {
        let entry = entry?;
        let name = entry.path_bytes().into_owned();
        let target = entry.link_name_bytes().unwrap_or_default().into_owned();
        match entry.header().entry_type() {
            EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse if !name.ends_with(b"/") => {
                destination.add_file(&name, entry.size(), entry)?
            }
            EntryType::Link => destination.add_hard_link(&name, &target)?,
            EntryType::Symlink => destination.add_symbolic_link(&name, &target)?,
            // Folders are made for the files in them. Devices and pipes hold no traces.
            _ => {}
        }
    }
    // An archive ends with two empty blocks, and the entries stop at the first. Without the second, it may have been
    // cut between two entries. Reading to the end also checks the compression's checksum.
    if io::copy(&mut archive.into_inner(), &mut io::sink())? == 0 {
        return Err(ArchiveError::Damaged("it lacks its end marker".into()));
    }
    Ok(())
}
