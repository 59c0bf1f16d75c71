//! A window of the timeline, for the workers that are on screen.

use std::sync::Arc;

use fleetprof_common::{
    Caveat, Kind, TimelineId, Worker,
    caveat::{self, AnswerCaveat},
};
use fleetprof_store::Selection;
use foldhash::{HashMap, HashSet};
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use super::{
    counters::DrawnCounter,
    parameters::Parameters,
    rows::{Cache, Row},
    session::LoadedSession,
    window::{DrawnBand, DrawnCall, DrawnStep, SpanGroup, Visible, Window},
};
use crate::{
    error::{QueryError, UsageFault},
    words,
};

const DEFAULT_WIDTH: i64 = 1200;
/// Instants of a request are brought within this, so that their sums cannot overflow.
const FARTHEST_NS: i64 = 1 << 58;
const MOST_ITEMS: usize = 30_000;
const MOST_OPEN: usize = 16;
const MOST_ROWS: usize = 200;
/// For all names of one answer together. Where there are many, each is cut shorter.
const NAME_BYTES: usize = 400_000;
const SHORTEST_NAME: usize = 12;
const LONGEST_NAME: usize = 500;

#[derive(Serialize, TS)]
pub(crate) struct TimelineAnswer {
    from_ns: i64,
    to_ns: i64,
    /// Spans shorter than this are summed with their neighbours.
    resolution_ns: i64,
    names: Vec<String>,
    #[ts(type = "string[]")]
    kinds: &'static [Kind],
    workers: Vec<DrawnWorker>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct DrawnWorker {
    id: usize,
    bands: Vec<DrawnBand>,
    steps: Vec<DrawnStep>,
    calls: Vec<DrawnCall>,
    /// Only for an open worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    rows: Option<Vec<DrawnRow>>,
    /// Only for the first open worker of its host.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[ts(optional)]
    counters: Option<Vec<DrawnCounter>>,
}

#[derive(Serialize, TS)]
struct DrawnRow {
    /// Its place among all the worker's rows.
    row: usize,
    lane: String,
    depth: usize,
    spans: Vec<DrawnSpan>,
}

/// `name` and `kind` are places in the answer's lists. A `count` above 1 is a sum, named after its longest span.
#[derive(Serialize, TS)]
#[ts(type = "[start_ns: number, duration_ns: number, name: number, kind: number, count: number]")]
struct DrawnSpan([i64; 5]);

/// The names that an answer's spans refer to.
#[derive(Default)]
struct Names<'a> {
    list: Vec<&'a str>,
    places: HashMap<&'a str, usize>,
}

impl<'a> Names<'a> {
    fn draw(&mut self, worker: &'a Worker, group: &SpanGroup) -> DrawnSpan {
        let span = group.span;
        let name = worker.nodes[span.node].definition.name.as_str();
        let place = *self.places.entry(name).or_insert(self.list.len());
        if place == self.list.len() {
            self.list.push(name);
        }
        DrawnSpan([span.start_ns, span.end_ns - span.start_ns, place as i64, span.kind as i64, group.count.into()])
    }

    fn shortened(self) -> Vec<String> {
        let most_bytes = (NAME_BYTES / self.list.len().max(1)).clamp(SHORTEST_NAME, LONGEST_NAME);
        self.list.into_iter().map(|name| words::short(name, most_bytes)).collect()
    }
}

/// A worker on screen. Only an open one has rows.
struct Shown {
    id: TimelineId,
    rows: Option<Arc<[Row]>>,
    /// 0, unless the row of the selected span would then be cut off.
    first_row: usize,
}

impl Shown {
    fn kept_rows(&self) -> &[Row] {
        let rows = self.rows.as_deref().and_then(|rows| rows.get(self.first_row..)).unwrap_or_default();
        &rows[..rows.len().min(MOST_ROWS)]
    }
}

fn asked_window(session: &LoadedSession, parameters: &Parameters) -> Result<Window, UsageFault> {
    let from_ns = parameters.number("from")?.unwrap_or(0).clamp(-FARTHEST_NS, FARTHEST_NS);
    let to_ns = parameters.number("to")?.unwrap_or(session.duration_ns).clamp(-FARTHEST_NS, FARTHEST_NS);
    let width = parameters.number("width")?.unwrap_or(DEFAULT_WIDTH);
    if to_ns <= from_ns || width < 1 {
        return Err(UsageFault::EmptyWindow);
    }
    Ok(Window { from_ns, to_ns, resolution_ns: ((to_ns - from_ns) / width).max(1) })
}

/// Coarsens the window until what it shows is few enough items.
fn fit(window: &mut Window, session: &LoadedSession, shown: &[Shown]) -> Vec<Visible> {
    let length_ns = window.to_ns - window.from_ns;
    loop {
        let show = |worker: &Shown| window.show(session, &session.members[worker.id], worker.kept_rows());
        let visible: Vec<Visible> = shown.par_iter().map(show).collect();
        let items: usize = visible.iter().map(Visible::items).sum();
        if items <= MOST_ITEMS || window.resolution_ns >= length_ns {
            return visible;
        }
        let factor = (items / MOST_ITEMS).max(2) as i64;
        window.resolution_ns = window.resolution_ns.saturating_mul(factor).min(length_ns);
    }
}

pub(super) fn answer(
    session: &LoadedSession,
    cache: &Cache,
    selection: &Selection,
    parameters: &Parameters,
) -> Result<TimelineAnswer, QueryError> {
    let mut window = asked_window(session, parameters)?;
    let mut caveats = selection.caveats.clone();
    let ids = session.asked_for(selection, parameters)?;
    let mut open: Vec<usize> = parameters.numbers("open")?.unwrap_or_default();
    open.retain(|&open| ids.iter().any(|id| id.index() == open));
    if open.len() > MOST_OPEN {
        caveats.push(AnswerCaveat::OpenWorkersCut { most: MOST_OPEN }.into());
        open.truncate(MOST_OPEN);
    }
    let selected_worker: Option<usize> = parameters.number("selected_worker")?;
    let selected_row: Option<usize> = parameters.number("selected_row")?;
    let load = |id: TimelineId| {
        let needed_row = selected_row.filter(|_| selected_worker == Some(id.index())).unwrap_or(0);
        let rows = open.contains(&id.index()).then(|| cache.rows_of(session, id)).transpose()?;
        Ok(Shown { id, rows, first_row: needed_row.saturating_sub(MOST_ROWS - 1) })
    };
    let shown: Vec<Shown> = ids.into_par_iter().map(load).collect::<Result<_, QueryError>>()?;
    if shown.iter().filter_map(|worker| worker.rows.as_ref()).any(|rows| rows.len() > MOST_ROWS) {
        caveats.push(AnswerCaveat::RowsCut { most: MOST_ROWS }.into());
    }

    let mut names = Names::default();
    let mut hosts_with_counters = HashSet::default();
    let mut workers = Vec::new();
    for (shown, visible) in shown.iter().zip(fit(&mut window, session, &shown)) {
        let worker = &session.profile.workers[session.members[shown.id].timeline.worker];
        let is_open = shown.rows.is_some();
        let rows = shown.kept_rows().iter().zip(&visible.rows).enumerate().map(|(place, (row, groups))| DrawnRow {
            row: shown.first_row + place,
            lane: row.lane.clone(),
            depth: row.depth,
            spans: groups.iter().map(|group| names.draw(worker, group)).collect(),
        });
        let series = session.counters.iter().filter(|series| series.host == worker.host);
        let counters = series.map(|series| series.draw(window.from_ns, window.to_ns));
        workers.push(DrawnWorker {
            id: shown.id.index(),
            rows: is_open.then(|| rows.collect()),
            counters: (is_open && hosts_with_counters.insert(worker.host)).then(|| counters.collect()),
            bands: visible.bands,
            steps: visible.steps,
            calls: visible.calls,
        });
    }
    let Window { from_ns, to_ns, resolution_ns } = window;
    Ok(TimelineAnswer { from_ns, to_ns, resolution_ns, names: names.shortened(), kinds: Kind::ALL, workers, caveats })
}
