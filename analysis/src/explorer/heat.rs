//! Each worker's own time in each step, beside its peers'.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{TimelineId, stats};
use serde::Serialize;
use ts_rs::TS;

use super::session::LoadedSession;

/// Past this many, a column covers several steps.
const MOST_CELLS: usize = 40_000;

/// The tables have a row for each worker, and null for a step that was not traced.
#[derive(Serialize, TS)]
pub(crate) struct Heat {
    /// Each column's first and last step. One that covers several shows the worst.
    columns: Vec<[i64; 2]>,
    /// The step less transfer and wait.
    own_ns: Vec<Vec<Option<i64>>>,
    /// Own time less the median of the worker's peers.
    excess_ns: Vec<Vec<Option<i64>>>,
}

/// The worse of two is the greater.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct OwnTime {
    excess_ns: i64,
    own_ns: i64,
}

/// By step number.
fn median_own_ns(session: &LoadedSession, peers: &[TimelineId]) -> BTreeMap<i64, i64> {
    let mut times = BTreeMap::<i64, Vec<i64>>::new();
    for step in peers.iter().flat_map(|&peer| &session.members[peer].timeline.steps) {
        times.entry(step.number).or_default().push(step.parts.own_ns());
    }
    times.into_iter().map(|(number, times)| (number, stats::median(times))).collect()
}

/// For each of `ids`, in the order of its steps.
pub(super) fn own_times(session: &LoadedSession, ids: &[TimelineId]) -> Vec<Vec<OwnTime>> {
    let everyone: Vec<TimelineId> = TimelineId::all(session.members.len()).collect();
    // Roles share no member, so a set of peers is known by its first. None stands for everyone.
    let mut medians = BTreeMap::<Option<TimelineId>, BTreeMap<i64, i64>>::new();
    let of_member = |&id: &TimelineId| {
        let member = &session.members[id];
        // A heavy pipeline stage stands out only beside the other stages.
        let first_peer = member.peers.first().copied().filter(|_| !session.diagnosis.blames_a_stage());
        let peers: &[TimelineId] = if first_peer.is_some() { &member.peers } else { &everyone };
        let medians = medians.entry(first_peer).or_insert_with(|| median_own_ns(session, peers));
        let steps = member.timeline.steps.iter().map(|step| {
            let own_ns = step.parts.own_ns();
            OwnTime { own_ns, excess_ns: medians.get(&step.number).map_or(0, |median_ns| own_ns - median_ns) }
        });
        steps.collect()
    };
    ids.iter().map(of_member).collect()
}

/// Over the steps that the diagnosis compared. `times` are the member's own, and None means that it has none of those.
pub(super) fn mean_excess_ns(session: &LoadedSession, id: TimelineId, times: &[OwnTime]) -> Option<i64> {
    let steps = session.members[id].timeline.steps.iter().zip(times);
    let compared = steps.filter(|(step, _)| session.diagnosis.steps.binary_search(&step.number).is_ok());
    let excesses_ns: Vec<f64> = compared.map(|(_, time)| time.excess_ns as f64).collect();
    (!excesses_ns.is_empty()).then(|| stats::mean(excesses_ns).round() as i64)
}

impl Heat {
    /// `times` are the [`own_times`] of `ids`.
    pub(super) fn of(session: &LoadedSession, ids: &[TimelineId], times: Vec<Vec<OwnTime>>) -> Self {
        let steps_of = |id: TimelineId| &session.members[id].timeline.steps;
        let numbers: BTreeSet<i64> = ids.iter().flat_map(|&id| steps_of(id)).map(|step| step.number).collect();
        let numbers: Vec<i64> = numbers.into_iter().collect();
        let steps_per_column = (numbers.len() * ids.len()).div_ceil(MOST_CELLS).max(1);
        let columns = numbers.chunks(steps_per_column).map(|steps| [steps[0], steps[steps.len() - 1]]);

        let mut heat = Self { columns: columns.collect(), own_ns: Vec::new(), excess_ns: Vec::new() };
        for (&id, times) in ids.iter().zip(times) {
            let mut row = vec![None; heat.columns.len()];
            for (step, time) in steps_of(id).iter().zip(times) {
                let column = numbers.partition_point(|&number| number < step.number) / steps_per_column;
                row[column] = row[column].max(Some(time));
            }
            heat.own_ns.push(row.iter().map(|cell| cell.map(|time| time.own_ns)).collect());
            heat.excess_ns.push(row.iter().map(|cell| cell.map(|time| time.excess_ns)).collect());
        }
        heat
    }
}
