//! What the vocabulary says of each node. Workers share most of theirs, so each is looked up once.

use std::{ptr, sync::Arc};

use fleetprof_common::WorkerId;
use fleetprof_proto::v1::NodeDefinition;
use fleetprof_store::Profile;
use fleetprof_vocabulary::{StepSign, categories::Category, node, pytorch};
use foldhash::HashMap;
use rayon::prelude::*;

pub(super) struct NodeFacts {
    pub(super) as_op: Option<Category>,
    pub(super) as_kernel: Option<Category>,
    pub(super) is_backward: bool,
    /// The name scope that a graph's or a compiler's op lies in.
    pub(super) scope: Option<String>,
}

/// By the address of a node's definition.
pub(crate) struct Names(HashMap<usize, NodeFacts>);

impl NodeFacts {
    fn of(definition: &NodeDefinition) -> Self {
        // A compiler's op has the path of the op that it came from, and a graph's op has its path as its name.
        let compiled_from = node::scope(definition);
        let graph_path = Some(definition.name.as_str()).filter(|&name| name != definition.op);
        let source_op = compiled_from.as_deref().and_then(|path| path.rsplit('/').next());
        // A fusion is named after its last op, and its type may show that it holds a matrix product.
        let op_names = source_op.into_iter().chain([definition.op.as_str()]);
        Self {
            as_op: op_names.filter_map(Category::of_op).min_by_key(|category| !category.is_heavy()),
            as_kernel: Category::of_kernel(&definition.name),
            is_backward: pytorch::step_sign(&definition.name) == Some(StepSign::Backward),
            scope: compiled_from.as_deref().or(graph_path).and_then(|path| Some(path.rsplit_once('/')?.0.into())),
        }
    }
}

impl Names {
    pub(crate) fn of(profile: &Profile, workers: &[WorkerId]) -> Self {
        let nodes = workers.iter().flat_map(|&worker| &profile.workers[worker].nodes);
        let distinct: HashMap<usize, &NodeDefinition> =
            nodes.map(|node| (Arc::as_ptr(&node.definition).addr(), &*node.definition)).collect();
        Self(distinct.into_par_iter().map(|(address, definition)| (address, NodeFacts::of(definition))).collect())
    }

    /// The node must be of one of the workers that were given.
    pub(super) fn facts(&self, definition: &NodeDefinition) -> &NodeFacts {
        &self.0[&ptr::from_ref(definition).addr()]
    }
}
