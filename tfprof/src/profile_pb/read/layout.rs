//! A profile's workers and their tables, from our own fields, and where each part of the file belongs in them.

use std::sync::Arc;

use fleetprof_common::{
    Device, DeviceId, DeviceKind, HostTime, Lane, LaneId, Node, NodeId, Step, StepId, StringId, Summary, Worker,
    WorkerId,
};
use fleetprof_proto::v1::{NodeShare, ProfileShares, WorkerStep};
use fleetprof_vocabulary::{format_1, placement};
use foldhash::HashMap;

use super::damage::Damage;

/// What our own fields say, or would say for a file that tfprof saved.
pub(super) struct Shares {
    pub(super) summary: Summary,
    pub(super) of_profile: ProfileShares,
    /// For each node of the file.
    pub(super) of_nodes: Vec<Vec<NodeShare>>,
}

#[derive(Default)]
pub(super) struct Layout<'a> {
    pub(super) keys: HashMap<&'a [u8], WorkerLane>,
    /// By worker and step number.
    pub(super) steps: HashMap<(WorkerId, i64), StepId>,
    /// For each node of the file: the workers that have it.
    pub(super) members: Vec<Vec<WorkerNode>>,
}

#[derive(Clone, Copy)]
pub(super) struct WorkerLane {
    pub(super) worker: WorkerId,
    pub(super) lane: LaneId,
}

#[derive(Clone, Copy)]
pub(super) struct WorkerNode {
    pub(super) worker: WorkerId,
    pub(super) node: NodeId,
    /// The lane of its placement.
    pub(super) lane: LaneId,
}

/// Builds the workers that the summary lists, with all their tables.
pub(super) fn lay_out<'a>(
    summary: &Summary,
    of_profile: &'a ProfileShares,
    of_nodes: Vec<Vec<NodeShare>>,
) -> Result<(Vec<Worker>, Layout<'a>), Damage> {
    let mut builder = Builder { workers: Worker::listed_in(summary), ..Builder::default() };
    for owner in &of_profile.lanes {
        let worker = builder.check(owner.worker)?;
        let lane = builder.lane(worker, &owner.device);
        builder.layout.keys.insert(owner.key.as_bytes(), WorkerLane { worker, lane });
    }
    for step in &of_profile.steps {
        builder.add_step(step)?;
    }
    for shares in of_nodes {
        builder.add_node(shares, of_profile)?;
    }
    Ok((builder.workers, builder.layout))
}

#[derive(Default)]
struct Builder<'a> {
    workers: Vec<Worker>,
    layout: Layout<'a>,
    /// By worker and placement.
    lanes: HashMap<(WorkerId, &'a str), LaneId>,
    devices: HashMap<DeviceKey, DeviceId>,
}

#[derive(PartialEq, Eq, Hash)]
struct DeviceKey {
    worker: WorkerId,
    kind: DeviceKind,
    index: i64,
}

impl<'a> Builder<'a> {
    fn check(&self, worker: u32) -> Result<WorkerId, Damage> {
        let id = WorkerId(worker);
        if id.index() < self.workers.len() { Ok(id) } else { Err(Damage::WorkersDoNotFit) }
    }

    /// The file knows no threads or streams, so a worker has one lane for each placement, as in stored format 1.
    fn lane(&mut self, id: WorkerId, placement: &'a str) -> LaneId {
        if placement.is_empty() {
            return LaneId::UNKNOWN;
        }
        *self.lanes.entry((id, placement)).or_insert_with(|| {
            let worker = &mut self.workers[id];
            let (kind, device) = format_1::lane_of(placement);
            let device = device.map(|(kind, index)| {
                *self.devices.entry(DeviceKey { worker: id, kind, index }).or_insert_with(|| {
                    worker.devices.push(Device { kind, index, ..Device::default() });
                    DeviceId::at(worker.devices.len() - 1)
                })
            });
            let task = placement::task(placement).unwrap_or_default();
            worker.lanes.push(Lane {
                kind,
                device,
                placement: StringId::at(worker.strings.len()),
                task,
                ..Lane::default()
            });
            worker.strings.push(placement.into());
            LaneId::at(worker.lanes.len() - 1)
        })
    }

    fn add_step(&mut self, stored: &WorkerStep) -> Result<(), Damage> {
        let worker = self.check(stored.worker)?;
        let steps = &mut self.workers[worker].steps;
        self.layout.steps.insert((worker, stored.step), StepId::of_step(steps.len()));
        steps.push(Step {
            number: stored.step,
            local_number: stored.local_step,
            from_job: stored.from_job,
            start: HostTime::from_unix_ns(stored.start_ns),
            end: HostTime::from_unix_ns(stored.end_ns),
            events: 0,
            ..Step::default()
        });
        Ok(())
    }

    fn add_node(&mut self, shares: Vec<NodeShare>, of_profile: &'a ProfileShares) -> Result<(), Damage> {
        let mut members = Vec::new();
        for share in shares {
            let definition = Arc::new(share.definition.ok_or(Damage::WorkersDoNotFit)?);
            if definition.frames.iter().any(|&id| id as usize >= of_profile.frames.len()) {
                return Err(Damage::WorkersDoNotFit);
            }
            for (&worker, &placement) in share.workers.iter().zip(&share.devices) {
                let id = self.check(worker)?;
                let lane = self.lane(id, of_profile.devices.get(placement as usize).ok_or(Damage::WorkersDoNotFit)?);
                let worker = &mut self.workers[id];
                members.push(WorkerNode { worker: id, node: NodeId::at(worker.nodes.len()), lane });
                worker.nodes.push(Node { definition: definition.clone(), placement: worker.placement(lane) });
            }
        }
        self.layout.members.push(members);
        Ok(())
    }
}
