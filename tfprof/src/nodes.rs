//! The selected workers' nodes, each with its values for one step or the average step.

use std::{cell::OnceCell, ops::Range};

use fleetprof_files::Result;
use fleetprof_store::Selection;
use fleetprof_vocabulary::node::{self, Shape};

use crate::{
    merged_graph::Graph,
    metrics::{Metric::*, Metrics},
    options::Patterns,
    sums::Sums,
};

/// The op type that `-pool_runtime_nodes` gives to nodes that ran but are in no graph.
const POOLED_OP: &str = "RunTimeOp";

/// Its methods take a node's place in the graph.
pub(crate) struct Nodes<'a> {
    pub(crate) graph: Graph<'a>,
    pub(crate) values: Vec<Metrics>,
    /// Decoded when first needed.
    output_shapes: Vec<OnceCell<Vec<Shape>>>,
    pool_runtime_nodes: bool,
}

impl<'a> Nodes<'a> {
    /// With no `step`, a node's values are its average over the steps in which it has a span.
    pub(crate) fn measure(selection: &Selection<'a>, step: Option<i64>, pool_runtime_nodes: bool) -> Result<Self> {
        let graph = Graph::of(selection);
        let mut sums = Sums::read(selection, &graph, step)?;
        for (index, node) in graph.nodes.iter().enumerate() {
            let step_count = sums.step_count(index);
            let values = &mut sums.values[index];
            values[Micros] = values[CpuMicros].saturating_add(values[AcceleratorMicros]);
            if step.is_none() {
                values.divide_by(step_count.max(1));
            }

            let per_run = graph.float_ops(node);
            let workers_agree = graph.definitions(node).all(|own| own.float_ops == 0 || own.float_ops == per_run);
            if step_count == 0 {
                values[FloatOps] = per_run;
            } else if workers_agree {
                // tfprof rounds the average number of runs down before it multiplies.
                values[FloatOps] = per_run.saturating_mul(values[Runs]);
            }
            values[Params] = node::parameters(&node::shape(node.definition));
            values[Definitions] = 1;
        }
        let output_shapes = vec![OnceCell::new(); graph.nodes.len()];
        Ok(Self { graph, values: sums.values, output_shapes, pool_runtime_nodes })
    }

    /// Every node, in name order.
    pub(crate) fn all(&self) -> Range<usize> {
        0..self.values.len()
    }

    pub(crate) fn name(&self, node: usize) -> &str {
        &self.graph.nodes[node].name
    }

    pub(crate) fn op(&self, node: usize) -> &str {
        let node = &self.graph.nodes[node];
        if self.pool_runtime_nodes && node.definition.op.is_empty() { POOLED_OP } else { node.op() }
    }

    pub(crate) fn op_types(&self, node: usize) -> impl Iterator<Item = &str> {
        let mut types = self.graph.op_types(&self.graph.nodes[node]);
        types.remove(self.graph.nodes[node].op());
        types.insert(self.op(node));
        types.into_iter()
    }

    /// The inputs that are nodes of this graph.
    pub(crate) fn inputs(&self, node: usize) -> impl Iterator<Item = usize> {
        self.graph.inputs(&self.graph.nodes[node]).filter_map(|input| input.source)
    }

    pub(crate) fn frames(&self, node: usize) -> &[u32] {
        self.graph.frames(&self.graph.nodes[node])
    }

    /// Whether the node counts under `-account_type_regexes`.
    pub(crate) fn is_accounted(&self, node: usize, types: &Patterns) -> bool {
        types.is_all() || self.op_types(node).any(|op_type| types.matches(op_type))
    }

    pub(crate) fn placements(&self, node: usize) -> Vec<&str> {
        self.graph.placements(&self.graph.nodes[node])
    }

    pub(crate) fn shape(&self, node: usize) -> Shape {
        node::shape(self.graph.nodes[node].definition)
    }

    /// One for each input, empty where unknown.
    pub(crate) fn input_shapes(&self, node: usize) -> impl Iterator<Item = &[i64]> {
        self.graph.inputs(&self.graph.nodes[node]).map(|input| {
            let shape = input.source.and_then(|source| self.output_shapes(source).get(input.slot));
            shape.map_or(&[][..], Vec::as_slice)
        })
    }

    fn output_shapes(&self, node: usize) -> &[Shape] {
        self.output_shapes[node].get_or_init(|| node::output_shapes(self.graph.nodes[node].definition))
    }
}
