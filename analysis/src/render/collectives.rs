//! Collectives as text.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{phrase, stats};

use super::table::{or_dash, table, time};
use crate::answers::collectives::{CollectiveRow, CollectivesAnswer};

/// Ranks that take more characters than this are cut to the first few and the last.
const RANKS_WIDTH: usize = 20;
const HEADER: [&str; 11] =
    ["KIND", "GROUP", "RANKS", "SIZE", "DTYPE", "CALLS", "TRANSFER", "WAIT", "EXPOSED", "BUS BANDWIDTH", "LAST"];

/// Rows that share this differ only in their members.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness<'a> {
    kind: &'a str,
    axis: Option<&'a str>,
    description: Option<&'a str>,
    members: Option<usize>,
    dtype: Option<&'a str>,
    bytes: Option<i64>,
    is_split: bool,
}

/// One row, or several that are alike with the most exposed first.
type Line<'a> = Vec<&'a CollectiveRow>;

fn ranks(ranks: &[i64]) -> String {
    let whole = phrase::ranges(ranks);
    match ranks {
        [] => "-".into(),
        [first, second, _, .., last] if whole.len() > RANKS_WIDTH => format!("{first}, {second} .. {last}"),
        _ => whole,
    }
}

fn bandwidth(row: &CollectiveRow) -> Option<f64> {
    row.bus_bytes_per_s.or(row.least_bus_bytes_per_s)
}

fn last(row: &CollectiveRow) -> Option<String> {
    let worker = row.last_rank.map(|rank| format!("rank {rank}")).or(row.last_host.clone())?;
    let device = row.last_device.as_ref().map_or(String::new(), |device| format!(" {device}"));
    Some(format!("{worker}{device} ({} of {})", row.last_count?, row.whole_count))
}

fn mean(line: &Line, of: impl Fn(&CollectiveRow) -> Option<i64>) -> Option<i64> {
    let values: Vec<i64> = line.iter().map(|row| of(row)).collect::<Option<_>>()?;
    Some(stats::mean(values.into_iter().map(|value| value as f64)).round() as i64)
}

fn cells(line: &Line) -> Vec<String> {
    let first = line[0];
    let (name, who) = match (line.len(), first.members) {
        (1, _) => (first.group.as_deref(), ranks(&first.ranks)),
        (groups, Some(members)) => (None, format!("{groups} groups of {members}")),
        (groups, None) => (None, format!("{groups} groups")),
    };
    let group: Vec<&str> = name.into_iter().chain(first.axis).collect();
    let transfer = match mean(line, |row| row.transfer_ns) {
        Some(ns) => Some(time(ns)),
        None => mean(line, |row| Some(row.duration_ns)).map(|ns| format!("≤ {}", time(ns))),
    };
    let bound = if first.bus_bytes_per_s.is_some() { "" } else { "≥ " };
    let usual = bandwidth(first).map(|_| stats::median(line.iter().filter_map(|row| bandwidth(row))));
    vec![
        first.kind.into(),
        if group.is_empty() { "-".into() } else { group.join(" ") },
        who,
        or_dash(first.bytes.map(|bytes| phrase::bytes(bytes as f64))),
        or_dash(first.dtype.as_ref()),
        or_dash(mean(line, |row| Some(row.count as i64))),
        or_dash(transfer),
        or_dash(mean(line, |row| row.wait_ns).map(time)),
        or_dash(mean(line, |row| Some(row.exposed_ns)).map(time)),
        or_dash(usual.map(|rate| format!("{bound}{}", phrase::rate(rate)))),
        or_dash(line.iter().max_by_key(|row| row.wait_ns).and_then(|row| last(row))),
    ]
}

fn slowest(line: &Line) -> Option<String> {
    let rates = line.iter().filter(|_| line.len() > 1).filter_map(|row| Some((row.bus_bytes_per_s?, row)));
    let (rate, row) = rates.min_by(|(a, _), (b, _)| a.total_cmp(b))?;
    Some(format!("{} on {}", phrase::rate(rate), ranks(&row.ranks)))
}

fn fold(rows: &[CollectiveRow]) -> Vec<Line<'_>> {
    let mut lines = BTreeMap::<Likeness, Line>::new();
    for row in rows {
        let likeness = Likeness {
            kind: row.kind,
            axis: row.axis,
            description: row.description.as_deref(),
            members: row.members,
            dtype: row.dtype.as_deref(),
            bytes: row.bytes,
            is_split: row.whole_count > 0,
        };
        lines.entry(likeness).or_default().push(row);
    }
    let mut lines: Vec<Line> = lines.into_values().collect();
    lines.sort_by_key(|line| Reverse(line[0].exposed_ns));
    lines
}

/// At most `limit` lines, or with 0 every row. Like groups share a line if the rows do not fit.
pub fn text(answer: &CollectivesAnswer, limit: usize) -> String {
    let rows = &answer.collectives;
    if rows.is_empty() {
        return "No collective was found in the steps. If the job has some, capture with --host-tracer-level 2.\n"
            .into();
    }
    let limit = if limit == 0 { rows.len() } else { limit };
    let mut lines = if rows.len() > limit { fold(rows) } else { rows.iter().map(|row| vec![row]).collect() };
    lines.truncate(limit);
    let is_folded = lines.iter().any(|line| line.len() > 1);
    let header: Vec<&str> = HEADER.into_iter().chain(is_folded.then_some("SLOWEST GROUP")).collect();
    let all_cells = |line: &Line| cells(line).into_iter().chain(is_folded.then(|| or_dash(slowest(line)))).collect();

    let mut text = table(&header, lines.iter().map(all_cells));
    text += &format!(
        "Times are for one member, over all calls of {}. TRANSFER begins when the last member has come.\n\
         EXPOSED is the part of transfer and wait that no work hides. SIZE is of one call.\n",
        phrase::count(answer.steps, "step")
    );
    if is_folded {
        text += "Like groups share a line, with mean times, the median bandwidth, and LAST of the one that waits longest.\n";
    }
    let left_out = rows.len() - lines.iter().map(Vec::len).sum::<usize>();
    if left_out > 0 {
        text += &format!("Left out, with less exposed time: {}. ", phrase::count(left_out, "row"));
    }
    if rows.len() > limit {
        text += &format!("--limit 0 lists all {} rows.\n", rows.len());
    }
    text
}
