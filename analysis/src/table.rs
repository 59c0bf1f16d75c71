//! Plain aligned tables for a terminal.

use comfy_table::{Table, presets};
use fleetprof_common::phrase::printable;

pub fn render(header: &[&str], rows: impl IntoIterator<Item = Vec<String>>) -> String {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).set_header(header);
    for row in rows {
        table.add_row(row.iter().map(|cell| printable(cell).into_owned()));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt() + "\n"
}

/// A host's clock offset with its error bound, or a dash where it was not measured.
pub fn clock(offset_ns: i64, error_ns: Option<i64>) -> String {
    error_ns.map_or("-".into(), |error| format!("{:+.2} ± {:.2} ms", offset_ns as f64 / 1e6, error as f64 / 1e6))
}
