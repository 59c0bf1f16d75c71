//! The search for spans by name and duration. An answer is one match, and a cursor from which to ask for the next.

use std::cmp::Ordering;

use fleetprof_common::{Field, LaneId, NodeId, Span, TimelineId};
use fleetprof_store::Selection;
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use super::{parameters::Parameters, session::LoadedSession, span::SpanLink};
use crate::error::{QueryError, UsageFault};

#[derive(Serialize, TS)]
pub(crate) struct SearchAnswer {
    /// Over the whole capture.
    count: u64,
    found: Option<SpanMatch>,
}

#[derive(Serialize, TS)]
struct SpanMatch {
    /// From 1.
    number: u64,
    cursor: String,
    span: SpanLink,
}

#[derive(Clone, Copy)]
enum Order {
    Earliest,
    Longest,
}

struct Search {
    /// In lower case.
    text: String,
    least_ns: i64,
    order: Order,
    cursor: Hit,
}

/// In the order of the search.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Hit {
    sort_key: i64,
    start_ns: i64,
    id: TimelineId,
    lane: LaneId,
    node: NodeId,
    duration_ns: i64,
}

impl Hit {
    fn cursor(self) -> String {
        let Self { sort_key, start_ns, id, lane, node, duration_ns } = self;
        format!("{sort_key},{start_ns},{},{},{},{duration_ns}", id.0, lane.0, node.0)
    }

    fn from_cursor(numbers: &[i64]) -> Option<Self> {
        let &[sort_key, start_ns, id, lane, node, duration_ns] = numbers else { return None };
        let [id, lane, node] = [id, lane, node].map(|number| number as u32);
        Some(Self { sort_key, start_ns, id: TimelineId(id), lane: LaneId(lane), node: NodeId(node), duration_ns })
    }
}

/// The matches on one side of the cursor.
#[derive(Clone, Copy, Default)]
struct Run {
    count: u64,
    first: Option<Hit>,
    last: Option<Hit>,
}

impl Run {
    fn of(hit: Hit) -> Self {
        Self { count: 1, first: Some(hit), last: Some(hit) }
    }

    fn join(self, other: Self) -> Self {
        let first = self.first.into_iter().chain(other.first).min();
        Self { count: self.count + other.count, first, last: self.last.max(other.last) }
    }
}

#[derive(Clone, Copy, Default)]
struct Hits {
    before: Run,
    at_cursor: Run,
    after: Run,
}

impl Hits {
    fn add(&mut self, hit: Hit, cursor: Hit) {
        let run = match hit.cmp(&cursor) {
            Ordering::Less => &mut self.before,
            Ordering::Equal => &mut self.at_cursor,
            Ordering::Greater => &mut self.after,
        };
        *run = run.join(Run::of(hit));
    }

    fn join(self, other: Self) -> Self {
        Self {
            before: self.before.join(other.before),
            at_cursor: self.at_cursor.join(other.at_cursor),
            after: self.after.join(other.after),
        }
    }

    fn all(self) -> Run {
        self.before.join(self.at_cursor).join(self.after)
    }

    /// With its number. Past the last match comes the first.
    fn next(self) -> Option<(u64, Hit)> {
        let passed = self.before.count + self.at_cursor.count;
        self.after.first.map(|hit| (passed + 1, hit)).or(self.all().first.map(|hit| (1, hit)))
    }

    fn previous(self) -> Option<(u64, Hit)> {
        let all = self.all();
        self.before.last.map(|hit| (self.before.count, hit)).or(all.last.map(|hit| (all.count, hit)))
    }
}

pub(super) fn answer(
    session: &LoadedSession,
    selection: &Selection,
    parameters: &Parameters,
) -> Result<SearchAnswer, QueryError> {
    let search = Search::parse(parameters)?;
    let goes_back = parameters.choice("direction", &[("next", false), ("previous", true)])?;
    let mut ids = session.asked_for(selection, parameters)?;
    ids.sort_unstable();
    let by_worker = ids.par_chunk_by(|&a, &b| session.members[a].timeline.worker == session.members[b].timeline.worker);
    let hits = by_worker.map(|ids| search.in_worker(session, ids)).try_reduce(Hits::default, |a, b| Ok(a.join(b)))?;
    let found = if goes_back { hits.previous() } else { hits.next() };
    let found = found.map(|(number, hit)| SpanMatch {
        number,
        cursor: hit.cursor(),
        span: SpanLink::to_node(session, hit.id, hit.node, hit.start_ns, hit.duration_ns),
    });
    Ok(SearchAnswer { count: hits.all().count, found })
}

impl Search {
    fn parse(parameters: &Parameters) -> Result<Self, UsageFault> {
        let order = parameters.choice("order", &[("earliest", Order::Earliest), ("longest", Order::Longest)])?;
        let first_key = match order {
            Order::Earliest => parameters.number("from")?.unwrap_or(i64::MIN),
            Order::Longest => i64::MIN,
        };
        let given = parameters.numbers("cursor")?.and_then(|numbers| Hit::from_cursor(&numbers));
        Ok(Self {
            text: parameters.text("text").unwrap_or_default().to_lowercase(),
            least_ns: parameters.number("least")?.unwrap_or(0),
            order,
            cursor: given.unwrap_or(Hit { sort_key: first_key, start_ns: i64::MIN, ..Hit::default() }),
        })
    }

    /// With no text, ranges are left out. The longest would otherwise always be the steps themselves.
    fn takes(&self, span: &Span) -> bool {
        let is_range = span.kind.is_range();
        span.duration_ns >= self.least_ns && span.start.is_known() && !(is_range && self.text.is_empty())
    }

    /// `ids` are of one worker. A span counts once, for the first of them that shows its lane.
    fn in_worker(&self, session: &LoadedSession, ids: &[TimelineId]) -> Result<Hits, QueryError> {
        let worker_id = session.members[ids[0]].timeline.worker;
        let worker = &session.profile.workers[worker_id];
        let is_match = |name: &str| name.to_lowercase().contains(&self.text);
        let matching_nodes: Vec<bool> = worker.nodes.iter().map(|node| is_match(&node.definition.name)).collect();
        let mut hits = Hits::default();
        if !matching_nodes.contains(&true) {
            return Ok(hits);
        }
        let shown_by = |lane| ids.iter().copied().find(|&id| session.members[id].shows_lane(lane));
        let lane_owners: Vec<Option<TimelineId>> = worker.lanes.iter().map(shown_by).collect();
        let offsets_ns = session.profile.clock_offsets(worker_id);
        let fields = [Field::Node, Field::Kind, Field::Lane, Field::Start, Field::Duration];
        session.profile.scan(worker_id, Some(&fields), None, |spans| {
            for span in spans.rows.iter().filter(|span| matching_nodes[span.node] && self.takes(span)) {
                let &Span { lane, node, duration_ns, .. } = span;
                let Some(id) = lane_owners[lane] else { continue };
                let start_ns = session.realigned_ns(&session.members[id], span.start.aligned(offsets_ns[lane]));
                let sort_key = match self.order {
                    Order::Earliest => start_ns,
                    Order::Longest => -duration_ns,
                };
                hits.add(Hit { sort_key, start_ns, id, lane, node, duration_ns }, self.cursor);
            }
        })?;
        Ok(hits)
    }
}
