//! Reads all workers, and joins their timelines by their collectives.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{
    HostId, OpId, TimelineId, WorkerId, WorkerInfo,
    caveat::JobCaveat,
    collectives::{self, CallRef, Caller, Collective},
};
use fleetprof_store::Profile;
use foldhash::HashMap;
use rayon::prelude::*;

use super::{
    build::{self, BuiltWorker, Options},
    device_time::DeviceTime,
    hidden_collectives::{self, KernelSample, SAMPLED_TIMELINES},
    timeline::Timeline,
    timing, untraced_waits,
};
use crate::{error::QueryError, words::Who};

pub(crate) struct Job<'a> {
    pub(crate) profile: &'a Profile,
    /// By timeline id, in the order of their workers. Each worker that recorded anything has at least one.
    pub(crate) timelines: Vec<Timeline>,
    /// By op id. The first is empty.
    pub(crate) op_names: Vec<&'a str>,
    /// By collective id.
    pub(crate) collectives: Vec<Collective>,
    /// Of every device that has events, compared or not.
    pub(crate) device_times: Vec<DeviceTime>,
    pub(super) hidden_collectives: Vec<OpId>,
    pub(super) has_untraced_waits: bool,
    pub(super) host_caveats: BTreeMap<JobCaveat, BTreeSet<HostId>>,
}

/// The workers that recorded anything, and one numbering of all their nodes' names.
struct Recorded<'a> {
    /// Each with its op ids by node.
    workers: Vec<(WorkerId, Vec<OpId>)>,
    op_names: Vec<&'a str>,
}

impl<'a> Recorded<'a> {
    fn in_profile(profile: &'a Profile) -> Self {
        let mut op_names = vec![""];
        let mut ids = HashMap::<&str, OpId>::default();
        let mut id_of = |name: &'a str| {
            *ids.entry(name).or_insert_with(|| {
                op_names.push(name);
                OpId::at(op_names.len() - 1)
            })
        };
        let recorded = profile.worker_ids().filter(|&worker| profile.info(worker).events > 0);
        let workers = recorded
            .map(|worker| {
                (worker, profile.workers[worker].nodes.iter().map(|node| id_of(&node.definition.name)).collect())
            })
            .collect();
        Self { workers, op_names }
    }
}

impl<'a> Job<'a> {
    /// `tool` is named in the error for a profile that has no events.
    pub(crate) fn read(profile: &'a Profile, tool: &str) -> Result<Self, QueryError> {
        Self::read_with(profile, tool, false)
    }

    /// Also keeps what [`Timeline::take_bands`] needs.
    pub(crate) fn read_for_drawing(profile: &'a Profile) -> Result<Self, QueryError> {
        Self::read_with(profile, "diagnose", true)
    }

    fn read_with(profile: &'a Profile, tool: &str, keeps_bands: bool) -> Result<Self, QueryError> {
        if !profile.is_folder() {
            return Err(QueryError::needs_folder(tool));
        }
        let recorded = Recorded::in_profile(profile);
        let (mut job, samples) = Self::read_timelines(profile, &recorded, Vec::new(), keeps_bands)?;
        let sampled: Vec<_> = job.timelines.iter().zip(&samples).take(SAMPLED_TIMELINES).collect();
        let hidden = hidden_collectives::find(&sampled);
        // That is rare, so reading again is cheaper than keeping every worker's events until it is known.
        if !hidden.is_empty() {
            drop(job);
            (job, _) = Self::read_timelines(profile, &recorded, hidden, keeps_bands)?;
        }

        let clocks: Vec<_> = job.timelines.iter().map(|timeline| timeline.clock).collect();
        job.collectives = collectives::match_calls(&job.callers(), &clocks);
        timing::time_calls(&mut job.timelines, &job.collectives);
        job.has_untraced_waits = untraced_waits::find(&mut job.timelines, &job.collectives, profile);
        job.timelines.par_iter_mut().for_each(Timeline::split_steps);
        Ok(job)
    }

    /// A job whose timelines have their clocks, and the kernel samples of its first timelines.
    fn read_timelines(
        profile: &'a Profile,
        recorded: &Recorded<'a>,
        hidden_collectives: Vec<OpId>,
        keeps_bands: bool,
    ) -> Result<(Self, Vec<KernelSample>), QueryError> {
        let built = recorded.workers.par_iter().enumerate().map(|(place, (worker, ops))| {
            let has_partners = recorded.workers.len() > 1 || profile.workers[*worker].devices.len() > 1;
            let samples_kernels = has_partners && place < SAMPLED_TIMELINES && hidden_collectives.is_empty();
            let options = Options { ops, hidden_collectives: &hidden_collectives, keeps_bands, samples_kernels };
            build::worker(profile, *worker, &options)
        });
        let built: Vec<BuiltWorker> = built.collect::<Result<_, _>>()?;
        let mut job = Self {
            profile,
            timelines: Vec::new(),
            op_names: recorded.op_names.clone(),
            collectives: Vec::new(),
            device_times: Vec::new(),
            hidden_collectives,
            has_untraced_waits: false,
            host_caveats: BTreeMap::new(),
        };
        let mut samples = Vec::new();
        for worker in built {
            job.timelines.extend(worker.timelines);
            job.device_times.extend(worker.device_times);
            samples.extend(worker.samples);
            for caveat in worker.caveats {
                job.host_caveats.entry(caveat).or_default().insert(profile.workers[worker.id].host);
            }
        }
        job.align_clocks();
        Ok((job, samples))
    }

    fn callers(&self) -> Vec<&Caller> {
        self.timelines.iter().map(|timeline| &timeline.caller).collect()
    }

    fn align_clocks(&mut self) {
        let hosts: Vec<HostId> = self.timeline_ids().map(|id| self.host_of(id)).collect();
        let pinged: Vec<_> = hosts.iter().map(|&host| self.profile.summary.hosts[host].pinged_clock()).collect();
        let clocks = collectives::align(&self.callers(), &hosts, &pinged);
        self.timelines.iter_mut().zip(clocks).for_each(|(timeline, clock)| timeline.clock = clock);
    }

    pub(crate) fn timeline_ids(&self) -> impl ExactSizeIterator<Item = TimelineId> + Clone + use<> {
        TimelineId::all(self.timelines.len())
    }

    pub(crate) fn host_of(&self, timeline: TimelineId) -> HostId {
        self.profile.workers[self.timelines[timeline].worker].host
    }

    pub(crate) fn info(&self, timeline: TimelineId) -> &'a WorkerInfo {
        self.profile.info(self.timelines[timeline].worker)
    }

    /// All timelines but those of processes that stand beside the job, with no rank and no steps, as a front end does.
    pub(crate) fn participants(&self) -> impl Iterator<Item = TimelineId> {
        self.timeline_ids().filter(|&id| !self.timelines[id].steps.is_empty() || self.info(id).rank.is_some())
    }

    /// Rising, and each once.
    pub(crate) fn workers_of(&self, timelines: impl IntoIterator<Item = TimelineId>) -> Vec<WorkerId> {
        let workers: BTreeSet<WorkerId> = timelines.into_iter().map(|id| self.timelines[id].worker).collect();
        workers.into_iter().collect()
    }

    /// In order, and each once.
    pub(crate) fn device_names(&self, timelines: &[TimelineId]) -> Vec<String> {
        let names: BTreeSet<String> =
            timelines.iter().filter_map(|&id| self.timelines[id].device_name(self.profile)).collect();
        names.into_iter().collect()
    }

    /// Names their workers, and their devices too unless they are all that those workers have.
    pub(crate) fn who(&self, timelines: &[TimelineId]) -> Who {
        let workers = self.workers_of(timelines.iter().copied());
        let of_workers = self.timelines.iter().filter(|timeline| workers.binary_search(&timeline.worker).is_ok());
        let devices = if of_workers.count() > timelines.len() { self.device_names(timelines) } else { Vec::new() };
        Who::of_workers(self.profile, &workers).with_devices(devices)
    }

    /// Whose call of one collective began last.
    pub(crate) fn last_caller(&self, calls: &[CallRef]) -> Option<TimelineId> {
        calls.iter().max_by_key(|it| self.timelines[it.timeline].call_range(it.call).start).map(|it| it.timeline)
    }

    pub(crate) fn has_inferred_steps(&self) -> bool {
        self.participants().any(|id| self.info(id).has_inferred_steps())
    }
}
