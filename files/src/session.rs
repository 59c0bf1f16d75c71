//! Telling a session folder from a folder of traces, for code that cannot read its tables.

use std::path::Path;

/// Other programs write a `manifest.json` too, so one of the session's other parts must lie beside it.
pub fn is_session_folder(folder: &Path) -> bool {
    folder.join("manifest.json").is_file()
        && ["nodes.parquet", "profile.pb", "events"].iter().any(|name| folder.join(name).exists())
}
