//! A `ProfileNode` apart from its runs, and the tables of the file that it refers to.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_proto::{
    tensorflow::tfprof::{ProfileNode, Tuple, code_def::Trace},
    v1::{Frame, NodeDefinition, NodeShare},
    wire::{put_bytes, put_nested},
};
use fleetprof_vocabulary::{node, placement};
use foldhash::HashMap;
use prost::Message;

use crate::{
    merged_graph::{Graph, GraphNode},
    profile_pb::schema::{SHARES, code_def, profile_node},
};

/// The file's frames, strings and placements. The profile's own frame ids depend on the order in which workers
/// arrived, so frames and strings are numbered anew, in the order in which the sorted nodes use them.
#[derive(Default)]
pub(super) struct Tables<'a> {
    pub(super) frames: Vec<Frame>,
    /// By the profile's frame id. None for a frame that no node has.
    stored_frames: Vec<Option<StoredFrame>>,
    string_ids: HashMap<&'a str, i64>,
    /// Sorted, so the first is the empty string.
    pub(super) placements: Vec<&'a str>,
    placement_ids: HashMap<&'a str, u32>,
}

#[derive(Clone)]
struct StoredFrame {
    /// Its place in [`Tables::frames`].
    id: u32,
    /// The same frame for tfprof, as an entry of `CodeDef.traces`.
    trace: Vec<u8>,
}

impl<'a> Tables<'a> {
    pub(super) fn of(graph: &Graph<'a>) -> Self {
        let profile = graph.profile();
        let mut tables = Self { stored_frames: vec![None; profile.frames.len()], ..Self::default() };
        for node in &graph.nodes {
            let mut previous: *const NodeDefinition = std::ptr::null();
            for definition in graph.definitions(node) {
                // Replicas share one definition.
                if !std::ptr::eq(previous, definition) {
                    definition.frames.iter().for_each(|&id| tables.add_frame(id, &profile.frames[id as usize]));
                }
                previous = definition;
            }
        }
        let strings = profile.workers.iter().flat_map(|worker| &worker.strings).map(String::as_str);
        let placements: BTreeSet<&str> = strings.filter(|text| placement::is_canonical(text)).chain([""]).collect();
        tables.placements = placements.into_iter().collect();
        tables.placement_ids = tables.placements.iter().copied().zip(0..).collect();
        tables
    }

    fn add_frame(&mut self, id: u32, frame: &'a Frame) {
        if self.stored_frames[id as usize].is_some() {
            return;
        }
        let trace = Trace {
            file_id: self.string_id(&frame.file),
            function_id: self.string_id(&frame.function),
            line_id: self.string_id(&frame.text),
            lineno: frame.line,
            func_start_line: frame.function_line,
            ..Trace::default()
        };
        let mut stored = StoredFrame { id: self.frames.len() as u32, trace: Vec::new() };
        put_bytes(&mut stored.trace, code_def::TRACES, &trace.encode_to_vec());
        self.stored_frames[id as usize] = Some(stored);
        self.frames.push(frame.clone());
    }

    fn stored(&self, stack: &[u32]) -> impl Iterator<Item = &StoredFrame> {
        stack.iter().flat_map(|&id| &self.stored_frames[id as usize])
    }

    fn string_id(&mut self, text: &'a str) -> i64 {
        let next = self.string_ids.len() as i64;
        *self.string_ids.entry(text).or_insert(next)
    }

    pub(super) fn strings_by_id(&self) -> BTreeMap<i64, String> {
        self.string_ids.iter().map(|(&text, &id)| (id, text.into())).collect()
    }
}

/// Writes all of a `ProfileNode` but its `execs`.
pub(super) fn put_definition(out: &mut Vec<u8>, graph: &Graph, index: usize, tables: &Tables) {
    let node = &graph.nodes[index];
    let canonical_device = graph.placements(node).first().copied().unwrap_or_default();
    let output_shapes = node::output_shapes(node.definition).into_iter().map(|int64_values| Tuple { int64_values });
    let mut message = ProfileNode {
        name: node.name.to_string(),
        id: index as i64,
        op: node.op().into(),
        op_types: graph.op_types(node).into_iter().map(String::from).collect(),
        shape: node::shape(node.definition),
        output_shapes: (0..).zip(output_shapes).collect(),
        canonical_device: canonical_device.into(),
        host_device: placement::host_device(canonical_device),
        float_ops: graph.float_ops(node),
        ..ProfileNode::default()
    };
    for (input, position) in graph.inputs(node).zip(0..) {
        // tfprof aborts on an input that is no node, so such inputs are only in our own field.
        if let Some(source) = input.source {
            message.inputs.insert(position, source as i64);
            message.src_output_index.insert(source as i64, input.slot as i32);
        }
    }
    out.extend(message.encode_to_vec());
    if let stack @ [_, ..] = graph.frames(node) {
        put_nested(out, profile_node::TRACE, |out| tables.stored(stack).for_each(|frame| out.extend(&frame.trace)));
    }
    // An attribute has the wire form of an entry of tfprof's map, so its value need not be decoded.
    for attr in &node.definition.attrs {
        put_bytes(out, profile_node::ATTRS, &attr.encode_to_vec());
    }
    for share in shares(graph, node, tables) {
        put_bytes(out, SHARES, &share.encode_to_vec());
    }
}

/// One for each way in which workers define the node.
fn shares(graph: &Graph, node: &GraphNode, tables: &Tables) -> Vec<NodeShare> {
    let mut shares: Vec<NodeShare> = Vec::new();
    let mut by_address: HashMap<*const NodeDefinition, usize> = HashMap::default();
    for &member in &node.members {
        let definition = &*graph.own(member).definition;
        let index = *by_address.entry(definition).or_insert_with(|| {
            let frames = tables.stored(&definition.frames).map(|frame| frame.id).collect();
            let definition = Some(NodeDefinition { frames, ..definition.clone() });
            shares.push(NodeShare { definition, ..NodeShare::default() });
            shares.len() - 1
        });
        shares[index].workers.push(member.worker.0);
        shares[index].devices.push(tables.placement_ids.get(graph.placement(member)).copied().unwrap_or(0));
    }
    shares
}
