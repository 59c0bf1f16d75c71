//! Joins a side table to the events, while both are read in order.

use std::path::Path;

use arrow_array::{ArrayRef, cast::AsArray, types::Int64Type};
use arrow_schema::DataType;
use fleetprof_common::{Field, Spans};
use fleetprof_files::Result;

use super::{
    columns::{EVENT, EventTable},
    form::{Column, detail_fields, id_field, set_details},
};
use crate::{
    file::StoredFile,
    ids::SessionIds,
    table::reader::{Batches, TableReader},
};

pub(super) struct SideReader<'a> {
    ids: SessionIds,
    /// The wanted ones.
    columns: Vec<&'static Column>,
    reads_details: bool,
    source: Source<'a>,
    /// The batch at hand: each row's event, the cells of each wanted column, and the columns of its details.
    events: Vec<usize>,
    cells: Vec<Vec<i64>>,
    details: Vec<ArrayRef>,
    /// The first row of that batch that has not been used.
    next_row: usize,
    /// By wanted column, a cell for each span that is being filled.
    span_cells: Vec<Vec<i64>>,
}

impl<'a> SideReader<'a> {
    /// None if the table holds no wanted field.
    pub(super) fn new(
        folder: &'a Path,
        files: &'a [StoredFile],
        table: &'static EventTable,
        ids: SessionIds,
        wanted: &dyn Fn(Field) -> bool,
    ) -> Option<Self> {
        let columns: Vec<&Column> = table.columns.iter().filter(|column| wanted(column.field)).collect();
        let reads_details = table.has_details && wanted(Field::Details);
        if columns.is_empty() && !reads_details {
            return None;
        }
        let mut fields = vec![id_field(EVENT)];
        fields.extend(columns.iter().map(|column| column.read_field()));
        if reads_details {
            fields.extend(detail_fields(DataType::BinaryView));
        }
        let parts: Vec<&StoredFile> = files.iter().filter(|file| file.is_part_of(table.name)).collect();
        Some(Self {
            ids,
            reads_details,
            source: Source { folder, fields, parts: parts.into_iter(), part: None, next_group: 0, batches: None },
            events: Vec::new(),
            cells: vec![Vec::new(); columns.len()],
            details: Vec::new(),
            next_row: 0,
            span_cells: vec![Vec::new(); columns.len()],
            columns,
        })
    }

    /// Sets its wanted fields in all of `spans`, which are the events from `first_event` on. That never goes back.
    pub(super) fn fill(&mut self, spans: &mut Spans, first_event: usize) -> Result<()> {
        let end_event = first_event + spans.rows.len();
        for cells in &mut self.span_cells {
            cells.clear();
            cells.resize(spans.rows.len(), 0);
        }
        while self.next_row < self.events.len() || self.advance(first_event)? {
            // The rows are in order, as `advance` has checked.
            let start = self.next_row.max(self.events.partition_point(|&event| event < first_event));
            let end = start.max(self.events.partition_point(|&event| event < end_event));
            let places = self.events[start..end].iter().map(|event| event - first_event);
            for (span_cells, cells) in self.span_cells.iter_mut().zip(&self.cells) {
                places.clone().zip(&cells[start..end]).for_each(|(place, &cell)| span_cells[place] = cell);
            }
            if self.reads_details {
                set_details(spans, &self.details, (start..end).zip(places));
            }
            self.next_row = end;
            if end < self.events.len() {
                break;
            }
        }
        for (column, cells) in self.columns.iter().zip(&self.span_cells) {
            column.field.set(&mut spans.rows, cells);
        }
        Ok(())
    }

    /// Takes the next batch that may have rows for `first_event` or later ones. False at the end of the table.
    fn advance(&mut self, first_event: usize) -> Result<bool> {
        let Some(mut arrays) = self.source.next_batch(self.ids.stored(first_event))? else { return Ok(false) };
        let last_event = self.events.last().copied();
        self.events.clear();
        self.events.extend(arrays[0].as_primitive::<Int64Type>().values().iter().map(|&event| self.ids.own(event)));
        if !last_event.iter().chain(&self.events).is_sorted_by(|earlier, later| earlier < later) {
            return Err(self.source.damaged("its rows are not in the order of their events"));
        }
        let mut buffer = Vec::new();
        for ((column, cells), array) in self.columns.iter().zip(&mut self.cells).zip(&arrays[1..]) {
            cells.clear();
            cells.extend_from_slice(column.cells(array, self.ids, &mut buffer));
        }
        self.details = arrays.split_off(1 + self.columns.len());
        self.next_row = 0;
        Ok(true)
    }
}

/// The batches of all parts of one worker's side table.
struct Source<'a> {
    folder: &'a Path,
    fields: Vec<arrow_schema::Field>,
    parts: std::vec::IntoIter<&'a StoredFile>,
    part: Option<TableReader>,
    next_group: usize,
    batches: Option<Batches>,
}

impl Source<'_> {
    /// Skips the row groups that end before the event with this stored id.
    fn next_batch(&mut self, first_event: i64) -> Result<Option<Vec<ArrayRef>>> {
        loop {
            if let Some(batches) = &mut self.batches
                && let Some(batch) = batches.next_batch()?
            {
                return Ok(Some(batch.columns));
            }
            self.batches = None;
            match &self.part {
                Some(part) if self.next_group < part.group_count() => {
                    if part.range(self.next_group, EVENT).is_none_or(|range| *range.values.end() >= first_event) {
                        self.batches = Some(part.batches(self.next_group, &self.fields)?);
                    }
                    self.next_group += 1;
                }
                _ => {
                    let Some(file) = self.parts.next() else { return Ok(None) };
                    self.part = Some(TableReader::open(self.folder, file)?);
                    self.next_group = 0;
                }
            }
        }
    }

    fn damaged(&self, cause: &str) -> fleetprof_files::Error {
        fleetprof_files::Error::damaged(self.part.as_ref().map_or(self.folder, TableReader::path), cause)
    }
}
