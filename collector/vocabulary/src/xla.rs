//! XLA's opcodes, the categories of a TPU's ops, and the names of an XSpace's lines and host events.

use fleetprof_common::{CollectiveKind::*, DeviceKind, Kind};

use crate::{
    Meaning,
    pattern::{look_up, matches, matches_any},
};

/// Opcodes and categories. An op's name begins with its opcode, or with the JAX primitive that it came from.
const OPS: &[(&str, Meaning)] = &[
    ("all-reduce-scatter*", Meaning::collective(ReduceScatter)),
    ("all-reduce*", Meaning::collective(AllReduce)),
    ("all-gather*", Meaning::collective(AllGather)),
    ("reduce-scatter*", Meaning::collective(ReduceScatter)),
    ("all-to-all*", Meaning::collective(AllToAll)),
    ("ragged-all-to-all*", Meaning::collective(AllToAll)),
    ("collective-permute*", Meaning::collective(SendReceive)),
    ("collective-broadcast*", Meaning::collective(Broadcast)),
    ("collective-*", Meaning::collective(Unknown)),
    ("send", Meaning::collective(SendReceive)),
    ("send-done", Meaning::collective(SendReceive)),
    ("recv", Meaning::collective(SendReceive)),
    ("recv-done", Meaning::collective(SendReceive)),
    ("psum*", Meaning::collective(AllReduce)),
    ("all_gather", Meaning::collective(AllGather)),
    ("reduce_scatter", Meaning::collective(ReduceScatter)),
    ("all_to_all", Meaning::collective(AllToAll)),
    ("ppermute", Meaning::collective(SendReceive)),
    // A collective between TPU slices passes through the hosts. Every slice runs the same op, whatever it carries.
    ("host send*", Meaning::collective(Unknown)),
    ("host recv*", Meaning::collective(Unknown)),
    ("MegaScale:*", Meaning::collective(Unknown)),
    ("megacore fusion", Meaning::collective(Unknown)),
    ("copy-start", Meaning::of(Kind::Copy)),
    ("copy-done", Meaning::of(Kind::Copy)),
    ("infeed", Meaning::of(Kind::Input)),
    ("while", Meaning::of(Kind::Wrapper)),
    ("call", Meaning::of(Kind::Wrapper)),
    ("conditional", Meaning::of(Kind::Wrapper)),
    ("barrier-cores", Meaning::of(Kind::Wrapper)),
];

/// Ops of these opcodes start or await another op, which only their names tell.
const ASYNCHRONOUS: &str = "async-*";
/// The second half of an op in two, which moves no bytes of its own.
const SECOND_HALF: &str = "*-done";

/// Ranges of the runtime on a host's threads.
const HOST_EVENTS: &[(&str, Kind)] = &[
    ("$*", Kind::Frame),
    ("trace_to_jaxpr_dynamic", Kind::Compile),
    ("lower_sharding_computation", Kind::Compile),
    ("backend_compile*", Kind::Compile),
    ("*Compiler::Compile", Kind::Compile),
    ("*Buffer::Await", Kind::Sync),
    ("*BlockHostUntilReady", Kind::Sync),
    ("*BlockHostUntilDone", Kind::Sync),
];

/// Calls into a framework, each with the framework.
const CALLS: &[(&str, &str)] =
    &[("PjitFunction(*", "jax"), ("FunctionRun", "tensorflow"), ("SessionRun", "tensorflow")];
/// Instants that only tie other events together.
const NOISE: &[&str] = &["ThreadpoolListener::*", "end: *"];
/// Each with the sign of its bytes.
const ALLOCATIONS: &[(&str, i64)] = &[("MemoryAllocation", 1), ("MemoryDeallocation", -1)];

/// What a line of a plane holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Line {
    Thread,
    GpuStream,
    TpuOps,
    TpuSteps,
    /// One event for each run of a program.
    TpuPrograms,
    /// It repeats or sums up other lines.
    Notes,
}

const TPU_LINES: &[(&str, Line)] =
    &[("XLA Ops", Line::TpuOps), ("Steps", Line::TpuSteps), ("XLA Modules", Line::TpuPrograms)];
const STREAM: &str = "Stream #*";

/// `opcode` may also be a category. None for an op that computes.
pub fn op(opcode: &str, name: &str) -> Option<Meaning> {
    look_up(OPS, if matches(ASYNCHRONOUS, opcode) { opcode_in(name) } else { opcode })
}

/// The best guess at an opcode where there is only a name: `fusion` for `fusion.12`.
pub fn opcode_in(name: &str) -> &str {
    name.split('.').next().unwrap_or(name)
}

pub fn is_second_half(opcode: &str) -> bool {
    matches(SECOND_HALF, opcode)
}

pub fn host_event(name: &str) -> Option<Kind> {
    look_up(HOST_EVENTS, name)
}

/// The framework that an event of this name calls into.
pub fn framework_of_call(name: &str) -> Option<&'static str> {
    look_up(CALLS, name)
}

/// Whether a call such as `PjitFunction(<lambda>)` runs the program `jit__lambda`.
pub fn call_runs_program(call: &str, program: &str) -> bool {
    let letters = |name: &str| name.chars().filter(|letter| letter.is_alphanumeric()).collect::<String>();
    let function = call.strip_prefix("PjitFunction(");
    function.zip(program.strip_prefix("jit_")).is_some_and(|(function, program)| letters(function) == letters(program))
}

pub fn is_noise(name: &str) -> bool {
    matches_any(NOISE, name)
}

/// 1 for an allocation and -1 for its release.
pub fn allocation_sign(name: &str) -> Option<i64> {
    look_up(ALLOCATIONS, name)
}

/// As `gpu_host_bfc` or `mklcpu`, and not `GPU_0_bfc`.
pub fn is_hosts_allocator(name: &str) -> bool {
    let name = name.to_ascii_lowercase();
    name.contains("host") || name.contains("cpu")
}

/// What the line of this name holds in a device's plane.
pub fn device_line(device: Option<DeviceKind>, name: &str) -> Line {
    match device {
        Some(_) if matches(STREAM, name) => Line::GpuStream,
        Some(DeviceKind::Tpu) => look_up(TPU_LINES, name).unwrap_or(Line::Notes),
        _ => Line::Notes,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_asynchronous_op_is_what_its_name_says_and_a_fusion_is_not() {
        assert_eq!(op("async-done", "all-gather-done.3"), Some(Meaning::collective(AllGather)));
        assert_eq!(op("async-done", "slice-done.3"), None);
        assert_eq!(op("loop fusion", "all-gather_fusion"), None);
        assert_eq!(op("host recv-done", "recv-done.1"), Some(Meaning::collective(Unknown)));
    }
}
