//! The events table: every span, in files of one worker each.

use std::path::{Path, PathBuf};

use bytes::Bytes;
use parquet::data_type::{ByteArray, ByteArrayType, Int64Type};

use super::{
    StoredFile,
    table::{Cells, TableReader, TableWriter, bytes_of},
};
use crate::{Result, Span, Spans, span::COLUMNS};

/// These bound the memory that a writer or a reader holds, however long the session.
const GROUP_ROWS: usize = 1 << 15;
const FILE_ROWS: u64 = 1 << 19;
/// Rows and columns change places this many at a time, which fits the processor's cache.
const BATCH_ROWS: usize = 1 << 10;

/// Writes one worker's events as they come. The files are moved under their host once that is known.
pub struct EventWriter {
    folder: PathBuf,
    worker: u32,
    /// `COLUMNS`, then the worker, the outputs and the allocations.
    columns: Vec<(&'static str, Cells)>,
    rows: usize,
    table: Option<TableWriter>,
    files: Vec<StoredFile>,
}

impl EventWriter {
    pub fn new(folder: &Path, worker: u32) -> Self {
        let ints =
            COLUMNS.iter().map(|column| column.name).chain(["worker"]).map(|name| (name, Cells::Int(Vec::new())));
        let columns = ints.chain(["outputs", "allocations"].map(|name| (name, Cells::Blob(Vec::new())))).collect();
        Self { folder: folder.into(), worker, columns, rows: 0, table: None, files: Vec::new() }
    }

    pub fn write(&mut self, spans: Spans) -> Result<()> {
        let details = Bytes::from(spans.details);
        let part = |at: usize, length: u32| ByteArray::from(details.slice(at..at + length as usize));
        for rows in spans.rows.chunks(BATCH_ROWS) {
            let places = || rows.iter().map(|span| span.details);
            for (index, (name, cells)) in self.columns.iter_mut().enumerate() {
                match (COLUMNS.get(index), cells, *name) {
                    (Some(column), Cells::Int(cells), _) => (column.get)(rows, cells),
                    (None, Cells::Int(cells), _) => cells.resize(cells.len() + rows.len(), self.worker.into()),
                    (_, Cells::Blob(cells), "outputs") => {
                        cells.extend(places().map(|place| part(place.at, place.outputs)))
                    }
                    (_, Cells::Blob(cells), _) => {
                        cells.extend(places().map(|place| part(place.at + place.outputs as usize, place.allocations)))
                    }
                    _ => {}
                }
            }
            self.rows += rows.len();
            if self.rows >= GROUP_ROWS {
                self.flush(false)?;
            }
        }
        Ok(())
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        if std::mem::take(&mut self.rows) > 0 {
            let path = self.folder.join(format!("worker-{:05}-{:04}.parquet", self.worker, self.files.len()));
            let table = self.table.take().map_or_else(|| TableWriter::new(path, &self.columns), Ok)?;
            self.table.insert(table).write_group(&self.columns)?;
            for (_, cells) in &mut self.columns {
                match cells {
                    Cells::Int(cells) => cells.clear(),
                    Cells::Blob(cells) => cells.clear(),
                    _ => {}
                }
            }
        }
        if let Some(table) = self.table.take_if(|table| last || table.rows >= FILE_ROWS) {
            self.files.push(StoredFile { worker: Some(self.worker), ..table.finish()? });
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<StoredFile>> {
        self.flush(true)?;
        Ok(self.files)
    }
}

pub(crate) fn scan(
    folder: &Path,
    file: &StoredFile,
    wanted: &dyn Fn(&str) -> bool,
    steps: Option<&[bool]>,
    visit: &mut dyn FnMut(&mut Spans) -> Result<()>,
) -> Result<()> {
    let table = TableReader::open(folder, file)?;
    let (mut spans, mut cells, mut blobs) = (Spans::default(), Vec::new(), [Vec::new(), Vec::new()]);
    for (group, mut rows) in table.groups() {
        if let (Some(steps), Some((first, last))) = (steps, table.bounds(group, "step_id"))
            && steps.get(first as usize..=last as usize).is_some_and(|steps| !steps.contains(&true))
        {
            continue;
        }
        let columns = COLUMNS.iter().filter(|column| wanted(column.name));
        let mut ints = columns
            .map(|column| Ok((column, table.cursor::<Int64Type>(group, column.name)?)))
            .collect::<Result<Vec<_>>>()?;
        let mut details = Vec::new();
        if wanted("outputs") || wanted("allocations") {
            details = vec![table.cursor::<ByteArrayType>(group, "outputs")?, table.cursor(group, "allocations")?];
        }
        while rows > 0 {
            let count = rows.min(BATCH_ROWS);
            rows -= count;
            spans.rows.resize(count, Span::default());
            spans.details.clear();
            for (column, cursor) in &mut ints {
                cells.clear();
                cursor.read(count, &mut cells)?;
                (column.set)(&mut spans.rows, &cells);
            }
            for (cursor, blobs) in details.iter_mut().zip(&mut blobs) {
                blobs.clear();
                cursor.read(count, blobs)?;
            }
            for (index, (outputs, allocations)) in blobs[0].iter().zip(&blobs[1]).enumerate() {
                spans.rows[index].details = spans.keep(bytes_of(outputs), bytes_of(allocations));
            }
            visit(&mut spans)?;
        }
    }
    Ok(())
}
