//! Checks the sizes that a Parquet file declares, since the parquet crate allocates whatever a header says.

use fleetprof_proto::wire::read_varint;
use parquet::file::metadata::{ColumnChunkMetaData, ParquetMetaData};

/// We write at most 2^17.
const MAX_GROUP_ROWS: i64 = 1 << 18;
/// Rows that are all alike come to about 300 for each byte.
const MAX_ROWS_PER_BYTE: i64 = 1 << 10;
const MAX_PAGE_BYTES: i64 = 512 << 20;
/// Plain, both dictionary encodings, and delta. The others hold counts of their own, which nothing checks.
const ENCODINGS: [i64; 4] = [0, 2, 5, 8];

/// Reads a Thrift struct of integers, flags, bytes and such structs. `visit` gets each integer, after the id of the
/// field that holds its struct and its own.
fn scan(bytes: &mut &[u8], parent: u8, depth: u8, visit: &mut impl FnMut(u8, u8, i64)) -> Option<()> {
    let mut id = 0u8;
    while let key @ 1.. = *bytes.split_off_first()? {
        id = id.checked_add(key >> 4).filter(|&next| next > id)?;
        match key & 15 {
            1 | 2 => {}
            5 | 6 => {
                read_varint(bytes).map(|zigzag| visit(parent, id, (zigzag >> 1) as i64 ^ -(zigzag as i64 & 1))).ok()?
            }
            8 => read_varint(bytes).ok().and_then(|length| bytes.split_off(..length as usize).map(drop))?,
            12 if depth < 2 => scan(bytes, if depth == 0 { id } else { u8::MAX }, depth + 1, visit)?,
            _ => return None,
        }
    }
    Some(())
}

fn check_pages(file: &[u8], column: &ColumnChunkMetaData) -> Result<(), String> {
    let garbled = "a page's header is garbled";
    let start = column.dictionary_page_offset().unwrap_or(column.data_page_offset()) as usize;
    let mut rest = file.get(start..).and_then(|rest| rest.get(..column.compressed_size() as usize)).ok_or(garbled)?;
    while !rest.is_empty() {
        let (mut stored, mut fault) = (0, None);
        let mut visit = |parent, id, value: i64| match (parent, id) {
            (0, 2) if !(0..=MAX_PAGE_BYTES).contains(&value) => {
                fault = Some(format!("a page declares {value} bytes, and the limit is {} MiB", MAX_PAGE_BYTES >> 20))
            }
            (0, 3) => stored = value as usize,
            // A data page's header, or a dictionary's.
            (5 | 7, 1) if !(0..=MAX_GROUP_ROWS).contains(&value) => {
                fault = Some(format!("a page declares {value} values, and the limit is {MAX_GROUP_ROWS}"))
            }
            (5 | 7, 2) if !ENCODINGS.contains(&value) => fault = Some(garbled.into()),
            (8, _) => fault = Some(garbled.into()),
            _ => {}
        };
        scan(&mut rest, 0, 0, &mut visit).ok_or(garbled)?;
        fault.map_or(Ok(()), Err)?;
        rest.split_off(..stored).ok_or(garbled)?;
    }
    Ok(())
}

pub(super) fn check(file: &[u8], metadata: &ParquetMetaData) -> Result<(), String> {
    let mut rows = 0;
    for group in metadata.row_groups() {
        if !(0..=MAX_GROUP_ROWS).contains(&group.num_rows()) {
            return Err(format!("a row group declares {} rows, and the limit is {MAX_GROUP_ROWS}", group.num_rows()));
        }
        rows += group.num_rows();
        group.columns().iter().try_for_each(|column| check_pages(file, column))?;
    }
    if rows / MAX_ROWS_PER_BYTE > file.len() as i64 {
        return Err(format!("it declares {rows} rows, and the limit is {MAX_ROWS_PER_BYTE} for each of its bytes"));
    }
    Ok(())
}
