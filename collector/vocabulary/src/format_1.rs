//! What the spans of stored format 1 are, in today's terms.

use fleetprof_common::{CollectiveKind, DeviceKind, Kind, LaneKind};

use crate::{collectives, flops, kernels, placement, pytorch, runtime, tensorflow, xla};

/// The label of the spans on threads that prepare batches.
const INPUT_PIPELINE: &str = "input pipeline";
/// Format 1 kept no element types, and its answers took every element for a float32.
const ASSUMED_ELEMENT_BYTES: i64 = 4;

/// A span as format 1 stored it. The result depends on nothing else, so it can be kept for all spans that are alike.
pub struct StoredSpan<'a> {
    pub kind: Kind,
    /// Its node's name and op type.
    pub name: &'a str,
    pub op: &'a str,
    pub label: &'a str,
    /// Whether it counts as accelerator time.
    pub on_device: bool,
    /// Whether it has a span id. Those of a RunMetadata have none.
    pub nests: bool,
    /// Whether its worker has a collective on a device, of which a CPU op is then only the launch.
    pub worker_has_device_collectives: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Meaning {
    pub kind: Kind,
    pub collective: CollectiveKind,
    pub label: Label,
    /// The label marked it as on a thread that prepares batches.
    pub on_input_thread: bool,
}

/// What becomes of the span's label.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Label {
    Kept,
    Dropped,
    NodeName,
}

pub fn meaning(span: &StoredSpan) -> Meaning {
    let on_input_thread = span.label == INPUT_PIPELINE;
    let label = if on_input_thread { "" } else { span.label };
    let (mut found, new_label) = match span.kind {
        Kind::Launch => (crate::Meaning::of(runtime::call(span.name).map_or(Kind::Launch, runtime::Call::kind)), None),
        Kind::Frame if pytorch::is_module_call(span.name) => (crate::Meaning::of(Kind::Frame), Some(Label::NodeName)),
        Kind::Kernel | Kind::Collective if span.on_device && span.nests && span.op == span.name => kernel(span, label),
        Kind::Op | Kind::Kernel | Kind::Collective | Kind::Annotation => op(span, label),
        kind => (crate::Meaning::of(kind), None),
    };
    let runs_on_cpu = pytorch::op(span.name).is_some();
    if found.kind == Kind::Collective && !span.on_device && span.worker_has_device_collectives && !runs_on_cpu {
        found.kind = Kind::Enqueue;
    }
    let label = new_label.unwrap_or(if on_input_thread { Label::Dropped } else { Label::Kept });
    Meaning { kind: found.kind, collective: found.collective, label, on_input_thread }
}

/// A kernel's label is the name of its collective in PyTorch's traces, and that of its op in XLA's.
fn kernel(span: &StoredSpan, label: &str) -> (crate::Meaning, Option<Label>) {
    let by_name = kernels::meaning(span.name);
    let is_xla_op = label.contains(['-', '.']);
    let by_op = |name| xla::op(xla::opcode_in(name), name).filter(|it| it.kind == Kind::Collective);
    if let Some(by_op) = by_op(label).filter(|_| is_xla_op) {
        return (by_op, None);
    }
    let stated = collectives::kind(label);
    if span.kind == Kind::Collective && by_name.kind != Kind::Collective {
        // A TPU's op that is named as its opcode.
        return (by_op(span.name).unwrap_or(crate::Meaning::of(Kind::Collective)), Some(Label::NodeName));
    }
    // XLA also has ops that compute under names such as `reduce` and `gather`, so the label alone does not decide.
    if by_name.kind == Kind::Collective && !is_xla_op && stated != CollectiveKind::Unknown {
        return (crate::Meaning::collective(stated), Some(Label::Dropped));
    }
    (by_name, None)
}

fn op(span: &StoredSpan, label: &str) -> (crate::Meaning, Option<Label>) {
    if let Some(mut found) = pytorch::op(span.name) {
        if !label.is_empty() {
            found.collective = collectives::kind(label);
        }
        return (found, Some(Label::Dropped));
    }
    let found = match span.kind {
        Kind::Annotation => None,
        _ => tensorflow::op(span.op).or_else(|| xla::op(span.op, span.name)),
    };
    match found.unwrap_or(crate::Meaning::of(span.kind)) {
        found if found.kind == Kind::Collective => (found, Some(Label::NodeName)),
        // The kernels of a graph's op compute, whatever the op does on the CPU.
        _ if span.kind == Kind::Kernel => (crate::Meaning::of(Kind::Kernel), None),
        found => (found, None),
    }
}

/// The size of a collective that has only its inputs' shapes, as gloo's had.
pub fn collective_bytes(shapes: &str) -> Option<i64> {
    let shapes: Vec<serde_json::Value> = serde_json::from_str(shapes).ok()?;
    flops::elements(shapes.first()?)?.checked_mul(ASSUMED_ELEMENT_BYTES)
}

/// The kind of lane, and the device's kind and index, for what format 1 called a device.
pub fn lane_of(placement: &str) -> (LaneKind, Option<(DeviceKind, i64)>) {
    let kind = placement::lane_kind(placement);
    (kind, placement::device(placement).filter(|_| kind != LaneKind::Thread))
}

/// The caveat on inferred steps began with these words, and the one on matched steps with the next.
pub const NO_MARKERS: &str = "The trace has no step markers";
pub const RENUMBERED: &str = "The workers counted their steps differently";

#[cfg(test)]
mod tests {
    use CollectiveKind::*;

    use super::*;

    fn stored<'a>(kind: Kind, name: &'a str, op: &'a str, label: &'a str) -> StoredSpan<'a> {
        StoredSpan { kind, name, op, label, on_device: false, nests: true, worker_has_device_collectives: false }
    }

    fn upgraded(span: StoredSpan) -> (Kind, CollectiveKind, Label) {
        let found = meaning(&span);
        (found.kind, found.collective, found.label)
    }

    #[test]
    fn kernels_get_their_collective_from_their_label_or_their_name() {
        let kernel = |kind, name, label| upgraded(StoredSpan { on_device: true, ..stored(kind, name, name, label) });
        let nccl = "ncclDevKernel_SendRecv(x)";
        assert_eq!(kernel(Kind::Collective, nccl, "recv"), (Kind::Collective, Receive, Label::Dropped));
        assert_eq!(kernel(Kind::Collective, nccl, ""), (Kind::Collective, SendReceive, Label::Kept));
        assert_eq!(kernel(Kind::Collective, nccl, "all-to-all.2"), (Kind::Collective, AllToAll, Label::Kept));
        assert_eq!(kernel(Kind::Kernel, "void rcclGenericKernel<1>()", "allreduce").1, AllReduce);
        assert_eq!(kernel(Kind::Kernel, "reduce_3", "reduce").0, Kind::Kernel);
    }

    #[test]
    fn cpu_spans_get_the_kinds_that_their_names_stood_for() {
        for (kind, name, op, expected) in [
            (Kind::Annotation, "ProfilerStep*", "ProfilerStep*", Kind::StepMarker),
            (Kind::Op, "c10d::allreduce_", "c10d::allreduce_", Kind::Enqueue),
            (Kind::Op, "while.9", "while", Kind::Wrapper),
            (Kind::Op, "batch", "QueueDequeueManyV2", Kind::Dequeue),
            (Kind::Op, "generator", "PyFunc", Kind::Callback),
            (Kind::Annotation, "call", "call", Kind::Annotation),
            (Kind::Launch, "cudaStreamSynchronize", "cudaStreamSynchronize", Kind::Sync),
            (Kind::Launch, "cutlass_gemm", "cutlass_gemm", Kind::Launch),
        ] {
            assert_eq!(meaning(&stored(kind, name, op, "")).kind, expected, "{name}");
        }
        assert!(meaning(&stored(Kind::Op, "map", "Mul", INPUT_PIPELINE)).on_input_thread);
    }

    #[test]
    fn beside_collectives_on_a_device_only_gloos_run_on_the_cpu() {
        let beside =
            |name, op| StoredSpan { worker_has_device_collectives: true, ..stored(Kind::Collective, name, op, "") };
        assert_eq!(upgraded(beside("gloo:all_gather", "")), (Kind::Collective, AllGather, Label::Dropped));
        assert_eq!(upgraded(beside("sum", "CollectiveReduceV2")), (Kind::Enqueue, AllReduce, Label::NodeName));
    }

    #[test]
    fn only_the_lane_of_all_streams_is_work() {
        assert_eq!(lane_of("/device:tpu:2/stream:all"), (LaneKind::Stream, Some((DeviceKind::Tpu, 2))));
        assert_eq!(lane_of("/gpu:1/stream:14"), (LaneKind::Notes, Some((DeviceKind::Gpu, 1))));
        assert_eq!(lane_of("/job:worker/replica:0/task:1/device:gpu:0"), (LaneKind::Thread, None));
    }
}
