//! Small tables, declared as a struct with a field for each column, and written and read row by row.

use std::path::Path;

use arrow_array::ArrayRef;
use arrow_schema::Field;
use fleetprof_files::{Error, Result};

use super::{
    reader::TableReader,
    writer::{BATCH_ROWS, Grouping, TableWriter},
};
use crate::{
    file::StoredFile,
    layout::{self, MANIFEST},
};

const GROUPING: Grouping = Grouping { rows: 1 << 17, ranged_column: None };
/// A table's texts may come to this size in memory, and past it to `MAX_TEXT_EXPANSION` times the file's. That is high
/// because a thousand workers may all have the same strings.
const FREE_TEXT_BYTES: u64 = 256 << 20;
const MAX_TEXT_EXPANSION: u64 = 1 << 12;

pub(crate) trait Row: Sized {
    const TABLE: &'static str;

    fn fields() -> Vec<Field>;

    fn columns(rows: &[Self]) -> Vec<ArrayRef>;

    fn at(columns: &[ArrayRef], row: usize) -> Self;
}

/// Declares structs that are a [`Row`] of the named tables. Each field's type is a [`Cell`](super::cell::Cell).
macro_rules! rows {
    ($(
        $(#[$doc:meta])*
        $name:ident $(<$life:lifetime>)? in $table:literal { $($(#[$column_doc:meta])* $column:ident: $type:ty,)* }
    )*) => {$(
        $(#[$doc])*
        pub(crate) struct $name $(<$life>)? {
            $($(#[$column_doc])* pub(crate) $column: $type,)*
        }

        impl $(<$life>)? $crate::table::row::Row for $name $(<$life>)? {
            const TABLE: &'static str = $table;

            fn fields() -> Vec<arrow_schema::Field> {
                use $crate::table::cell::Cell;
                vec![$(arrow_schema::Field::new(stringify!($column), <$type>::data_type(), <$type>::IS_NULLABLE)),*]
            }

            fn columns(rows: &[Self]) -> Vec<arrow_array::ArrayRef> {
                use $crate::table::cell::Cell;
                vec![$(<$type>::array(&rows.iter().map(|row| Some(&row.$column)).collect::<Vec<_>>())),*]
            }

            #[inline]
            fn at(columns: &[arrow_array::ArrayRef], row: usize) -> Self {
                use $crate::table::cell::Cell;
                let mut columns = columns.iter();
                Self { $($column: <$type>::at(columns.next().expect("a batch has every field").as_ref(), row),)* }
            }
        }
    )*};
}

pub(crate) use rows;

pub(crate) fn write_rows<R: Row>(folder: &Path, mut rows: impl Iterator<Item = R>) -> Result<StoredFile> {
    let mut writer = TableWriter::new(folder, layout::table_file(R::TABLE), R::fields(), GROUPING)?;
    loop {
        let batch: Vec<R> = rows.by_ref().take(BATCH_ROWS).collect();
        if batch.is_empty() {
            return writer.finish();
        }
        writer.write(R::columns(&batch))?;
    }
}

/// Reads only the columns that `R` has. `visit` gives None for a row that does not fit the rest of the session.
pub(crate) fn read_rows<R: Row>(
    folder: &Path,
    files: &[StoredFile],
    mut visit: impl FnMut(R) -> Option<()>,
) -> Result<()> {
    let name = layout::table_file(R::TABLE);
    let file = files.iter().find(|file| file.path == name);
    let file = file.ok_or_else(|| Error::damaged(&folder.join(MANIFEST), format!("it lists no {} table", R::TABLE)))?;
    let table = TableReader::open(folder, file)?;
    let max_text_bytes = FREE_TEXT_BYTES.max(file.bytes.saturating_mul(MAX_TEXT_EXPANSION));
    let mut text_bytes = 0;
    for group in 0..table.group_count() {
        let mut batches = table.batches(group, &R::fields())?;
        while let Some(batch) = batches.next_batch()? {
            text_bytes += batch.copied_bytes;
            if text_bytes > max_text_bytes {
                let cause = format!("its texts are past the limit of {MAX_TEXT_EXPANSION} times its size");
                return Err(Error::damaged(table.path(), cause));
            }
            (0..batch.rows)
                .try_for_each(|row| visit(R::at(&batch.columns, row)))
                .ok_or_else(|| Error::damaged(table.path(), "it does not belong with the session's other files"))?;
        }
    }
    Ok(())
}
