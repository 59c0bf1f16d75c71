//! One worker's spans in rows within which none overlap. They are read when first drawn, and the latest are kept.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
};

use fleetprof_common::{Kind, lock};

use super::Explorer;
use crate::{
    QueryError, lanes,
    selection::{Filter, Selection},
};

/// At 24 bytes each.
const KEPT_SPANS: usize = 8 << 20;

#[derive(Clone, Copy)]
pub(super) struct Drawn {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) node: u32,
    pub(super) kind: Kind,
}

pub(super) struct Row {
    pub(super) lane: String,
    pub(super) depth: usize,
    pub(super) spans: Vec<Drawn>,
}

/// By worker id, least recently used first.
#[derive(Default)]
pub(super) struct Cache(Mutex<VecDeque<(usize, Arc<Vec<Row>>)>>);

impl Explorer {
    pub(super) fn rows_of(&self, id: usize) -> Result<Arc<Vec<Row>>, QueryError> {
        let known = lock(&self.rows.0).iter().find(|known| known.0 == id).map(|known| known.1.clone());
        let rows = known.map_or_else(|| self.read_rows(id).map(Arc::new), Ok)?;
        let mut kept = lock(&self.rows.0);
        kept.retain(|known| known.0 != id);
        kept.push_back((id, rows.clone()));
        while kept.len() > 1 && kept.iter().flat_map(|it| &*it.1).map(|row| row.spans.len()).sum::<usize>() > KEPT_SPANS
        {
            kept.pop_front();
        }
        Ok(rows)
    }

    fn read_rows(&self, id: usize) -> Result<Vec<Row>, QueryError> {
        let (member, everything) = (&self.members[id], Selection::new(&self.profile, &Filter::default())?);
        // Lanes are on the host's stored clock, and the worker's own may have been found more exactly.
        let zero_ns = member.zero_ns.saturating_sub(self.profile.host_of(member.activity.worker).clock_offset_ns);
        let mut lanes = lanes::of_worker(&everything, member.activity.worker, None)?.0;
        // The busiest lanes come first, since a pool of threads can have dozens that did next to nothing.
        lanes.sort_by_cached_key(|lane| {
            let busy = lane.slices.iter().fold(0i64, |sum, it| sum.saturating_add(it.end_ns - it.start_ns));
            (lane.slices[0].kind == Kind::Frame, std::cmp::Reverse(busy.max(1).ilog10()))
        });
        let mut rows = Vec::<Row>::new();
        for lane in lanes {
            let (first, mut open) = (rows.len(), Vec::<i64>::new());
            for slice in lane.slices {
                while open.pop_if(|end| *end <= slice.start_ns).is_some() {}
                if first + open.len() == rows.len() {
                    rows.push(Row { lane: lane.name.clone(), depth: open.len(), spans: Vec::new() });
                }
                let (start, end) = (slice.start_ns.saturating_sub(zero_ns), slice.end_ns.saturating_sub(zero_ns));
                rows[first + open.len()].spans.push(Drawn { start, end, node: slice.node, kind: slice.kind });
                open.push(slice.end_ns);
            }
        }
        Ok(rows)
    }
}
