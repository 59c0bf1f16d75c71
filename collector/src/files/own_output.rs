//! Leaves out what fleetprof itself has written into a folder of traces, since that holds the same traces again.

use std::{io::Read, path::Path};

use fleetprof_common::{
    Profile,
    content::{self, Format},
    phrase,
};

use super::{
    Input, LISTED_PATHS, TraceFile,
    walk::{Entry, Sorted},
};

/// How `export --to chrome` begins its file. No framework's profiler writes these keys in this order.
const TIMELINE_START: &[u8] = br#"{"displayTimeUnit":"ns","baseTimeNanoseconds":"#;

fn is_exported_timeline(entry: &Entry) -> bool {
    let mut start = [0; TIMELINE_START.len()];
    matches!(entry.sorted, Sorted::Trace(TraceFile { format: Format::Kineto, .. }))
        && content::open(&entry.path).and_then(|mut text| text.read_exact(&mut start)).is_ok()
        && start == TIMELINE_START
}

/// A session folder, or a `profile.pb` that is not tfprof's.
fn is_own_profile(entry: &Entry) -> bool {
    matches!(entry.sorted, Sorted::Profile)
        && (entry.path.is_dir() || Profile::open(&entry.path).is_ok_and(|profile| profile.names_its_hosts()))
}

/// `entries` are those of one of the `inputs`. A profile that is an input itself stays, and so do those in a folder
/// that holds no traces, such as an aggregator's repository.
pub(super) fn remove(entries: &mut Vec<Entry>, inputs: &[Input], notes: &mut Vec<String>) {
    let mut skipped: Vec<Entry> = entries.extract_if(.., |entry| is_exported_timeline(entry)).collect();
    if !entries.iter().any(|entry| entry.holds_raw_steps() || matches!(entry.sorted, Sorted::Profile)) {
        entries.append(&mut skipped);
    } else if entries.iter().any(Entry::holds_raw_steps) {
        skipped.extend(entries.extract_if(.., |entry| is_own_profile(entry)));
    }
    let is_input = |path: &Path| inputs.iter().any(|input| input.path == path);
    skipped.retain(|entry| !is_input(&entry.path));
    if !skipped.is_empty() {
        let paths = phrase::list(skipped.iter().map(|entry| entry.path.display()), LISTED_PATHS);
        notes.push(format!(
            "Skipped what fleetprof wrote earlier among the traces: {paths}. To merge it too, give it as an input."
        ));
    }
}
