//! An opened profile: its small tables in memory, and its events on demand.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use fleetprof_proto::v1::{Frame, NodeDefinition, SpanColumns};

use crate::{
    Error, Host, Result, Spans, Summary, WorkerInfo, device,
    limits::{MAX_DURATION_NS, MAX_INSTANT_NS},
    record, store,
};

#[derive(Debug, Default)]
pub struct Profile {
    pub summary: Summary,
    /// In the summary's order. A worker's index is its place here.
    pub workers: Vec<Worker>,
    /// The stack frames that node definitions name.
    pub frames: Vec<Frame>,
    pub(crate) path: PathBuf,
    /// The one host's name was taken from the file's path.
    pub(crate) host_guessed: bool,
    /// None for a lone `profile.pb`.
    pub(crate) manifest: Option<store::Manifest>,
}

#[derive(Debug, Default)]
pub struct Worker {
    /// Its host's index in the summary, and its own among that host's workers.
    pub host: usize,
    pub(crate) place: usize,
    pub nodes: Vec<Node>,
    pub steps: Vec<Step>,
    /// Id 0 is the empty string.
    pub strings: Vec<String>,
    pub(crate) events: Vec<Events>,
    pub(crate) xspace: Option<store::StoredFile>,
}

#[derive(Debug, Clone)]
pub struct Node {
    /// Shared by all workers that define it alike.
    pub definition: Arc<NodeDefinition>,
    /// The string id of the first CPU or GPU that it ran on, or 0.
    pub device: u32,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Step {
    /// The number that all workers share.
    pub number: i64,
    /// The number that this worker gave it.
    pub local_number: i64,
    pub from_job: bool,
    /// The reach of the spans that ran on its own task, by the host's clock. Both are 0 if none has a time.
    pub start_ns: i64,
    pub end_ns: i64,
    pub events: u64,
}

/// One sample of a host's or a GPU's counter.
#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub struct Counter {
    pub host: String,
    pub device: String,
    pub name: String,
    pub time_ns: i64,
    pub value: f64,
}

#[derive(Debug)]
pub(crate) enum Events {
    File(store::StoredFile),
    Packed(SpanColumns),
}

impl Profile {
    /// Opens a session folder or a saved `ProfileProto`, ours or tfprof's.
    pub fn open(path: &Path) -> Result<Self> {
        let mut profile = if path.is_dir() { store::open_folder(path) } else { store::open_profile_pb(path) }?;
        profile.bound_times();
        Ok(profile)
    }

    /// What [`Self::scan`] does for events. Only a forged file is outside the limits here.
    fn bound_times(&mut self) {
        let bound = |ns: i64| ns.clamp(0, MAX_INSTANT_NS + MAX_DURATION_NS);
        for host in &mut self.summary.hosts {
            host.clock_offset_ns = host.clock_offset_ns.clamp(-MAX_INSTANT_NS, MAX_INSTANT_NS);
            host.clock_error_ns = host.clock_error_ns.map(bound);
        }
        for step in self.workers.iter_mut().flat_map(|worker| &mut worker.steps) {
            (step.start_ns, step.end_ns) = (bound(step.start_ns), bound(step.end_ns));
        }
    }

    /// Whether it came from a session folder, which holds more than a `profile.pb` does.
    pub fn is_folder(&self) -> bool {
        self.manifest.is_some()
    }

    /// False for a profile that tfprof saved, which knows nothing of hosts.
    pub fn names_its_hosts(&self) -> bool {
        !self.host_guessed
    }

    pub fn host_of(&self, worker: usize) -> &Host {
        &self.summary.hosts[self.workers[worker].host]
    }

    pub fn info(&self, worker: usize) -> &WorkerInfo {
        &self.host_of(worker).workers[self.workers[worker].place]
    }

    /// By string id: the clock offset of the host where a device of that name lives.
    /// A worker also records ops of other tasks, and those carry their own host's clock.
    pub fn clock_offsets(&self, worker: usize) -> Vec<i64> {
        let offset = |text: &String| {
            let home =
                device::task(text).and_then(|task| self.summary.hosts.iter().find(|host| host.tasks.contains(&task)));
            home.unwrap_or(self.host_of(worker)).clock_offset_ns
        };
        self.workers[worker].strings.iter().map(offset).collect()
    }

    /// What sets a worker's devices apart from those of its replicas, as in the keys of `profile.pb`.
    pub fn key_prefix(&self, worker: usize) -> String {
        match self.host_of(worker) {
            host if host.workers.len() == 1 => format!("{}{}", store::HOST_PREFIX, host.name),
            host => format!("{}{}/worker:{:05}", store::HOST_PREFIX, host.name, self.workers[worker].place),
        }
    }

    /// Keeps only the listed workers, each with the nodes that are marked, their hosts, and the other `hosts`.
    pub fn narrow(&mut self, hosts: &[usize], workers: Vec<(usize, Vec<bool>)>) {
        let mut kept: Vec<(bool, Host)> =
            std::mem::take(&mut self.summary.hosts).into_iter().map(|host| (false, host)).collect();
        hosts.iter().for_each(|&host| kept[host].0 = true);
        let infos: Vec<_> = kept.iter_mut().map(|(_, host)| std::mem::take(&mut host.workers)).collect();
        let (mut all, blank) = (std::mem::take(&mut self.workers), Arc::<NodeDefinition>::default());
        for (index, nodes) in workers {
            let mut worker = std::mem::take(&mut all[index]);
            worker
                .nodes
                .iter_mut()
                .zip(nodes)
                .filter(|(_, keep)| !keep)
                .for_each(|(node, _)| node.definition = blank.clone());
            let (is_kept, host) = &mut kept[worker.host];
            host.workers.push(infos[worker.host][worker.place].clone());
            (*is_kept, worker.place) = (true, host.workers.len() - 1);
            self.workers.push(worker);
        }
        let places: Vec<usize> = kept
            .iter()
            .scan(0, |next, (is_kept, _)| Some(std::mem::replace(next, *next + usize::from(*is_kept))))
            .collect();
        self.workers.iter_mut().for_each(|worker| worker.host = places[worker.host]);
        self.summary.hosts = kept.into_iter().filter(|(is_kept, _)| *is_kept).map(|(_, host)| host).collect();
    }

    /// The step numbers of any of these workers, rising.
    pub fn step_numbers(&self, workers: impl IntoIterator<Item = usize>) -> Vec<i64> {
        let steps = workers.into_iter().flat_map(|worker| &self.workers[worker].steps);
        steps.map(|step| step.number).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The untouched XSpace that a worker's spans came from, if they did.
    pub fn xspace(&self, worker: usize) -> Result<Option<Vec<u8>>> {
        self.workers[worker].xspace.as_ref().map(|file| file.read(&self.path)).transpose()
    }

    pub fn xspace_name(&self, worker: usize) -> Option<&str> {
        self.workers[worker].xspace.as_ref().map(|file| file.path.as_str())
    }

    pub fn counters(&self) -> Result<Vec<Counter>> {
        self.manifest.as_ref().map_or(Ok(Vec::new()), |manifest| store::read_counters(&self.path, manifest))
    }

    /// Visits one worker's events in batches, in the order of their recording. Every id in them is valid, and
    /// every time within the limits.
    ///
    /// Only the named `columns` are sure to be filled, and with None all are. `steps` tells by step id whether a step
    /// is wanted: that saves reading, but events of other steps may still come.
    pub fn scan(
        &self,
        worker: usize,
        columns: Option<&[&str]>,
        steps: Option<&[bool]>,
        mut visit: impl FnMut(&mut Spans),
    ) -> Result<()> {
        let worker = &self.workers[worker];
        let wanted = |name: &str| columns.is_none_or(|columns| columns.contains(&name));
        let mut checked = |spans: &mut Spans| {
            let valid = spans.rows.iter_mut().all(|span| {
                span.bound_times();
                (span.node as usize) < worker.nodes.len()
                    && span.step_id as usize <= worker.steps.len()
                    && span.string_ids().iter().all(|id| (**id as usize) < worker.strings.len())
            });
            valid
                .then(|| visit(spans))
                .ok_or_else(|| Error::damaged(&self.path, "an event names a node, step or string that is not stored"))
        };
        for events in &worker.events {
            match events {
                Events::File(file) => store::scan_events(&self.path, file, &wanted, steps, &mut checked)?,
                Events::Packed(packed) => {
                    checked(&mut record::unpack(packed, wanted).map_err(|error| Error::damaged(&self.path, error))?)?
                }
            }
        }
        Ok(())
    }
}

impl Worker {
    /// One empty worker for each that the summary lists.
    pub(crate) fn listed_in(summary: &Summary) -> Vec<Self> {
        let places = summary
            .hosts
            .iter()
            .enumerate()
            .flat_map(|(host, of)| (0..of.workers.len()).map(move |place| (host, place)));
        places.map(|(host, place)| Self { host, place, strings: vec![String::new()], ..Self::default() }).collect()
    }

    pub fn string(&self, id: u32) -> &str {
        &self.strings[id as usize]
    }
}
