//! One training process, as the tables that its spans refer to.

use std::sync::Arc;

use fleetprof_proto::v1::{NodeDefinition, StepNumber, StepUsage};
use serde::Deserialize;

use crate::{Device, Group, HostId, HostTime, Lane, LaneId, Span, StringId, Summary};

#[derive(Debug)]
pub struct Worker {
    pub host: HostId,
    /// Its place among that host's workers in the summary.
    pub place: usize,
    pub nodes: Vec<Node>,
    pub steps: Vec<Step>,
    /// The first is the empty string.
    pub strings: Vec<String>,
    /// The first lane and the first group stand for unknown ones.
    pub lanes: Vec<Lane>,
    pub groups: Vec<Group>,
    pub devices: Vec<Device>,
}

/// What all spans of one name share.
#[derive(Debug, Clone)]
pub struct Node {
    /// Shared by all workers that define it alike.
    pub definition: Arc<NodeDefinition>,
    /// The placement of the first CPU or GPU that it ran on, or empty.
    pub placement: StringId,
}

/// One iteration of the job.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Step {
    /// The number that all workers share.
    pub number: i64,
    /// The number that this worker gave it.
    pub local_number: i64,
    pub from_job: bool,
    /// The first start and last end of the spans that ran on its own task. Both are unknown if none has a time.
    pub start: HostTime,
    pub end: HostTime,
    pub events: u64,
    pub usage: Usage,
}

/// What a live capture's hook measures of a step, beside its trace.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
pub struct Usage {
    /// The most that the framework's allocator held on any one device.
    pub peak_device_memory_bytes: Option<i64>,
    /// The process's largest resident set.
    pub peak_process_memory_bytes: Option<i64>,
    /// How long its cgroup was held back by a CPU quota, summed over the CPUs. None with no quota.
    pub throttled_ns: Option<i64>,
}

impl Usage {
    pub fn of_step(self, step: StepNumber) -> StepUsage {
        let Self { peak_device_memory_bytes, peak_process_memory_bytes, throttled_ns } = self;
        StepUsage { step: Some(step), peak_device_memory_bytes, peak_process_memory_bytes, throttled_ns }
    }
}

impl From<StepUsage> for Usage {
    fn from(StepUsage { peak_device_memory_bytes, peak_process_memory_bytes, throttled_ns, .. }: StepUsage) -> Self {
        Self { peak_device_memory_bytes, peak_process_memory_bytes, throttled_ns }
    }
}

/// One sample of a host's or a GPU's counter.
#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub struct Counter {
    pub host: String,
    pub device: String,
    pub name: String,
    pub time: HostTime,
    pub value: f64,
}

impl Counter {
    /// A GPU has a counter of this name followed by its UUID, whose value is 1. It ties the driver's GPU to a worker's.
    pub const UUID_PREFIX: &str = "uuid:";
}

impl Default for Worker {
    fn default() -> Self {
        Self {
            host: HostId::default(),
            place: 0,
            nodes: Vec::new(),
            steps: Vec::new(),
            strings: vec![String::new()],
            lanes: vec![Lane::default()],
            groups: vec![Group::default()],
            devices: Vec::new(),
        }
    }
}

impl Worker {
    /// One empty worker for each that the summary lists.
    pub fn listed_in(summary: &Summary) -> Vec<Self> {
        let mut workers = Vec::new();
        for (host, listed) in HostId::all(summary.hosts.len()).zip(&summary.hosts) {
            workers.extend((0..listed.workers.len()).map(|place| Self { host, place, ..Self::default() }));
        }
        workers
    }

    #[inline]
    pub fn string(&self, id: StringId) -> &str {
        &self.strings[id]
    }

    #[inline]
    pub fn placement(&self, lane: LaneId) -> StringId {
        self.lanes[lane].placement
    }

    /// Whether every id in the span names an entry of this worker's tables.
    #[inline]
    pub fn defines(&self, span: &Span) -> bool {
        span.node.index() < self.nodes.len()
            && span.step.index() <= self.steps.len()
            && span.lane.index() < self.lanes.len()
            && span.call.group.index() < self.groups.len()
            && span.string_ids().iter().all(|id| id.index() < self.strings.len())
    }
}
