//! Whose a whole trace is. The file's own word on that is known only once it has been read, so the merge asks then.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fleetprof_files::content::Format;
use fleetprof_proto::v1::WorkerIdentity;

use super::{names, place::Place};

/// Where a Kineto trace or an XSpace was found.
#[derive(Debug, Clone)]
pub struct Origin {
    /// As the user knows it.
    pub path: String,
    pub format: Format,
    /// The index of the folder or archive among the inputs. None for a file that is an input itself.
    pub folder_input: Option<usize>,
    pub(super) place: Place,
    pub(super) stem: String,
    /// Groups the traces that name only a rank.
    pub(super) ranks_per_host: Option<u32>,
}

/// All folders of one name that lie equally deep in their inputs, such as every host's `iteration_10`.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct FolderName {
    depth: usize,
    name: String,
}

impl Origin {
    pub fn given_host(&self) -> Option<&str> {
        self.place.given_host.as_deref()
    }

    /// `identity` is what the file says of itself.
    pub fn host(&self, identity: &WorkerIdentity) -> String {
        if self.place.given_host.is_none() && !identity.host.is_empty() {
            return identity.host.clone();
        }
        match (identity.rank, self.ranks_per_host) {
            _ if !self.place.host_is_guess() => self.place.host(),
            (Some(rank), Some(ranks)) => format!("host{}", rank / i64::from(ranks.max(1))),
            (Some(rank), None) => format!("rank{rank}"),
            // Frameworks name an XSpace after its host.
            (None, _) if self.format == Format::XSpace => self.stem.clone(),
            (None, _) => self.place.host(),
        }
    }

    pub fn worker(&self) -> String {
        let parts = self.place.worker_folders().iter().chain([&self.stem]);
        parts.map(String::as_str).collect::<Vec<_>>().join("/")
    }

    pub fn folder(&self) -> &Path {
        Path::new(&self.path).parent().unwrap_or(Path::new(""))
    }

    /// The path without the time of writing, if the name has that. A profiler gives all its cycles the same one.
    pub fn series(&self) -> Option<PathBuf> {
        let name = names::without_timestamp(&self.stem);
        (name != self.stem).then(|| self.folder().join(name))
    }

    fn folder_names(&self) -> BTreeSet<FolderName> {
        self.place.folders.iter().enumerate().map(|(depth, name)| FolderName { depth, name: name.clone() }).collect()
    }

    /// The folders that only one of the two lies in.
    pub fn differing_folders(&self, other: &Self) -> BTreeSet<FolderName> {
        &self.folder_names() ^ &other.folder_names()
    }

    /// For folders that stand for cycles or runs, and so name no host or worker.
    pub fn ignore_folders(&mut self, ignored: &BTreeSet<FolderName>) {
        self.place.folders = self.folder_names().difference(ignored).map(|folder| folder.name.clone()).collect();
    }

    /// Makes it stand for a later cycle as well: its name keeps only the words that both files' names begin with.
    pub fn cover(&mut self, later: &Self) {
        const SEPARATORS: [char; 3] = ['.', '_', '-'];
        let word_pairs = self.stem.split_inclusive(SEPARATORS).zip(later.stem.split_inclusive(SEPARATORS));
        let are_equal =
            |(own, other): &(&str, &str)| own.trim_end_matches(SEPARATORS) == other.trim_end_matches(SEPARATORS);
        let common: String = word_pairs.take_while(are_equal).map(|(own, _)| own).collect();
        let common = common.trim_end_matches(SEPARATORS);
        if !common.is_empty() {
            self.stem = common.into();
        }
    }
}
