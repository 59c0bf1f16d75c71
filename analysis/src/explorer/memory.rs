//! Memory over time, the ops that allocate most, and the hosts' memory counters.

use std::cmp::Reverse;

use fleetprof_common::{
    Caveat,
    caveat::{self, AnswerCaveat},
};
use fleetprof_store::Selection;
use fleetprof_tfprof::MeanStep;
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use super::{
    counters::{CounterUnit, DrawnCounter},
    memory_levels::WorkerMemory,
    session::LoadedSession,
};
use crate::{error::QueryError, short_names};

const MOST_OPS: usize = 100;
const MOST_CHARTS: usize = 64;

#[derive(Serialize, TS)]
pub(crate) struct MemoryAnswer {
    ops: Vec<OpMemory>,
    ops_left_out: usize,
    /// The highest peak first.
    workers: Vec<WorkerMemory>,
    workers_left_out: usize,
    counters: Vec<HostCounter>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

/// In the mean step and summed over the workers, as the `scope` view has it.
#[derive(Serialize, TS)]
struct OpMemory {
    name: String,
    short_name: String,
    count: i64,
    requested_bytes: i64,
    output_bytes: i64,
}

#[derive(Serialize, TS)]
struct HostCounter {
    #[serde(flatten)]
    counter: DrawnCounter,
    host: String,
}

/// Keeps the first `most`, and says how many are gone.
fn cut<T>(items: &mut Vec<T>, most: usize) -> usize {
    items.drain(most.min(items.len())..).len()
}

pub(super) fn answer(session: &LoadedSession, selection: &Selection) -> Result<MemoryAnswer, QueryError> {
    let mut caveats = selection.caveats.clone();
    let mut ops = allocating_ops(selection)?;
    let ops_left_out = cut(&mut ops, MOST_OPS);
    if ops.is_empty() {
        caveats.push(AnswerCaveat::NoAllocations.into());
    }

    let mut ids = session.selected(selection);
    ids.dedup_by_key(|id| session.members[*id].timeline.worker);
    let workers = ids.into_par_iter().filter_map(|id| WorkerMemory::read(session, id).transpose());
    let mut workers: Vec<WorkerMemory> = workers.collect::<Result<_, _>>()?;
    workers.sort_by_key(|worker| Reverse(worker.peak_bytes));
    let workers_left_out = cut(&mut workers, MOST_CHARTS);

    let in_bytes = session.counters.iter().filter(|series| series.unit == CounterUnit::Bytes);
    let series: Vec<_> = in_bytes.filter(|series| selection.hosts.contains(&series.host)).collect();
    if series.len() > MOST_CHARTS {
        caveats.push(AnswerCaveat::CountersCut { shown: MOST_CHARTS, all: series.len() }.into());
    }
    let counters = series.iter().take(MOST_CHARTS).map(|series| HostCounter {
        counter: series.draw(0, session.duration_ns),
        host: session.profile.summary.hosts[series.host].name.clone(),
    });
    Ok(MemoryAnswer { ops, ops_left_out, workers, workers_left_out, counters: counters.collect(), caveats })
}

/// Those that request most come first.
fn allocating_ops(selection: &Selection) -> Result<Vec<OpMemory>, QueryError> {
    let mean_step = MeanStep::of(selection)?;
    let nodes = mean_step.graph().nodes.iter().enumerate().map(|(place, node)| (&*node.name, mean_step.figures(place)));
    let mut nodes: Vec<_> = nodes.filter(|(_, it)| it.requested_bytes != 0 || it.output_bytes != 0).collect();
    nodes.sort_by_key(|(_, figures)| Reverse((figures.requested_bytes, figures.output_bytes)));
    let short_names = short_names::of_long(nodes.iter().map(|&(name, _)| name));
    let ops = nodes.into_iter().zip(short_names).map(|((name, figures), short_name)| OpMemory {
        name: name.into(),
        short_name,
        count: figures.runs,
        requested_bytes: figures.requested_bytes,
        output_bytes: figures.output_bytes,
    });
    Ok(ops.collect())
}
