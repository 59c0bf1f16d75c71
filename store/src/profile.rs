//! An opened profile: its small tables in memory, and its events on demand.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
    sync::Arc,
};

use fleetprof_common::{
    Counter, Field, Host, HostId, HostTime, Spans, Summary, Worker, WorkerId, WorkerInfo,
    limits::{MAX_DURATION_NS, MAX_INSTANT_NS},
};
use fleetprof_files::{Error, Result};
use fleetprof_proto::v1::{Frame, NodeDefinition, SpanColumns};

use crate::{
    events, file::StoredFile, format_1::events::UpgradedEvents, ids::SessionIds, manifest::Manifest, runs::RunsByNode,
    tables,
};

#[derive(Debug, Default)]
pub struct Profile {
    pub summary: Summary,
    /// In the summary's order.
    pub workers: Vec<Worker>,
    /// The stack frames that node definitions name.
    pub frames: Vec<Frame>,
    /// By worker.
    pub(crate) events: Vec<Events>,
    pub(crate) path: PathBuf,
    /// The one host's name was taken from the file's path.
    pub(crate) host_guessed: bool,
    /// None for a lone `profile.pb`.
    pub(crate) manifest: Option<Manifest>,
}

/// Where one worker's spans are.
#[derive(Debug)]
pub enum Events {
    /// All that its [`EventWriter`](crate::EventWriter) and [`XSpaceWriter`](crate::XSpaceWriter) gave.
    Files(Vec<StoredFile>),
    Packed(Vec<SpanColumns>),
    /// In a folder of format 1.
    Upgraded(UpgradedEvents),
    /// They were not kept, so of all ways to read them only [`Profile::runs_by_node`] works.
    Summed(RunsByNode),
}

impl Profile {
    /// For a merge that has yet to write its tables, and for a `profile.pb`. `path` is the folder, or that file.
    pub fn new(path: &Path, summary: Summary, workers: Vec<Worker>, frames: Vec<Frame>, events: Vec<Events>) -> Self {
        let mut profile = Self { summary, workers, frames, events, path: path.into(), ..Self::default() };
        profile.bound_times();
        profile
    }

    /// For a profile that tfprof saved, which knows nothing of hosts.
    pub fn with_guessed_host(self) -> Self {
        Self { host_guessed: true, ..self }
    }

    /// What [`Self::scan`] does for events. Only a forged file is outside the limits here.
    fn bound_times(&mut self) {
        let bound = |ns: i64| ns.clamp(0, MAX_INSTANT_NS + MAX_DURATION_NS);
        for host in &mut self.summary.hosts {
            host.clock_offset_ns = host.clock_offset_ns.clamp(-MAX_INSTANT_NS, MAX_INSTANT_NS);
            host.clock_error_ns = host.clock_error_ns.map(bound);
        }
        for step in self.workers.iter_mut().flat_map(|worker| &mut worker.steps) {
            step.start = HostTime::from_unix_ns(bound(step.start.unix_ns()));
            step.end = HostTime::from_unix_ns(bound(step.end.unix_ns()));
        }
    }

    /// Whether it came from a session folder, which holds more than a `profile.pb` does.
    pub fn is_folder(&self) -> bool {
        self.manifest.is_some()
    }

    /// The folder, or the lone `profile.pb`.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// A folder's manifest, without its summary, which is [`Self::summary`].
    pub fn manifest(&self) -> Option<&Manifest> {
        self.manifest.as_ref()
    }

    pub fn names_its_hosts(&self) -> bool {
        !self.host_guessed
    }

    pub fn worker_ids(&self) -> impl ExactSizeIterator<Item = WorkerId> + Clone + use<> {
        WorkerId::all(self.workers.len())
    }

    pub fn host_of(&self, worker: WorkerId) -> &Host {
        &self.summary.hosts[self.workers[worker].host]
    }

    pub fn info(&self, worker: WorkerId) -> &WorkerInfo {
        &self.host_of(worker).workers[self.workers[worker].place]
    }

    /// By lane: the clock offset of the host where it lives. That is another host for a lane of another task.
    pub fn clock_offsets(&self, worker: WorkerId) -> Vec<i64> {
        let home_of =
            |task: &String| self.summary.hosts.iter().find(|host| !task.is_empty() && host.tasks.contains(task));
        let lanes = self.workers[worker].lanes.iter();
        lanes.map(|lane| home_of(&lane.task).unwrap_or(self.host_of(worker)).clock_offset_ns).collect()
    }

    /// Keeps only the listed workers, each with the nodes that are marked, their hosts, and the other `hosts`.
    pub fn narrow(&mut self, hosts: &[HostId], workers: Vec<(WorkerId, Vec<bool>)>) {
        let homes = workers.iter().map(|(worker, _)| self.workers[*worker].host);
        let kept_hosts: Vec<HostId> = hosts.iter().copied().chain(homes).collect::<BTreeSet<_>>().into_iter().collect();
        let without_workers = |&host: &HostId| Host { workers: Vec::new(), ..self.summary.hosts[host].clone() };
        let mut new_hosts: Vec<Host> = kept_hosts.iter().map(without_workers).collect();
        let blank = Arc::<NodeDefinition>::default();
        let mut new_workers = Vec::new();
        let mut new_events = Vec::new();
        for (id, kept_nodes) in workers {
            let info = self.info(id).clone();
            let mut worker = std::mem::take(&mut self.workers[id]);
            for (node, _) in worker.nodes.iter_mut().zip(kept_nodes).filter(|(_, is_kept)| !is_kept) {
                node.definition = blank.clone();
            }
            worker.host = HostId::at(kept_hosts.partition_point(|&host| host < worker.host));
            worker.place = new_hosts[worker.host].workers.len();
            new_hosts[worker.host].workers.push(info);
            new_workers.push(worker);
            new_events.push(std::mem::replace(&mut self.events[id], Events::Files(Vec::new())));
        }
        self.summary.hosts = new_hosts;
        self.workers = new_workers;
        self.events = new_events;
    }

    /// The step numbers of any of these workers, rising.
    pub fn step_numbers(&self, workers: impl IntoIterator<Item = WorkerId>) -> Vec<i64> {
        let steps = workers.into_iter().flat_map(|worker| &self.workers[worker].steps);
        steps.map(|step| step.number).collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn xspace_file(&self, worker: WorkerId) -> Option<&StoredFile> {
        let files = match &self.events[worker] {
            Events::Files(files) => files,
            Events::Upgraded(events) => &events.files,
            Events::Packed(_) | Events::Summed(_) => return None,
        };
        files.iter().find(|file| file.xspace_of.is_some())
    }

    /// The untouched XSpace that a worker's spans came from, if they did.
    pub fn xspace(&self, worker: WorkerId) -> Result<Option<Vec<u8>>> {
        self.xspace_file(worker).map(|file| file.read(&self.path)).transpose()
    }

    pub fn xspace_name(&self, worker: WorkerId) -> Option<&str> {
        self.xspace_file(worker).map(|file| file.path.as_str())
    }

    pub fn counters(&self) -> Result<Vec<Counter>> {
        let Some(manifest) = &self.manifest else { return Ok(Vec::new()) };
        tables::read::counters(&self.path, &manifest.files)
    }

    /// Visits one worker's events in batches, in the order of their recording. Every id in them is valid, and
    /// every time within the limits.
    ///
    /// Only the named `fields` are sure to be filled, and with None all are. `steps` tells by step id whether a step
    /// is wanted: that saves reading, but events of other steps may still come.
    pub fn scan(
        &self,
        worker: WorkerId,
        fields: Option<&[Field]>,
        steps: Option<&[bool]>,
        mut visit: impl FnMut(&mut Spans),
    ) -> Result<()> {
        let wanted = |field: Field| fields.is_none_or(|fields| fields.contains(&field));
        let tables = &self.workers[worker];
        let mut checked = |spans: &mut Spans| {
            for span in &mut spans.rows {
                span.bound_times();
                if !tables.defines(span) {
                    return Err(Error::damaged(
                        &self.path,
                        "an event names a node, step, lane or string that is not stored",
                    ));
                }
            }
            visit(spans);
            Ok(())
        };
        match &self.events[worker] {
            Events::Files(files) => {
                let Some(table_key) = files.iter().find_map(|file| file.worker) else { return Ok(()) };
                events::scan::scan(&self.path, files, SessionIds::of_worker(table_key), &wanted, steps, &mut checked)
            }
            Events::Upgraded(events) => events.scan(&self.path, &wanted, steps, &mut checked),
            Events::Summed(_) => Err(Error::unusable(&self.path, "holds only the sums of its events")),
            Events::Packed(batches) => batches.iter().try_for_each(|packed| {
                checked(&mut Spans::unpack(packed, wanted).map_err(|error| Error::damaged(&self.path, error))?)
            }),
        }
    }
}
