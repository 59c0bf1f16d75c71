//! The categories and names in PyTorch's traces.

use fleetprof_common::{DeviceKind, Kind};

use crate::{
    Meaning, StepSign, collectives,
    pattern::{look_up, matches, matches_any},
};

/// A step marker's name is this and a number.
pub const STEP_PREFIX: &str = "ProfilerStep#";
/// The one name that all step markers get, as in PyTorch's own tables.
pub const STEP_NAME: &str = "ProfilerStep*";
/// The name of the instants at which memory is allocated or freed.
pub const ALLOCATION: &str = "[memory]";
/// The description of a process group that was given none.
pub const NO_DESCRIPTION: &str = "undefined";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Category {
    Op,
    Annotation,
    Frame,
    RuntimeCall,
    Kernel(DeviceKind),
    Collective,
    Copy,
    /// On a device's lane, but not work.
    DeviceNote,
    /// The profiler's own spans.
    Ignored,
}

/// Any other category holds ops.
const CATEGORIES: &[(&str, Category)] = &[
    ("user_annotation", Category::Annotation),
    ("python_function", Category::Frame),
    ("*_runtime", Category::RuntimeCall),
    ("*_driver", Category::RuntimeCall),
    ("runtime", Category::RuntimeCall),
    ("Runtime", Category::RuntimeCall),
    ("kernel", Category::Kernel(DeviceKind::Gpu)),
    ("Kernel", Category::Kernel(DeviceKind::Gpu)),
    ("mtia_ccp_events", Category::Kernel(DeviceKind::Other)),
    ("collective_comm", Category::Collective),
    ("gpu_memcpy", Category::Copy),
    ("gpu_memset", Category::Copy),
    ("Memcpy", Category::Copy),
    ("Memset", Category::Copy),
    ("gpu_user_annotation", Category::DeviceNote),
    ("cuda_sync", Category::DeviceNote),
    ("Trace", Category::Ignored),
    ("overhead", Category::Ignored),
];

/// Ops and annotations alike, since older traces file both under one category.
const OPS: &[(&str, Kind)] = &[
    // gloo's spans are the work itself, on its own threads. Other backends' are only the launch of a kernel.
    ("gloo:*", Kind::Collective),
    ("c10d::*", Kind::Enqueue),
    ("symm_mem::*all_reduce*", Kind::Enqueue),
    ("symm_mem::*all_gather*", Kind::Enqueue),
    ("symm_mem::*all_to_all*", Kind::Enqueue),
    ("nccl:*", Kind::Wrapper),
    ("xccl:*", Kind::Wrapper),
    ("record_param_comms", Kind::Wrapper),
    (FUNCTIONAL_COLLECTIVE, Kind::Wrapper),
    ("enumerate(DataLoader)*", Kind::Input),
    ("enumerate(DataPipe)*", Kind::Input),
    ("* (dynamo_timed)", Kind::Compile),
    // The hook's ranges.
    ("torch.compile", Kind::Compile),
    ("torch.save", Kind::Checkpoint),
    ("torch.distributed.checkpoint.*save*", Kind::Checkpoint),
];

/// The ranges that PyTorch names itself.
const OWN_RANGES: &[&str] = &[
    "Optimizer.*",
    "DistributedDataParallel*",
    "DataParallel.*",
    "FullyShardedDataParallel.*",
    "FSDP::*",
    "PP:*",
    "Forward *",
    "Backward *",
    "Torch-Compiled Region*",
    "## Call CompiledFxGraph*",
    "Step with no ops",
];

const STEP_SIGNS: &[(&str, StepSign)] = &[
    ("Optimizer.step*", StepSign::Optimizer),
    ("autograd::engine*", StepSign::Backward),
    ("enumerate(DataLoader)*", StepSign::Batch),
];

/// One of these may hold several collectives.
const FUNCTIONAL_COLLECTIVE: &str = "_c10d_functional::*";
const MODULE_CALL: &str = "nn.Module: *";

pub fn category(name: &str) -> Category {
    look_up(CATEGORIES, name).unwrap_or(Category::Op)
}

/// None for an ordinary op or annotation.
pub fn op(name: &str) -> Option<Meaning> {
    if name == STEP_NAME {
        return Some(Meaning::of(Kind::StepMarker));
    }
    let kind = look_up(OPS, name)?;
    let collective = match (kind, name.rsplit_once(':')) {
        (Kind::Collective | Kind::Enqueue | Kind::Wrapper, Some((_, word))) => collectives::kind(word),
        _ => Default::default(),
    };
    Some(Meaning { kind, collective })
}

/// Whether an op or annotation of this kind is part of handing one collective to its backend.
pub fn is_hand_off(name: &str, kind: Kind) -> bool {
    matches!(kind, Kind::Enqueue | Kind::Wrapper) && !matches(FUNCTIONAL_COLLECTIVE, name)
}

pub fn step_sign(name: &str) -> Option<StepSign> {
    look_up(STEP_SIGNS, name)
}

/// Whether an annotation is PyTorch's and not the user's.
pub fn is_own_range(name: &str) -> bool {
    matches_any(OWN_RANGES, name)
}

/// Whether a Python frame is the call of a module.
pub fn is_module_call(frame: &str) -> bool {
    matches(MODULE_CALL, frame)
}
