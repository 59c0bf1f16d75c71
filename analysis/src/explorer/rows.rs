//! A worker's spans in rows within which none overlap. They are read when first drawn, and the latest are kept.

use std::{
    cmp::Reverse,
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use fleetprof_common::{CommonTime, Kind, NodeId, TimelineId, lock};
use fleetprof_store::Selection;

use super::session::LoadedSession;
use crate::{error::QueryError, tracks::Tracks};

/// At 24 bytes each.
const KEPT_SPANS: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) struct RowSpan {
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    pub(super) node: NodeId,
    pub(super) kind: Kind,
}

/// The spans of one track that are nested equally deep, by start.
pub(super) struct Row {
    pub(super) lane: String,
    pub(super) depth: usize,
    pub(super) spans: Vec<RowSpan>,
}

struct Kept {
    id: TimelineId,
    rows: Arc<[Row]>,
}

/// Least recently used first.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<Kept>>);

impl Cache {
    pub(super) fn rows_of(&self, session: &LoadedSession, id: TimelineId) -> Result<Arc<[Row]>, QueryError> {
        let known = lock(&self.0).iter().find(|kept| kept.id == id).map(|kept| kept.rows.clone());
        let rows = match known {
            Some(rows) => rows,
            None => read(session, id)?.into(),
        };
        let mut all = lock(&self.0);
        all.retain(|kept| kept.id != id);
        all.push_back(Kept { id, rows: rows.clone() });
        let spans_in = |kept: &Kept| kept.rows.iter().map(|row| row.spans.len()).sum::<usize>();
        while all.len() > 1 && all.iter().map(spans_in).sum::<usize>() > KEPT_SPANS {
            all.pop_front();
        }
        Ok(rows)
    }
}

fn read(session: &LoadedSession, id: TimelineId) -> Result<Vec<Row>, QueryError> {
    let member = &session.members[id];
    let everything = Selection::all(&session.profile);
    let mut tracks = Tracks::read(&everything, member.timeline.worker, None, |lane| member.shows_lane(lane))?.tracks;
    // The busiest tracks come first, since a pool of threads can have dozens that did next to nothing.
    tracks.sort_by_cached_key(|track| {
        let busy_ns = track.slices.iter().map(|slice| slice.end - slice.start).fold(0, i64::saturating_add);
        (track.is_python, Reverse(busy_ns.max(1).ilog10()))
    });
    let mut rows = Vec::<Row>::new();
    for track in tracks {
        let first_row = rows.len();
        let mut open_ends = Vec::<CommonTime>::new();
        for slice in track.slices {
            while open_ends.pop_if(|end| *end <= slice.start).is_some() {}
            let depth = open_ends.len();
            if first_row + depth == rows.len() {
                rows.push(Row { lane: track.name.clone(), depth, spans: Vec::new() });
            }
            let start_ns = session.realigned_ns(member, slice.start);
            let end_ns = start_ns.saturating_add(slice.end - slice.start);
            rows[first_row + depth].spans.push(RowSpan { start_ns, end_ns, node: slice.node, kind: slice.kind });
            open_ends.push(slice.end);
        }
    }
    Ok(rows)
}
