//! Op types, edges, shapes, stacks and the sizes of collectives, from the XLA programs that a trace carries.

use fleetprof_common::{CollectiveKind, Kind, StringId};
use fleetprof_proto::{
    tensorflow::{
        AttrValue,
        attr_value::{ListValue, Value},
    },
    v1::{Attribute, Frame, GraphNode},
    xla::{HloProto, Instruction, Module, Shape, StackFrameIndex},
};
use fleetprof_vocabulary::{SCOPE_ATTRIBUTE, element_types::ElementType, node, xla};
use foldhash::HashMap;
use prost::Message;

use crate::{
    recorder::Recorder,
    timeline::{Class, Timeline},
};

const MAX_FRAMES: usize = 256;

/// False if any of them cannot be decoded.
pub(super) fn add_programs(programs: &[&[u8]], timeline: &mut Timeline, recorder: &mut Recorder) -> bool {
    let mut classes = HashMap::<String, Vec<usize>>::default();
    if !programs.is_empty() {
        for (place, class) in timeline.classes.iter().enumerate() {
            classes.entry(class.name.clone()).or_default().push(place);
        }
    }
    let mut all_decode = true;
    for &program in programs {
        match HloProto::decode(program) {
            Ok(HloProto { hlo_module: Some(module) }) => add_module(&module, &classes, timeline, recorder),
            Ok(_) => {}
            Err(_) => all_decode = false,
        }
    }
    all_decode
}

/// `classes` has the places of the timeline's classes, by name.
fn add_module(
    module: &Module,
    classes: &HashMap<String, Vec<usize>>,
    timeline: &mut Timeline,
    recorder: &mut Recorder,
) {
    for instructions in module.computations.iter().map(|computation| &computation.instructions) {
        let by_id: HashMap<i64, &Instruction> = instructions.iter().map(|it| (it.id, it)).collect();
        // Only a computation of which some instruction ran joins the graph. A fusion's insides never run by themselves.
        let has_run = instructions.iter().any(|instruction| classes.contains_key(&instruction.name));
        for instruction in instructions.iter().filter(|it| !it.name.is_empty() && !it.opcode.is_empty()) {
            if let Some(meaning) =
                xla::op(&instruction.opcode, &instruction.name).filter(|it| it.kind == Kind::Collective)
            {
                let label = recorder.intern(instruction.name.as_bytes());
                for &place in classes.get(&instruction.name).into_iter().flatten() {
                    let class = &mut timeline.classes[place];
                    if matches!(class.kind, Kind::Op | Kind::Collective) {
                        class.kind = Kind::Collective;
                        class.collective = meaning.collective;
                        class.label = label;
                    }
                }
                if !xla::is_second_half(&instruction.opcode) {
                    add_size(label, payload(instruction, meaning.collective, &by_id), timeline, recorder);
                }
            }
            if has_run {
                if let (Some(index), Some(metadata)) = (&module.stack_frame_index, &instruction.metadata) {
                    timeline.stacks.add(&instruction.name, |stacks| {
                        stack(index, metadata.stack_frame_id).into_iter().map(|frame| stacks.frame_id(frame)).collect()
                    });
                }
                timeline.graph.push(graph_node(instruction, &by_id));
            }
        }
    }
}

fn arrays(instruction: &Instruction) -> &[Shape] {
    match &instruction.shape {
        Some(shape) if shape.tuple_shapes.is_empty() => std::slice::from_ref(shape),
        Some(tuple) => &tuple.tuple_shapes,
        None => &[],
    }
}

/// The type of the first array that a collective moves, and the bytes of all.
fn payload(it: &Instruction, kind: CollectiveKind, by_id: &HashMap<i64, &Instruction>) -> Option<(ElementType, i64)> {
    let moved: Vec<&Shape> = match (kind, arrays(it)) {
        // The first half of an all-gather yields its inputs and then its outputs.
        (CollectiveKind::AllGather, [_, outputs]) if it.operand_ids.len() == 1 || !outputs.tuple_shapes.is_empty() => {
            if outputs.tuple_shapes.is_empty() {
                vec![outputs]
            } else {
                outputs.tuple_shapes.iter().collect()
            }
        }
        (CollectiveKind::AllGather, outputs) => outputs.iter().collect(),
        _ => it.operand_ids.iter().filter_map(|id| by_id.get(id)).flat_map(|operand| arrays(operand)).collect(),
    };
    let sized = moved.into_iter().filter_map(|array| {
        let element_type = ElementType::of_xla_number(array.element_type)?;
        Some((
            element_type,
            element_type.bytes(array.dimensions.iter().fold(1, |count, &size| size.saturating_mul(count))),
        ))
    });
    sized.reduce(|(first, total), (_, bytes)| (first, total.saturating_add(bytes)))
}

/// A TPU's op states its result's shape, as `f32[8,128]{1,0}`, also where the trace has no program.
pub(super) fn add_size_from_text(class: &Class, shape: &[u8], timeline: &mut Timeline, recorder: &mut Recorder) {
    let size = || {
        let (element_type, rest) = str::from_utf8(shape).ok()?.split_once('[')?;
        let element_type = ElementType::named(element_type)?;
        let mut sizes = rest.split_once(']')?.0.split(',').filter(|size| !size.is_empty());
        let elements = sizes.try_fold(1i64, |count, size| count.checked_mul(size.parse().ok()?))?;
        Some((element_type, element_type.bytes(elements)))
    };
    let result_is_payload = !matches!(class.collective, CollectiveKind::ReduceScatter | CollectiveKind::Unknown);
    if result_is_payload && !xla::is_second_half(xla::opcode_in(&class.name)) {
        add_size(class.label, size(), timeline, recorder);
    }
}

/// Ops of different programs may share a name, and then a size that they disagree on is unknown.
fn add_size(label: StringId, size: Option<(ElementType, i64)>, timeline: &mut Timeline, recorder: &mut Recorder) {
    if let Some((element_type, bytes)) = size {
        let size = (recorder.intern(element_type.name.as_bytes()), bytes);
        let known = timeline.sizes.entry(label).or_insert(size);
        if *known != size {
            *known = (StringId::EMPTY, 0);
        }
    }
}

fn graph_node(instruction: &Instruction, by_id: &HashMap<i64, &Instruction>) -> GraphNode {
    let attribute = |name: &str, value| Attribute {
        name: name.into(),
        value: AttrValue { value: Some(value) }.encode_to_vec().into(),
    };
    let shapes =
        arrays(instruction).iter().map(|array| if array.dimensions.is_empty() { &[1] } else { &array.dimensions[..] });
    let shapes = ListValue { shape: shapes.map(node::shape_proto).collect(), ..ListValue::default() };
    let mut attrs = vec![attribute(node::OUTPUT_SHAPES_ATTR, Value::List(shapes))];
    if let Some(metadata) = instruction.metadata.as_ref().filter(|metadata| !metadata.op_name.is_empty()) {
        attrs.push(attribute(SCOPE_ATTRIBUTE, Value::S(metadata.op_name.clone().into())));
    }
    let sources = instruction.operand_ids.iter().chain(&instruction.control_predecessor_ids);
    let inputs = sources.filter_map(|id| Some(by_id.get(id)?.name.clone())).collect();
    GraphNode { name: instruction.name.clone(), op: instruction.opcode.clone(), inputs, attrs }
}

/// Outermost frame first.
fn stack(index: &StackFrameIndex, innermost: i32) -> Vec<Frame> {
    /// The index's ids count from 1.
    fn item<T>(items: &[T], id: i32) -> Option<&T> {
        items.get((id as usize).checked_sub(1)?)
    }
    let frames = std::iter::successors(item(&index.stack_frames, innermost), |frame| {
        item(&index.stack_frames, frame.parent_frame_id)
    });
    let located = frames.take(MAX_FRAMES).filter_map(|frame| {
        let place = item(&index.file_locations, frame.file_location_id)?;
        let file = item(&index.file_names, place.file_name_id)?.clone();
        let function = item(&index.function_names, place.function_name_id)?.clone();
        Some(Frame { file, function, line: place.line, ..Frame::default() })
    });
    let mut stack: Vec<Frame> = located.collect();
    stack.reverse();
    stack
}
