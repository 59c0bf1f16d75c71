//! Leaves out the files that repeat another: links, paths given twice, and copies under any compression.

use std::{
    collections::{BTreeMap, BTreeSet},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use fleetprof_common::caveat::{Duplicate, FileCaveat};
use fleetprof_files::content::Format;

use super::{
    input::{Input, ShownPaths},
    names::plain_name,
    same_bytes,
    sort::{Entry, Sorted, TraceFile},
};

impl Entry {
    /// For a RunMetadata, the step that its name gives.
    fn step_in_name(&self) -> Option<i64> {
        match self.sorted {
            Sorted::Trace(TraceFile { format: Format::RunMetadata, number, .. }) => number,
            _ => None,
        }
    }

    fn real_folder(&self) -> Option<PathBuf> {
        self.path.with_file_name(".").canonicalize().ok()
    }
}

/// A RunMetadata does not say which step it is, so files with the same bytes are one step only if their names allow it.
/// Within one folder, the worker's reader also finds the repeats that have other names.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Label {
    /// Any other format says for itself.
    None,
    Step(i64),
    Name(String),
}

impl Label {
    /// `numbered` is a file with the same bytes whose name gives a step.
    fn of(entry: &Entry, numbered: Option<&Entry>) -> Self {
        if entry.trace_format() != Some(Format::RunMetadata) {
            return Self::None;
        }
        let elsewhere = numbered.filter(|numbered| numbered.path.parent() != entry.path.parent());
        let step = entry.step_in_name().or(elsewhere.and_then(Entry::step_in_name));
        step.map_or_else(|| Self::Name(plain_name(&entry.path)), Self::Step)
    }
}

/// Of several names for one trace, the least by this order is taken for the original.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Precedence {
    lacks_given_host: bool,
    is_behind_link: bool,
    lacks_step: bool,
    input: usize,
    /// A copy is usually put in a subfolder, or gets a longer name.
    depth: usize,
    length: usize,
}

impl Precedence {
    fn of(entry: &Entry, input: &Input) -> Self {
        // This also takes off a slash at the end, behind which a link looks like its folder.
        let path: PathBuf = entry.path.components().collect();
        Self {
            lacks_given_host: input.host.is_none(),
            is_behind_link: path.ancestors().take_while(|part| part.starts_with(&input.path)).any(Path::is_symlink),
            lacks_step: entry.step_in_name().is_none(),
            input: entry.input,
            depth: path.components().count(),
            length: path.as_os_str().len(),
        }
    }
}

struct Copies<'a> {
    entries: &'a [Entry],
    inputs: &'a [Input],
    /// By the index of each copy: the index of the entry that is read in its place.
    originals: BTreeMap<usize, usize>,
}

impl Copies<'_> {
    /// `same` are entries of one trace. It counts once for each host that the user has given it to.
    fn keep_one_of(&mut self, mut same: Vec<usize>) {
        if same.len() < 2 {
            return;
        }
        let input_of = |entry: usize| &self.inputs[self.entries[entry].input];
        same.sort_by_cached_key(|&entry| Precedence::of(&self.entries[entry], input_of(entry)));
        let mut kept_by_host = BTreeMap::new();
        for &entry in &same {
            let original =
                input_of(entry).host.as_ref().map_or(same[0], |host| *kept_by_host.entry(host).or_insert(entry));
            if original != entry {
                self.originals.insert(entry, original);
            }
        }
    }

    fn remaining(&self) -> impl Iterator<Item = usize> {
        (0..self.entries.len())
            .filter(|entry| self.entries[*entry].holds_steps() && !self.originals.contains_key(entry))
    }

    fn find_links(&mut self) {
        let mut by_inode = BTreeMap::<_, Vec<usize>>::new();
        for entry in self.remaining() {
            // Some file systems give every file the same inode, so the size and the time must agree as well.
            if let Ok(file) = self.entries[entry].path.metadata() {
                let identity = (file.dev(), file.ino(), file.len(), file.mtime(), file.mtime_nsec());
                by_inode.entry(identity).or_default().push(entry);
            }
        }
        by_inode.into_values().for_each(|same| self.keep_one_of(same));
    }

    fn find_same_bytes(&mut self) {
        let files: Vec<usize> = self.remaining().filter(|&entry| self.entries[entry].path.is_file()).collect();
        let paths: Vec<&Path> = files.iter().map(|&entry| self.entries[entry].path.as_path()).collect();
        for set in same_bytes::identical_sets(&paths) {
            let set: Vec<usize> = set.into_iter().map(|file| files[file]).collect();
            let numbered = set.iter().map(|&entry| &self.entries[entry]).find(|entry| entry.step_in_name().is_some());
            let mut by_label = BTreeMap::<Label, Vec<usize>>::new();
            for entry in set {
                by_label.entry(Label::of(&self.entries[entry], numbered)).or_default().push(entry);
            }
            by_label.into_values().for_each(|same| self.keep_one_of(same));
        }
    }

    /// The real paths of the folders that hold copies at some depth, and no other steps.
    fn copied_folders(&self) -> BTreeSet<PathBuf> {
        let folders_above = |entries: &mut dyn Iterator<Item = usize>| -> BTreeSet<PathBuf> {
            let folders: BTreeSet<PathBuf> = entries.filter_map(|entry| self.entries[entry].real_folder()).collect();
            folders.iter().flat_map(|folder| folder.ancestors()).map(PathBuf::from).collect()
        };
        &folders_above(&mut self.originals.keys().copied()) - &folders_above(&mut self.remaining())
    }

    fn note(&self, shown: &ShownPaths) -> FileCaveat {
        let duplicate = |(&copy, &original): (&usize, &usize)| Duplicate {
            copy: shown.of(&self.entries[copy].path),
            original: shown.of(&self.entries[original].path),
        };
        FileCaveat::DuplicatesSkipped { duplicates: self.originals.iter().map(duplicate).collect() }
    }
}

pub(super) fn remove(
    entries: Vec<Entry>,
    inputs: &[Input],
    shown: &ShownPaths,
    notes: &mut Vec<FileCaveat>,
) -> Vec<Entry> {
    let mut copies = Copies { entries: &entries, inputs, originals: BTreeMap::new() };
    copies.find_links();
    copies.find_same_bytes();
    if copies.originals.is_empty() {
        return entries;
    }
    notes.push(copies.note(shown));
    // The graph in a copy of a host's folder would otherwise stay behind as a host with no steps.
    let copied_folders = copies.copied_folders();
    let is_left_behind = |entry: &Entry| {
        matches!(entry.sorted, Sorted::Trace(_))
            && !entry.holds_steps()
            && entry.real_folder().is_some_and(|folder| copied_folders.contains(&folder))
    };
    let originals = copies.originals;
    let kept = entries.into_iter().enumerate().filter(|(index, _)| !originals.contains_key(index));
    kept.map(|(_, entry)| entry).filter(|entry| !is_left_behind(entry)).collect()
}
