//! Flat Parquet tables, written from and read into plain vectors.

use std::{
    fs, io,
    panic::{AssertUnwindSafe, catch_unwind},
    path::{Path, PathBuf},
    sync::Arc,
};

use bytes::Bytes;
use parquet::{
    basic::{Compression, Encoding, ZstdLevel},
    column::reader::ColumnReaderImpl,
    data_type::{ByteArray, ByteArrayType, DataType, DoubleType, Int64Type},
    errors::ParquetError,
    file::{
        properties::{EnabledStatistics, WriterProperties},
        reader::{FileReader, SerializedFileReader},
        statistics::Statistics,
        writer::SerializedFileWriter,
    },
    schema::parser::parse_message_type,
};

use super::{StoredFile, chunk::Chunk};
use crate::{Error, Result};

/// The values of one column. No column holds nulls.
pub(super) enum Cells {
    Int(Vec<i64>),
    Real(Vec<f64>),
    Text(Vec<ByteArray>),
    /// Bytes that repeat, and so get a dictionary.
    SharedBlob(Vec<ByteArray>),
    /// Bytes that come as a [`Chunk`].
    Blob,
}

/// Builds a file in memory, one row group at a time.
pub(super) struct TableWriter {
    path: PathBuf,
    writer: SerializedFileWriter<Vec<u8>>,
    pub(super) rows: u64,
}

fn write_error(path: &Path) -> impl FnOnce(ParquetError) -> Error {
    move |error| Error::writing(path)(io::Error::other(error))
}

impl TableWriter {
    /// Only the names and types of `columns` are used.
    pub(super) fn new(path: PathBuf, columns: &[(&str, Cells)]) -> Result<Self> {
        let mut properties = WriterProperties::builder()
            .set_compression(Compression::ZSTD(ZstdLevel::default()))
            .set_dictionary_enabled(false)
            .set_dictionary_page_size_limit(64 << 20)
            .set_data_page_row_count_limit(usize::MAX)
            .set_write_batch_size(8192)
            .set_statistics_enabled(EnabledStatistics::None)
            .set_column_statistics_enabled("step_id".into(), EnabledStatistics::Chunk);
        let mut schema = String::new();
        for &(name, ref cells) in columns {
            let (kind, annotation);
            (kind, annotation, properties) = match cells {
                Cells::Int(_) => {
                    ("int64", "", properties.set_column_encoding(name.into(), Encoding::DELTA_BINARY_PACKED))
                }
                Cells::Real(_) => ("double", "", properties),
                Cells::Text(_) => ("binary", "(STRING)", properties.set_column_dictionary_enabled(name.into(), true)),
                Cells::SharedBlob(_) => ("binary", "", properties.set_column_dictionary_enabled(name.into(), true)),
                Cells::Blob => ("binary", "", properties),
            };
            schema += &format!("required {kind} {name} {annotation};");
        }
        let writer = parse_message_type(&format!("message fleetprof {{ {schema} }}"))
            .and_then(|schema| SerializedFileWriter::new(Vec::new(), Arc::new(schema), Arc::new(properties.build())))
            .map_err(write_error(&path))?;
        Ok(Self { path, writer, rows: 0 })
    }

    pub(super) fn write_group(&mut self, columns: &[(&str, Cells)]) -> Result<()> {
        let mut write = || {
            let mut group = self.writer.next_row_group()?;
            for (_, cells) in columns {
                let mut column =
                    group.next_column()?.ok_or_else(|| ParquetError::General("too many columns".into()))?;
                match cells {
                    Cells::Int(cells) => column.typed::<Int64Type>().write_batch(cells, None, None),
                    Cells::Real(cells) => column.typed::<DoubleType>().write_batch(cells, None, None),
                    Cells::Text(cells) | Cells::SharedBlob(cells) => {
                        column.typed::<ByteArrayType>().write_batch(cells, None, None)
                    }
                    Cells::Blob => Ok(0),
                }?;
                column.close()?;
            }
            Ok(group.close()?.num_rows() as u64)
        };
        self.rows += write().map_err(write_error(&self.path))?;
        Ok(())
    }

    /// Writes a row group whose columns are encoded already.
    pub(super) fn write_chunks(&mut self, chunks: impl IntoIterator<Item = Chunk>, rows: usize) -> Result<()> {
        let columns = self.writer.schema_descr().columns().to_vec();
        let write = || {
            let mut group = self.writer.next_row_group()?;
            for (chunk, column) in chunks.into_iter().zip(columns) {
                let (bytes, closed) = chunk.close(column, rows)?;
                group.append_column(&bytes, closed)?;
            }
            Ok(group.close()?.num_rows() as u64)
        };
        self.rows += write().map_err(write_error(&self.path))?;
        Ok(())
    }

    /// Writes the file, which must lie directly in the session folder.
    pub(super) fn finish(self) -> Result<StoredFile> {
        let bytes = self.writer.into_inner().map_err(write_error(&self.path))?;
        fs::write(&self.path, &bytes).map_err(Error::writing(&self.path))?;
        let path = self.path.file_name().unwrap_or_default().to_string_lossy().into();
        Ok(StoredFile {
            path,
            bytes: bytes.len() as u64,
            crc32: crc32fast::hash(&bytes),
            rows: self.rows,
            worker: None,
            xspace_of: None,
        })
    }
}

pub(super) struct TableReader {
    path: PathBuf,
    reader: SerializedFileReader<Bytes>,
}

/// A place in one column of one row group. A column that the file lacks reads as default values.
pub(super) struct Cursor<'a, T: DataType> {
    path: &'a Path,
    reader: Option<ColumnReaderImpl<T>>,
}

/// The parquet crate panics on some malformed values. Only a file whose checksum was forged gets that far.
fn decoding<T>(path: &Path, decode: impl FnOnce() -> Result<T, ParquetError>) -> Result<T> {
    let decoded = catch_unwind(AssertUnwindSafe(decode)).map_err(|_| Error::damaged(path, "its values are garbled"))?;
    decoded.map_err(|error| Error::damaged(path, error))
}

impl TableReader {
    pub(super) fn open(folder: &Path, file: &StoredFile) -> Result<Self> {
        let (path, bytes) = (folder.join(&file.path), Bytes::from(file.read(folder)?));
        let reader = decoding(&path, || SerializedFileReader::new(bytes.clone()))?;
        super::pages::check(&bytes, reader.metadata()).map_err(|fault| Error::damaged(&path, fault))?;
        Ok(Self { path, reader })
    }

    /// Each row group's index and number of rows.
    pub(super) fn groups(&self) -> impl Iterator<Item = (usize, usize)> {
        self.reader.metadata().row_groups().iter().map(|group| group.num_rows() as usize).enumerate()
    }

    fn column_index(&self, name: &str) -> Option<usize> {
        self.reader.metadata().file_metadata().schema_descr().columns().iter().position(|column| column.name() == name)
    }

    /// The least and greatest value of an integer column in a row group, where they were recorded.
    pub(super) fn bounds(&self, group: usize, name: &str) -> Option<(i64, i64)> {
        match self.reader.metadata().row_group(group).column(self.column_index(name)?).statistics()? {
            Statistics::Int64(bounds) => Some((*bounds.min_opt()?, *bounds.max_opt()?)),
            _ => None,
        }
    }

    pub(super) fn cursor<T: DataType>(&self, group: usize, name: &str) -> Result<Cursor<'_, T>> {
        let open = |index| {
            let reader = decoding(&self.path, || self.reader.get_row_group(group)?.get_column_reader(index))?;
            T::get_column_reader(reader)
                .ok_or_else(|| Error::damaged(&self.path, format!("its column {name} has the wrong type")))
        };
        Ok(Cursor { path: &self.path, reader: self.column_index(name).map(open).transpose()? })
    }

    pub(super) fn column<T: DataType>(&self, name: &str) -> Result<Vec<T::T>> {
        let mut cells = Vec::new();
        for (group, rows) in self.groups() {
            self.cursor::<T>(group, name)?.read(rows, &mut cells)?;
        }
        Ok(cells)
    }

    pub(super) fn ints(&self, name: &str) -> Result<Vec<i64>> {
        self.column::<Int64Type>(name)
    }

    pub(super) fn texts(&self, name: &str) -> Result<Vec<String>> {
        Ok(self
            .column::<ByteArrayType>(name)?
            .iter()
            .map(|cell| String::from_utf8_lossy(bytes_of(cell)).into())
            .collect())
    }
}

impl<T: DataType> Cursor<'_, T> {
    /// Appends exactly `rows` values.
    pub(super) fn read(&mut self, rows: usize, cells: &mut Vec<T::T>) -> Result<()> {
        let end = cells.len() + rows;
        match &mut self.reader {
            None => cells.resize(end, T::T::default()),
            Some(reader) => {
                decoding(self.path, || reader.read_records(rows, None, None, cells))?;
            }
        }
        if cells.len() == end { Ok(()) } else { Err(Error::damaged(self.path, "a column has too few values")) }
    }
}

/// A default `ByteArray` panics when asked for its data.
pub(super) fn bytes_of(cell: &ByteArray) -> &[u8] {
    if *cell == ByteArray::default() { &[] } else { cell.data() }
}
