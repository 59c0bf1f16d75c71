//! The search for spans by name.

use std::collections::BTreeMap;

use fleetprof_common::{Caveat, Field, NodeId, TimelineId, WorkerId, caveat};
use fleetprof_store::Selection;
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use super::{parameters::Parameters, session::LoadedSession};
use crate::{error::QueryError, words};

const MOST_MATCHES: usize = 50;
const LONGEST_NAME: usize = 500;

#[derive(Serialize, TS)]
pub(crate) struct SearchAnswer {
    /// Over the whole capture.
    count: u64,
    /// The first that start after the given instant.
    matches: Vec<SpanMatch>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct SpanMatch {
    worker: usize,
    name: String,
    start_ns: i64,
    duration_ns: i64,
}

struct Search {
    /// In lower case.
    text: String,
    after_ns: Option<i64>,
}

/// Ordered by start.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Hit {
    start_ns: i64,
    id: TimelineId,
    duration_ns: i64,
    node: NodeId,
}

#[derive(Default)]
struct Hits {
    count: u64,
    earliest: Vec<Hit>,
}

impl Hits {
    fn keep_earliest(&mut self) {
        self.earliest.sort_unstable();
        self.earliest.truncate(MOST_MATCHES);
    }
}

pub(super) fn answer(
    session: &LoadedSession,
    selection: &Selection,
    parameters: &Parameters,
) -> Result<SearchAnswer, QueryError> {
    let text = parameters.text("text").unwrap_or_default().to_lowercase();
    let search = Search { text, after_ns: parameters.number("after")? };
    let mut ids_by_worker = BTreeMap::<WorkerId, Vec<TimelineId>>::new();
    for id in session.asked_for(selection, parameters)? {
        ids_by_worker.entry(session.members[id].timeline.worker).or_default().push(id);
    }
    let by_worker = ids_by_worker.par_iter().map(|(&worker, ids)| search.in_worker(session, worker, ids));
    let mut all = Hits::default();
    for hits in by_worker.collect::<Result<Vec<_>, _>>()? {
        all.count += hits.count;
        all.earliest.extend(hits.earliest);
    }
    all.keep_earliest();
    let matches = all.earliest.into_iter().map(|hit| {
        let worker = &session.profile.workers[session.members[hit.id].timeline.worker];
        let name = words::short(&worker.nodes[hit.node].definition.name, LONGEST_NAME);
        SpanMatch { worker: hit.id.index(), name, start_ns: hit.start_ns, duration_ns: hit.duration_ns }
    });
    Ok(SearchAnswer { count: all.count, matches: matches.collect(), caveats: selection.caveats.clone() })
}

impl Search {
    /// A span counts once, for the first of the worker's `ids` that shows its lane.
    fn in_worker(&self, session: &LoadedSession, id: WorkerId, ids: &[TimelineId]) -> Result<Hits, QueryError> {
        let worker = &session.profile.workers[id];
        let is_match = |name: &str| !self.text.is_empty() && name.to_lowercase().contains(&self.text);
        let matching_nodes: Vec<bool> = worker.nodes.iter().map(|node| is_match(&node.definition.name)).collect();
        let mut hits = Hits::default();
        if !matching_nodes.contains(&true) {
            return Ok(hits);
        }
        let shown_by = |lane| ids.iter().copied().find(|&id| session.members[id].shows_lane(lane));
        let lane_owners: Vec<Option<TimelineId>> = worker.lanes.iter().map(shown_by).collect();
        let offsets_ns = session.profile.clock_offsets(id);
        session.profile.scan(id, Some(&[Field::Node, Field::Lane, Field::Start, Field::Duration]), None, |spans| {
            for span in spans.rows.iter().filter(|span| matching_nodes[span.node] && span.start.is_known()) {
                let Some(id) = lane_owners[span.lane] else { continue };
                hits.count += 1;
                let start_ns = session.realigned_ns(&session.members[id], span.start.aligned(offsets_ns[span.lane]));
                if self.after_ns.is_none_or(|after_ns| start_ns > after_ns) {
                    hits.earliest.push(Hit { start_ns, id, duration_ns: span.duration_ns, node: span.node });
                }
            }
            hits.keep_earliest();
        })?;
        Ok(hits)
    }
}
