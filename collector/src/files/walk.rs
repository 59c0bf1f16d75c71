//! Walks the inputs, and gives each file its host and worker.

use std::path::{Path, PathBuf};

use fleetprof_common::{
    Error,
    content::{self, Format},
    phrase,
};
use rayon::prelude::*;

use super::{Input, LISTED_PATHS, TraceFile, copies, listing, own_output};

/// Linux's `ELOOP`, for which the standard library has no stable name.
const TOO_MANY_LINKS: i32 = 40;

/// A file or a session folder under one input.
pub(super) struct Entry {
    /// The index of its input.
    pub(super) input: usize,
    pub(super) path: PathBuf,
    pub(super) sorted: Sorted,
}

impl Entry {
    /// Whether it holds steps as a framework wrote them.
    pub(super) fn holds_raw_steps(&self) -> bool {
        matches!(&self.sorted, Sorted::Trace(file) if file.format == Format::RunMetadata || file.format.is_whole_trace())
    }
}

/// An entry that is to be read, and whose it is.
pub(super) struct Found {
    pub(super) input: usize,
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

/// The file's name in lower case, without separators or the extension of its compression.
pub(super) fn plain_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy().to_lowercase().replace(['_', '-'], "");
    name.trim_end_matches(".gz").trim_end_matches(".zst").into()
}

/// Whether the file's name says that it is a trace.
pub(super) fn promises_trace(path: &Path) -> bool {
    let name = plain_name(path);
    let is_tensorflows = (name.ends_with(".pb") || name.ends_with(".pbtxt") || !name.contains('.'))
        && ["runmeta", "graph", "oplog", "tfproflog", "profile"].iter().any(|word| name.starts_with(word));
    is_tensorflows
        || name.ends_with(".xplane.pb")
        || name.ends_with("trace.json")
        || (name.starts_with("rank") && name.ends_with(".json"))
}

/// A file of no known format is a loss if the user `named` it or its name promises a trace.
pub(crate) fn sort_file(path: &Path, named: bool) -> Sorted {
    let stem = plain_name(path);
    if !named && (is_viewers_copy(path) || stem.ends_with(".hloproto.pb") || stem.contains(".opstats")) {
        return Sorted::Other;
    }
    let problem = match content::detect(path) {
        Ok(Some(Format::Profile)) => return Sorted::Profile,
        Ok(Some(format)) => return Sorted::Trace(TraceFile::new(path, format)),
        Ok(None) if !named && !promises_trace(path) => return Sorted::Other,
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

/// Every file that is to be read. `notes` gets a sentence for each kind of thing that is skipped.
pub(super) fn find(inputs: &[Input], notes: &mut Vec<String>) -> Result<Vec<Found>, Error> {
    let mut entries = Vec::new();
    for (index, input) in inputs.iter().enumerate() {
        let mut own = entries_of(input, index, notes)?;
        own_output::remove(&mut own, inputs, notes);
        entries.append(&mut own);
    }
    let mut by_input: Vec<Vec<Entry>> = inputs.iter().map(|_| Vec::new()).collect();
    copies::remove(entries, inputs, notes).into_iter().for_each(|entry| by_input[entry.input].push(entry));
    Ok(inputs.iter().zip(by_input).flat_map(|(input, entries)| place(input, entries)).collect())
}

fn entries_of(input: &Input, index: usize, notes: &mut Vec<String>) -> Result<Vec<Entry>, Error> {
    let is_folder = input.path.metadata().map_err(Error::reading(&input.path))?.is_dir();
    let listing = listing::list(&input.path);
    if !listing.skipped_links.is_empty() {
        let links = phrase::list(listing.skipped_links.iter().map(|link| link.display()), LISTED_PATHS);
        notes.push(format!("Skipped links back to folders of the input, so that each trace counts once: {links}."));
    }
    let sort = |listed: Result<PathBuf, (PathBuf, Error)>| {
        let (sorted, path) = match listed {
            Ok(path) if path.is_dir() => (Sorted::Profile, path),
            Ok(path) => (sort_file(&path, !is_folder), path),
            Err((path, _)) if is_harmless_broken_link(&path) => (Sorted::Other, path),
            Err((path, error)) => (Sorted::Unusable(format!("{error}.")), path),
        };
        Entry { input: index, path, sorted }
    };
    Ok(listing.paths.into_par_iter().map(sort).collect())
}

/// A link that goes round in a circle, or a `latest` link whose target is gone, loses no trace. Any other broken link
/// may stand for a host whose disk is not mounted, and is a loss.
fn is_harmless_broken_link(path: &Path) -> bool {
    let Err(error) = path.metadata() else { return false };
    let is_loop = error.raw_os_error() == Some(TOO_MANY_LINKS);
    path.is_symlink() && (is_loop || plain_name(path).starts_with("latest"))
}

/// Gives the entries of one input their hosts and workers.
fn place(input: &Input, entries: Vec<Entry>) -> Vec<Found> {
    let mut root =
        if input.path.is_dir() { input.path.clone() } else { input.path.parent().unwrap_or(Path::new("")).to_owned() };
    let folders_below = |root: &Path, path: &Path| -> Vec<String> {
        let relative = path.parent().and_then(|parent| parent.strip_prefix(root).ok()).unwrap_or(Path::new(""));
        relative.iter().map(|name| name.to_string_lossy().into()).collect()
    };
    // A folder that only wraps other folders, as archives and `hosts/` do, is not a host.
    while input.host.is_none() {
        let traces = entries.iter().filter(|entry| !matches!(entry.sorted, Sorted::Other));
        let mut below = traces.map(|entry| folders_below(&root, &entry.path));
        match below.next() {
            Some(first) if first.len() > 1 && below.all(|other| other.len() > 1 && other[0] == first[0]) => {
                root.push(&first[0])
            }
            _ => break,
        }
    }
    let place = |Entry { input: index, path, sorted }| {
        let mut folders = folders_below(&root, &path);
        let loose = input.host.is_none() && folders.is_empty();
        let host = input.host.clone().unwrap_or_else(|| if loose { folder_name(&root) } else { folders.remove(0) });
        Found { input: index, host, worker: folders.join("/"), loose, path, sorted }
    };
    entries.into_iter().map(place).collect()
}
