//! An op's input shapes and types, and the flops and bytes that follow from them.

use fleetprof_common::{Kind, StringId};
use fleetprof_vocabulary::{
    element_types::ElementType,
    flops::{Formula, Inputs, elements},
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
    known: HashMap<(ClassId, StringId, StringId), Known>,
}

/// What follows from one class, shapes and types.
struct Known {
    details: Details,
    formula: Option<Formula>,
    /// By the text of the inputs' values, for a formula that needs them.
    float_ops: HashMap<Box<[u8]>, i64>,
}

impl Tensors {
    #[inline]
    pub(super) fn read(&mut self, raw: &Raw, id: ClassId, class: &Class, recorder: &mut Recorder) -> Details {
        let shapes = self.intern(raw.shapes, recorder);
        let input_types = self.intern(raw.input_types, recorder);
        let known = self.known.entry((id, shapes, input_types)).or_insert_with(|| {
            let mut details = Details { shapes, input_types, ..Details::default() };
            let mut formula = None;
            if shapes != StringId::EMPTY {
                formula = Formula::of(&class.name);
                details.float_ops = formula.map_or(0, |formula| count_flops(formula, raw));
                add_bytes(&mut details, raw, class, recorder);
            }
            Known { details, formula, float_ops: HashMap::default() }
        });
        match known.formula {
            Some(formula) if formula.needs_values() && raw.input_values.len() <= MAX_LIST_BYTES => {
                let float_ops = cached(&mut known.float_ops, raw.input_values, || count_flops(formula, raw));
                Details { float_ops, ..known.details }
            }
            _ => known.details,
        }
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

fn shapes_in(list: &[u8]) -> Vec<Value> {
    serde_json::from_slice(list).unwrap_or_default()
}

fn texts_in(list: &[u8]) -> Vec<String> {
    serde_json::from_slice(list).unwrap_or_default()
}

/// 0 where they cannot be counted.
#[cold]
fn count_flops(formula: Formula, raw: &Raw) -> i64 {
    let values = if formula.needs_values() { texts_in(raw.input_values) } else { Vec::new() };
    formula
        .count(&Inputs { shapes: &shapes_in(raw.shapes), types: &texts_in(raw.input_types), values: &values })
        .unwrap_or(0)
}

#[cold]
fn add_bytes(details: &mut Details, raw: &Raw, class: &Class, recorder: &mut Recorder) {
    if !class.is_hand_off && class.kind != Kind::Collective {
        return;
    }
    let types = texts_in(raw.input_types);
    let shapes = shapes_in(raw.shapes);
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
