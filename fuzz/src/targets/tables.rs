//! Changes to a session's table that leave it valid Parquet. A changed byte mostly breaks a compressed page, and so
//! never reaches the code that checks ids, counts and times.

use std::sync::Arc;

use arrow_array::{
    ArrayRef, Int32Array, Int64Array, RecordBatch,
    cast::AsArray,
    types::{Int32Type, Int64Type},
};
use bytes::Bytes;
use parquet::arrow::{ArrowWriter, arrow_reader::ParquetRecordBatchReaderBuilder};
use serde_json::Value;

use super::random::Random;

/// More than any example has, so that a table is one batch.
const MAX_ROWS: usize = 1 << 16;

/// Changes the table in `parts[at]`, and its entry in the manifest in `parts[0]`. None if that part is no table with
/// rows, or if its checksum shows that it was garbled before: this reads it with none of the store's limits.
pub(super) fn change(parts: &mut [Vec<u8>], at: usize, random: &mut Random) -> Option<()> {
    let mut manifest: Value = serde_json::from_slice(&parts[0]).ok()?;
    let entry = manifest.get_mut("files")?.get_mut(at.checked_sub(1)?)?;
    if *entry.get("crc32")? != crc32fast::hash(&parts[at]) {
        return None;
    }
    let reader = ParquetRecordBatchReaderBuilder::try_new(Bytes::from(parts[at].clone())).ok()?;
    let table = reader.with_batch_size(MAX_ROWS).build().ok()?.next()?.ok()?;
    let rows = table.num_rows();
    let row = random.below(rows);
    let batches = match random.below(8) {
        0 => vec![table.slice(0, row), table.slice(row + 1, rows - row - 1)],
        1 => vec![table.clone(), table.slice(row, 1)],
        _ => vec![with_changed_cell(&table, row, random)?],
    };

    let mut writer = ArrowWriter::try_new(Vec::new(), table.schema(), None).ok()?;
    batches.iter().try_for_each(|batch| writer.write(batch)).ok()?;
    parts[at] = writer.into_inner().ok()?;
    entry["crc32"] = crc32fast::hash(&parts[at]).into();
    entry["rows"] = batches.iter().map(RecordBatch::num_rows).sum::<usize>().into();
    parts[0] = manifest.to_string().into_bytes();
    Some(())
}

fn with_changed_cell(table: &RecordBatch, row: usize, random: &mut Random) -> Option<RecordBatch> {
    let mut columns = table.columns().to_vec();
    let first = random.below(columns.len());
    let mut in_turn = (first..columns.len()).chain(0..first);
    let (index, changed) =
        in_turn.find_map(|index| Some((index, with_changed_integer(&columns[index], row, random)?)))?;
    columns[index] = changed;
    RecordBatch::try_new(table.schema(), columns).ok()
}

/// None for a column of another type.
fn with_changed_integer(column: &ArrayRef, row: usize, random: &mut Random) -> Option<ArrayRef> {
    if let Some(narrow) = column.as_primitive_opt::<Int32Type>() {
        let mut cells = Vec::from_iter(narrow);
        cells[row] = Some(random.number(cells[row].unwrap_or(0).into()) as i32);
        return Some(Arc::new(Int32Array::from(cells)));
    }
    let mut cells = Vec::from_iter(column.as_primitive_opt::<Int64Type>()?);
    cells[row] = Some(random.number(cells[row].unwrap_or(0)));
    Some(Arc::new(Int64Array::from(cells)))
}
