//! Reads one worker's events back as spans.

use std::path::Path;

use fleetprof_common::{Field, Span, Spans};
use fleetprof_files::Result;

use super::{
    columns::{EVENTS, SIDE_TABLES},
    form::Column,
    side::SideReader,
    steps::rows_to_read,
};
use crate::{file::StoredFile, ids::SessionIds, table::reader::TableReader};

/// Only the `wanted` fields are read, so a side table that holds none of them is not even opened.
pub(crate) fn scan(
    folder: &Path,
    files: &[StoredFile],
    ids: SessionIds,
    wanted: &dyn Fn(Field) -> bool,
    steps: Option<&[bool]>,
    visit: &mut dyn FnMut(&mut Spans) -> Result<()>,
) -> Result<()> {
    let columns: Vec<&Column> = EVENTS.columns.iter().filter(|column| wanted(column.field)).collect();
    let fields: Vec<_> = columns.iter().map(|column| column.read_field()).collect();
    let mut sides: Vec<SideReader> =
        SIDE_TABLES.into_iter().filter_map(|table| SideReader::new(folder, files, table, ids, wanted)).collect();
    let mut spans = Spans::default();
    let mut buffer = Vec::new();
    // An event's own id is its place among the worker's events, so that column need not be read.
    let mut earlier_events = 0;
    for file in files.iter().filter(|file| file.is_part_of(EVENTS.name)) {
        let table = TableReader::open(folder, file)?;
        for group in 0..table.group_count() {
            let mut next_event = earlier_events;
            let end_event = earlier_events + rows_to_read(&table, group, ids, steps)?;
            earlier_events += table.rows_in(group);
            if next_event == end_event {
                continue;
            }
            let mut batches = table.batches(group, &fields)?;
            while next_event < end_event
                && let Some(batch) = batches.next_batch()?
            {
                let rows = batch.rows.min(end_event - next_event);
                if spans.detail_bytes() > 0 {
                    spans.clear();
                }
                // The fields that nobody wants are left as they are, since clearing them would cost more than reading.
                spans.rows.resize(rows, Span::default());
                for (column, array) in columns.iter().zip(&batch.columns) {
                    column.field.set(&mut spans.rows, column.cells(array, ids, &mut buffer));
                }
                for side in &mut sides {
                    side.fill(&mut spans, next_event)?;
                }
                visit(&mut spans)?;
                next_event += rows;
            }
        }
    }
    Ok(())
}
