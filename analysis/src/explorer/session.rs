//! A session as it stays in memory between requests.
//!
//! The pages call a timeline a worker, and its [`TimelineId`] is that worker's `id`. So a process with several devices
//! is several of them. Instants in the answers are nanoseconds since the start of the capture.

use std::sync::Arc;

use fleetprof_common::{CommonTime, DeviceId, HostTime, Lane, TimelineId, WorkerId, collectives::Collective};
use fleetprof_store::{Profile, Selection};
use foldhash::HashSet;
use serde::Serialize;
use ts_rs::TS;

use super::{counters, parameters::Parameters};
use crate::{
    error::{Absent, QueryError},
    model::{Band, Job, Part, Parts, TimedStep, Timeline},
    rules::Diagnosis,
    utilization::Utilization,
};

pub(super) struct LoadedSession {
    pub(super) profile: Profile,
    /// By timeline.
    pub(super) members: Vec<Member>,
    /// By op.
    pub(super) op_names: Vec<String>,
    /// By collective.
    pub(super) collectives: Vec<Collective>,
    pub(super) diagnosis: Diagnosis,
    pub(super) utilization: Utilization,
    /// The start of the capture.
    pub(super) origin: CommonTime,
    pub(super) duration_ns: i64,
    pub(super) counters: Vec<counters::Series>,
}

/// A timeline, and what the pages need to draw it.
pub(super) struct Member {
    pub(super) timeline: Timeline,
    pub(super) label: String,
    pub(super) bands: Vec<Band>,
    stage: Option<usize>,
    /// Over the steps that the diagnosis compared. If it was not compared, over all its steps.
    pub(super) mean_parts: Parts,
    /// The sound timelines of its role.
    pub(super) peers: Arc<[TimelineId]>,
    /// The devices of its worker that have timelines of their own.
    sibling_devices: Vec<DeviceId>,
}

/// A device, or a worker that has none.
#[derive(Serialize, TS)]
pub(crate) struct JobWorker {
    id: usize,
    label: String,
    host: String,
    rank: Option<i64>,
    /// Of a pipeline, from 0.
    stage: Option<usize>,
    blamed: bool,
    /// Its mean step: compute, input, transfer, wait and idle.
    parts: [i64; 5],
}

/// In the order of [`Part::ALL`].
pub(super) fn as_array(parts: Parts) -> [i64; 5] {
    Part::ALL.map(|part| parts[part])
}

impl Member {
    pub(super) fn step_numbered(&self, number: i64) -> Option<&TimedStep> {
        let steps = &self.timeline.steps;
        // Steps are in the order of time, and their numbers nearly always rise too.
        let found = steps.binary_search_by_key(&number, |step| step.number).ok();
        found.map(|place| &steps[place]).or_else(|| steps.iter().find(|step| step.number == number))
    }

    /// The CPU's threads are shown beside each device of their process, and a device's lanes only with that device.
    pub(super) fn shows_lane(&self, lane: &Lane) -> bool {
        lane.device.is_none_or(|device| !self.sibling_devices.contains(&device))
    }
}

impl LoadedSession {
    /// `ask` gets the job model, which is not kept whole.
    pub(super) fn read<T>(
        profile: Profile,
        ask: impl FnOnce(&Job) -> Result<T, QueryError>,
    ) -> Result<(Self, T), QueryError> {
        let job = Job::read_for_drawing(&profile)?;
        let answer = ask(&job)?;
        let diagnosis = Diagnosis::of(&job)?;
        let utilization = Utilization::of(&job, &diagnosis.steps)?;
        let op_names = job.op_names.iter().map(|&name| name.into()).collect();
        let Job { timelines, collectives, .. } = job;

        let starts = timelines.iter().filter_map(|timeline| Some(timeline.aligned(timeline.range?.start)));
        let ends = timelines.iter().filter_map(|timeline| Some(timeline.aligned(timeline.range?.end)));
        let origin = starts.min().unwrap_or_default();
        let duration_ns = (ends.max().unwrap_or_default() - origin).max(1);

        let mut peers = vec![Arc::<[TimelineId]>::default(); timelines.len()];
        for role in &diagnosis.roles {
            let sound: Arc<[TimelineId]> = role.peers.as_slice().into();
            role.members.iter().for_each(|&member| peers[member] = sound.clone());
        }
        let mut devices_by_worker = vec![Vec::new(); profile.workers.len()];
        for timeline in &timelines {
            devices_by_worker[timeline.worker].extend(timeline.device);
        }
        let mut compared = vec![None; timelines.len()];
        diagnosis.members.iter().for_each(|member| compared[member.timeline] = Some(member));
        let members = timelines.into_iter().zip(peers).zip(compared).map(|((mut timeline, peers), compared)| {
            let of_all_steps = || Parts::mean(timeline.steps.iter().map(|step| step.parts));
            let mean_parts = compared.map_or_else(of_all_steps, |member| member.mean_step).rounded();
            let stage = compared.and_then(|member| member.stage);
            let mut sibling_devices = devices_by_worker[timeline.worker].clone();
            sibling_devices.retain(|&device| Some(device) != timeline.device);
            let bands = timeline.take_bands(origin);
            Member { label: timeline.label(&profile), bands, stage, mean_parts, peers, sibling_devices, timeline }
        });
        let members = members.collect();
        let counters = counters::read(&profile, origin)?;
        let session =
            Self { profile, members, op_names, collectives, diagnosis, utilization, origin, duration_ns, counters };
        Ok((session, answer))
    }

    /// A time of the member's own clock, as the answers give it.
    pub(super) fn instant_ns(&self, member: &Member, time: HostTime) -> i64 {
        member.timeline.aligned(time) - self.origin
    }

    /// The same for a time that the host's stored offset has aligned. The job model may know that clock more exactly.
    pub(super) fn realigned_ns(&self, member: &Member, time: CommonTime) -> i64 {
        self.instant_ns(member, time.on_host(self.profile.host_of(member.timeline.worker).clock_offset_ns))
    }

    /// The ids of one process's members.
    pub(super) fn members_of(&self, worker: WorkerId) -> impl Iterator<Item = TimelineId> {
        let first = self.members.partition_point(|member| member.timeline.worker < worker);
        (first..self.members.len())
            .map(TimelineId::at)
            .take_while(move |&id| self.members[id].timeline.worker == worker)
    }

    pub(super) fn is_blamed(&self, id: TimelineId) -> bool {
        self.diagnosis.findings.iter().any(|finding| finding.timelines.contains(&id))
    }

    pub(super) fn describe(&self, id: TimelineId) -> JobWorker {
        let member = &self.members[id];
        JobWorker {
            id: id.index(),
            label: member.label.clone(),
            host: self.profile.host_of(member.timeline.worker).name.clone(),
            rank: self.profile.info(member.timeline.worker).rank,
            stage: member.stage,
            blamed: self.is_blamed(id),
            parts: as_array(member.mean_parts),
        }
    }

    /// Rising.
    pub(super) fn selected(&self, selection: &Selection) -> Vec<TimelineId> {
        let is_selected = |&id: &TimelineId| selection.includes_worker(self.members[id].timeline.worker);
        TimelineId::all(self.members.len()).filter(is_selected).collect()
    }

    /// The selected ones that the `workers` parameter lists, in its order, or all if it is absent.
    pub(super) fn asked_for(
        &self,
        selection: &Selection,
        parameters: &Parameters,
    ) -> Result<Vec<TimelineId>, QueryError> {
        let selected = self.selected(selection);
        let Some(listed) = parameters.numbers("workers")? else { return Ok(selected) };
        let mut ids = listed.into_iter().map(|id| self.check_id(id)).collect::<Result<Vec<_>, _>>()?;
        let mut seen = HashSet::default();
        ids.retain(|id| selected.binary_search(id).is_ok() && seen.insert(*id));
        Ok(ids)
    }

    pub(super) fn check_id(&self, id: usize) -> Result<TimelineId, Absent> {
        let count = self.members.len();
        if id < count { Ok(TimelineId::at(id)) } else { Err(Absent::Worker { id, count }) }
    }
}
