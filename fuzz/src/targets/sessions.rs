//! The targets whose input is a session folder: its manifest, then each file that the manifest lists.

use std::{fs, path::Path};

use fleetprof_store::{MANIFEST, Profile};
use serde_json::Value;

use super::{SEPARATOR, parts, profiles};

/// A file's name may have 255 bytes.
const MAX_NAME_BYTES: usize = 200;

/// A session folder as one input.
pub(super) fn pack(folder: &Path) -> Vec<u8> {
    let manifest: Value = serde_json::from_slice(&fs::read(folder.join(MANIFEST)).unwrap()).unwrap();
    let mut parts = vec![manifest.to_string().into_bytes()];
    for file in manifest["files"].as_array().unwrap() {
        parts.push(fs::read(folder.join(file["path"].as_str().unwrap())).unwrap());
    }
    parts.join(SEPARATOR)
}

/// Sizes and checksums are made right, or no change to a table would get past them.
fn unpack(input: &[u8], folder: &Path) {
    let parts = parts(input);
    let Ok(mut manifest) = serde_json::from_slice::<Value>(parts[0]) else {
        return fs::write(folder.join(MANIFEST), parts[0]).unwrap();
    };
    let listed = manifest.get_mut("files").and_then(Value::as_array_mut);
    for (file, bytes) in listed.into_iter().flatten().filter_map(Value::as_object_mut).zip(&parts[1..]) {
        let name = flat_name(file.get("path").and_then(Value::as_str).unwrap_or_default());
        fs::write(folder.join(&name), bytes).unwrap();
        file.insert("path".into(), name.into());
        file.insert("bytes".into(), bytes.len().into());
        file.insert("crc32".into(), crc32fast::hash(bytes).into());
    }
    fs::write(folder.join(MANIFEST), manifest.to_string()).unwrap();
}

/// A name directly in the folder, so that no input writes outside it. It starts as the path did, which tells its table.
fn flat_name(path: &str) -> String {
    let stem = path.strip_suffix(".parquet").unwrap_or(path);
    let safe = stem.chars().map(|c| if c.is_ascii_alphanumeric() || c == '_' { c } else { '.' });
    safe.take(MAX_NAME_BYTES).chain(".parquet".chars()).collect()
}

/// Opens the folder, reads every column of every table, and asks the queries.
pub(super) fn run(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    unpack(input, scratch.path());
    let Ok(profile) = Profile::open(scratch.path()) else { return false };
    let failed_scans = profile.worker_ids().filter(|&worker| profile.scan(worker, None, None, |_| {}).is_err()).count();
    let has_counters = profile.counters().is_ok();
    let has_answers = profiles::ask(&profile, input);
    failed_scans == 0 && has_counters && has_answers
}
