//! One node, with its inputs and consumers. Its times are those of the op table.

use std::collections::BTreeSet;

use fleetprof_common::{Caveat, caveat};
use fleetprof_store::Selection;
use fleetprof_tfprof::{Graph, GraphNode, node::output_shapes};
use foldhash::HashMap;
use serde::Serialize;
use ts_rs::TS;

use super::parameters::Parameters;
use crate::{
    error::{Absent, QueryError},
    op_table::{OpSums, OpTable, Processor, Runs},
    short_names,
};

const MOST_NEIGHBOURS: usize = 200;

#[derive(Serialize, TS)]
pub(crate) struct NodeAnswer {
    #[serde(flatten)]
    node: NodeSummary,
    short_name: String,
    devices: Vec<String>,
    shapes: Vec<String>,
    stack: Vec<String>,
    /// On the CPU and on the device, where it ran there.
    runs: Vec<NodeRuns>,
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
struct NodeRuns {
    on: Processor,
    #[serde(flatten)]
    runs: Runs,
    hosts: Vec<NodeOnHost>,
}

#[derive(Serialize, TS)]
struct NodeOnHost {
    name: String,
    /// On its mean worker.
    self_ns: i64,
    /// False if it lacks events or steps.
    is_comparable: bool,
}

impl NodeRuns {
    fn new(table: &OpTable, op: &OpSums) -> Self {
        let hosts = table.hosts.iter().zip(&op.by_host).map(|(host, runs)| NodeOnHost {
            name: host.name.into(),
            self_ns: host.mean_self_ns(runs),
            is_comparable: host.is_comparable(),
        });
        Self { on: op.on, runs: op.runs, hosts: hosts.collect() }
    }
}

pub(super) fn answer(selection: &Selection, parameters: &Parameters) -> Result<NodeAnswer, QueryError> {
    let profile = selection.profile;
    let graph = Graph::of(selection);
    let name = parameters.text("name").unwrap_or_default();
    let place = graph.nodes.iter().position(|node| node.name == name).ok_or(Absent::Node { name: name.into() })?;
    let node = &graph.nodes[place];
    let table = OpTable::read(selection)?;
    let mut self_times_ns = HashMap::<&str, i64>::default();
    for op in &table.ops {
        let self_ns = self_times_ns.entry(op.name).or_default();
        *self_ns = self_ns.saturating_add(op.runs.self_ns);
    }
    let summarize = |node: &GraphNode| NodeSummary {
        name: node.name.to_string(),
        op: node.op().into(),
        self_ns: self_times_ns.get(&*node.definition.name).copied().unwrap_or(0),
    };

    let rows = table.ops.iter().filter(|op| op.name == node.definition.name);
    let inputs: BTreeSet<usize> = graph.inputs(node).filter_map(|input| input.source).collect();
    let consumers = graph.nodes.iter().filter(|other| graph.inputs(other).any(|input| input.source == Some(place)));
    let frames = graph.frames(node).iter().filter_map(|&id| profile.frames.get(id as usize));
    let shapes = output_shapes(node.definition).into_iter().filter(|shape| !shape.is_empty());
    Ok(NodeAnswer {
        node: summarize(node),
        short_name: short_names::of_long([name]).concat(),
        devices: graph.placements(node).into_iter().map(String::from).collect(),
        shapes: shapes.map(|shape| format!("{shape:?}")).collect(),
        stack: frames.map(|frame| format!("{}:{} {}", frame.file, frame.line, frame.function)).collect(),
        runs: rows.map(|op| NodeRuns::new(&table, op)).collect(),
        inputs: inputs.into_iter().take(MOST_NEIGHBOURS).map(|input| summarize(&graph.nodes[input])).collect(),
        consumers: consumers.take(MOST_NEIGHBOURS).map(summarize).collect(),
        caveats: selection.caveats.clone(),
    })
}
