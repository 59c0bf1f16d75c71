//! The Rust types that a small table's columns may have, and their Arrow arrays.

use std::{borrow::Cow, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BinaryViewArray, BooleanArray, Float64Array, Int64Array, ListArray, StringViewArray,
    cast::AsArray,
    types::{Float64Type, Int64Type},
};
use arrow_buffer::OffsetBuffer;
use arrow_schema::{DataType, Field, FieldRef};

/// Each borrows when it is written, and owns when it is read.
pub(crate) type Text<'a> = Cow<'a, str>;
pub(crate) type Blob<'a> = Cow<'a, [u8]>;

pub(crate) trait Cell: Sized {
    const IS_NULLABLE: bool = false;

    fn data_type() -> DataType;

    fn array(cells: &[Option<&Self>]) -> ArrayRef;

    /// `array` must be of [`Self::data_type`].
    fn at(array: &dyn Array, row: usize) -> Self;
}

macro_rules! plain_cells {
    ($($type:ty: $data_type:ident, $array:ty, |$cell:ident| $to:expr, |$column:ident, $row:ident| $from:expr;)*) => {
        $(impl Cell for $type {
            fn data_type() -> DataType {
                DataType::$data_type
            }

            fn array(cells: &[Option<&Self>]) -> ArrayRef {
                Arc::new(cells.iter().map(|cell| cell.map(|$cell| $to)).collect::<$array>())
            }

            #[inline]
            fn at($column: &dyn Array, $row: usize) -> Self {
                $from
            }
        })*
    };
}

plain_cells! {
    i64: Int64, Int64Array, |cell| *cell, |array, row| array.as_primitive::<Int64Type>().value(row);
    f64: Float64, Float64Array, |cell| *cell, |array, row| array.as_primitive::<Float64Type>().value(row);
    bool: Boolean, BooleanArray, |cell| *cell, |array, row| array.as_boolean().value(row);
    Text<'_>: Utf8View, StringViewArray, |cell| &**cell, |array, row| array.as_string_view().value(row).to_owned().into();
    Blob<'_>: BinaryView, BinaryViewArray, |cell| &**cell, |array, row| array.as_binary_view().value(row).to_owned().into();
}

impl<T: Cell> Cell for Option<T> {
    const IS_NULLABLE: bool = true;

    fn data_type() -> DataType {
        T::data_type()
    }

    fn array(cells: &[Option<&Self>]) -> ArrayRef {
        T::array(&cells.iter().map(|cell| cell.and_then(Option::as_ref)).collect::<Vec<_>>())
    }

    #[inline]
    fn at(array: &dyn Array, row: usize) -> Self {
        array.is_valid(row).then(|| T::at(array, row))
    }
}

/// Parquet's standard gives a list's items this name.
fn list_item<T: Cell>() -> FieldRef {
    Arc::new(Field::new("element", T::data_type(), false))
}

impl<T: Cell> Cell for Vec<T> {
    fn data_type() -> DataType {
        DataType::List(list_item::<T>())
    }

    fn array(cells: &[Option<&Self>]) -> ArrayRef {
        let offsets = OffsetBuffer::from_lengths(cells.iter().map(|list| list.map_or(0, Vec::len)));
        let items: Vec<Option<&T>> = cells.iter().flatten().copied().flatten().map(Some).collect();
        let nulls = cells.iter().map(Option::is_some).collect();
        Arc::new(ListArray::new(list_item::<T>(), offsets, T::array(&items), Some(nulls)))
    }

    fn at(array: &dyn Array, row: usize) -> Self {
        let items = array.as_list::<i32>().value(row);
        (0..items.len()).map(|item| T::at(&items, item)).collect()
    }
}
