//! One node, with its inputs and consumers.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Caveat, Field, caveat};
use fleetprof_store::Selection;
use fleetprof_tfprof::{Graph, GraphNode, node::output_shapes};
use serde::Serialize;
use ts_rs::TS;

use super::{node_sums::NodeSums, parameters::Parameters};
use crate::error::{Absent, QueryError};

const MOST_NEIGHBOURS: usize = 200;

#[derive(Serialize, TS)]
pub(crate) struct NodeAnswer {
    #[serde(flatten)]
    node: NodeSummary,
    devices: Vec<String>,
    count: i64,
    shapes: Vec<String>,
    stack: Vec<String>,
    hosts: Vec<NodeOnHost>,
    inputs: Vec<NodeSummary>,
    consumers: Vec<NodeSummary>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct NodeSummary {
    name: String,
    op: String,
    self_ns: i64,
}

#[derive(Serialize, TS)]
struct NodeOnHost {
    name: String,
    self_ns: i64,
}

#[derive(Clone, Default)]
struct Sums {
    count: i64,
    self_ns: i64,
}

pub(super) fn answer(selection: &Selection, parameters: &Parameters) -> Result<NodeAnswer, QueryError> {
    let profile = selection.profile;
    let graph = Graph::of(selection);
    let name = parameters.text("name").unwrap_or_default();
    let place = graph.nodes.iter().position(|node| node.name == name).ok_or(Absent::Node { name: name.into() })?;
    let node = &graph.nodes[place];
    let sums = NodeSums::read(selection, &[Field::SelfTime], |sums: &mut Sums, span| {
        sums.count += 1;
        sums.self_ns = sums.self_ns.saturating_add(span.self_ns);
    })?;
    let summarize = |node: &GraphNode| NodeSummary {
        name: node.name.to_string(),
        op: node.op().into(),
        self_ns: sums.total(node, |sums| sums.self_ns),
    };

    let inputs: BTreeSet<usize> = graph.inputs(node).filter_map(|input| input.source).collect();
    let consumers = graph.nodes.iter().filter(|other| graph.inputs(other).any(|input| input.source == Some(place)));
    let mut hosts = BTreeMap::<&str, i64>::new();
    for (member, sums) in node.members.iter().zip(sums.of_node(node)) {
        let self_ns = hosts.entry(&profile.host_of(member.worker).name).or_default();
        *self_ns = self_ns.saturating_add(sums.self_ns);
    }
    let frames = graph.frames(node).iter().filter_map(|&id| profile.frames.get(id as usize));
    let shapes = output_shapes(node.definition).into_iter().filter(|shape| !shape.is_empty());
    Ok(NodeAnswer {
        node: summarize(node),
        devices: graph.placements(node).into_iter().map(String::from).collect(),
        count: sums.total(node, |sums| sums.count),
        shapes: shapes.map(|shape| format!("{shape:?}")).collect(),
        stack: frames.map(|frame| format!("{}:{} {}", frame.file, frame.line, frame.function)).collect(),
        hosts: hosts.into_iter().map(|(name, self_ns)| NodeOnHost { name: name.into(), self_ns }).collect(),
        inputs: inputs.into_iter().take(MOST_NEIGHBOURS).map(|input| summarize(&graph.nodes[input])).collect(),
        consumers: consumers.take(MOST_NEIGHBOURS).map(summarize).collect(),
        caveats: selection.caveats.clone(),
    })
}
