//! A worker's nodes: tfprof's AddGraph and AddOpLog.

use std::{
    hash::BuildHasher,
    ops::{Index, IndexMut},
    sync::Arc,
};

use fleetprof_common::{Node, NodeId, StringId};
use fleetprof_proto::{
    tensorflow::tfprof::{OpLogProto, code_def::Trace},
    v1::{GraphNode, NodeDefinition, StackLog},
};
use fleetprof_vocabulary::node::{resolve_frame, source};
use foldhash::{HashMap, fast::RandomState};
use hashbrown::HashTable;

use super::checks::Tally;
use crate::merge::catalog::Catalog;

#[derive(Default)]
pub(super) struct Nodes {
    /// By the names in `drafts`, so that thousands of workers do not each hold them again.
    ids: HashTable<NodeId>,
    hasher: RandomState,
    drafts: Vec<Draft>,
}

/// A node starts as a bare name, since its graph and its op log may each come before or after its runs.
pub(super) struct Draft {
    pub(super) definition: Arc<NodeDefinition>,
    pub(super) placement: StringId,
    /// It has spans, even if no view counts them.
    pub(super) has_spans: bool,
    /// It has a span that the views count.
    pub(super) ran: bool,
    is_in_op_log: bool,
    /// The first stack wins, even an empty one.
    has_stack: bool,
}

/// A stack frame as an op log gives it: by the ids of its strings, or in old logs by the strings themselves.
#[derive(PartialEq, Eq, Hash)]
struct FrameKey {
    string_ids: [i64; 3],
    strings: Option<[String; 3]>,
    line: i32,
    function_line: i32,
}

impl FrameKey {
    fn of(trace: &Trace) -> Self {
        let strings = || [&trace.file, &trace.function, &trace.line].map(String::clone);
        Self {
            string_ids: [trace.file_id, trace.function_id, trace.line_id],
            strings: (!trace.file.is_empty()).then(strings),
            line: trace.lineno,
            function_line: trace.func_start_line,
        }
    }
}

impl Draft {
    fn new(definition: NodeDefinition) -> Self {
        let definition = Arc::new(definition);
        Self {
            definition,
            placement: StringId::EMPTY,
            has_spans: false,
            ran: false,
            is_in_op_log: false,
            has_stack: false,
        }
    }

    fn is_in_graph(&self) -> bool {
        !self.definition.op.is_empty()
    }

    /// Whether tfprof would know of it.
    fn exists(&self) -> bool {
        self.ran || self.is_in_graph()
    }
}

impl Nodes {
    pub(super) fn id_of(&mut self, name: &str) -> NodeId {
        self.find(name).unwrap_or_else(|| self.add(NodeDefinition { name: name.into(), ..NodeDefinition::default() }))
    }

    fn find(&self, name: &str) -> Option<NodeId> {
        self.ids.find(self.hasher.hash_one(name), |&id| self.drafts[id].definition.name == name).copied()
    }

    fn add(&mut self, definition: NodeDefinition) -> NodeId {
        let id = NodeId::at(self.drafts.len());
        self.drafts.push(Draft::new(definition));
        let hash_of = |&id: &NodeId| self.hasher.hash_one(self.drafts[id].definition.name.as_str());
        self.ids.insert_unique(hash_of(&id), id, hash_of);
        id
    }

    /// The first definition of a name wins.
    pub(super) fn add_graph_node(&mut self, GraphNode { name, op, inputs, attrs }: GraphNode) {
        let id = self.find(&name).unwrap_or_else(|| self.add(NodeDefinition { name, ..NodeDefinition::default() }));
        let draft = &mut self.drafts[id];
        if !draft.is_in_graph() {
            let definition = Arc::make_mut(&mut draft.definition);
            definition.op = op;
            definition.inputs = inputs;
            definition.attrs = attrs;
        }
    }

    pub(super) fn add_op_log(&mut self, log: OpLogProto, catalog: &Catalog, tally: &mut Tally) {
        let mut frame_ids = HashMap::default();
        let mut frame_id = |trace: &Trace| {
            *frame_ids.entry(FrameKey::of(trace)).or_insert_with(|| {
                let (frame, has_names) = resolve_frame(trace, &log.id_to_string);
                tally.has_nameless_frames |= !has_names;
                catalog.frame_id(frame)
            })
        };
        for entry in log.log_entries {
            let id = self.id_of(&entry.name);
            let draft = &mut self.drafts[id];
            draft.is_in_op_log = true;
            let definition = Arc::make_mut(&mut draft.definition);
            if !entry.types.is_empty() {
                definition.types.extend(entry.types);
                definition.types.sort_unstable();
                definition.types.dedup();
            }
            if entry.float_ops != 0 {
                definition.float_ops = entry.float_ops;
            }
            if let Some(code) = entry.code_def.filter(|_| !draft.has_stack) {
                draft.has_stack = true;
                definition.frames = code.traces.iter().map(&mut frame_id).collect();
            }
        }
    }

    pub(super) fn add_stacks(&mut self, log: StackLog, catalog: &Catalog) {
        let frame_ids: Vec<u32> = log.frames.into_iter().map(|frame| catalog.frame_id(frame)).collect();
        for mut stack in log.stacks {
            let id = self.id_of(&stack.node);
            let draft = &mut self.drafts[id];
            if !std::mem::replace(&mut draft.has_stack, true) {
                stack.frames.retain(|&place| (place as usize) < frame_ids.len());
                stack.frames.iter_mut().for_each(|place| *place = frame_ids[*place as usize]);
                Arc::make_mut(&mut draft.definition).frames = stack.frames;
            }
        }
    }

    /// Notes where the graph, the op log and the runs do not fit together.
    pub(super) fn check(&self, tally: &mut Tally) {
        let logged = || self.drafts.iter().filter(|draft| draft.is_in_op_log);
        tally.op_log_names_no_node = logged().next().is_some() && !logged().any(Draft::exists);
        let exists = |name: &str| self.find(name).is_some_and(|id| self.drafts[id].exists());
        let inputs = self.drafts.iter().flat_map(|draft| &draft.definition.inputs).map(|input| source(input).0);
        tally.undefined_inputs = inputs.filter(|name| !exists(name)).map(String::from).collect();
    }

    /// By node: whether it has a span that the views count.
    pub(super) fn ran(&self) -> Vec<bool> {
        self.drafts.iter().map(|draft| draft.ran).collect()
    }

    pub(super) fn share(&mut self, catalog: &Catalog) {
        self.drafts.iter_mut().for_each(|draft| catalog.share(&mut draft.definition));
    }

    pub(super) fn finish(self, catalog: &Catalog) -> Vec<Node> {
        let finish = |mut draft: Draft| {
            if draft.has_spans && !draft.exists() {
                Arc::make_mut(&mut draft.definition).only_stored = true;
            } else if !draft.exists() {
                // A name that only an op log gave keeps its id, but becomes a blank node that no view shows.
                draft.definition = Arc::default();
            }
            catalog.share(&mut draft.definition);
            Node { definition: draft.definition, placement: draft.placement }
        };
        self.drafts.into_iter().map(finish).collect()
    }
}

impl Index<NodeId> for Nodes {
    type Output = Draft;

    #[inline]
    fn index(&self, id: NodeId) -> &Draft {
        &self.drafts[id]
    }
}

impl IndexMut<NodeId> for Nodes {
    #[inline]
    fn index_mut(&mut self, id: NodeId) -> &mut Draft {
        &mut self.drafts[id]
    }
}
