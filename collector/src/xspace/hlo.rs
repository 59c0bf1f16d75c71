//! Op types, edges, shapes and stacks from the XLA programs that a trace carries.

use fleetprof_common::{Kind, collectives::is_collective, node};
use fleetprof_proto::{
    tensorflow::{
        AttrValue,
        attr_value::{ListValue, Value},
        tfprof::code_def::Trace,
    },
    v1::{Attribute, GraphNode},
    xla::{HloProto, Instruction, StackFrameIndex},
};
use foldhash::HashMap;
use prost::Message;

use crate::timeline::Timeline;

fn stack(index: &StackFrameIndex, innermost: i32) -> Vec<Trace> {
    fn item<T>(items: &[T], id: i32) -> Option<&T> {
        items.get((id as usize).checked_sub(1)?)
    }
    let frames = std::iter::successors(item(&index.stack_frames, innermost), |frame| {
        item(&index.stack_frames, frame.parent_frame_id)
    });
    let traces = frames.take(256).filter_map(|frame| {
        let place = item(&index.file_locations, frame.file_location_id)?;
        let (file, function) = (
            item(&index.file_names, place.file_name_id)?.clone(),
            item(&index.function_names, place.function_name_id)?.clone(),
        );
        Some(Trace { file, function, lineno: place.line, ..Trace::default() })
    });
    traces.collect::<Vec<_>>().into_iter().rev().collect()
}

fn output_shapes(instruction: &Instruction) -> Attribute {
    let shapes = instruction.shape.iter().flat_map(|shape| {
        if shape.tuple_shapes.is_empty() { std::slice::from_ref(shape) } else { &shape.tuple_shapes }
    });
    let shape = shapes
        .map(|shape| node::shape_proto(if shape.dimensions.is_empty() { &[1] } else { &shape.dimensions }))
        .collect();
    let value = AttrValue { value: Some(Value::List(ListValue { shape, ..ListValue::default() })) };
    Attribute { name: node::OUTPUT_SHAPES_ATTR.into(), value: value.encode_to_vec().into() }
}

/// Adds each computation of which some instruction ran. A fusion's insides never run by themselves.
pub(super) fn add_program(program: &[u8], timeline: &mut Timeline) -> Result<(), prost::DecodeError> {
    let Some(module) = HloProto::decode(program)?.hlo_module else { return Ok(()) };
    let ran: HashMap<String, usize> = timeline.classes.iter().map(|class| class.name.clone()).zip(0..).collect();
    for instructions in module.computations.iter().map(|computation| &computation.instructions) {
        if !instructions.iter().any(|instruction| ran.contains_key(&instruction.name)) {
            continue;
        }
        let names: HashMap<i64, &String> =
            instructions.iter().map(|instruction| (instruction.id, &instruction.name)).collect();
        for instruction in
            instructions.iter().filter(|instruction| !instruction.name.is_empty() && !instruction.opcode.is_empty())
        {
            let (name, op) = (instruction.name.clone(), instruction.opcode.clone());
            if let Some(&class) = ran.get(&name).filter(|_| is_collective(&op)) {
                timeline.classes[class].kind = Kind::Collective;
            }
            if let (Some(index), Some(metadata)) = (&module.stack_frame_index, &instruction.metadata) {
                timeline.stacks.entry(name.clone()).or_insert_with(|| stack(index, metadata.stack_frame_id));
            }
            let sources = instruction.operand_ids.iter().chain(&instruction.control_predecessor_ids);
            let inputs = sources.filter_map(|id| Some(names.get(id)?.to_string())).collect();
            let scope =
                instruction.metadata.iter().filter(|metadata| !metadata.op_name.is_empty()).map(|metadata| Attribute {
                    name: "op_name".into(),
                    value: AttrValue { value: Some(Value::S(metadata.op_name.clone().into())) }.encode_to_vec().into(),
                });
            timeline.graph.push(GraphNode {
                name,
                op,
                inputs,
                attrs: [output_shapes(instruction)].into_iter().chain(scope).collect(),
            });
        }
    }
    Ok(())
}
