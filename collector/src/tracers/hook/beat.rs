//! One heartbeat of a process, as it travels. The other end is python/fleetprof/_steps/heartbeat.py.

use fleetprof_proto::v1::{self, GroupProgress, PipelineStage, StepSample, StepSummary, UnfinishedCall};
use serde::Deserialize;

/// What one beat may hold. The hook keeps below these.
const MAX_FRAMES: usize = 64;
const MAX_TEXT_CHARS: usize = 400;
const MAX_ARRIVALS: usize = 8;
const MAX_GROUPS: usize = 256;

/// Fields that agents.proto has too are explained there.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Beat {
    pub(super) steps: Vec<Summary>,
    pub(super) samples: Vec<Sample>,
    pub(super) finished: u64,
    pub(super) dropped: u64,
    pub(super) step: Option<i64>,
    pub(super) open_ns: i64,
    pub(super) previous_ns: i64,
    pub(super) ended: bool,
    stack: Vec<String>,
    pub(super) still_ns: i64,
    pub(super) waiting_ns: i64,
    pub(super) saving_ns: i64,
    pub(super) compiling_ns: i64,
    pub(super) evaluating: bool,
    groups: Vec<Group>,
    stage: Option<Stage>,
    /// The process's descriptor of a memory file that holds the number of the step under way.
    pub(super) step_file: Option<u32>,
}

/// One or more steps in a row. It travels as an array, in the order of these fields.
#[derive(Debug, Deserialize)]
pub(super) struct Summary {
    number: i64,
    count: u32,
    end_ns: i64,
    duration_ns: i64,
    wait_ns: Option<i64>,
    queued_ns: i64,
    #[serde(default)]
    excused_ns: i64,
}

#[derive(Debug, Deserialize)]
pub(super) struct Sample {
    step: i64,
    stride: u32,
    arrivals: Vec<Arrival>,
    device_wait_ns: Option<i64>,
}

/// It travels as an array too.
#[derive(Debug, Deserialize)]
struct Arrival {
    group: u32,
    calls: u64,
    time_ns: i64,
    is_device_busy: Option<bool>,
}

#[derive(Debug, Deserialize)]
struct Group {
    key: u32,
    name: String,
    size: u32,
    enqueued: u64,
    #[serde(default)]
    is_recorded: bool,
    unfinished: Option<Call>,
}

#[derive(Debug, Deserialize)]
struct Call {
    number: Option<u64>,
    name: String,
}

#[derive(Debug, Deserialize)]
struct Stage {
    upstream_rank: Option<i64>,
}

fn bounded(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).collect()
}

impl Beat {
    pub(super) fn stack(&self) -> Vec<String> {
        self.stack[self.stack.len().saturating_sub(MAX_FRAMES)..].iter().map(|frame| bounded(frame)).collect()
    }

    pub(super) fn groups(&self) -> Vec<GroupProgress> {
        let unfinished = |call: &Call| UnfinishedCall { number: call.number, name: bounded(&call.name) };
        let progress = |group: &Group| GroupProgress {
            key: group.key,
            name: bounded(&group.name),
            size: group.size,
            enqueued: group.enqueued,
            is_recorded: group.is_recorded,
            unfinished: group.unfinished.as_ref().map(unfinished),
        };
        self.groups.iter().take(MAX_GROUPS).map(progress).collect()
    }

    pub(super) fn stage(&self) -> Option<PipelineStage> {
        self.stage.as_ref().map(|stage| PipelineStage { upstream_rank: stage.upstream_rank })
    }
}

impl From<Summary> for StepSummary {
    fn from(Summary { number, count, end_ns, duration_ns, wait_ns, queued_ns, excused_ns }: Summary) -> Self {
        Self { number, count, end_ns, duration_ns, wait_ns, queued_ns, excused_ns }
    }
}

impl From<Sample> for StepSample {
    fn from(Sample { step, stride, arrivals, device_wait_ns }: Sample) -> Self {
        let arrival =
            |Arrival { group, calls, time_ns, is_device_busy }| v1::Arrival { group, calls, time_ns, is_device_busy };
        Self { step, stride, arrivals: arrivals.into_iter().take(MAX_ARRIVALS).map(arrival).collect(), device_wait_ns }
    }
}
