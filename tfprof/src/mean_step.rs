//! Each node's figures in the mean step, for callers that must show what the views show.

use fleetprof_files::Result;
use fleetprof_store::Selection;

use crate::{
    merged_graph::Graph,
    metrics::{Metric, Metrics},
    nodes::Nodes,
    rounder::NS_PER_MICRO,
    views::scope,
};

/// Sums over the selected workers, and means over the steps in which the node ran.
pub struct MeanStep<'a>(Nodes<'a>);

#[derive(Debug, Clone, Copy)]
pub struct NodeFigures {
    pub self_ns: i64,
    /// The calls on the CPU. The kernels that they launch do not count again.
    pub runs: i64,
    pub requested_bytes: i64,
    pub output_bytes: i64,
}

impl From<Metrics> for NodeFigures {
    fn from(values: Metrics) -> Self {
        Self {
            self_ns: values[Metric::Micros].saturating_mul(NS_PER_MICRO),
            runs: values[Metric::Runs],
            requested_bytes: values[Metric::Bytes],
            output_bytes: values[Metric::OutputBytes],
        }
    }
}

/// The part of a node that ran in one module. The path is empty for what ran in none.
pub struct InModule<'a> {
    /// A place in the graph.
    pub node: usize,
    pub path: &'a str,
    pub figures: NodeFigures,
}

impl<'a> MeanStep<'a> {
    pub fn of(selection: &Selection<'a>) -> Result<Self> {
        Nodes::measure(selection, None, false).map(Self)
    }

    pub fn graph(&self) -> &Graph<'a> {
        &self.0.graph
    }

    /// `node` is a place in the graph.
    pub fn figures(&self, node: usize) -> NodeFigures {
        self.0.values[node].into()
    }

    /// `selection` must be the one that was measured.
    pub fn by_module(&self, selection: &Selection<'a>) -> Result<Vec<InModule<'a>>> {
        let mut parts = Vec::new();
        for (node, shares) in scope::module_shares(&self.0, selection, None)?.into_iter().enumerate() {
            parts.extend(shares.into_iter().map(|it| InModule { node, path: it.path, figures: it.values.into() }));
        }
        Ok(parts)
    }
}
