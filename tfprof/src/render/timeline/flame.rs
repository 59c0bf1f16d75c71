//! The timeline of the scope and code views: a flame graph of total times, with one process for each depth.

use super::trace::{Args, Event, Trace};
use crate::{metrics::Metric, views::row::Row};

pub(crate) fn of_tree(rows: &[Row]) -> Vec<u8> {
    let mut trace = Trace::default();
    // By depth: where the next row starts.
    let mut next_starts = vec![0i64];
    for row in rows.iter().filter(|row| row.depth == 0 || row.total[Metric::Micros] > 0) {
        next_starts.truncate(row.depth + 1);
        let Some(&ts) = next_starts.get(row.depth) else { continue };
        let dur = row.total[Metric::Micros];
        next_starts[row.depth] = ts.saturating_add(dur);
        next_starts.push(ts);
        if row.depth == trace.process_count() {
            trace.add_process(&format!("Scope:{}", row.depth));
        }
        let name = &*row.name;
        trace.add(Event::Slice {
            cat: "Op",
            name,
            pid: row.depth,
            tid: 0,
            ts,
            dur,
            args: Args { name, op: Some(name) },
        });
    }
    trace.finish()
}
