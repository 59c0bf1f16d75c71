//! What the events of one name on one kind of line are.

use fleetprof_common::{Counts, Kind};
use fleetprof_vocabulary::{
    Meaning, StepSign, kernels, runtime, tensorflow,
    xla::{self, Line},
};

use super::{plane::Metadata, stats::EventStats};
use crate::{recorder::Recorder, timeline::Class};

/// `has_devices` is whether the process has a GPU or a TPU.
pub(super) fn classify(
    line: Line,
    metadata: &Metadata,
    stats: &EventStats,
    has_devices: bool,
    recorder: &mut Recorder,
) -> Class {
    let name = String::from_utf8_lossy(metadata.name);
    let shown = String::from_utf8_lossy(metadata.display_name);
    let mut class = match line {
        Line::GpuStream => {
            return Class { never_nests: true, ..Class::new(&name, kernel(&name, stats), Counts::Accelerator) };
        }
        Line::TpuOps => xla_op(if shown.is_empty() { &name } else { &shown }, stats, Counts::Accelerator),
        Line::TpuSteps | Line::TpuPrograms | Line::Notes => {
            Class::new(&name, Meaning::of(Kind::Annotation), Counts::Nothing)
        }
        Line::Thread => on_thread(&name, &shown, stats, has_devices),
    };
    class.is_allocation = xla::allocation_sign(&name).is_some();
    if class.kind == Kind::Collective {
        class.label = recorder.intern(class.name.as_bytes());
    }
    class
}

/// The op that a kernel runs tells a collective, whatever the kernel is called.
pub(super) fn collective_op(hlo_op: &[u8]) -> Option<Meaning> {
    let name = String::from_utf8_lossy(hlo_op);
    xla::op(xla::opcode_in(&name), &name).filter(|meaning| meaning.kind == Kind::Collective)
}

fn kernel(name: &str, stats: &EventStats) -> Meaning {
    if stats.copy_details.is_some() {
        return Meaning::of(Kind::Copy);
    }
    stats.hlo_op.and_then(collective_op).unwrap_or_else(|| kernels::meaning(name))
}

/// The opcode is a guess until the op's program says better.
fn xla_op(name: &str, stats: &EventStats, counts: Counts) -> Class {
    let category = stats.hlo_category.map(String::from_utf8_lossy);
    let opcode = category.as_deref().unwrap_or(xla::opcode_in(name));
    Class::of_op(name, opcode, xla::op(opcode, name).unwrap_or_default(), counts)
}

fn on_thread(name: &str, shown: &str, stats: &EventStats, has_devices: bool) -> Class {
    if stats.correlation != 0 {
        let runtime_call = runtime::call(name);
        let kind = runtime_call.map_or(Kind::Launch, runtime::Call::kind);
        return Class { runtime_call, ..Class::new(name, Meaning::of(kind), Counts::Nothing) };
    }
    if let Some(hlo_op) = stats.hlo_op {
        return xla_op(&String::from_utf8_lossy(hlo_op), stats, Counts::Cpu);
    }
    // TensorFlow names an op's event `node:type`, and shows it by its type.
    let tensorflow_op = name.rsplit_once(':').filter(|&(node, op)| !node.is_empty() && op == shown);
    let (node, op) = tensorflow_op.unwrap_or((name, name));
    let is_next_batch = tensorflow::is_next_batch(op);
    let meaning = match tensorflow_op {
        _ if is_next_batch => Meaning::of(Kind::Input),
        Some(_) => tensorflow::op(op).unwrap_or_default(),
        // With no device, a wait for a buffer is a wait for ops on other threads.
        None => Meaning::of(
            xla::host_event(name).filter(|&kind| has_devices || kind != Kind::Sync).unwrap_or(Kind::Annotation),
        ),
    };
    // The runtime's own ranges wait for ops on other threads, so views would count that time twice.
    let counts = if tensorflow_op.is_some() { Counts::Cpu } else { Counts::Nothing };
    let step_sign = xla::framework_of_call(name).map(|_| StepSign::Call).or(is_next_batch.then_some(StepSign::Batch));
    Class { step_sign, ..Class::of_op(node, op, meaning, counts) }
}
