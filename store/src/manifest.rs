//! `manifest.json`, whose presence says that a session folder is whole.

use std::{
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Component, Path},
    time::UNIX_EPOCH,
};

use serde::{Deserialize, Serialize};

use super::PROFILE_PB;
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
    /// None for an offline merge.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub origin: Option<Origin>,
}

/// What retention needs to tell the session that an aggregator stored from a copy of it.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Origin {
    /// Identifies the folder on its file system.
    folder: String,
    pub profile_pb_bytes: u64,
}

/// A copy of a folder has another inode, or one that was freed and so a later birth. Not every file system tells the birth.
/// A folder that was moved to another repository has another parent. Device numbers change at a reboot, and are left out.
fn folder_identity(folder: &Path) -> io::Result<String> {
    let own = folder.symlink_metadata()?;
    let parent = folder.join("..").metadata()?;
    let birth = own.created().ok().and_then(|birth| birth.duration_since(UNIX_EPOCH).ok()).unwrap_or_default();
    Ok(format!("{}/{}@{}", parent.ino(), own.ino(), birth.as_nanos()))
}

impl Origin {
    fn of(folder: &Path) -> io::Result<Self> {
        Ok(Self { folder: folder_identity(folder)?, profile_pb_bytes: folder.join(PROFILE_PB).metadata()?.len() })
    }

    /// Whether the session was written in this very folder.
    pub fn is(&self, folder: &Path) -> bool {
        folder_identity(folder).is_ok_and(|identity| identity == self.folder)
    }
}

/// How a live session was run. Instants are Unix time by the aggregator's clock.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SessionOptions {
    pub created_ns: i64,
    pub start_ns: i64,
    pub ended_ns: i64,
    /// `finished`, `stopped`, `max_session_duration_ms`, `step_timeout` or `hang`.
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
        Self::read_as(folder, MANIFEST)
    }

    /// Reads a manifest that the folder holds under this name.
    pub fn read_as(folder: &Path, name: &str) -> Result<Self> {
        let bytes = content::read_whole(&folder.join(name), MAX_MANIFEST_BYTES)?;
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

    pub(super) fn write(&mut self, folder: &Path) -> Result<()> {
        if self.options.is_some() {
            self.origin = Some(Origin::of(folder).map_err(Error::reading(folder))?);
        }
        let (draft, path) = (folder.join("manifest.json.partial"), folder.join(MANIFEST));
        let json = serde_json::to_vec_pretty(self).map_err(io::Error::other);
        json.and_then(|json| fs::write(&draft, json))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(Error::writing(&path))
    }
}
