//! A worker's untouched XSpace, put together from its pieces, so that xprof opens the session folder.

use std::{
    fs::{self, File},
    io::Write,
    path::{Path, PathBuf},
};

use fleetprof_proto::v1::StepRecord;

use super::StoredFile;
use crate::{Error, Result};

pub struct XSpaceWriter {
    path: PathBuf,
    file: StoredFile,
    crc: crc32fast::Hasher,
    expected: u64,
}

impl XSpaceWriter {
    pub fn new(folder: &Path, worker: u32) -> Self {
        let file =
            StoredFile { path: format!("worker-{worker:05}.xspace"), xspace_of: Some(worker), ..StoredFile::default() };
        Self { path: folder.join(&file.path), file, crc: crc32fast::Hasher::new(), expected: 0 }
    }

    pub fn write(&mut self, record: &StepRecord) -> Result<()> {
        self.expected = self.expected.max(record.xspace_bytes);
        if record.xspace.is_empty() || record.xspace_offset != self.file.bytes {
            return Ok(());
        }
        self.crc.update(&record.xspace);
        self.file.bytes += record.xspace.len() as u64;
        let file = File::options().create(true).append(true).open(&self.path);
        file.and_then(|mut file| file.write_all(&record.xspace)).map_err(Error::writing(&self.path))
    }

    /// The file, if there was an XSpace. The error is a caveat: pieces of it were dropped.
    pub fn finish(self) -> Result<Option<StoredFile>, String> {
        if self.file.bytes != self.expected {
            let _ = fs::remove_file(&self.path);
            return Err(
                "Its XSpace did not arrive whole, so xprof will not show it. Raise the agent's spool_mb.".into()
            );
        }
        Ok((self.expected > 0).then(|| StoredFile { crc32: self.crc.finalize(), ..self.file }))
    }
}
