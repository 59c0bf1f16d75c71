//! Plain aligned tables for a terminal, and the cells that several of them have.

use std::fmt::Display;

use comfy_table::{Table, presets};
use fleetprof_common::phrase;

pub fn table(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| phrase::printable(cell).into_owned()));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

pub(super) fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".into(), |value| value.to_string())
}

pub(super) fn time(ns: i64) -> String {
    phrase::time(ns as f64)
}

/// A host's clock offset with its error bound, or a dash where it was not measured.
pub fn clock(offset_ns: i64, error_ns: Option<i64>) -> String {
    let sign = if offset_ns < 0 { "" } else { "+" };
    or_dash(error_ns.map(|error_ns| format!("{sign}{} ± {}", time(offset_ns), time(error_ns))))
}
