//! Node definitions from the `ProfileNode`s of a file that tfprof saved.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::caveat::ViewCaveat;
use fleetprof_proto::{
    tensorflow::{
        AttrValue,
        attr_value::{ListValue, Value},
        tfprof::{ProfileNode, code_def::Trace},
    },
    v1::{Attribute, Frame, NodeDefinition},
};
use fleetprof_vocabulary::{node, placement};
use foldhash::HashMap;
use prost::Message;

use super::{damage::Damage, raw::RawNode};

/// A node's output shapes past this slot are left out.
const MAX_SLOT: i32 = 1 << 16;
/// Output slots below a node's last that have no shape, in the whole file. Each still takes room.
const MAX_ABSENT_SLOTS: usize = 1 << 18;
/// How many ids of absent inputs a caveat lists.
const SHOWN_IDS: usize = 3;

/// Turns `ProfileNode`s into definitions, and notes what does not fit.
pub(super) struct Definer<'a> {
    /// By node id.
    names: HashMap<i64, &'a str>,
    /// The texts of stack frames, by id.
    strings: &'a BTreeMap<i64, String>,
    pub(super) frames: Vec<Frame>,
    frame_ids: HashMap<Frame, u32>,
    absent_inputs: BTreeSet<i64>,
    absent_slots: usize,
    lacks_strings: bool,
    repeated_names: usize,
}

impl<'a> Definer<'a> {
    /// `decoded` holds the rest of each of `nodes`.
    pub(super) fn new(nodes: &[RawNode], decoded: &'a [ProfileNode], strings: &'a BTreeMap<i64, String>) -> Self {
        let distinct_names: BTreeSet<&String> = decoded.iter().map(|node| &node.name).collect();
        Self {
            names: nodes.iter().zip(decoded).map(|(raw, node)| (raw.id, node.name.as_str())).collect(),
            strings,
            frames: Vec::new(),
            frame_ids: HashMap::default(),
            absent_inputs: BTreeSet::new(),
            absent_slots: 0,
            lacks_strings: false,
            repeated_names: decoded.len() - distinct_names.len(),
        }
    }

    pub(super) fn define(&mut self, raw: &RawNode, saved: &ProfileNode) -> Result<NodeDefinition, Damage> {
        let logged_types = saved.op_types.iter().filter(|&name| *name != saved.op && !placement::is_canonical(name));
        let traces = saved.trace.iter().flat_map(|code| &code.traces);
        let mut definition = NodeDefinition {
            name: saved.name.clone(),
            inputs: saved.inputs.values().map(|&id| self.input(saved, id)).collect(),
            attrs: raw.attrs.iter().map(|&attr| Attribute::decode(attr)).collect::<Result<_, _>>()?,
            types: logged_types.cloned().collect::<BTreeSet<_>>().into_iter().collect(),
            float_ops: saved.float_ops,
            frames: traces.map(|trace| self.frame_id(trace)).collect(),
            ..NodeDefinition::default()
        };
        self.set_shapes(&mut definition, saved)?;
        definition.attrs.sort_by(|a, b| a.name.cmp(&b.name));
        // tfprof makes a node of that kind for an op that ran but is in no graph.
        let is_in_no_graph = saved.op == saved.name
            && !raw.execs.is_empty()
            && definition.inputs.is_empty()
            && definition.attrs.is_empty();
        if !is_in_no_graph {
            definition.op = saved.op.clone();
        }
        Ok(definition)
    }

    /// As a graph names it.
    fn input(&mut self, saved: &ProfileNode, id: i64) -> String {
        match (self.names.get(&id), saved.src_output_index.get(&id)) {
            (Some(name), None | Some(0)) => name.to_string(),
            (Some(name), Some(slot)) => format!("{name}:{slot}"),
            (None, _) => {
                self.absent_inputs.insert(id);
                format!("<node {id}>")
            }
        }
    }

    fn frame_id(&mut self, trace: &Trace) -> u32 {
        let (frame, is_whole) = node::resolve_frame(trace, self.strings);
        self.lacks_strings |= !is_whole;
        *self.frame_ids.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        })
    }

    /// The saved shapes are what tfprof shows, so they replace attributes that say otherwise.
    fn set_shapes(&mut self, definition: &mut NodeDefinition, saved: &ProfileNode) -> Result<(), Damage> {
        let slots = saved.output_shapes.keys().next_back().map_or(0, |&last| last.clamp(-1, MAX_SLOT) + 1);
        self.absent_slots += (slots as usize).saturating_sub(saved.output_shapes.len());
        if self.absent_slots > MAX_ABSENT_SLOTS {
            return Err(Damage::TooManyAbsentSlots { limit: MAX_ABSENT_SLOTS });
        }
        if node::shape(definition) != saved.shape {
            set_attr(definition, node::SHAPE_ATTR, Value::Shape(node::shape_proto(&saved.shape)));
        }
        let shape_in = |slot| saved.output_shapes.get(&slot).cloned().unwrap_or_default().int64_values;
        let outputs: Vec<node::Shape> = (0..slots).map(shape_in).collect();
        if node::output_shapes(definition) != outputs {
            let shape = outputs.iter().map(|shape| node::shape_proto(shape)).collect();
            set_attr(definition, node::OUTPUT_SHAPES_ATTR, Value::List(ListValue { shape, ..ListValue::default() }));
        }
        Ok(())
    }

    pub(super) fn caveats(&self) -> Vec<ViewCaveat> {
        let mut caveats = Vec::new();
        if !self.absent_inputs.is_empty() {
            let first_ids = self.absent_inputs.iter().copied().take(SHOWN_IDS).collect();
            caveats.push(ViewCaveat::AbsentInputs { count: self.absent_inputs.len(), first_ids });
        }
        if self.lacks_strings {
            caveats.push(ViewCaveat::FramesLackStrings);
        }
        if self.repeated_names > 0 {
            caveats.push(ViewCaveat::RepeatedNodeNames { count: self.repeated_names });
        }
        caveats
    }
}

fn set_attr(definition: &mut NodeDefinition, name: &str, value: Value) {
    let value = AttrValue { value: Some(value) }.encode_to_vec().into();
    definition.attrs.retain(|attr| attr.name != name);
    definition.attrs.push(Attribute { name: name.into(), value });
}
