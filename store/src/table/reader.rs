//! Reads the wanted columns of one Parquet file, a row group at a time.

use std::{
    ops::RangeInclusive,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, cast::AsArray, new_null_array};
use arrow_schema::{Field, Fields};
use bytes::Bytes;
use fleetprof_files::{Error, Result};
use parquet::{
    arrow::{
        ProjectionMask, arrow_reader::ParquetRecordBatchReader, parquet_to_arrow_field_levels, parquet_to_arrow_schema,
    },
    errors::ParquetError,
    file::{metadata::ParquetMetaData, statistics::Statistics},
};

use super::{
    footer,
    guard::{self, GuardedGroup, MAX_PAGE_BYTES},
};
use crate::file::StoredFile;

/// As spans, this many rows fit the processor's cache.
const BATCH_ROWS: usize = 1 << 10;

pub(crate) struct TableReader {
    path: PathBuf,
    bytes: Arc<Bytes>,
    metadata: ParquetMetaData,
    /// The file's own columns.
    fields: Fields,
}

/// What the footer says of an integer column in one row group.
pub(crate) struct ColumnRange {
    pub(crate) values: RangeInclusive<i64>,
    pub(crate) has_nulls: bool,
}

/// The rows of one row group.
pub(crate) struct Batches {
    path: PathBuf,
    reader: ParquetRecordBatchReader,
    wanted: Vec<Field>,
    rows_left: usize,
}

pub(crate) struct Batch {
    pub(crate) rows: usize,
    /// In the order and of the types that were asked for. A column that the file lacks is all nulls.
    pub(crate) columns: Vec<ArrayRef>,
    /// The size of its texts and blobs, once each row has its own copy.
    pub(crate) copied_bytes: u64,
}

fn decoding<T>(path: &Path, decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    guard::decoding(decode).map_err(|error| match error {
        ParquetError::General(cause) => Error::damaged(path, cause),
        other => Error::damaged(path, other),
    })
}

impl TableReader {
    pub(crate) fn open(folder: &Path, file: &StoredFile) -> Result<Self> {
        let path = folder.join(&file.path);
        let bytes = Bytes::from(file.read(folder)?);
        decoding(&path, || {
            let metadata = footer::read(&bytes)?;
            let fields = parquet_to_arrow_schema(metadata.file_metadata().schema_descr(), None)?.fields;
            Ok(Self { path: path.clone(), bytes: Arc::new(bytes), metadata, fields })
        })
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn group_count(&self) -> usize {
        self.metadata.num_row_groups()
    }

    pub(crate) fn rows_in(&self, group: usize) -> usize {
        self.metadata.row_group(group).num_rows() as usize
    }

    /// None where the writer kept no statistics, or every value is null.
    pub(crate) fn range(&self, group: usize, column: &str) -> Option<ColumnRange> {
        let chunk =
            self.metadata.row_group(group).columns().iter().find(|chunk| chunk.column_descr().name() == column)?;
        let Statistics::Int64(statistics) = chunk.statistics()? else { return None };
        let values = *statistics.min_opt()?..=*statistics.max_opt()?;
        Some(ColumnRange { values, has_nulls: statistics.null_count_opt() != Some(0) })
    }

    pub(crate) fn batches(&self, group: usize, wanted: &[Field]) -> Result<Batches> {
        let mut places = Vec::new();
        let mut hint = Vec::new();
        for (place, stored) in self.fields.iter().enumerate() {
            let wanted = wanted.iter().find(|field| field.name() == stored.name());
            places.extend(wanted.map(|_| place));
            hint.push(Field::clone(stored).with_data_type(wanted.unwrap_or(stored).data_type().clone()));
        }
        let reader = decoding(&self.path, || {
            let schema = self.metadata.file_metadata().schema_descr();
            let levels =
                parquet_to_arrow_field_levels(schema, ProjectionMask::roots(schema, places), Some(&hint.into()))?;
            let pages =
                GuardedGroup { file: &self.bytes, metadata: &self.metadata, group: self.metadata.row_group(group) };
            ParquetRecordBatchReader::try_new_with_row_groups(&levels, &pages, BATCH_ROWS, None)
        })?;
        Ok(Batches { path: self.path.clone(), reader, wanted: wanted.to_vec(), rows_left: self.rows_in(group) })
    }
}

impl Batches {
    /// No batch is empty, and together they have exactly the rows that the footer declares.
    pub(crate) fn next_batch(&mut self) -> Result<Option<Batch>> {
        if self.rows_left == 0 {
            return Ok(None);
        }
        let batch = decoding(&self.path, || Ok(self.reader.next().transpose()?))?;
        let batch = batch.filter(|batch| (1..=self.rows_left).contains(&batch.num_rows()));
        let batch = batch.ok_or_else(|| Error::damaged(&self.path, "a column has too few or too many values"))?;
        let rows = batch.num_rows();
        self.rows_left -= rows;

        let column = |field: &Field| match batch.column_by_name(field.name()) {
            None => Ok(new_null_array(field.data_type(), rows)),
            Some(column) if column.data_type() == field.data_type() => Ok(column.clone()),
            Some(_) => Err(Error::damaged(&self.path, format!("its column {} has the wrong type", field.name()))),
        };
        let columns = self.wanted.iter().map(column).collect::<Result<Vec<_>>>()?;
        let copied_bytes = columns.iter().map(copied_bytes).sum();
        if copied_bytes > MAX_PAGE_BYTES {
            let cause = format!("{rows} rows hold {copied_bytes} bytes, and the limit is {} MiB", MAX_PAGE_BYTES >> 20);
            return Err(Error::damaged(&self.path, cause));
        }
        Ok(Some(Batch { rows, columns, copied_bytes }))
    }
}

/// Rows share the entries of a dictionary, so this can be far more than the file holds.
fn copied_bytes(column: &ArrayRef) -> u64 {
    if let Some(texts) = column.as_string_view_opt() {
        texts.lengths().map(u64::from).sum()
    } else if let Some(blobs) = column.as_binary_view_opt() {
        blobs.lengths().map(u64::from).sum()
    } else {
        0
    }
}
