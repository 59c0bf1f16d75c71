//! Offline input: finds the traces in files, folders and archives, and says whose they are.

mod archive;
mod copies;
mod graph_mode;
mod input;
mod listing;
mod names;
mod origin;
mod own_output;
mod place;
mod same_bytes;
mod sort;
mod walk;
mod whole;

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use fleetprof_common::{Feed, caveat::FileCaveat};
use fleetprof_files::Error;
pub use graph_mode::UnusableFile;
use graph_mode::WorkerFolders;
pub(crate) use graph_mode::read_file;
pub use input::{Input, ShownPaths};
pub(crate) use listing::visible_files;
pub(crate) use names::stem;
pub use origin::{FolderName, Origin};
use place::Place;
pub use place::host_of_loose_file;
pub(crate) use sort::{Sorted, TraceFile, sort_file};
pub(crate) use whole::{Reading, read_whole_trace};

pub struct Options<'a> {
    /// Groups the traces that name only a rank.
    pub ranks_per_host: Option<u32>,
    /// Archives are unpacked under this path, which must not exist yet. The caller removes it after the feeds are read.
    pub scratch: &'a Path,
    /// Whether a feed also sends the untouched bytes of its XSpace.
    pub copies_xspaces: bool,
    /// Whether the ProfileProto in a file is fleetprof's, and not tfprof's.
    pub is_own_profile: &'a dyn Fn(&Path) -> bool,
}

/// All that the inputs hold.
#[derive(Default)]
pub struct Collected {
    pub traces: Vec<WholeTrace>,
    /// A feed for each worker of TensorFlow's graph mode.
    pub graph_mode: Vec<Feed>,
    pub profiles: Vec<SavedProfile>,
    pub unusable: Vec<UnusableFile>,
    /// Losses that belong to no host.
    pub stray_losses: Vec<FileCaveat>,
    /// What was passed over, and loses nothing.
    pub notes: Vec<FileCaveat>,
    pub shown: ShownPaths,
}

/// A Kineto trace or an XSpace. Its feed's host and worker hold only until the file has been read.
pub struct WholeTrace {
    pub feed: Feed,
    pub origin: Origin,
}

/// A session folder or a ProfileProto.
pub struct SavedProfile {
    pub path: PathBuf,
    /// The host that its place gives it.
    pub host: String,
    pub host_source: HostSource,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum HostSource {
    /// `HOST=PATH`.
    Given,
    /// A subfolder of an input.
    Subfolder,
    /// The folder that the file was given in.
    Guess,
}

/// Reads only the start of each trace file; the feeds read the rest. A path that does not exist is an error.
pub fn collect(inputs: &[Input], options: &Options) -> Result<Collected, Error> {
    let mut collected = Collected::default();
    let unpacked = archive::unpack_all(inputs, options.scratch)?;
    collected.shown = unpacked.shown;
    let by_input =
        walk::entries_by_input(&unpacked.inputs, options.is_own_profile, &collected.shown, &mut collected.notes)?;

    let mut worker_folders = WorkerFolders::default();
    let reading = Reading { copies_xspaces: options.copies_xspaces, ..Reading::default() };
    let mut other_files = Vec::new();
    let mut seen = BTreeSet::new();
    for (input, entries) in unpacked.inputs.iter().zip(by_input) {
        let is_folder = input.path.is_dir();
        for (place, entry) in Place::of_each(input, &entries).into_iter().zip(entries) {
            let real_path = entry.path.canonicalize().unwrap_or_else(|_| entry.path.clone());
            if !seen.insert((place.host(), place.worker_folders().to_vec(), real_path)) {
                continue;
            }
            match entry.sorted {
                Sorted::Other => other_files.push(entry.path),
                Sorted::Profile => collected.add_profile(entry.path, &place),
                Sorted::Trace(file) if file.format.is_whole_trace() => collected.add_trace(
                    file,
                    place,
                    is_folder.then_some(entry.input),
                    options.ranks_per_host,
                    reading.clone(),
                ),
                Sorted::Trace(file) => worker_folders.at(&place).files.push(file),
                Sorted::Unusable(loss) => worker_folders.at(&place).losses.push(loss),
            }
        }
    }
    (collected.graph_mode, collected.unusable) = worker_folders.into_feeds(&collected.shown);
    collected.note_other_files(other_files);
    unpacked.outside_links.iter().for_each(|link| collected.add_outside_link(link));
    Ok(collected)
}

impl Collected {
    fn add_trace(
        &mut self,
        file: TraceFile,
        place: Place,
        folder_input: Option<usize>,
        ranks_per_host: Option<u32>,
        reading: Reading,
    ) {
        let host = place.host();
        let path = self.shown.of(&file.path);
        let origin = Origin { path, format: file.format, folder_input, place, stem: stem(&file.path), ranks_per_host };
        let shown = self.shown.clone();
        let feed = Feed {
            host,
            worker: origin.worker(),
            read: Box::new(move |sink| read_whole_trace(&file, &shown, &reading, sink)),
        };
        self.traces.push(WholeTrace { feed, origin });
    }

    fn add_profile(&mut self, path: PathBuf, place: &Place) {
        let host_source = match place.given_host {
            Some(_) => HostSource::Given,
            None if place.host_is_guess() => HostSource::Guess,
            None => HostSource::Subfolder,
        };
        self.profiles.push(SavedProfile { path, host: place.host(), host_source });
    }

    fn note_other_files(&mut self, paths: Vec<PathBuf>) {
        let (archives, others): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|path| archive::archive_stem(path).is_some());
        if !others.is_empty() {
            self.notes.push(FileCaveat::OtherFilesSkipped { paths: self.shown.of_each(&others) });
        }
        if !archives.is_empty() {
            self.notes.push(FileCaveat::InnerArchivesSkipped { paths: self.shown.of_each(&archives) });
        }
    }

    fn add_outside_link(&mut self, path: &Path) {
        let link = path.display().to_string();
        if names::promises_trace(path) {
            self.stray_losses.push(FileCaveat::TraceOutsideArchive { link });
        } else {
            self.notes.push(FileCaveat::LinkOutsideArchive { link });
        }
    }
}
