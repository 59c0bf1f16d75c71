//! `manifest.json`, whose presence says that a session folder is whole.

use std::{
    fs,
    path::{Component, Path},
};

use serde::{Deserialize, Serialize};

use crate::{Error, Result, Summary, content};

pub const MANIFEST: &str = "manifest.json";
/// A worker takes about 1 KB.
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// Rises when a reader of the version before would misread a folder. Added keys, columns and files do not raise it.
pub(super) const FORMAT_VERSION: u32 = 1;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    pub(super) format_version: u32,
    pub(super) written_by: String,
    pub session_id: String,
    /// None for an offline merge.
    pub options: Option<SessionOptions>,
    #[serde(flatten)]
    pub summary: Summary,
    /// Says so when `profile.pb` holds fewer steps than the tables.
    pub profile_pb_caveat: Option<String>,
    /// Every table and XSpace of the folder.
    pub files: Vec<StoredFile>,
}

/// How a live session was run. Instants are Unix time by the aggregator's clock.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionOptions {
    pub created_ns: i64,
    pub start_ns: i64,
    pub ended_ns: i64,
    /// `finished`, `stopped` or `max_session_duration_ms`.
    pub ended_by: String,
    pub delay_ms: u64,
    pub duration_ms: u64,
    pub max_session_duration_ms: u64,
    pub service_addresses: Vec<String>,
    pub steps: Option<u64>,
    pub start_step: Option<i64>,
    pub job: Option<String>,
    pub host_tracer_level: u32,
    pub device_tracer_level: u32,
    pub python_tracer_level: u32,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct StoredFile {
    /// Relative to the session folder.
    pub path: String,
    pub bytes: u64,
    pub crc32: u32,
    pub rows: u64,
    /// For an events file, the id of its worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub worker: Option<u32>,
    /// For an XSpace, the id of its worker.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub xspace_of: Option<u32>,
}

impl StoredFile {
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

impl Manifest {
    pub fn new(session_id: String, options: Option<SessionOptions>) -> Self {
        let written_by = concat!("fleetprof ", env!("CARGO_PKG_VERSION")).into();
        Self { format_version: FORMAT_VERSION, written_by, session_id, options, ..Self::default() }
    }

    /// Whether `folder` holds a manifest of ours, and not some other program's file of that name.
    pub fn is_in(folder: &Path) -> bool {
        folder.join(MANIFEST).is_file()
            && ["nodes.parquet", "profile.pb", "events"].iter().any(|name| folder.join(name).exists())
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        if !path.exists() {
            return Err(Error::unusable(
                folder,
                "is not a whole session folder: it has no manifest.json. \
                 If it holds trace files, run `fleetprof merge FOLDER --out PROFILE` first",
            ));
        }
        let bytes = content::read_whole(&path, MAX_MANIFEST_BYTES)?;
        Self::parse(folder, &bytes)
    }

    /// `folder` is only for the errors to name.
    pub fn parse(folder: &Path, bytes: &[u8]) -> Result<Self> {
        let path = folder.join(MANIFEST);
        let json: serde_json::Value =
            serde_json::from_slice(&content::as_utf8(bytes)).map_err(|error| Error::damaged(&path, error))?;
        match json["format_version"].as_u64() {
            None | Some(0) => Err(Error::damaged(&path, "it has no format_version")),
            Some(version) if version > FORMAT_VERSION.into() => Err(Error::unusable(
                folder,
                format!(
                    "has format version {version}, and this fleetprof reads up to {FORMAT_VERSION}. Upgrade fleetprof"
                ),
            )),
            _ => serde_json::from_value(json).map_err(|error| Error::damaged(&path, error)),
        }
    }

    pub(super) fn write(&self, folder: &Path) -> Result<()> {
        let (draft, path) = (folder.join("manifest.json.partial"), folder.join(MANIFEST));
        let json = serde_json::to_vec_pretty(self).map_err(std::io::Error::other);
        json.and_then(|json| fs::write(&draft, json))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(Error::writing(&path))
    }
}
