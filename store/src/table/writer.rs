//! Writes one Parquet file, with settings that are chosen for speed.

use std::{
    fs::File,
    io::{self, Write},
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

/// Builds the file in memory. It holds no file open, since thousands of writers may be at work.
pub(crate) struct TableWriter {
    file: GrowingFile,
    name: String,
    schema: SchemaRef,
    writer: ArrowWriter<Vec<u8>>,
    rows: u64,
}

struct GrowingFile {
    path: PathBuf,
    bytes: u64,
    crc: crc32fast::Hasher,
}

impl GrowingFile {
    fn append(&mut self, bytes: &[u8]) -> Result<()> {
        let file =
            if self.bytes == 0 { File::create(&self.path) } else { File::options().append(true).open(&self.path) };
        self.bytes += bytes.len() as u64;
        self.crc.update(bytes);
        file.and_then(|mut file| file.write_all(bytes)).map_err(Error::writing(&self.path))
    }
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
        Ok(Self { file: GrowingFile { path, bytes: 0, crc: crc32fast::Hasher::new() }, name, schema, writer, rows: 0 })
    }

    pub(crate) fn write(&mut self, columns: Vec<ArrayRef>) -> Result<()> {
        let batch = RecordBatch::try_new(self.schema.clone(), columns).map_err(ParquetError::from);
        let batch = batch.map_err(write_error(&self.file.path))?;
        self.rows += batch.num_rows() as u64;
        self.writer.write(&batch).map_err(write_error(&self.file.path))
    }

    /// Ends the row group at hand, and moves what is in memory to the disk.
    pub(crate) fn end_group(&mut self) -> Result<()> {
        self.writer.flush().map_err(write_error(&self.file.path))?;
        self.file.append(&std::mem::take(self.writer.inner_mut()))
    }

    pub(crate) fn groups(&self) -> usize {
        self.writer.flushed_row_groups().len()
    }

    pub(crate) fn rows(&self) -> u64 {
        self.rows
    }

    /// The size of its finished row groups.
    pub(crate) fn bytes(&self) -> usize {
        self.writer.bytes_written()
    }

    pub(crate) fn finish(self) -> Result<StoredFile> {
        let Self { mut file, name, writer, rows, .. } = self;
        let rest = writer.into_inner().map_err(write_error(&file.path))?;
        file.append(&rest)?;
        Ok(StoredFile { path: name, bytes: file.bytes, crc32: file.crc.finalize(), rows, ..StoredFile::default() })
    }
}
