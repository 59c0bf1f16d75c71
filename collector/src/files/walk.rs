//! Walks one input, and gives each file its host and worker.

use std::path::{Path, PathBuf};

use fleetprof_common::{
    Error,
    content::{self, Format},
    store::Manifest,
};
use rayon::prelude::*;
use walkdir::WalkDir;

use super::{Input, TraceFile};

pub(super) struct Found {
    pub(super) host: String,
    /// The folders below the host's. Empty for files directly in it.
    pub(super) worker: String,
    /// The host is only the name of the folder that the file lies in.
    pub(super) loose: bool,
    pub(super) path: PathBuf,
    pub(super) sorted: Sorted,
}

pub(crate) enum Sorted {
    Trace(TraceFile),
    /// A ProfileProto or a session folder.
    Profile,
    /// Meant as a trace, but not one. Holds the sentence that says so.
    Unusable(String),
    Other,
}

/// xprof and JAX write an XSpace again as JSON beside it, under its host's name or under one of their own.
fn is_viewers_copy(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    if name == "remote.trace.json.gz" || name == "perfetto_trace.json.gz" {
        let mut beside = path.with_file_name(".").read_dir().into_iter().flatten().flatten();
        return beside.any(|entry| entry.file_name().to_string_lossy().ends_with(".xplane.pb"));
    }
    name.strip_suffix(".trace.json.gz").is_some_and(|host| path.with_file_name(format!("{host}.xplane.pb")).exists())
}

/// A file of no known format is a loss if the user `named` it or its name promises a trace.
pub(crate) fn sort_file(path: &Path, named: bool) -> Sorted {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().replace(['_', '-'], "");
    let stem = name.trim_end_matches(".gz").trim_end_matches(".zst");
    let promising = (stem.ends_with(".pb") || stem.ends_with(".pbtxt") || !stem.contains('.'))
        && ["runmeta", "graph", "oplog", "tfproflog", "profile"].iter().any(|word| stem.starts_with(word));
    let promising = promising
        || stem.ends_with(".xplane.pb")
        || stem.ends_with("trace.json")
        || (stem.starts_with("rank") && stem.ends_with(".json"));
    if !named && (is_viewers_copy(path) || stem.ends_with(".hloproto.pb") || stem.contains(".opstats")) {
        return Sorted::Other;
    }
    let problem = match content::detect(path) {
        Ok(Some(Format::Profile)) => return Sorted::Profile,
        Ok(Some(format)) => return Sorted::Trace(TraceFile::new(path, format)),
        Ok(None) if !named && !promising => return Sorted::Other,
        Err(error) => error,
        Ok(None) if path.metadata().is_ok_and(|metadata| metadata.len() == 0) => Error::unusable(
            path,
            "is empty. If it is a RunMetadata, pass RunOptions(trace_level=FULL_TRACE) to Session.run; else save it again",
        ),
        Ok(None) => Error::unusable(
            path,
            "is not an XSpace, a Kineto trace, a GraphDef, an OpLogProto, a ProfileProto or a RunMetadata with step_stats. Save it again, or leave it out",
        ),
    };
    Sorted::Unusable(format!("{problem}."))
}

/// The files and the session folders under `root`, in name order, and what could not be listed.
/// Hidden files are the editor's or the operating system's.
pub(crate) fn visible_files(root: &Path) -> Vec<Result<PathBuf, (PathBuf, Error)>> {
    let visible = |entry: &walkdir::DirEntry| {
        entry.depth() == 0
            || !(entry.file_name().as_encoded_bytes().starts_with(b".") || entry.file_name() == "__MACOSX")
    };
    let mut entries = WalkDir::new(root).follow_links(true).sort_by_file_name().into_iter().filter_entry(visible);
    let mut found = Vec::new();
    while let Some(entry) = entries.next() {
        match entry {
            Ok(entry) if entry.file_type().is_file() => found.push(Ok(entry.into_path())),
            Ok(entry) if entry.file_type().is_dir() && Manifest::is_in(entry.path()) => {
                found.push(Ok(entry.into_path()));
                entries.skip_current_dir();
            }
            Ok(_) => {}
            // A link back to a folder above leads only to files that are found anyway.
            Err(error) if error.loop_ancestor().is_some() => {}
            Err(error) => {
                let path = error.path().unwrap_or(root).to_owned();
                found.extend(error.into_io_error().map(|cause| Err((path.clone(), Error::Read { path, cause }))));
            }
        }
    }
    found
}

fn folder_name(folder: &Path) -> String {
    let folder = if folder.as_os_str().is_empty() { Path::new(".") } else { folder };
    let name =
        folder.file_name().map(PathBuf::from).or_else(|| folder.canonicalize().ok()?.file_name().map(PathBuf::from));
    name.map_or_else(|| "localhost".into(), |name| name.to_string_lossy().into())
}

/// The host that a file given by itself belongs to.
pub fn host_of_loose_file(path: &Path) -> String {
    folder_name(path.parent().unwrap_or(path))
}

pub(super) fn find(input: &Input) -> Result<Vec<Found>, Error> {
    let is_folder = input.path.metadata().map_err(Error::reading(&input.path))?.is_dir();
    let sort = |listed: Result<PathBuf, (PathBuf, Error)>| match listed {
        Ok(path) if path.is_dir() => (path, Sorted::Profile),
        Ok(path) => (path.clone(), sort_file(&path, !is_folder)),
        Err((path, error)) => (path, Sorted::Unusable(format!("{error}."))),
    };
    let files: Vec<(PathBuf, Sorted)> = visible_files(&input.path).into_par_iter().map(sort).collect();
    let mut root = if is_folder { input.path.clone() } else { input.path.parent().unwrap_or(Path::new("")).to_owned() };
    let folders_below = |root: &Path, path: &Path| -> Vec<String> {
        let relative = path.parent().and_then(|parent| parent.strip_prefix(root).ok()).unwrap_or(Path::new(""));
        relative.iter().map(|name| name.to_string_lossy().into()).collect()
    };
    // A folder that only wraps other folders, as archives and `hosts/` do, is not a host.
    while input.host.is_none() {
        let mut below = files
            .iter()
            .filter(|(_, sorted)| !matches!(sorted, Sorted::Other))
            .map(|(path, _)| folders_below(&root, path));
        match below.next() {
            Some(first) if first.len() > 1 && below.all(|other| other.len() > 1 && other[0] == first[0]) => {
                root.push(&first[0])
            }
            _ => break,
        }
    }
    let place = |(path, sorted): (PathBuf, Sorted)| {
        let mut folders = folders_below(&root, &path);
        let loose = input.host.is_none() && folders.is_empty();
        let host = input.host.clone().unwrap_or_else(|| if loose { folder_name(&root) } else { folders.remove(0) });
        Found { host, worker: folders.join("/"), loose, path, sorted }
    };
    Ok(files.into_iter().map(place).collect())
}
