//! The sum of each node's spans over workers and steps. This is where a view spends its time.

use fleetprof_common::{Counts, Field, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::{Profile, Selection};
use rayon::prelude::*;

use crate::{
    merged_graph::Graph,
    metrics::{Metric::*, Metrics},
    rounder::Rounder,
};

const FIELDS: &[Field] = &[
    Field::Node,
    Field::Step,
    Field::Counts,
    Field::SelfTime,
    Field::RequestedBytes,
    Field::PeakBytes,
    Field::ResidualBytes,
    Field::OutputBytes,
];

/// Each task holds sums for the whole graph, so there are only enough of them to even out the threads' work.
const TASKS_PER_THREAD: usize = 4;
/// For a worker's node that is not in the merged graph.
const NOT_IN_GRAPH: u32 = u32::MAX;

pub(crate) struct Sums {
    /// By place in the graph.
    pub(crate) values: Vec<Metrics>,
    /// A row of bits for each node: the steps in which it has a span, wanted or not.
    step_bits: Vec<u64>,
    words_per_node: usize,
}

/// One of a worker's steps.
#[derive(Clone, Copy)]
struct StepUse {
    /// Its place among the steps of all selected workers.
    bit: usize,
    is_summed: bool,
}

impl Sums {
    /// Sums one step, or with None all steps.
    pub(crate) fn read(selection: &Selection, graph: &Graph, only_step: Option<i64>) -> Result<Self> {
        let profile = selection.profile;
        let steps = profile.step_numbers(selection.workers.iter().copied());
        let mut graph_places: Vec<Vec<u32>> =
            profile.workers.iter().map(|worker| vec![NOT_IN_GRAPH; worker.nodes.len()]).collect();
        for (node, place) in graph.nodes.iter().zip(0..) {
            for member in &node.members {
                graph_places[member.worker][member.node] = place;
            }
        }

        let sum_workers = |workers: &[WorkerId]| {
            let mut sums = Self::zero(graph.nodes.len(), steps.len());
            for &worker in workers {
                let step_uses = step_uses(profile, worker, &steps, only_step);
                sums.add_worker(profile, worker, &graph_places[worker], &step_uses)?;
            }
            Ok(sums)
        };
        let per_task = selection.workers.len().div_ceil(TASKS_PER_THREAD * rayon::current_num_threads()).max(1);
        let tasks = selection.workers.par_chunks(per_task).map(sum_workers);
        tasks.try_reduce_with(|a, b| Ok(a.join(b))).unwrap_or_else(|| sum_workers(&[]))
    }

    fn zero(nodes: usize, steps: usize) -> Self {
        let words_per_node = steps.div_ceil(64);
        Self { values: vec![Metrics::default(); nodes], step_bits: vec![0; nodes * words_per_node], words_per_node }
    }

    fn add_worker(
        &mut self,
        profile: &Profile,
        id: WorkerId,
        graph_places: &[u32],
        step_uses: &[Option<StepUse>],
    ) -> Result<()> {
        let worker = &profile.workers[id];
        let float_ops: Vec<i64> = worker.nodes.iter().map(|node| node.definition.float_ops).collect();
        let mut rounder = Rounder::new(worker.nodes.len());
        profile.scan(id, Some(FIELDS), None, |spans| {
            for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing) {
                let node = graph_places[span.node] as usize;
                let Some(values) = self.values.get_mut(node) else { continue };
                let Some(step) = step_uses[span.step] else { continue };
                self.step_bits[node * self.words_per_node + step.bit / 64] |= 1 << (step.bit % 64);
                match span.counts {
                    Counts::Accelerator if step.is_summed => values.add(AcceleratorMicros, rounder.micros(span)),
                    Counts::Cpu if step.is_summed => {
                        values.add(CpuMicros, rounder.micros(span));
                        values.add(Bytes, span.memory.requested_bytes);
                        values.add(PeakBytes, span.memory.peak_bytes);
                        values.add(ResidualBytes, span.memory.residual_bytes);
                        values.add(OutputBytes, span.memory.output_bytes);
                        values.add(FloatOps, float_ops[span.node]);
                        values.add(Runs, 1);
                    }
                    _ => {}
                }
            }
        })
    }

    fn join(mut self, other: Self) -> Self {
        self.values.iter_mut().zip(other.values).for_each(|(sum, value)| *sum += value);
        self.step_bits.iter_mut().zip(other.step_bits).for_each(|(bits, more)| *bits |= more);
        self
    }

    /// In how many steps the node has a span on any worker.
    pub(crate) fn step_count(&self, node: usize) -> i64 {
        let words = &self.step_bits[node * self.words_per_node..][..self.words_per_node];
        words.iter().map(|bits| i64::from(bits.count_ones())).sum()
    }
}

/// By step id. None is for spans outside any step.
fn step_uses(profile: &Profile, worker: WorkerId, all_steps: &[i64], only_step: Option<i64>) -> Vec<Option<StepUse>> {
    let uses = profile.workers[worker].steps.iter().map(|step| {
        let bit = all_steps.binary_search(&step.number).ok()?;
        Some(StepUse { bit, is_summed: only_step.is_none_or(|only| only == step.number) })
    });
    [None].into_iter().chain(uses).collect()
}
