//! An op's input shapes and types, and the flops and bytes that follow from them.

use fleetprof_common::{Kind, StringId};
use fleetprof_vocabulary::{
    element_types::ElementType,
    flops::{Formula, elements},
};
use foldhash::HashMap;
use serde_json::Value;

use super::{calls::cached, raw::Raw};
use crate::{
    recorder::Recorder,
    timeline::{Class, ClassId, Details},
};

/// Longer lists are those of ops over all of a model's parameters, and are left out.
const MAX_LIST_BYTES: usize = 512;

#[derive(Default)]
pub(super) struct Tensors {
    /// By their text in the trace.
    lists: HashMap<Box<[u8]>, StringId>,
    /// By class, shapes and types.
    details: HashMap<(ClassId, StringId, StringId), Details>,
}

impl Tensors {
    #[inline]
    pub(super) fn read(&mut self, raw: &Raw, id: ClassId, class: &Class, recorder: &mut Recorder) -> Details {
        let shapes = self.intern(raw.shapes, recorder);
        let input_types = self.intern(raw.input_types, recorder);
        *self.details.entry((id, shapes, input_types)).or_insert_with(|| {
            let mut details = Details { shapes, input_types, ..Details::default() };
            if shapes != StringId::EMPTY {
                add_sizes(&mut details, raw, class, recorder);
            }
            details
        })
    }

    #[inline]
    fn intern(&mut self, list: &[u8], recorder: &mut Recorder) -> StringId {
        if list.is_empty() || list.len() > MAX_LIST_BYTES {
            return StringId::EMPTY;
        }
        // Writers differ in their spaces.
        cached(&mut self.lists, list, || match serde_json::from_slice::<Value>(list) {
            Ok(list) if list.is_array() => recorder.intern(list.to_string().as_bytes()),
            _ => StringId::EMPTY,
        })
    }
}

#[cold]
fn add_sizes(details: &mut Details, raw: &Raw, class: &Class, recorder: &mut Recorder) {
    let shapes = || serde_json::from_slice::<Vec<Value>>(raw.shapes).unwrap_or_default();
    if let Some(formula) = Formula::of(&class.name) {
        details.float_ops = formula.count(&shapes()).unwrap_or(0);
    }
    if !class.is_hand_off && class.kind != Kind::Collective {
        return;
    }
    let types: Vec<String> = serde_json::from_slice(raw.input_types).unwrap_or_default();
    let shapes = shapes();
    let mut tensors = shapes.iter().zip(&types).filter_map(|(shape, name)| {
        let element_type = ElementType::named(name)?;
        Some((element_type, element_type.bytes(elements(shape)?)))
    });
    // An op takes its output too, and the larger of the two is the payload. A backend's range has only the input.
    let is_op = class.kind == Kind::Enqueue;
    let tensor = if is_op { tensors.max_by_key(|&(_, bytes)| bytes) } else { tensors.next() };
    if let Some((element_type, bytes)) = tensor {
        details.call.element_type = recorder.intern(element_type.name.as_bytes());
        *(if is_op { &mut details.payload_bytes } else { &mut details.input_bytes }) = bytes;
    }
}
