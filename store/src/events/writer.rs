//! Writes one worker's spans as they come.

use std::{
    mem,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, Int64Array, builder::BinaryBuilder};
use fleetprof_common::{Span, Spans};
use fleetprof_files::Result;

use super::columns::{ALL_TABLES, EventTable};
use crate::{
    file::StoredFile,
    ids::SessionIds,
    layout,
    table::writer::{BATCH_ROWS, Grouping, TableWriter},
};

/// These bound the memory that a writer or a reader holds, however long the session.
const GROUP_ROWS: usize = 1 << 15;
const FILE_ROWS: u64 = 1 << 19;
const FILE_BYTES: usize = 64 << 20;
const FILE_GROUPS: usize = 256;
const PENDING_DETAIL_BYTES: usize = 4 << 20;
/// Spans become columns this many at a time, which stay in the processor's nearest cache from column to column.
const CHUNK_ROWS: usize = 128;

/// Its files lie directly in the session folder, until [`Profile::placed`](crate::Profile::placed) moves them under their host.
pub struct EventWriter {
    tables: Vec<PartWriter>,
    /// How many spans it has been given.
    events: usize,
}

impl EventWriter {
    pub fn new(folder: &Path, table_key: u32) -> Self {
        Self { tables: ALL_TABLES.map(|table| PartWriter::new(folder, table_key, table)).into(), events: 0 }
    }

    /// The spans' ids must be places in the worker's tables as those will be stored.
    pub fn write(&mut self, spans: &Spans) -> Result<()> {
        for chunk in spans.rows.chunks(CHUNK_ROWS) {
            for table in &mut self.tables {
                table.add(spans, chunk, self.events)?;
            }
            self.events += chunk.len();
        }
        Ok(())
    }

    /// Writes out all that it holds in memory, for a writer that waits for more spans among thousands of others.
    pub fn rest(&mut self) -> Result<()> {
        self.tables.iter_mut().try_for_each(PartWriter::rest)
    }

    pub fn finish(self) -> Result<Vec<StoredFile>> {
        let mut files = Vec::new();
        for mut table in self.tables {
            table.write_pending()?;
            table.close_part()?;
            files.append(&mut table.files);
        }
        Ok(files)
    }
}

/// One worker's rows of one table, in as many files as they need.
struct PartWriter {
    folder: PathBuf,
    table_key: u32,
    table: &'static EventTable,
    /// The rows that no file has yet: their event ids, the cells of each column, and their details.
    events: Vec<i64>,
    cells: Vec<Vec<i64>>,
    outputs: BinaryBuilder,
    allocations: BinaryBuilder,
    detail_bytes: usize,
    /// For the chunk at hand, and kept only for their capacity.
    places: Vec<usize>,
    chunk_cells: Vec<i64>,
    part: Option<TableWriter>,
    files: Vec<StoredFile>,
}

impl PartWriter {
    fn new(folder: &Path, table_key: u32, table: &'static EventTable) -> Self {
        Self {
            folder: folder.into(),
            table_key,
            table,
            events: Vec::new(),
            cells: vec![Vec::new(); table.columns.len()],
            outputs: BinaryBuilder::with_capacity(0, 0),
            allocations: BinaryBuilder::with_capacity(0, 0),
            detail_bytes: 0,
            places: Vec::new(),
            chunk_cells: Vec::new(),
            part: None,
            files: Vec::new(),
        }
    }

    /// `chunk` is some of `spans`, and follows `earlier_events` others.
    fn add(&mut self, spans: &Spans, chunk: &[Span], earlier_events: usize) -> Result<()> {
        self.places.clear();
        (self.table.select)(spans, chunk, &mut self.places);
        if self.places.is_empty() {
            return Ok(());
        }
        if self.events.len() + self.places.len() > BATCH_ROWS || self.detail_bytes > PENDING_DETAIL_BYTES {
            self.write_pending()?;
        }
        let ids = SessionIds::of_worker(self.table_key);
        self.events.extend(self.places.iter().map(|place| ids.stored(earlier_events + place)));
        for (column, cells) in self.table.columns.iter().zip(&mut self.cells) {
            if self.places.len() == chunk.len() {
                column.field.get(chunk, cells);
            } else {
                self.chunk_cells.clear();
                column.field.get(chunk, &mut self.chunk_cells);
                cells.extend(self.places.iter().map(|&place| self.chunk_cells[place]));
            }
        }
        if self.table.has_details {
            for span in self.places.iter().map(|&place| &chunk[place]) {
                for (column, bytes) in
                    [(&mut self.outputs, spans.outputs(span)), (&mut self.allocations, spans.allocations(span))]
                {
                    column.append_option((!bytes.is_empty()).then_some(bytes));
                    self.detail_bytes += bytes.len();
                }
            }
        }
        Ok(())
    }

    fn take_pending(&mut self) -> Vec<ArrayRef> {
        let ids = SessionIds::of_worker(self.table_key);
        let rows = self.events.len();
        let take = |cells: &mut Vec<i64>| mem::replace(cells, Vec::with_capacity(rows + CHUNK_ROWS));
        let mut arrays: Vec<ArrayRef> = vec![
            Arc::new(Int64Array::from(take(&mut self.events))),
            Arc::new(Int64Array::from_value(ids.worker(), rows)),
        ];
        arrays.extend(
            self.table.columns.iter().zip(&mut self.cells).map(|(column, cells)| column.array(take(cells), ids)),
        );
        if self.table.has_details {
            arrays.push(Arc::new(self.outputs.finish()));
            arrays.push(Arc::new(self.allocations.finish()));
            self.detail_bytes = 0;
        }
        arrays
    }

    fn write_pending(&mut self) -> Result<()> {
        if self.events.is_empty() {
            return Ok(());
        }
        let arrays = self.take_pending();
        let part = match &mut self.part {
            Some(part) => part,
            None => {
                let name = layout::draft_part(self.table.name, self.table_key, self.files.len());
                self.part.insert(open_part(&self.folder, name, self.table)?)
            }
        };
        part.write(arrays)?;
        if part.rows() >= FILE_ROWS || part.bytes() >= FILE_BYTES {
            self.close_part()?;
        }
        Ok(())
    }

    fn rest(&mut self) -> Result<()> {
        self.write_pending()?;
        self.cells.iter_mut().chain([&mut self.events, &mut self.chunk_cells]).for_each(Vec::shrink_to_fit);
        match &mut self.part {
            Some(part) if part.groups() < FILE_GROUPS => part.end_group(),
            _ => self.close_part(),
        }
    }

    fn close_part(&mut self) -> Result<()> {
        if let Some(part) = self.part.take() {
            self.files.push(StoredFile { worker: Some(self.table_key), ..part.finish()? });
        }
        Ok(())
    }
}

fn open_part(folder: &Path, name: String, table: &EventTable) -> Result<TableWriter> {
    let grouping = Grouping { rows: GROUP_ROWS, ranged_column: Some(table.ranged_column) };
    TableWriter::new(folder, name, table.written_fields(), grouping)
}

/// A part that has the table's columns, no rows and no worker.
pub(crate) fn write_empty(folder: &Path, table: &EventTable) -> Result<StoredFile> {
    open_part(folder, layout::empty_part(table.name), table)?.finish()
}
