//! The nodes of several workers as one graph.

use std::{borrow::Cow, collections::BTreeSet};

use fleetprof_proto::v1::NodeDefinition;
use foldhash::HashMap;

use crate::{Profile, node};

/// One node for each name. A name that workers give different op types is one node for each type.
pub struct Graph<'a> {
    profile: &'a Profile,
    /// In name order.
    pub nodes: Vec<GraphNode<'a>>,
    /// By the name that workers use. The first is the node that kept the plain name.
    variants: HashMap<&'a str, Vec<usize>>,
}

pub struct GraphNode<'a> {
    pub name: Cow<'a, str>,
    /// That of the first worker whose graph has the node.
    pub definition: &'a NodeDefinition,
    definer: usize,
    /// In the order of the workers.
    pub members: Vec<Member>,
}

/// One worker's own node.
#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub worker: u32,
    pub node: u32,
}

impl GraphNode<'_> {
    /// A node that is in no graph is its own op type.
    pub fn op(&self) -> &str {
        if self.definition.op.is_empty() { &self.name } else { &self.definition.op }
    }
}

impl<'a> Graph<'a> {
    /// Joins the nodes of `workers` for which `includes(worker, node)` holds, less those that no view shows.
    pub fn new(profile: &'a Profile, workers: &[usize], includes: impl Fn(usize, &crate::Node) -> bool) -> Self {
        let mut nodes: Vec<GraphNode> = Vec::new();
        let mut variants: HashMap<&str, Vec<usize>> = HashMap::default();
        // Replicas share their definitions, which spares most of the lookups by name.
        let mut by_address: HashMap<*const NodeDefinition, Option<usize>> = HashMap::default();
        for &worker in workers {
            for (own, id) in profile.workers[worker].nodes.iter().zip(0..).filter(|(own, _)| includes(worker, own)) {
                let definition = &*own.definition;
                let index = by_address.entry(definition).or_insert_with(|| {
                    (!node::is_hidden(definition))
                        .then(|| join(&mut nodes, variants.entry(&definition.name).or_default(), definition, worker))
                });
                if let Some(index) = *index {
                    nodes[index].members.push(Member { worker: worker as u32, node: id });
                }
            }
        }
        let mut sorted: Vec<(usize, GraphNode)> = nodes.into_iter().enumerate().collect();
        sorted.sort_unstable_by(|a, b| (&a.1.name, a.0).cmp(&(&b.1.name, b.0)));
        let mut moved = vec![0; sorted.len()];
        sorted.iter().enumerate().for_each(|(now, (before, _))| moved[*before] = now);
        variants.values_mut().flatten().for_each(|index| *index = moved[*index]);
        Self { profile, nodes: sorted.into_iter().map(|(_, node)| node).collect(), variants }
    }

    pub fn profile(&self) -> &'a Profile {
        self.profile
    }

    pub fn own(&self, member: Member) -> &'a crate::Node {
        &self.profile.workers[member.worker as usize].nodes[member.node as usize]
    }

    /// The member's canonical device, or the empty string if it has none.
    pub fn device(&self, member: Member) -> &'a str {
        self.profile.workers[member.worker as usize].string(self.own(member).device)
    }

    /// The distinct canonical devices of a node, in the order of its workers.
    pub fn devices(&self, node: &GraphNode) -> Vec<&'a str> {
        let mut seen = BTreeSet::from([""]);
        node.members.iter().map(|&member| self.device(member)).filter(|device| seen.insert(device)).collect()
    }

    /// What `-account_type_regexes` is matched against: the op, the op logs' types and the devices.
    pub fn op_types<'n>(&'n self, node: &'n GraphNode) -> BTreeSet<&'n str> {
        let logged = node.members.iter().flat_map(|&member| &self.own(member).definition.types);
        logged.map(String::as_str).chain([node.op()]).chain(self.devices(node)).collect()
    }

    /// The first count for one run that any worker logged.
    pub fn float_ops(&self, node: &GraphNode) -> i64 {
        node.members.iter().map(|&member| self.own(member).definition.float_ops).find(|&count| count != 0).unwrap_or(0)
    }

    /// The first stack that any worker logged.
    pub fn frames(&self, node: &GraphNode) -> &'a [u32] {
        let mut stacks = node.members.iter().map(|&member| &self.own(member).definition.frames[..]);
        stacks.find(|frames| !frames.is_empty()).unwrap_or_default()
    }

    /// For each input, the index of the node that gives it, if there is one, and the output slot.
    pub fn inputs<'n>(&'n self, node: &'n GraphNode) -> impl Iterator<Item = (Option<usize>, usize)> + 'n {
        node.definition.inputs.iter().map(|input| {
            let (name, slot) = node::source(input);
            let index = self.variants.get(name).map(|variants| match variants[..] {
                [only] => only,
                _ => {
                    let of_definer =
                        |&&index: &&usize| self.nodes[index].members.iter().any(|m| m.worker as usize == node.definer);
                    *variants.iter().find(of_definer).unwrap_or(&variants[0])
                }
            });
            (index, slot)
        })
    }
}

/// Finds or makes the node that `definition` belongs to, among the `variants` of its name.
fn join<'a>(
    nodes: &mut Vec<GraphNode<'a>>,
    variants: &mut Vec<usize>,
    definition: &'a NodeDefinition,
    worker: usize,
) -> usize {
    let fits = |known: &NodeDefinition| known.op == definition.op || known.op.is_empty() || definition.op.is_empty();
    if let Some(&index) = variants.iter().find(|&&index| fits(nodes[index].definition)) {
        if nodes[index].definition.op.is_empty() && !definition.op.is_empty() {
            (nodes[index].definition, nodes[index].definer) = (definition, worker);
        }
        return index;
    }
    let name = if variants.is_empty() {
        definition.name.as_str().into()
    } else {
        format!("{}@{}", definition.name, definition.op).into()
    };
    variants.push(nodes.len());
    nodes.push(GraphNode { name, definition, definer: worker, members: Vec::new() });
    nodes.len() - 1
}
