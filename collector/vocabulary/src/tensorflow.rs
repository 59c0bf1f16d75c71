//! TensorFlow's op types, and the names of its records and threads.

use fleetprof_common::{CollectiveKind::*, Kind};

use crate::{
    Meaning,
    pattern::{look_up, matches},
};

const OP_TYPES: &[(&str, Meaning)] = &[
    ("CollectiveReduceScatter*", Meaning::collective(ReduceScatter)),
    ("CollectiveReduce*", Meaning::collective(AllReduce)),
    ("CollectiveBcast*", Meaning::collective(Broadcast)),
    ("CollectiveGather*", Meaning::collective(AllGather)),
    ("CollectiveAllToAll*", Meaning::collective(AllToAll)),
    ("NcclAllReduce*", Meaning::collective(AllReduce)),
    ("Nccl*", Meaning::collective(Unknown)),
    ("While", Meaning::of(Kind::Wrapper)),
    ("StatelessWhile", Meaning::of(Kind::Wrapper)),
    ("If", Meaning::of(Kind::Wrapper)),
    ("StatelessIf", Meaning::of(Kind::Wrapper)),
    ("PartitionedCall", Meaning::of(Kind::Wrapper)),
    ("StatefulPartitionedCall", Meaning::of(Kind::Wrapper)),
    ("*QueueDequeue*", Meaning::of(Kind::Dequeue)),
    ("*IteratorGetNext*", Meaning::of(Kind::Dequeue)),
    ("*TakeGradient*", Meaning::of(Kind::Dequeue)),
    ("*PyFunc*", Meaning::of(Kind::Callback)),
    ("_XlaCompile", Meaning::of(Kind::Compile)),
    ("SaveV2", Meaning::of(Kind::Checkpoint)),
    ("MergeV2Checkpoints", Meaning::of(Kind::Checkpoint)),
];

/// The records of a RunMetadata that are no op of the graph.
const RECORDS: &[(&str, Kind)] =
    &[("RecvTensor", Kind::Transfer), ("RecvTensor:*", Kind::Transfer), ("*MEMCPY*", Kind::Copy)];

/// In an XSpace, which holds one process, this op or range is always the loop's wait for a batch.
const NEXT_BATCH: &str = "IteratorGetNext*";
const INPUT_THREAD: &str = "tf_data*";

/// Whether a worker of this framework may run TensorFlow. Graphs, RunMetadata and tfprof's profiles name none.
pub fn may_be_framework(framework: &str) -> bool {
    framework.is_empty() || framework == "tensorflow"
}

/// None for an op that computes.
pub fn op(op_type: &str) -> Option<Meaning> {
    look_up(OP_TYPES, op_type)
}

pub fn record(name: &str) -> Option<Kind> {
    look_up(RECORDS, name)
}

pub fn is_next_batch(name: &str) -> bool {
    matches(NEXT_BATCH, name)
}

pub fn is_input_thread(name: &str) -> bool {
    matches(INPUT_THREAD, name)
}
