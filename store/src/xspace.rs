//! A worker's untouched XSpace, put together from its pieces, so that xprof opens the session folder.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use fleetprof_files::{Error, Result};
use fleetprof_proto::v1::StepRecord;

use crate::{file::StoredFile, layout};

#[derive(Debug, thiserror::Error)]
#[error("pieces of the XSpace are missing")]
pub struct IncompleteXSpace;

pub struct XSpaceWriter {
    path: PathBuf,
    file: StoredFile,
    crc: crc32fast::Hasher,
    expected_bytes: u64,
}

impl XSpaceWriter {
    pub fn new(folder: &Path, table_key: u32) -> Self {
        let file =
            StoredFile { path: layout::draft_xspace(table_key), xspace_of: Some(table_key), ..StoredFile::default() };
        Self { path: folder.join(&file.path), file, crc: crc32fast::Hasher::new(), expected_bytes: 0 }
    }

    pub fn write(&mut self, record: &StepRecord) -> Result<()> {
        self.expected_bytes = self.expected_bytes.max(record.xspace_bytes);
        if record.xspace.is_empty() || record.xspace_offset != self.file.bytes {
            return Ok(());
        }
        self.crc.update(&record.xspace);
        self.file.bytes += record.xspace.len() as u64;
        let file = File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(&record.xspace)).map_err(Error::writing(&self.path))
    }

    /// The file, if there was an XSpace. One that lacks pieces is removed.
    pub fn finish(self) -> Result<Option<StoredFile>, IncompleteXSpace> {
        if self.file.bytes != self.expected_bytes {
            let _ = fs::remove_file(&self.path);
            return Err(IncompleteXSpace);
        }
        Ok((self.expected_bytes > 0).then(|| StoredFile { crc32: self.crc.finalize(), ..self.file }))
    }
}
