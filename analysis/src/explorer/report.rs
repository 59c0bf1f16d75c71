//! The first page as one HTML file with no script, for `diagnose --html`. Its template is `templates/report.html`.

use std::cmp::Reverse;

use askama::Template;
use fleetprof_common::phrase::{self, printable};

use super::{overview::Overview, session::JobWorker};
use crate::model::Part;

const MOST_WORKERS: usize = 64;
const MOST_COLUMNS: usize = 200;
/// Full colour is for an excess of at least this share of a step, so that noise stays pale.
const LEAST_FULL_SHARE: f64 = 0.25;

#[derive(Template)]
#[template(path = "report.html")]
struct Report<'a> {
    title: &'a str,
    overview: &'a Overview,
    /// None if no step was traced.
    map: Option<HeatMap<'a>>,
}

struct HeatMap<'a> {
    first_step: i64,
    last_step: i64,
    full_colour_ns: i64,
    rows: Vec<HeatRow<'a>>,
}

struct HeatRow<'a> {
    worker: &'a JobWorker,
    /// None for steps that were not traced.
    cells: Vec<Option<HeatCell>>,
}

struct HeatCell {
    step: i64,
    excess_ns: i64,
    colour_percent: f64,
}

pub(super) fn html(title: &str, overview: &Overview) -> String {
    Report { title, overview, map: HeatMap::of(overview) }.to_string()
}

impl Report<'_> {
    /// The template escapes markup. This spells out the characters that would turn the text around them round.
    fn plain(&self, text: impl ToString) -> String {
        printable(&text.to_string()).into()
    }

    fn time(&self, ns: &i64) -> String {
        phrase::time(*ns as f64)
    }
}

impl<'a> HeatMap<'a> {
    fn of(overview: &'a Overview) -> Option<Self> {
        let heat = &overview.heat;
        let [first_step, _] = *heat.columns.first()?;
        let [_, last_step] = *heat.columns.last()?;
        let worst_ns = |row: usize| heat.excess_ns[row].iter().flatten().copied().fold(0, i64::max);
        let mut shown: Vec<usize> = (0..overview.workers.len()).collect();
        shown.sort_by_cached_key(|&row| Reverse((overview.workers[row].blamed, worst_ns(row))));
        shown.truncate(MOST_WORKERS);
        shown.sort_unstable();

        let least_full_ns = (LEAST_FULL_SHARE * overview.diagnosis.step_ns as f64) as i64;
        let full_colour_ns = shown.iter().map(|&row| worst_ns(row)).fold(least_full_ns.max(1), i64::max);
        let columns_per_cell = heat.columns.len().div_ceil(MOST_COLUMNS);
        let cell = |(excesses, columns): (&[Option<i64>], &[[i64; 2]])| {
            let excess_ns = excesses.iter().flatten().copied().max()?;
            let colour_percent = (100.0 * excess_ns.max(0) as f64 / full_colour_ns as f64).round();
            let [step, _] = columns[0];
            Some(HeatCell { step, excess_ns, colour_percent })
        };
        let rows = shown.into_iter().map(|row| {
            let groups = heat.excess_ns[row].chunks(columns_per_cell).zip(heat.columns.chunks(columns_per_cell));
            HeatRow { worker: &overview.workers[row], cells: groups.map(cell).collect() }
        });
        Some(Self { first_step, last_step, full_colour_ns, rows: rows.collect() })
    }
}
