//! The `collectives` answer: what each group moved, how fast, and whom it waited for.

mod calls;
mod tally;

use std::{cmp::Reverse, collections::BTreeSet};

use fleetprof_common::{
    Axis, Caveat, TimelineId,
    caveat::{self, AnswerCaveat, JobCaveat},
    stats,
};
use fleetprof_store::Selection;
use serde::Serialize;
use ts_rs::TS;

pub(crate) use self::calls::CallRow;
use self::tally::{Members, RowTally, Tally};
use crate::model::{Job, Layout, bus_bytes};

#[derive(Debug, Clone, Serialize, TS)]
pub struct CollectivesAnswer {
    /// The most exposed first.
    pub collectives: Vec<CollectiveRow>,
    /// How many steps the rows add up.
    pub steps: usize,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
}

/// The calls of one group, kind and size. Times add up all the calls, and are means over the members.
#[derive(Debug, Clone, Serialize, TS)]
pub struct CollectiveRow {
    pub kind: &'static str,
    pub group: Option<String>,
    /// What the job made the group for.
    pub description: Option<String>,
    /// Which kind of parallelism it serves, by its description or its traffic.
    pub axis: Option<&'static str>,
    /// Those that are known, rising.
    pub ranks: Vec<i64>,
    /// How many ranks or devices take part in a call.
    pub members: Option<usize>,
    pub dtype: Option<String>,
    /// Of one call.
    pub bytes: Option<i64>,
    pub count: usize,
    pub duration_ns: i64,
    /// When no work ran beside the calls.
    pub exposed_ns: i64,
    /// How many of the calls the profile has of every member. Transfer, wait and who came last are over these.
    pub whole_count: usize,
    /// From the last member's start on.
    pub transfer_ns: Option<i64>,
    pub wait_ns: Option<i64>,
    pub bus_bytes_per_s: Option<f64>,
    /// Over the whole duration, which needs no other member's trace. Waiting only lowers it.
    pub least_bus_bytes_per_s: Option<f64>,
    /// The member that came last most often.
    pub last_rank: Option<i64>,
    pub last_host: Option<String>,
    /// None unless its worker has several.
    pub last_device: Option<String>,
    pub last_count: Option<usize>,
}

fn non_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.into())
}

fn ranks(job: &Job, row: &RowTally) -> Vec<i64> {
    let named: &[i64] = match &row.key.members {
        Members::Pair(pair) => pair,
        // A send's group lists ranks that take no part in it.
        Members::Seen(_) if row.key.size.is_none_or(|size| size <= row.key.group.members.len()) => &[],
        Members::Listed | Members::Seen(_) => &row.key.group.members,
    };
    let seen = row.members.keys().filter_map(|&id| job.info(id).rank);
    seen.chain(named.iter().copied()).collect::<BTreeSet<i64>>().into_iter().collect()
}

/// Of members that came last equally often, it is the one that waited least.
fn most_often_last(row: &RowTally) -> Option<(TimelineId, usize)> {
    let (&id, tally) = row.members.iter().max_by_key(|(_, tally)| (tally.came_last, Reverse(tally.wait_ns as i64)))?;
    (tally.came_last > 0 && row.key.size != Some(1)).then_some((id, tally.came_last))
}

impl CollectiveRow {
    /// None if the selection has none of its members.
    fn new(job: &Job, layout: &Layout, selection: &Selection, row: &RowTally) -> Option<Self> {
        let key = &row.key;
        let is_selected = |id: TimelineId| selection.includes_worker(job.timelines[id].worker);
        let tallies: Vec<&Tally> = row.members.iter().filter(|(id, _)| is_selected(**id)).map(|(_, it)| it).collect();
        let count = tallies.iter().map(|tally| tally.calls).max()?;
        let whole_count = tallies.iter().map(|tally| tally.whole_calls).max()?;
        let is_split = whole_count > 0;
        let mean = |of: fn(&Tally) -> f64| stats::mean(tallies.iter().map(|tally| of(tally)));
        let duration_ns = mean(|tally| tally.duration_ns);
        let transfer_ns = mean(|tally| tally.transfer_ns);

        let members = key.size.or(is_split.then_some(row.members.len()));
        let moved = members.and_then(|members| bus_bytes(key.kind, key.bytes, members));
        let bandwidth = |calls: f64, ns: f64| moved.filter(|_| ns > 0.0).map(|bytes| 1e9 * bytes * calls / ns);
        let last = most_often_last(row);
        let last_timeline = last.map(|(id, _)| &job.timelines[id]);
        Some(Self {
            kind: key.kind.name(),
            group: non_empty(&key.group.name),
            description: non_empty(&key.group.description),
            axis: layout.axis_of(row.first_call).map(Axis::name),
            ranks: ranks(job, row),
            members,
            dtype: non_empty(key.element_type),
            bytes: (key.bytes > 0).then_some(key.bytes),
            count,
            duration_ns: duration_ns as i64,
            exposed_ns: mean(|tally| tally.exposed_ns) as i64,
            whole_count,
            transfer_ns: is_split.then_some(transfer_ns as i64),
            wait_ns: is_split.then(|| mean(|tally| tally.wait_ns) as i64),
            bus_bytes_per_s: bandwidth(mean(|tally| tally.whole_calls as f64), transfer_ns),
            least_bus_bytes_per_s: bandwidth(mean(|tally| tally.calls as f64), duration_ns),
            last_rank: last.and_then(|(id, _)| job.info(id).rank),
            last_host: last_timeline.map(|timeline| job.profile.host_of(timeline.worker).name.clone()),
            last_device: last_timeline.filter(|it| it.is_one_of_several).and_then(|it| it.device_name(job.profile)),
            last_count: last.map(|(_, count)| count),
        })
    }
}

fn caveats(job: &Job, rows: &[CollectiveRow]) -> Vec<Caveat> {
    // These two say that a wait counts as transfer, which it does not here.
    let holds_here = |caveat: &Caveat| {
        !matches!(caveat, Caveat::Job(JobCaveat::AbsentRanks { .. } | JobCaveat::UnmatchedCalls { .. }))
    };
    let mut caveats: Vec<Caveat> = job.caveats().into_iter().filter(holds_here).collect();
    if let Some(ranks) = job.absent_ranks() {
        caveats.push(AnswerCaveat::SomeRanks { present: ranks.present, all: ranks.all }.into());
    }
    let all = rows.iter().map(|row| row.count).sum();
    let calls = rows.iter().map(|row| row.count - row.whole_count).sum();
    if calls > 0 {
        caveats.push(AnswerCaveat::WaitsUnknown { calls, all }.into());
    }
    caveats
}

impl CollectivesAnswer {
    pub(crate) fn new(job: &Job, selection: &Selection) -> Self {
        let layout = Layout::of(job);
        let mut rows: Vec<_> =
            tally::rows(job).iter().filter_map(|row| CollectiveRow::new(job, &layout, selection, row)).collect();
        rows.sort_by_key(|row| Reverse((row.exposed_ns, row.duration_ns)));
        let timelines = job.timelines.iter().filter(|timeline| selection.includes_worker(timeline.worker));
        Self {
            steps: timelines.map(|timeline| timeline.steps.len()).max().unwrap_or(0),
            caveats: [selection.caveats.clone(), caveats(job, &rows)].concat(),
            collectives: rows,
        }
    }
}
