//! The names of a session folder's files.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

pub const MANIFEST: &str = "manifest.json";
pub const PROFILE_PB: &str = "profile.pb";
pub const DEFAULT_PROFILE_PB_BYTES: u64 = 256 << 20;
/// The manifest is written under this name and then renamed, so that it is whole or absent.
pub(crate) const MANIFEST_DRAFT: &str = "manifest.json.partial";

/// The tables that are folders, with a folder for each host.
pub(crate) const EVENTS: &str = "events";
pub(crate) const KERNELS: &str = "kernels";
pub(crate) const COLLECTIVE_CALLS: &str = "collective_calls";
pub(crate) const ARGUMENTS: &str = "arguments";
pub(crate) const MEMORY: &str = "memory";

/// DuckDB and Spark undo this escaping when they read a `host=` folder's name.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// Both leave room for the rest of a file's name, which has at most 255 bytes.
const MAX_HOST_FOLDER_BYTES: usize = 240;
const MAX_XSPACE_STEM_BYTES: usize = 200;

/// Whether this name, directly in a session folder, is of the kind that a merge writes.
pub fn is_session_entry(name: &str) -> bool {
    [MANIFEST, MANIFEST_DRAFT, PROFILE_PB, EVENTS, KERNELS, COLLECTIVE_CALLS, ARGUMENTS, MEMORY].contains(&name)
        || [".parquet", ".xspace", ".xplane.pb"].iter().any(|ending| name.ends_with(ending))
}

fn escaped(host: &str, max_bytes: usize) -> String {
    let mut name = utf8_percent_encode(host, ESCAPED).to_string();
    name.truncate(max_bytes);
    name
}

/// The one file of a small table.
pub(crate) fn table_file(table: &str) -> String {
    format!("{table}.parquet")
}

/// Where a part of a worker's table is written, since its host is known only once the merge ends.
pub(crate) fn draft_part(table: &str, table_key: u32, part: usize) -> String {
    format!("{table}.worker-{table_key:05}-{part:04}.parquet")
}

/// Where the only part of a table with no rows is written.
pub(crate) fn empty_part(table: &str) -> String {
    format!("{table}.empty.parquet")
}

/// The place of either of those in the finished folder.
pub(crate) fn final_part(draft: &str, host: &str) -> String {
    let (table, name) = draft.split_once('.').unwrap_or((EVENTS, draft));
    format!("{table}/host={}/{name}", escaped(host, MAX_HOST_FOLDER_BYTES))
}

/// The table of a part, in either of its places.
pub(crate) fn table_of_part(path: &str) -> &str {
    path.split(['/', '.']).next().unwrap_or_default()
}

pub(crate) fn draft_xspace(table_key: u32) -> String {
    format!("worker-{table_key:05}.xspace")
}

/// xprof takes the host from the file's name.
pub(crate) fn final_xspace(host: &str, suffix: &str) -> String {
    format!("{}{suffix}.xplane.pb", escaped(host, MAX_XSPACE_STEM_BYTES))
}
