//! Picks up trace files as a job writes them.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use fleetprof_common::caveat::{FileCaveat, SessionCaveat};
use fleetprof_files::content::Format;
use serde::{Deserialize, Serialize};

use super::{Capture, Report, Tracer, Unavailable};
use crate::{
    files::{Reading, ShownPaths, Sorted, TraceFile, read_file, read_whole_trace, sort_file, stem, visible_files},
    tensorflow::Reader,
};

const POLL: Duration = Duration::from_millis(100);

/// A file's path, size and time of change. A file that is written again is a new file.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Version {
    path: String,
    bytes: u64,
    changed_s: i64,
    changed_ns: i64,
}

fn version_of(path: &Path) -> Option<Version> {
    let metadata = path.metadata().ok().filter(fs::Metadata::is_file)?;
    Some(Version {
        path: path.to_string_lossy().into(),
        bytes: metadata.len(),
        changed_s: metadata.mtime(),
        changed_ns: metadata.mtime_nsec(),
    })
}

pub struct FolderTracer {
    folder: Option<PathBuf>,
    /// Lists the step files that some session has had. It outlives the agent.
    ledger: PathBuf,
}

impl FolderTracer {
    pub fn new(folder: Option<PathBuf>, ledger: PathBuf) -> Self {
        Self { folder: folder.map(|folder| std::path::absolute(&folder).unwrap_or(folder)), ledger }
    }

    fn folder(&self) -> Result<&Path, Unavailable> {
        self.folder.as_deref().ok_or_else(|| Unavailable::Disabled("no folder is watched: see --watch".into()))
    }
}

impl Tracer for FolderTracer {
    fn name(&self) -> &'static str {
        "folder"
    }

    fn is_exclusive(&self) -> bool {
        true
    }

    /// A folder that is not there yet is no fault, as the job may make it.
    fn check(&self) -> Result<(), Unavailable> {
        let folder = self.folder()?;
        match fs::read_dir(folder) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(Unavailable::Failed(format!("{} cannot be listed: {error}", folder.display())))
            }
            _ => Ok(()),
        }
    }

    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable> {
        self.check()?;
        let folder = self.folder()?;
        let had = fs::read(&self.ledger).ok().and_then(|json| serde_json::from_slice(&json).ok()).unwrap_or_default();
        let mut watch =
            Watch { folder, capture, had, sorted: BTreeMap::new(), workers: BTreeMap::new(), buffer: Vec::new() };
        if !capture.arm(self.name()) {
            return Ok(Report::default());
        }
        let mut ended = false;
        loop {
            watch.scan(ended);
            if watch.has_enough_steps() {
                capture.end();
                break;
            }
            if ended {
                break;
            }
            ended = capture.sleep(POLL);
        }
        let found = watch.finish();
        // Steps that nobody waited for were not stored, so the next session may have them.
        if !capture.linger(Duration::ZERO) {
            watch.had.retain(|version| version_of(Path::new(&version.path)).as_ref() == Some(version));
            let draft = self.ledger.with_extension("partial");
            let json = serde_json::to_vec(&watch.had).unwrap_or_default();
            (fs::write(&draft, json).and_then(|()| fs::rename(&draft, &self.ledger))).map_err(|error| {
                Unavailable::Failed(format!("{} cannot be written: {error}", self.ledger.display()))
            })?;
        }
        let idle_reasons = if found { Vec::new() } else { vec![idle_reason(folder).into()] };
        Ok(Report { idle_reasons, ..Report::default() })
    }
}

fn idle_reason(path: &Path) -> SessionCaveat {
    let folder = path.display().to_string();
    if path.exists() {
        SessionCaveat::WatchedFolderHasNothingNew { folder }
    } else {
        SessionCaveat::WatchedFolderMissing { folder }
    }
}

/// One session's view of the folder.
struct Watch<'a> {
    folder: &'a Path,
    capture: &'a Capture,
    had: BTreeSet<Version>,
    /// Every file seen in this session that no earlier one had.
    sorted: BTreeMap<PathBuf, Seen>,
    /// By subfolder.
    workers: BTreeMap<PathBuf, Worker>,
    buffer: Vec<u8>,
}

struct Seen {
    version: Version,
    /// Some until it has been tried.
    waiting: Option<TraceFile>,
    /// Why it could not be read. It may be only half written, so this is a loss only if it still holds at the end.
    problem: Option<FileCaveat>,
}

#[derive(Default)]
struct Worker {
    reader: Reader,
    steps: u64,
}

impl Watch<'_> {
    fn worker_name(&self, subfolder: &Path) -> String {
        let relative = subfolder.strip_prefix(self.folder).unwrap_or(subfolder);
        if relative.as_os_str().is_empty() { "files".into() } else { relative.to_string_lossy().into() }
    }

    fn has_enough_steps(&self) -> bool {
        self.capture.plan.steps.is_some_and(|wanted| {
            !self.workers.is_empty() && self.workers.values().all(|worker| worker.steps >= wanted)
        })
    }

    fn scan(&mut self, is_last: bool) {
        let mut changed = BTreeSet::new();
        for path in visible_files(self.folder) {
            let Some(version) = version_of(&path).filter(|version| !self.had.contains(version)) else { continue };
            if self.sorted.get(&path).is_none_or(|seen| seen.version != version) {
                let (waiting, problem) = match sort_file(&path, false, &ShownPaths::default()) {
                    Sorted::Trace(file) => (Some(file), None),
                    Sorted::Unusable(problem) => (None, Some(problem)),
                    Sorted::Profile | Sorted::Other => (None, None),
                };
                changed.insert(path.clone());
                self.sorted.insert(path, Seen { version, waiting, problem });
            }
        }
        let plan = &self.capture.plan;
        let mut waiting: Vec<TraceFile> = self.sorted.values().filter_map(|seen| seen.waiting.clone()).collect();
        waiting.retain(|file| {
            file.format != Format::RunMetadata
                || file.number.zip(plan.start_step).is_none_or(|(step, first)| step >= first)
        });
        waiting.sort();
        // A whole trace that is half written would be salvaged, so it must first stop growing.
        for file in waiting
            .extract_if(.., |file| file.format.is_whole_trace())
            .filter(|file| is_last || !changed.contains(&file.path))
        {
            let place = file.path.with_file_name(stem(&file.path));
            let (name, Some(seen)) = (self.worker_name(&place), self.sorted.get_mut(&file.path)) else { continue };
            seen.waiting = None;
            if !self.workers.contains_key(&place) {
                let sink = &mut |record| self.capture.send_when_there_is_room(&name, record);
                let reading = Reading { most_steps: plan.steps, copies_xspaces: true, ..Reading::default() };
                read_whole_trace(&file, &ShownPaths::default(), &reading, sink);
                self.had.insert(seen.version.clone());
                self.workers.insert(place, Worker { steps: u64::MAX, ..Worker::default() });
            }
        }
        // A graph is sent only for a worker that has a step to go with it.
        for file in waiting.iter().filter(|file| file.format == Format::RunMetadata) {
            self.workers.entry(file.path.parent().unwrap_or(self.folder).into()).or_default();
        }
        for file in &waiting {
            let home = file.path.parent().unwrap_or(self.folder);
            let is_step = file.format == Format::RunMetadata;
            let subfolders = self
                .workers
                .keys()
                .filter(|subfolder| if is_step { *subfolder == home } else { subfolder.starts_with(home) });
            for subfolder in subfolders.cloned().collect::<Vec<_>>() {
                self.send(file, &subfolder);
            }
        }
    }

    fn send(&mut self, file: &TraceFile, subfolder: &Path) {
        let (name, capture, is_step) = (self.worker_name(subfolder), self.capture, file.format == Format::RunMetadata);
        let (Some(worker), Some(seen)) = (self.workers.get_mut(subfolder), self.sorted.get_mut(&file.path)) else {
            return;
        };
        if is_step && capture.plan.steps.is_some_and(|wanted| worker.steps >= wanted) {
            return;
        }
        // The file stays where it is, so waiting for the spool loses nothing.
        let mut pause = Duration::ZERO;
        loop {
            if capture.linger(pause) {
                return;
            }
            if capture.outlet.has_room() {
                break;
            }
            pause = Duration::from_millis(10);
        }
        seen.waiting = None;
        let sink = &mut |record| capture.outlet.send(&name, record);
        match read_file(file, &ShownPaths::default(), &mut worker.reader, &mut self.buffer, sink) {
            Ok(()) if is_step => {
                worker.steps += 1;
                self.had.insert(seen.version.clone());
            }
            Ok(()) => {}
            Err(loss) => seen.problem = Some(loss),
        }
    }

    /// Reports the files that stayed unreadable, and tells whether there was any step file.
    fn finish(&mut self) -> bool {
        for (path, seen) in &self.sorted {
            if let Some(problem) = seen.problem.clone().filter(|_| version_of(path).as_ref() == Some(&seen.version)) {
                let worker = self.workers.entry(path.parent().unwrap_or(self.folder).into()).or_default();
                worker.reader.recorder.lose(problem, 0);
                self.had.insert(seen.version.clone());
            }
        }
        let workers = std::mem::take(&mut self.workers);
        let found = !workers.is_empty();
        for (subfolder, mut worker) in workers {
            worker.reader.recorder.flush(&mut |record| self.capture.outlet.send(&self.worker_name(&subfolder), record));
        }
        found
    }
}
