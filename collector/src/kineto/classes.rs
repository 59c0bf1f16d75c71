//! What the events of one category and name are.

use fleetprof_common::{Counts, Kind};
use fleetprof_vocabulary::{
    Meaning, StepSign, kernels,
    python::Frame,
    pytorch::{self, Category},
    runtime,
};

use crate::timeline::Class;

pub(super) fn classify(name: &str, category: Category) -> Class {
    let on_stream = |meaning| Class { never_nests: true, ..Class::new(name, meaning, Counts::Accelerator) };
    match category {
        Category::Kernel(_) => on_stream(kernels::meaning(name)),
        Category::Collective => on_stream(Meaning::collective(kernels::meaning(name).collective)),
        Category::Copy => on_stream(Meaning::of(Kind::Copy)),
        Category::DeviceNote | Category::Ignored => Class::new(name, Meaning::of(Kind::Annotation), Counts::Nothing),
        Category::RuntimeCall => {
            let runtime_call = runtime::call(name);
            let kind = runtime_call.map_or(Kind::Runtime, runtime::Call::kind);
            Class { runtime_call, ..Class::new(name, Meaning::of(kind), Counts::Cpu) }
        }
        Category::Frame => {
            let frame = Frame::parse(name);
            Class {
                is_module_call: matches!(frame, Some(Frame::Forward { .. } | Frame::Instance(_))),
                step_sign: matches!(frame, Some(Frame::Instance(_))).then_some(StepSign::Range),
                // The hook's own frames are no part of a traced stack.
                never_nests: matches!(frame, Some(Frame::Forward { .. } | Frame::Sample { .. })),
                ..Class::new(name, Meaning::of(Kind::Frame), Counts::Nothing)
            }
        }
        Category::Op | Category::Annotation => {
            let plain = if category == Category::Op { Kind::Op } else { Kind::Annotation };
            let meaning = pytorch::op(name).unwrap_or(Meaning::of(plain));
            Class {
                step_sign: pytorch::step_sign(name).or((meaning.kind == Kind::Annotation).then_some(StepSign::Range)),
                is_hand_off: pytorch::is_hand_off(name, meaning.kind),
                ..Class::new(name, meaning, Counts::Cpu)
            }
        }
    }
}
