//! A file that the manifest lists.

use std::path::{Component, Path};

use fleetprof_files::{Error, Result, content};
use serde::{Deserialize, Serialize};

use crate::layout::{self, MANIFEST};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StoredFile {
    /// Relative to the session folder.
    pub path: String,
    pub bytes: u64,
    pub crc32: u32,
    pub rows: u64,
    /// For a part of the events or of a side table, the key of its worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<u32>,
    /// For an XSpace, the key of its worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xspace_of: Option<u32>,
}

impl StoredFile {
    /// Whether it holds some of one worker's rows of this table.
    pub(crate) fn is_part_of(&self, table: &str) -> bool {
        self.worker.is_some() && layout::table_of_part(&self.path) == table
    }

    /// Parquet has no checksum of its own, so a flipped bit would otherwise become a wrong number.
    pub(crate) fn read(&self, folder: &Path) -> Result<Vec<u8>> {
        if !Path::new(&self.path).components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(Error::damaged(&folder.join(MANIFEST), format!("it names {}, outside its folder", self.path)));
        }
        let path = folder.join(&self.path);
        let size = path.metadata().map_err(Error::reading(&path))?.len();
        if size != self.bytes {
            return Err(Error::damaged(&path, format!("it has {size} bytes, and was written with {}", self.bytes)));
        }
        let bytes = content::read_whole(&path, size)?;
        if crc32fast::hash(&bytes) != self.crc32 {
            return Err(Error::damaged(&path, "its checksum differs from the one in manifest.json"));
        }
        Ok(bytes)
    }
}
