//! The nodes of several workers as one graph.

use std::{borrow::Cow, collections::BTreeSet};

use fleetprof_common::{Node, NodeId, WorkerId};
use fleetprof_proto::v1::NodeDefinition;
use fleetprof_store::{Profile, Selection};
use fleetprof_vocabulary::node;
use foldhash::HashMap;

/// One node for each name. A name that workers give different op types is one node for each type.
pub struct Graph<'a> {
    profile: &'a Profile,
    /// In name order.
    pub nodes: Vec<GraphNode<'a>>,
    /// The places in `nodes` for each name that workers use. The first is the node that kept the plain name.
    variants: HashMap<&'a str, Vec<usize>>,
}

pub struct GraphNode<'a> {
    /// A second variant of a name is called `name@op`.
    pub name: Cow<'a, str>,
    /// That of the first worker whose graph has the node.
    pub definition: &'a NodeDefinition,
    defined_by: WorkerId,
    /// In the order of the workers.
    pub members: Vec<Member>,
}

/// One worker's own node.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub worker: WorkerId,
    pub node: NodeId,
}

/// Where one input of a node comes from.
#[derive(Debug, Clone, Copy)]
pub struct Input {
    /// A place in [`Graph::nodes`]. None if the graph has no node of that name.
    pub source: Option<usize>,
    /// Which of the source's outputs it is.
    pub slot: usize,
}

impl GraphNode<'_> {
    /// A node that ran but is in no graph is its own op type.
    pub fn op(&self) -> &str {
        if self.definition.op.is_empty() { &self.name } else { &self.definition.op }
    }
}

impl<'a> Graph<'a> {
    /// Joins the selected nodes, less those that no view shows.
    pub fn of(selection: &Selection<'a>) -> Self {
        let profile = selection.profile;
        let mut graph = Self { profile, nodes: Vec::new(), variants: HashMap::default() };
        // Replicas share their definitions, so the address spares most of the lookups by name.
        let mut by_address: HashMap<*const NodeDefinition, Option<usize>> = HashMap::default();
        for &worker in &selection.workers {
            let nodes = &profile.workers[worker].nodes;
            for (id, own) in NodeId::all(nodes.len()).zip(nodes).filter(|(_, own)| selection.includes(worker, own)) {
                let definition = &*own.definition;
                let join = || (!node::is_hidden(definition)).then(|| graph.find_or_add(definition, worker));
                if let Some(index) = *by_address.entry(definition).or_insert_with(join) {
                    graph.nodes[index].members.push(Member { worker, node: id });
                }
            }
        }
        graph.sort_by_name();
        graph
    }

    fn find_or_add(&mut self, definition: &'a NodeDefinition, worker: WorkerId) -> usize {
        let variants = self.variants.entry(&definition.name).or_default();
        let fits =
            |known: &NodeDefinition| known.op == definition.op || known.op.is_empty() || definition.op.is_empty();
        if let Some(&index) = variants.iter().find(|&&index| fits(self.nodes[index].definition)) {
            let known = &mut self.nodes[index];
            if known.definition.op.is_empty() && !definition.op.is_empty() {
                known.definition = definition;
                known.defined_by = worker;
            }
            return index;
        }
        let name = match variants.is_empty() {
            true => Cow::from(&definition.name),
            false => format!("{}@{}", definition.name, definition.op).into(),
        };
        let index = self.nodes.len();
        variants.push(index);
        self.nodes.push(GraphNode { name, definition, defined_by: worker, members: Vec::new() });
        index
    }

    fn sort_by_name(&mut self) {
        let mut sorted: Vec<(usize, GraphNode)> = self.nodes.drain(..).enumerate().collect();
        sorted.sort_unstable_by(|(a_index, a), (b_index, b)| a.name.cmp(&b.name).then(a_index.cmp(b_index)));
        let mut new_index = vec![0; sorted.len()];
        for (old_index, node) in sorted {
            new_index[old_index] = self.nodes.len();
            self.nodes.push(node);
        }
        for index in self.variants.values_mut().flatten() {
            *index = new_index[*index];
        }
    }

    pub fn profile(&self) -> &'a Profile {
        self.profile
    }

    pub fn own(&self, member: Member) -> &'a Node {
        &self.profile.workers[member.worker].nodes[member.node]
    }

    /// The name of the CPU or GPU that the member ran on, or the empty string.
    pub fn placement(&self, member: Member) -> &'a str {
        self.profile.workers[member.worker].string(self.own(member).placement)
    }

    /// The distinct placements of a node, in the order of its workers. tfprof calls them its devices.
    pub fn placements(&self, node: &GraphNode) -> Vec<&'a str> {
        let mut seen = BTreeSet::from([""]);
        node.members.iter().map(|&member| self.placement(member)).filter(|placement| seen.insert(placement)).collect()
    }

    /// What `-account_type_regexes` is matched against: the op, the op logs' types and the placements.
    pub fn op_types<'n>(&'n self, node: &'n GraphNode) -> BTreeSet<&'n str> {
        let logged = self.definitions(node).flat_map(|definition| &definition.types);
        logged.map(String::as_str).chain([node.op()]).chain(self.placements(node)).collect()
    }

    /// The first count for one run that any worker logged.
    pub fn float_ops(&self, node: &GraphNode) -> i64 {
        self.definitions(node).map(|definition| definition.float_ops).find(|&count| count != 0).unwrap_or(0)
    }

    /// The first stack that any worker logged, as places in the profile's frames.
    pub fn frames(&self, node: &GraphNode) -> &'a [u32] {
        let mut stacks = self.definitions(node).map(|definition| &definition.frames[..]);
        stacks.find(|frames| !frames.is_empty()).unwrap_or_default()
    }

    /// Each member's own definition.
    pub(crate) fn definitions(&self, node: &GraphNode) -> impl Iterator<Item = &'a NodeDefinition> {
        node.members.iter().map(|&member| &*self.own(member).definition)
    }

    pub fn inputs<'n>(&'n self, node: &'n GraphNode) -> impl Iterator<Item = Input> + 'n {
        node.definition.inputs.iter().map(|input| {
            let (name, slot) = node::source(input);
            Input { source: self.find(name, node.defined_by), slot }
        })
    }

    /// The node that a name means in one worker's graph.
    fn find(&self, name: &str, worker: WorkerId) -> Option<usize> {
        let variants = self.variants.get(name)?;
        if let [only] = variants[..] {
            return Some(only);
        }
        let is_workers = |&&index: &&usize| self.nodes[index].members.iter().any(|member| member.worker == worker);
        variants.iter().find(is_workers).or(variants.first()).copied()
    }
}
