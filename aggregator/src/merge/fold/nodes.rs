//! A worker's nodes: tfprof's AddGraph and AddOpLog.

use std::ops::{Index, IndexMut};

use fleetprof_common::{Node, NodeId, StringId};
use fleetprof_proto::{
    tensorflow::tfprof::{OpLogProto, code_def::Trace},
    v1::{GraphNode, NodeDefinition},
};
use fleetprof_vocabulary::node::{resolve_frame, source};
use foldhash::HashMap;

use super::checks::Tally;
use crate::merge::catalog::Catalog;

#[derive(Default)]
pub(super) struct Nodes {
    ids: HashMap<String, NodeId>,
    drafts: Vec<Draft>,
}

/// A node starts as a bare name, since its graph and its op log may each come before or after its runs.
#[derive(Default)]
pub(super) struct Draft {
    pub(super) definition: NodeDefinition,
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
        if let Some(&id) = self.ids.get(name) {
            return id;
        }
        let id = NodeId::at(self.drafts.len());
        let definition = NodeDefinition { name: name.into(), ..NodeDefinition::default() };
        self.ids.insert(name.into(), id);
        self.drafts.push(Draft { definition, ..Draft::default() });
        id
    }

    /// The first definition of a name wins.
    pub(super) fn add_graph_node(&mut self, node: GraphNode) {
        let id = self.id_of(&node.name);
        let draft = &mut self.drafts[id];
        if !draft.is_in_graph() {
            draft.definition.op = node.op;
            draft.definition.inputs = node.inputs;
            draft.definition.attrs = node.attrs;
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
            let definition = &mut draft.definition;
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

    /// Notes where the graph, the op log and the runs do not fit together.
    pub(super) fn check(&self, tally: &mut Tally) {
        let logged = || self.drafts.iter().filter(|draft| draft.is_in_op_log);
        tally.op_log_names_no_node = logged().next().is_some() && !logged().any(Draft::exists);
        let exists = |name: &str| self.ids.get(name).is_some_and(|&id| self.drafts[id].exists());
        let inputs = self.drafts.iter().flat_map(|draft| &draft.definition.inputs).map(|input| source(input).0);
        tally.undefined_inputs = inputs.filter(|name| !exists(name)).map(String::from).collect();
    }

    /// By node: whether it has a span that the views count.
    pub(super) fn ran(&self) -> Vec<bool> {
        self.drafts.iter().map(|draft| draft.ran).collect()
    }

    pub(super) fn finish(self, catalog: &Catalog) -> Vec<Node> {
        let finish = |mut draft: Draft| {
            draft.definition.only_stored = draft.has_spans && !draft.exists();
            // A name that only an op log gave keeps its id, but becomes a blank node that no view shows.
            let is_kept = draft.has_spans || draft.is_in_graph();
            let definition = if is_kept { draft.definition } else { NodeDefinition::default() };
            Node { definition: catalog.share(definition), placement: draft.placement }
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
