//! Reads a Parquet file's footer, and refuses one that declares more than the file can hold.

use bytes::Bytes;
use fleetprof_proto::wire::read_varint;
use parquet::{
    errors::Result,
    file::metadata::{ParquetMetaData, ParquetMetaDataReader},
};

use super::guard::refusal;

/// We write at most half as many.
const MAX_GROUP_ROWS: i64 = 1 << 18;
/// Rows that are all alike come to about 300 for each byte.
const MAX_ROWS_PER_BYTE: i64 = 1 << 10;
/// Lists have more values than rows, so any file may have this many in a column.
const FREE_VALUES: i64 = 1 << 24;
/// Our widest table has 28.
const MAX_SCHEMA_PARTS: u64 = 128;

pub(super) fn read(file: &Bytes) -> Result<ParquetMetaData> {
    // The parquet crate takes stack for each level of a schema, so a deep one must never reach it.
    match schema_parts(file) {
        None => return Err(refusal("it has no Parquet footer")),
        Some(..=MAX_SCHEMA_PARTS) => {}
        Some(parts) => {
            return Err(refusal(format!("it declares {parts} columns, and the limit is {MAX_SCHEMA_PARTS}")));
        }
    }
    let metadata = ParquetMetaDataReader::new().parse_and_finish(file)?;
    check_counts(&metadata, file.len())?;
    Ok(metadata)
}

/// A file ends with its footer, the footer's length and four magic bytes. The footer is a Thrift struct that begins with
/// the version and then the schema, as a list whose length is in half a byte or else follows that byte.
fn schema_parts(file: &[u8]) -> Option<u64> {
    const VERSION_FIELD: u8 = 0x15;
    const SCHEMA_FIELD: u8 = 0x19;
    const LENGTH_FOLLOWS: u8 = 15;
    let (file, _magic) = file.split_last_chunk::<4>()?;
    let (file, length) = file.split_last_chunk()?;
    let footer = &file[file.len().checked_sub(u32::from_le_bytes(*length) as usize)?..];
    let [VERSION_FIELD, ..0x80, SCHEMA_FIELD, list, rest @ ..] = footer else { return None };
    match list >> 4 {
        LENGTH_FOLLOWS => read_varint(&mut &*rest).ok(),
        length => Some(length.into()),
    }
}

fn check_counts(metadata: &ParquetMetaData, file_bytes: usize) -> Result<()> {
    let max_rows = MAX_ROWS_PER_BYTE.saturating_mul(file_bytes as i64);
    let mut rows = 0;
    let mut values = 0i64;
    for group in metadata.row_groups() {
        if !(0..=MAX_GROUP_ROWS).contains(&group.num_rows()) {
            let rows = group.num_rows();
            return Err(refusal(format!("a row group declares {rows} rows, and the limit is {MAX_GROUP_ROWS}")));
        }
        rows += group.num_rows();
        values = values.saturating_add(group.columns().iter().map(|column| column.num_values()).fold(0, i64::max));
    }
    if rows > max_rows || values > max_rows.max(FREE_VALUES) {
        let count = rows.max(values);
        return Err(refusal(format!(
            "it declares {count} values, and the limit is {MAX_ROWS_PER_BYTE} for each of its bytes"
        )));
    }
    Ok(())
}
