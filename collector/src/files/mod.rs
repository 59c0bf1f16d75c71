//! Offline input: finds the traces in files and folders, and says whose they are.

mod archive;
mod copies;
mod listing;
mod own_output;
mod reader;
mod same_bytes;
mod walk;
pub(crate) mod whole;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::{Path, PathBuf},
    sync::Arc,
};

pub use archive::collect_with_archives;
use fleetprof_common::{Error, Feed, Host, Profile, Summary, content::Format, phrase};
pub(crate) use listing::visible_files;
pub(crate) use reader::{TraceFile, read_file};
use walk::Found;
pub use walk::host_of_loose_file;
pub(crate) use walk::{Sorted, sort_file};

use whole::{HostRule, WholeTrace};

use crate::{stored, tensorflow::Reader};

/// A note names this many paths, and counts the rest.
const LISTED_PATHS: usize = 5;

/// One argument of `merge`.
#[derive(Debug, Clone)]
pub struct Input {
    pub host: Option<String>,
    pub path: PathBuf,
}

impl Input {
    /// Reads `PATH` or `HOST=PATH`. A path that exists is a path, even if it holds `=`.
    pub fn parse(argument: &Path) -> Self {
        match argument.to_str().and_then(|text| text.split_once('=')) {
            Some((host, path)) if !host.is_empty() && !host.contains('/') && !argument.exists() => {
                Self { host: Some(host.into()), path: path.into() }
            }
            _ => Self { host: None, path: argument.into() },
        }
    }
}

/// All that a merge needs.
#[derive(Default)]
pub struct Collected {
    pub summary: Summary,
    pub feeds: Vec<Feed>,
    /// Sentences on what was passed over, and loses nothing.
    pub notes: Vec<String>,
    /// Sentences on unusable files that belong to no host with other input.
    pub stray_losses: Vec<String>,
}

/// The files of one worker, and the sentences on those of its files that cannot be used.
#[derive(Default)]
struct Group {
    files: Vec<TraceFile>,
    losses: Vec<String>,
    /// Whether its host's name was only a guess from a folder that the user did not call a host.
    loose: bool,
}

/// Reads only the start of each trace file; the feeds read the rest. A path that does not exist is an error.
/// `ranks_per_host` groups the traces that name only a rank.
pub fn collect(inputs: &[Input], ranks_per_host: Option<u32>) -> Result<Collected, Error> {
    let mut collected = Collected::default();
    let (mut groups, mut profiles) = (BTreeMap::<(String, String), Group>::new(), Vec::new());
    let (mut passed_over, mut seen) = (Vec::new(), BTreeSet::new());
    for Found { input, host, worker, loose, path, sorted } in walk::find(inputs, &mut collected.notes)? {
        let input = &inputs[input];
        let real_path = path.canonicalize().unwrap_or_else(|_| path.clone());
        if !seen.insert((host.clone(), worker.clone(), real_path)) {
            continue;
        }
        match sorted {
            Sorted::Other => passed_over.push(path),
            Sorted::Profile => {
                profiles.push((input.host.clone().or((!loose).then(|| host.clone())), input.host.is_some(), host, path))
            }
            Sorted::Trace(TraceFile { format, .. }) if format.is_whole_trace() => {
                let rule = if input.host.is_some() {
                    HostRule::Given
                } else if loose {
                    HostRule::Rank(ranks_per_host)
                } else {
                    HostRule::Folder
                };
                let worker = Path::new(&worker).join(whole::stem(&path)).to_string_lossy().into();
                let trace = WholeTrace { path, format, host: rule };
                collected.feeds.push(Feed { host, worker, read: Box::new(move |sink| _ = trace.read(None, sink)) });
            }
            Sorted::Trace(file) => {
                groups.entry((host, worker)).or_insert_with(|| Group { loose, ..Group::default() }).files.push(file)
            }
            Sorted::Unusable(loss) => {
                groups.entry((host, worker)).or_insert_with(|| Group { loose, ..Group::default() }).losses.push(loss)
            }
        }
    }
    collected.notes.extend(notes_on_other_files(passed_over));
    share_loose_graphs(&mut groups);

    let mut hosts = BTreeMap::<String, Host>::new();
    let mut replayed = stored::Replayed::default();
    // A session folder holds more than a profile.pb made from it, so it is the one to keep.
    profiles.sort_by_key(|(.., path)| !path.is_dir());
    for (name, forced, folder_host, path) in profiles {
        let added = Profile::open(&path).and_then(|profile| {
            let name = name.filter(|_| forced || !profile.names_its_hosts());
            add_profile(&mut collected, &mut hosts, &mut replayed, profile, name, &path)
        });
        if let Err(error) = added {
            groups
                .entry((folder_host, String::new()))
                .or_insert_with(|| Group { loose: !forced, ..Group::default() })
                .losses
                .push(format!("{error}."));
        }
    }
    for ((host, worker), group) in groups {
        if group.loose && group.files.is_empty() && !hosts.contains_key(&host) {
            collected.stray_losses.extend(group.losses);
        } else if group.files.is_empty() {
            hosts
                .entry(host.clone())
                .or_insert_with(|| Host { name: host, ..Host::default() })
                .losses
                .extend(group.losses);
        } else {
            let worker = if worker.is_empty() { host.clone() } else { worker };
            collected.feeds.push(Feed { host, worker, read: Box::new(move |sink| read_group(group, sink)) });
        }
    }
    let mut names = BTreeMap::new();
    for feed in collected.feeds.iter_mut().filter(|feed| !feed.worker.is_empty()) {
        let copies =
            names.entry((feed.host.clone(), feed.worker.clone())).and_modify(|copies| *copies += 1).or_insert(1);
        if *copies > 1 {
            feed.worker = format!("{}#{copies}", feed.worker);
        }
    }
    collected.summary.hosts = hosts.into_values().collect();
    collected.summary.caveats.extend(collected.stray_losses.iter().cloned());
    Ok(collected)
}

fn notes_on_other_files(mut paths: Vec<PathBuf>) -> Vec<String> {
    let archives: Vec<PathBuf> = paths.extract_if(.., |path| archive::archive_stem(path).is_some()).collect();
    let listed = |paths: &[PathBuf]| phrase::list(paths.iter().map(|path| path.display()), LISTED_PATHS);
    let mut notes = Vec::new();
    if !paths.is_empty() {
        let files = phrase::count(paths.len(), "file");
        notes.push(format!("Passed over {files} of no trace format: {}.", listed(&paths)));
    }
    if !archives.is_empty() {
        let count = phrase::count(archives.len(), "archive");
        notes.push(format!(
            "Passed over {count}: {}. An archive is opened only if it is an input itself.",
            listed(&archives)
        ));
    }
    notes
}

/// A graph or op log that lies beside the hosts' folders is meant for them all. Their own files come first.
fn share_loose_graphs(groups: &mut BTreeMap<(String, String), Group>) {
    let has_runs = |group: &Group| group.files.iter().any(|file| file.format == Format::RunMetadata);
    if groups.values().any(has_runs) {
        let is_shared = |group: &Group| group.loose && !has_runs(group) && group.losses.is_empty();
        let shared: Vec<TraceFile> =
            groups.extract_if(.., |_, group| is_shared(group)).flat_map(|(_, group)| group.files).collect();
        for group in groups.values_mut().filter(|group| has_runs(group)) {
            group.files.extend(shared.iter().cloned().map(TraceFile::shared));
        }
    }
}

fn read_group(Group { mut files, losses, .. }: Group, sink: fleetprof_common::Sink) {
    let (mut reader, mut buffer) = (Reader::default(), Vec::new());
    losses.into_iter().for_each(|loss| reader.recorder.lose(loss, 0));
    files.sort();
    for file in files {
        if let Err(error) = read_file(&file, &mut reader, &mut buffer, sink) {
            reader.recorder.lose(format!("{error}."), 0);
        }
    }
    reader.recorder.flush(sink);
}

/// `name` replaces the host's name in a profile of one host.
fn add_profile(
    collected: &mut Collected,
    hosts: &mut BTreeMap<String, Host>,
    replayed: &mut stored::Replayed,
    profile: Profile,
    name: Option<String>,
    path: &Path,
) -> Result<(), Error> {
    let several = profile.summary.hosts.len() > 1;
    if name.is_some() && several {
        collected.notes.push(format!("{} holds several hosts, which keep their own names.", path.display()));
    }
    let rename = |own: &str| name.clone().filter(|_| !several).unwrap_or_else(|| own.into());
    collected.feeds.extend(stored::counter_feeds(&profile, rename)?);
    collected.summary.caveats.extend(profile.summary.caveats.iter().cloned());
    collected.summary.join_shares(&profile.summary);
    stored::join_hang(&mut collected.summary, &profile.summary, rename);
    for host in &profile.summary.hosts {
        let facts = Host { name: rename(&host.name), ..stored::host_facts(host) };
        let known = hosts.entry(facts.name.clone()).or_insert_with(|| facts.clone());
        let new_losses: Vec<String> = facts.losses.into_iter().filter(|loss| !known.losses.contains(loss)).collect();
        known.losses.extend(new_losses);
    }
    let profile = Arc::new(profile);
    for worker in 0..profile.workers.len() {
        let host = rename(&profile.host_of(worker).name);
        if replayed.add(&host, &profile, worker) {
            collected.feeds.push(stored::worker_feed(profile.clone(), worker, host));
        } else {
            collected
                .notes
                .push(format!("{} repeats a worker of {host} from another input; it counts once.", path.display()));
        }
    }
    Ok(())
}
