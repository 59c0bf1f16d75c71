//! Where a file lies among the inputs, and what that says of its host and worker.

use std::path::{Path, PathBuf};

use super::{
    input::Input,
    sort::{Entry, Sorted},
};

#[derive(Debug, Clone)]
pub(super) struct Place {
    /// From `HOST=PATH`.
    pub(super) given_host: Option<String>,
    /// The name of the input's own folder.
    pub(super) root_name: String,
    /// The folders between that and the file, outermost first.
    pub(super) folders: Vec<String>,
}

impl Place {
    /// The places of one input's entries, in their order.
    pub(super) fn of_each(input: &Input, entries: &[Entry]) -> Vec<Self> {
        let root = root_of(input, entries);
        let root_name = folder_name(&root);
        let place = |entry: &Entry| Self {
            given_host: input.host.clone(),
            root_name: root_name.clone(),
            folders: folders_between(&root, &entry.path),
        };
        entries.iter().map(place).collect()
    }

    pub(super) fn host(&self) -> String {
        self.given_host.as_ref().or(self.folders.first()).unwrap_or(&self.root_name).clone()
    }

    /// Whether the host is only the name of the folder that the file was given in.
    pub(super) fn host_is_guess(&self) -> bool {
        self.given_host.is_none() && self.folders.is_empty()
    }

    /// The folders below the host's.
    pub(super) fn worker_folders(&self) -> &[String] {
        let host_folders = usize::from(self.given_host.is_none());
        self.folders.get(host_folders..).unwrap_or_default()
    }
}

/// The folder whose subfolders are hosts. One that only wraps another, as archives and `hosts/` do, is passed through.
fn root_of(input: &Input, entries: &[Entry]) -> PathBuf {
    let folder = if input.path.is_dir() { &input.path } else { input.path.parent().unwrap_or(Path::new("")) };
    let mut root = folder.to_owned();
    while input.host.is_none() {
        let traces = entries.iter().filter(|entry| !matches!(entry.sorted, Sorted::Other));
        let mut below = traces.map(|entry| folders_between(&root, &entry.path));
        match below.next() {
            Some(first) if first.len() > 1 && below.all(|other| other.len() > 1 && other[0] == first[0]) => {
                root.push(&first[0])
            }
            _ => break,
        }
    }
    root
}

fn folders_between(root: &Path, file: &Path) -> Vec<String> {
    let relative = file.parent().and_then(|parent| parent.strip_prefix(root).ok()).unwrap_or(Path::new(""));
    relative.iter().map(|name| name.to_string_lossy().into()).collect()
}

fn folder_name(folder: &Path) -> String {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let real_name = || folder.canonicalize().ok()?.file_name().map(PathBuf::from);
    let name = folder.file_name().map(PathBuf::from).or_else(real_name);
    name.map_or_else(|| "localhost".into(), |name| name.to_string_lossy().into())
}

/// The host that a file given by itself belongs to.
pub fn host_of_loose_file(path: &Path) -> String {
    folder_name(path.parent().unwrap_or(path))
}
