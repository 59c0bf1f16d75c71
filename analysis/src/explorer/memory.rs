//! The ops that allocate most, each worker's allocations, and the hosts' memory counters.

use std::cmp::Reverse;

use fleetprof_common::{
    Caveat, Field, Span,
    caveat::{self, AnswerCaveat},
};
use fleetprof_store::Selection;
use fleetprof_tfprof::Graph;
use serde::Serialize;
use ts_rs::TS;

use super::{
    counters::{CounterUnit, DrawnCounter},
    node_sums::NodeSums,
    session::LoadedSession,
};
use crate::{error::QueryError, words};

const MOST_OPS: usize = 100;
const MOST_COUNTERS: usize = 64;

#[derive(Serialize, TS)]
pub(crate) struct MemoryAnswer {
    ops: Vec<OpMemory>,
    workers: Vec<WorkerMemory>,
    counters: Vec<HostCounter>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct OpMemory {
    name: String,
    count: i64,
    requested_bytes: i64,
    output_bytes: i64,
    peak_bytes: i64,
}

/// For a whole process, under the id of its first device.
#[derive(Serialize, TS)]
struct WorkerMemory {
    id: usize,
    label: String,
    /// In one step.
    requested_bytes: i64,
    allocator_peak_bytes: i64,
}

#[derive(Serialize, TS)]
struct HostCounter {
    #[serde(flatten)]
    counter: DrawnCounter,
    host: String,
}

#[derive(Clone, Default)]
struct Sums {
    count: i64,
    requested_bytes: i64,
    output_bytes: i64,
    peak_bytes: i64,
    allocator_peak_bytes: i64,
}

impl Sums {
    const FIELDS: [Field; 4] =
        [Field::RequestedBytes, Field::OutputBytes, Field::PeakBytes, Field::AllocatorBytesInUse];

    fn add(&mut self, span: &Span) {
        self.count += 1;
        self.requested_bytes = self.requested_bytes.saturating_add(span.memory.requested_bytes);
        self.output_bytes = self.output_bytes.saturating_add(span.memory.output_bytes);
        self.peak_bytes = self.peak_bytes.max(span.memory.peak_bytes);
        self.allocator_peak_bytes = self.allocator_peak_bytes.max(span.memory.allocator_bytes_in_use);
    }
}

pub(super) fn answer(session: &LoadedSession, selection: &Selection) -> Result<MemoryAnswer, QueryError> {
    let sums = NodeSums::read(selection, &Sums::FIELDS, Sums::add)?;
    let mut caveats = selection.caveats.clone();
    let ops = largest_ops(selection, &sums);
    if ops.is_empty() {
        caveats.push(AnswerCaveat::NoAllocations.into());
    }

    let mut ids = session.selected(selection);
    ids.dedup_by_key(|id| session.members[*id].timeline.worker);
    let workers = ids.into_iter().map(|id| {
        let timeline = &session.members[id].timeline;
        let nodes = sums.of_worker(timeline.worker).iter();
        let requested_bytes = nodes.clone().map(|node| node.requested_bytes).fold(0, i64::saturating_add);
        WorkerMemory {
            id: id.index(),
            label: words::workers(&session.profile, &[timeline.worker]),
            requested_bytes: requested_bytes / timeline.steps.len().max(1) as i64,
            allocator_peak_bytes: nodes.map(|node| node.allocator_peak_bytes).max().unwrap_or(0),
        }
    });

    let in_bytes = session.counters.iter().filter(|series| series.unit == CounterUnit::Bytes);
    let series: Vec<_> = in_bytes.filter(|series| selection.hosts.contains(&series.host)).collect();
    if series.len() > MOST_COUNTERS {
        caveats.push(AnswerCaveat::CountersCut { shown: MOST_COUNTERS, all: series.len() }.into());
    }
    let counters = series.iter().take(MOST_COUNTERS).map(|series| HostCounter {
        counter: series.draw(0, session.duration_ns),
        host: session.profile.summary.hosts[series.host].name.clone(),
    });
    Ok(MemoryAnswer { ops, workers: workers.collect(), counters: counters.collect(), caveats })
}

fn largest_ops(selection: &Selection, sums: &NodeSums<Sums>) -> Vec<OpMemory> {
    let graph = Graph::of(selection);
    let ops = graph.nodes.iter().map(|node| OpMemory {
        name: node.name.to_string(),
        count: sums.total(node, |sums| sums.count),
        requested_bytes: sums.total(node, |sums| sums.requested_bytes),
        output_bytes: sums.total(node, |sums| sums.output_bytes),
        peak_bytes: sums.of_node(node).map(|sums| sums.peak_bytes).max().unwrap_or(0),
    });
    let mut ops: Vec<OpMemory> = ops.filter(|op| op.requested_bytes != 0 || op.output_bytes != 0).collect();
    ops.sort_by_key(|op| Reverse((op.requested_bytes, op.output_bytes)));
    ops.truncate(MOST_OPS);
    ops
}
