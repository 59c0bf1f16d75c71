//! The op table, sorted and cut on the server.

use fleetprof_common::{Caveat, caveat};
use fleetprof_store::Selection;
use serde::Serialize;
use ts_rs::TS;

use super::parameters::Parameters;
use crate::{
    error::QueryError,
    op_table::{OpSums, OpTable, Processor, Runs, TimeOnHost},
    short_names,
};

const DEFAULT_LIMIT: usize = 100;

#[derive(Serialize, TS)]
pub(crate) struct OpsAnswer<'a> {
    ops: Vec<OpRow<'a>>,
    /// How many ops the search found, also past the limit.
    matched: usize,
    /// Of all ops, also those that the search leaves out.
    self_ns: i64,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct OpRow<'a> {
    name: &'a str,
    short_name: String,
    on: Processor,
    #[serde(flatten)]
    runs: Runs,
    spread_ns: Option<i64>,
    most: Option<TimeOnHost<'a>>,
    least: Option<TimeOnHost<'a>>,
}

#[derive(Clone, Copy)]
enum Column {
    SelfTime,
    TotalTime,
    Count,
    Spread,
    Name,
}

const COLUMNS: [(&str, Column); 5] = [
    ("self_ns", Column::SelfTime),
    ("total_ns", Column::TotalTime),
    ("count", Column::Count),
    ("spread_ns", Column::Spread),
    ("name", Column::Name),
];

pub(super) fn answer<'a>(selection: &Selection<'a>, parameters: &Parameters) -> Result<OpsAnswer<'a>, QueryError> {
    let column = parameters.choice("sort", &COLUMNS)?;
    let is_falling = parameters.choice("order", &[("desc", true), ("asc", false)])?;
    let search = parameters.text("search").unwrap_or_default().to_lowercase();
    let limit = parameters.number("limit")?.unwrap_or(DEFAULT_LIMIT);

    let table = OpTable::read(selection)?;
    let mut ops: Vec<&OpSums> = table.ops.iter().filter(|op| op.name.to_lowercase().contains(&search)).collect();
    ops.sort_by_cached_key(|op| {
        let figure = match column {
            Column::SelfTime => Some(op.runs.self_ns),
            Column::TotalTime => Some(op.runs.total_ns),
            Column::Count => Some(op.runs.count as i64),
            Column::Spread => table.spread_ns(op),
            Column::Name => None,
        };
        (figure, op.name)
    });
    if is_falling {
        ops.reverse();
    }
    let short_names = short_names::of_long(ops.iter().take(limit).map(|op| op.name));
    let rows = ops.iter().zip(short_names).map(|(op, short_name)| OpRow {
        name: op.name,
        short_name,
        on: op.on,
        runs: op.runs,
        spread_ns: table.spread_ns(op),
        most: table.times_on_hosts(op).max(),
        least: table.times_on_hosts(op).min(),
    });
    Ok(OpsAnswer {
        ops: rows.collect(),
        matched: ops.len(),
        self_ns: table.self_ns(),
        caveats: selection.caveats.clone(),
    })
}
