//! Leaves out what fleetprof itself has written into a folder of traces, since that holds the same traces again.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use fleetprof_files::content::{self, Format};

use super::{
    input::Input,
    sort::{Entry, Sorted},
};

/// How `export --to chrome` begins its file. No framework's profiler writes these keys in this order.
const TIMELINE_START: &[u8] = br#"{"displayTimeUnit":"ns","baseTimeNanoseconds":"#;

fn is_exported_timeline(entry: &Entry) -> bool {
    let mut start = [0; TIMELINE_START.len()];
    entry.trace_format() == Some(Format::Kineto)
        && content::open(&entry.path).and_then(|mut text| text.read_exact(&mut start)).is_ok()
        && start == TIMELINE_START
}

/// Removes them from the `entries` of one input, and returns the paths of those that are no input themselves.
/// Profiles stay in a folder that holds no traces, such as an aggregator's repository.
pub(super) fn remove(
    entries: &mut Vec<Entry>,
    inputs: &[Input],
    is_own_profile: &dyn Fn(&Path) -> bool,
) -> Vec<PathBuf> {
    let mut removed: Vec<Entry> = entries.extract_if(.., |entry| is_exported_timeline(entry)).collect();
    if !entries.iter().any(Entry::holds_steps) {
        entries.append(&mut removed);
    } else if entries.iter().any(Entry::holds_raw_steps) {
        let is_own = |entry: &Entry| {
            matches!(entry.sorted, Sorted::Profile) && (entry.path.is_dir() || is_own_profile(&entry.path))
        };
        removed.extend(entries.extract_if(.., |entry| is_own(entry)));
    }
    let is_input = |path: &PathBuf| inputs.iter().any(|input| input.path == *path);
    removed.into_iter().map(|entry| entry.path).filter(|path| !is_input(path)).collect()
}
