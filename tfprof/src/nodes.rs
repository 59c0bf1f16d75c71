//! The selected workers' nodes, each with its values for one step or the average step.

use std::cell::OnceCell;

use fleetprof_common::{
    Counts, Rounder,
    merge::Graph,
    node::{self, Shape},
};
use rayon::prelude::*;

use super::{
    metrics::{Metric::*, Metrics},
    patterns::Patterns,
};
use crate::{QueryError, selection::Selection};

const COLUMNS: &[&str] =
    &["node", "step_id", "counts", "self_ns", "requested_bytes", "peak_bytes", "residual_bytes", "output_bytes"];

pub(super) struct Nodes<'a> {
    pub(super) graph: Graph<'a>,
    /// By index in `graph`.
    pub(super) values: Vec<Metrics>,
    output_shapes: Vec<OnceCell<Vec<Shape>>>,
    /// Whether nodes that are in no graph share one op type.
    pooled: bool,
}

/// Sums over workers and steps, by node.
struct Sums {
    values: Vec<Metrics>,
    /// A row of bits for each node: the steps in which it has an entry.
    entries: Vec<u64>,
}

impl Sums {
    fn join(mut self, other: Self) -> Self {
        self.values.iter_mut().zip(other.values).for_each(|(sum, value)| *sum += value);
        self.entries.iter_mut().zip(other.entries).for_each(|(bits, more)| *bits |= more);
        self
    }
}

impl<'a> Nodes<'a> {
    pub(super) fn measure(selection: &Selection<'a>, step: Option<i64>, pooled: bool) -> Result<Self, QueryError> {
        let (profile, graph) = (selection.profile, selection.graph());
        let steps = profile.step_numbers(selection.workers.iter().copied());
        let words = steps.len().div_ceil(64);
        let mut index_of: Vec<Vec<u32>> =
            profile.workers.iter().map(|worker| vec![u32::MAX; worker.nodes.len()]).collect();
        for (node, index) in graph.nodes.iter().zip(0..) {
            node.members.iter().for_each(|member| index_of[member.worker as usize][member.node as usize] = index);
        }

        let count = graph.nodes.len();
        let blank = || Sums { values: vec![Metrics::default(); count], entries: vec![0; count * words] };
        let add_worker = |mut sums: Sums, &index: &usize| {
            let (worker, index_of) = (&profile.workers[index], &index_of[index]);
            let places = worker.steps.iter().map(|own| {
                steps.binary_search(&own.number).ok().map(|place| (place, step.is_none_or(|step| step == own.number)))
            });
            let places: Vec<Option<(usize, bool)>> = [None].into_iter().chain(places).collect();
            let float_ops: Vec<i64> = worker.nodes.iter().map(|node| node.definition.float_ops).collect();
            let mut rounder = Rounder::new(worker.nodes.len());
            profile.scan(index, Some(COLUMNS), None, |spans| {
                for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing) {
                    let node = index_of[span.node as usize] as usize;
                    let (Some(values), Some((place, wanted))) =
                        (sums.values.get_mut(node), places[span.step_id as usize])
                    else {
                        continue;
                    };
                    sums.entries[node * words + place / 64] |= 1 << (place % 64);
                    let mut add = |metric, value: i64| values[metric] = values[metric].saturating_add(value);
                    if wanted && span.counts == Counts::Accelerator {
                        add(AcceleratorMicros, rounder.micros(span));
                    } else if wanted && span.counts == Counts::Cpu {
                        add(CpuMicros, rounder.micros(span));
                        add(Bytes, span.requested_bytes);
                        add(PeakBytes, span.peak_bytes);
                        add(ResidualBytes, span.residual_bytes);
                        add(OutputBytes, span.output_bytes);
                        add(FloatOps, float_ops[span.node as usize]);
                        add(Runs, 1);
                    }
                }
            })?;
            Ok::<_, QueryError>(sums)
        };
        // Few pieces, because each has sums for the whole graph.
        let piece = selection.workers.len().div_ceil(4 * rayon::current_num_threads()).max(1);
        let pieces = selection.workers.par_chunks(piece).map(|workers| workers.iter().try_fold(blank(), add_worker));
        let mut sums = pieces.try_reduce_with(|a, b| Ok(a.join(b))).unwrap_or_else(|| Ok(blank()))?;

        for (index, (values, node)) in sums.values.iter_mut().zip(&graph.nodes).enumerate() {
            let entries: i64 =
                sums.entries[index * words..][..words].iter().map(|bits| i64::from(bits.count_ones())).sum();
            let logged = graph.float_ops(node);
            let workers_agree =
                node.members.iter().all(|&member| [0, logged].contains(&graph.own(member).definition.float_ops));
            values[Micros] = values[CpuMicros].saturating_add(values[AcceleratorMicros]);
            if step.is_none() {
                values.0.iter_mut().for_each(|value| *value /= entries.max(1));
            }
            if entries == 0 {
                values[FloatOps] = logged;
            } else if workers_agree {
                // tfprof rounds the average number of runs down before it multiplies.
                values[FloatOps] = logged.saturating_mul(values[Runs]);
            }

            values[Params] = node::parameters(&node::shape(node.definition));
            values[Definitions] = 1;
        }
        Ok(Self { graph, values: sums.values, output_shapes: vec![OnceCell::new(); count], pooled })
    }

    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    pub(super) fn name(&self, node: usize) -> &str {
        &self.graph.nodes[node].name
    }

    pub(super) fn op(&self, node: usize) -> &str {
        if self.pooled && self.graph.nodes[node].definition.op.is_empty() {
            "RunTimeOp"
        } else {
            self.graph.nodes[node].op()
        }
    }

    pub(super) fn op_types(&self, node: usize) -> impl Iterator<Item = &str> {
        let mut types = self.graph.op_types(&self.graph.nodes[node]);
        types.remove(self.graph.nodes[node].op());
        types.insert(self.op(node));
        types.into_iter()
    }

    pub(super) fn inputs(&self, node: usize) -> impl Iterator<Item = usize> {
        self.graph.inputs(&self.graph.nodes[node]).filter_map(|(source, _)| source)
    }

    pub(super) fn frames(&self, node: usize) -> &[u32] {
        self.graph.frames(&self.graph.nodes[node])
    }

    pub(super) fn is_accounted(&self, node: usize, types: &Patterns) -> bool {
        types.is_all || self.op_types(node).any(|kind| types.matches(kind))
    }

    pub(super) fn devices(&self, node: usize) -> Vec<&str> {
        self.graph.devices(&self.graph.nodes[node])
    }

    pub(super) fn shape(&self, node: usize) -> Shape {
        node::shape(self.graph.nodes[node].definition)
    }

    /// One for each input, empty where unknown.
    pub(super) fn input_shapes(&self, node: usize) -> impl Iterator<Item = &[i64]> {
        self.graph.inputs(&self.graph.nodes[node]).map(|(source, slot)| {
            let outputs = source.map(|source| {
                self.output_shapes[source].get_or_init(|| node::output_shapes(self.graph.nodes[source].definition))
            });
            outputs.and_then(|outputs| outputs.get(slot)).map_or(&[][..], |shape| shape)
        })
    }
}
