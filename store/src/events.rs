//! The events table: every span, in files of one worker each.

use std::path::{Path, PathBuf};

use parquet::data_type::{ByteArrayType, Int64Type};

use super::{
    StoredFile,
    chunk::{BLOCK, Blobs, Chunk, Deltas},
    table::{Cells, TableReader, TableWriter, bytes_of},
};
use crate::{Result, Span, Spans, span::COLUMNS};

/// These bound the memory that a writer or a reader holds, however long the session.
const GROUP_ROWS: usize = 1 << 15;
const GROUP_BLOB_BYTES: usize = 16 << 20;
const FILE_ROWS: u64 = 1 << 19;
/// Rows and columns change places this many at a time, which fits the processor's cache.
const BATCH_ROWS: usize = 1 << 10;

/// Writes one worker's events as they come. The files are moved under their host once that is known.
pub struct EventWriter {
    folder: PathBuf,
    worker: u32,
    /// The open row group: `COLUMNS` and the worker, then the outputs and the allocations.
    ints: Vec<Deltas>,
    blobs: [Blobs; 2],
    rows: usize,
    step_ids: Option<(i64, i64)>,
    table: Option<TableWriter>,
    files: Vec<StoredFile>,
}

fn int_names() -> impl Iterator<Item = &'static str> {
    COLUMNS.iter().map(|column| column.name).chain(["worker"])
}

impl EventWriter {
    pub fn new(folder: &Path, worker: u32) -> Self {
        let (ints, blobs) = (int_names().map(|_| Deltas::default()).collect(), Default::default());
        Self { folder: folder.into(), worker, ints, blobs, rows: 0, step_ids: None, table: None, files: Vec::new() }
    }

    pub fn write(&mut self, spans: Spans) -> Result<()> {
        for rows in spans.rows.chunks(BLOCK / 2) {
            for (index, ints) in self.ints.iter_mut().enumerate() {
                ints.extend(|cells| match COLUMNS.get(index) {
                    Some(column) => (column.get)(rows, cells),
                    None => cells.resize(cells.len() + rows.len(), self.worker.into()),
                });
            }
            if spans.details.is_empty() {
                self.blobs.iter_mut().for_each(|blobs| blobs.push_empty(rows.len()));
            } else {
                rows.iter().for_each(|span| self.blobs[0].push(spans.outputs(span)));
                rows.iter().for_each(|span| self.blobs[1].push(spans.allocations(span)));
            }
            let steps = rows.iter().map(|span| (span.step_id.into(), span.step_id.into())).chain(self.step_ids);
            self.step_ids = steps.reduce(|all, step| (all.0.min(step.0), all.1.max(step.1)));
            self.rows += rows.len();
            if self.rows >= GROUP_ROWS || self.blobs.iter().any(|blobs| blobs.bytes() >= GROUP_BLOB_BYTES) {
                self.flush(false)?;
            }
        }
        Ok(())
    }

    fn open_table(&self) -> Result<TableWriter> {
        let ints = int_names().map(|name| (name, Cells::Int(Vec::new())));
        let columns: Vec<_> = ints.chain(["outputs", "allocations"].map(|name| (name, Cells::Blob))).collect();
        TableWriter::new(
            self.folder.join(format!("worker-{:05}-{:04}.parquet", self.worker, self.files.len())),
            &columns,
        )
    }

    fn flush(&mut self, last: bool) -> Result<()> {
        if let rows @ 1.. = std::mem::take(&mut self.rows) {
            let table = self.table.take().map_or_else(|| self.open_table(), Ok)?;
            let ints = int_names().zip(&mut self.ints).map(|(name, ints)| {
                let mut chunk: Chunk = ints.take(rows);
                chunk.bounds = self.step_ids.take_if(|_| name == "step_id");
                chunk
            });
            self.table.insert(table).write_chunks(ints.chain(self.blobs.iter_mut().map(Blobs::take)), rows)?;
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
        if let Some(steps) = steps {
            // Often only a session's first steps are wanted.
            cells.clear();
            table.cursor::<Int64Type>(group, "step_id")?.read(rows, &mut cells)?;
            rows = cells.iter().rposition(|&id| steps.get(id as usize) != Some(&false)).map_or(0, |last| last + 1);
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
