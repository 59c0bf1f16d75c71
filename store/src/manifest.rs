//! `manifest.json`, whose presence says that a session folder is whole.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path, time::UNIX_EPOCH};

use fleetprof_common::{Caveat, Summary, caveat};
use fleetprof_files::{Error, Result, as_utf8, content};
use serde::{Deserialize, Serialize};

use crate::{
    file::StoredFile,
    format_1,
    layout::{MANIFEST, MANIFEST_DRAFT, PROFILE_PB},
};

/// A worker takes about 1 KB.
const MAX_MANIFEST_BYTES: u64 = 256 << 20;

/// Rises when a reader of the version before would misread a folder. Added keys, columns and files do not raise it.
const FORMAT_VERSION: u32 = 2;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Manifest {
    /// Of the folder as it lies on disk. The other fields are in today's form, whatever it is.
    pub(crate) format_version: u32,
    written_by: String,
    pub session_id: String,
    /// None for an offline merge.
    pub options: Option<SessionOptions>,
    #[serde(flatten)]
    pub summary: Summary,
    /// Says so when `profile.pb` holds fewer steps than the tables.
    #[serde(with = "caveat::stored")]
    pub profile_pb_caveats: Vec<Caveat>,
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

impl Manifest {
    pub fn new(session_id: String, options: Option<SessionOptions>) -> Self {
        let written_by = concat!("fleetprof ", env!("CARGO_PKG_VERSION")).into();
        Self { format_version: FORMAT_VERSION, written_by, session_id, options, ..Self::default() }
    }

    /// Whether `folder` holds a manifest of ours, and not some other program's file of that name.
    pub fn is_in(folder: &Path) -> bool {
        fleetprof_files::is_session_folder(folder)
    }

    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(MANIFEST);
        if !path.exists() {
            return Err(Error::unusable(
                folder,
                "is not a whole session folder: it has no manifest.json. \
                 Wait for the session to end, or copy the folder again",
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
        let text = io::read_to_string(as_utf8(bytes)).map_err(|error| Error::damaged(&path, error))?;
        let json: serde_json::Value = serde_json::from_str(&text).map_err(|error| Error::damaged(&path, error))?;
        let parsed = match json["format_version"].as_u64() {
            None | Some(0) => return Err(Error::damaged(&path, "it has no format_version")),
            Some(1) => Self::from_format_1(json),
            Some(version) if version == u64::from(FORMAT_VERSION) => serde_json::from_value(json),
            Some(version) => {
                let problem = format!(
                    "has format version {version}, and this fleetprof reads up to {FORMAT_VERSION}. Upgrade fleetprof"
                );
                return Err(Error::unusable(folder, problem));
            }
        };
        parsed.map_err(|error| Error::damaged(&path, error))
    }

    fn from_format_1(mut json: serde_json::Value) -> serde_json::Result<Self> {
        format_1::summary::upgrade_caveats(&mut json)?;
        let mut manifest: Self = serde_json::from_value(json)?;
        format_1::summary::upgrade_reasons(&mut manifest.summary);
        Ok(manifest)
    }

    pub fn write(&mut self, folder: &Path) -> Result<()> {
        self.format_version = FORMAT_VERSION;
        if self.options.is_some() {
            self.origin = Some(Origin::of(folder).map_err(Error::reading(folder))?);
        }
        let draft = folder.join(MANIFEST_DRAFT);
        let path = folder.join(MANIFEST);
        let json = serde_json::to_vec_pretty(self).map_err(io::Error::other);
        json.and_then(|json| fs::write(&draft, json))
            .and_then(|()| fs::rename(&draft, &path))
            .map_err(Error::writing(&path))
    }
}
