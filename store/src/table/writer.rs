//! Writes one Parquet file, with settings that are chosen for speed.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use fleetprof_files::{Error, Result};
use parquet::{
    arrow::{ArrowWriter, arrow_writer::ArrowWriterOptions},
    basic::{Compression, Encoding, ZstdLevel},
    errors::ParquetError,
    file::properties::{EnabledStatistics, WriterProperties},
    schema::types::ColumnPath,
};

use crate::file::StoredFile;

/// How many rows a caller should give at a time. Fewer would not pay for the writer's work on each column, and more
/// would not fit the processor's cache.
pub(crate) const BATCH_ROWS: usize = 1 << 11;
/// Below 1, zstd leaves out its entropy coder. Events then take a tenth more room, and less time to write and to read.
const ZSTD_LEVEL: i32 = -1;
/// With the limit on its rows, this bounds the memory that a writer or a reader holds for a row group.
const GROUP_BYTES: usize = 16 << 20;

/// Builds the file in memory, since its checksum is needed.
pub(crate) struct TableWriter {
    path: PathBuf,
    name: String,
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
    rows: u64,
}

/// How a table is divided, for readers that skip part of it.
#[derive(Clone, Copy)]
pub(crate) struct Grouping {
    pub(crate) rows: usize,
    /// The column whose least and greatest value are kept for each row group.
    pub(crate) ranged_column: Option<&'static str>,
}

fn properties(fields: &[Field], grouping: Grouping) -> WriterProperties {
    let mut properties = WriterProperties::builder()
        .set_compression(Compression::ZSTD(ZstdLevel::try_new(ZSTD_LEVEL).unwrap_or_default()))
        .set_max_row_group_row_count(Some(grouping.rows))
        .set_max_row_group_bytes(Some(GROUP_BYTES))
        .set_data_page_row_count_limit(grouping.rows)
        .set_write_batch_size(BATCH_ROWS)
        .set_dictionary_enabled(false)
        .set_dictionary_page_size_limit(GROUP_BYTES)
        .set_statistics_enabled(EnabledStatistics::None)
        .set_offset_index_disabled(true);
    if let Some(name) = grouping.ranged_column {
        properties = properties.set_column_statistics_enabled(name.into(), EnabledStatistics::Chunk);
    }
    for field in fields {
        let column = ColumnPath::from(field.name().as_str());
        properties = match field.data_type() {
            DataType::Int64 => properties.set_column_encoding(column, Encoding::DELTA_BINARY_PACKED),
            DataType::Utf8View | DataType::Dictionary(..) => properties.set_column_dictionary_enabled(column, true),
            _ => properties,
        };
    }
    properties.build()
}

fn write_error(path: &Path) -> impl FnOnce(ParquetError) -> Error {
    move |error| Error::writing(path)(io::Error::other(error))
}

impl TableWriter {
    /// The file will lie directly in `folder`.
    pub(crate) fn new(folder: &Path, name: String, fields: Vec<Field>, grouping: Grouping) -> Result<Self> {
        let path = folder.join(&name);
        // Without Arrow's own copy of the schema, other readers see plain strings, and not our views and dictionaries.
        let options =
            ArrowWriterOptions::new().with_properties(properties(&fields, grouping)).with_skip_arrow_metadata(true);
        let schema = Arc::new(Schema::new(fields));
        let writer =
            ArrowWriter::try_new_with_options(Vec::new(), schema.clone(), options).map_err(write_error(&path))?;
        Ok(Self { path, name, schema, writer, rows: 0 })
    }

    pub(crate) fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns).map_err(ParquetError::from);
        let batch = batch.map_err(write_error(&self.path))?;
        self.rows += batch.num_rows() as u64;
        self.writer.write(&batch).map_err(write_error(&self.path))
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The size of its finished row groups.
    pub(crate) fn bytes(&self) -> usize {
        self.writer.bytes_written()
    }

    pub(crate) fn finish(self) -> Result<StoredFile> {
        let bytes = self.writer.into_inner().map_err(write_error(&self.path))?;
        fs::write(&self.path, &bytes).map_err(Error::writing(&self.path))?;
        Ok(StoredFile {
            path: self.name,
            bytes: bytes.len() as u64,
            crc32: crc32fast::hash(&bytes),
            rows: self.rows,
            ..StoredFile::default()
        })
    }
}
