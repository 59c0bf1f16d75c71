//! How a field of a span becomes a column, and comes back. Between the two it is cells: see [`Field::get`].

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, DictionaryArray, Int8Array, Int64Array, StringArray,
    cast::AsArray,
    types::{Int8Type, Int32Type, Int64Type},
};
use arrow_buffer::{BooleanBuffer, NullBuffer};
use arrow_schema::DataType;
use fleetprof_common::{Field, Spans};

use crate::ids::SessionIds;

/// The two columns that hold [`Field::Details`].
pub(crate) const DETAILS: [&str; 2] = ["outputs", "allocations"];

#[derive(Clone, Copy)]
pub(crate) struct Column {
    pub(crate) name: &'static str,
    pub(crate) field: Field,
    pub(crate) form: Form,
}

#[derive(Clone, Copy)]
pub(crate) enum Form {
    Number,
    /// A cell of 0 means "not measured", and is null.
    NumberOrNull,
    /// A number that may itself be 0, so that its cell is one more.
    Optional,
    /// A row of another table, by an id that holds across the session.
    Id,
    /// The same, where the worker's id 0 means "none".
    IdOrNull,
    /// An enum's name. The function lists the names in the order of their numbers.
    Name(fn() -> Vec<&'static str>),
}

impl Column {
    fn is_nullable(&self) -> bool {
        matches!(self.form, Form::NumberOrNull | Form::Optional | Form::IdOrNull)
    }

    /// A stored value less its cell.
    fn shift(&self, ids: SessionIds) -> i64 {
        match self.form {
            Form::Number | Form::NumberOrNull | Form::Name(_) => 0,
            Form::Optional => -1,
            Form::Id | Form::IdOrNull => ids.base(),
        }
    }

    fn arrow_field(&self, name_key: DataType) -> arrow_schema::Field {
        let data_type = match self.form {
            Form::Name(_) => DataType::Dictionary(Box::new(name_key), Box::new(DataType::Utf8)),
            _ => DataType::Int64,
        };
        arrow_schema::Field::new(self.name, data_type, self.is_nullable())
    }

    pub(crate) fn written_field(&self) -> arrow_schema::Field {
        self.arrow_field(DataType::Int8)
    }

    /// A name's key is then a place in the file's own dictionary, which Parquet decodes as 32 bits.
    pub(crate) fn read_field(&self) -> arrow_schema::Field {
        self.arrow_field(DataType::Int32)
    }

    /// An array of the type of [`Self::written_field`].
    pub(crate) fn array(&self, mut cells: Vec<i64>, ids: SessionIds) -> ArrayRef {
        if let Form::Name(names) = self.form {
            let keys = Int8Array::from_iter_values(cells.iter().map(|&cell| cell as i8));
            return Arc::new(DictionaryArray::<Int8Type>::new(keys, Arc::new(StringArray::from(names()))));
        }
        let has_nulls = self.is_nullable() && cells.contains(&0);
        let nulls = has_nulls.then(|| NullBuffer::new(BooleanBuffer::collect_bool(cells.len(), |row| cells[row] != 0)));
        let shift = self.shift(ids);
        if shift != 0 {
            cells.iter_mut().for_each(|cell| *cell = cell.wrapping_add(shift));
        }
        Arc::new(Int64Array::new(cells.into(), nulls))
    }

    /// The cells of an array of the type of [`Self::read_field`]. They are its own values where possible, and else are
    /// put in `buffer`. A null or an unknown name gives 0.
    pub(crate) fn cells<'a>(&self, array: &'a ArrayRef, ids: SessionIds, buffer: &'a mut Vec<i64>) -> &'a [i64] {
        buffer.clear();
        if array.null_count() == array.len() {
            buffer.resize(array.len(), 0);
            return buffer;
        }
        if let Form::Name(names) = self.form {
            let names = names();
            let array = array.as_dictionary::<Int32Type>();
            let number_of = |stored: Option<&str>| names.iter().position(|&name| Some(name) == stored).unwrap_or(0);
            let numbers: Vec<usize> = array.values().as_string::<i32>().iter().map(number_of).collect();
            buffer
                .extend(array.keys().values().iter().map(|&key| numbers.get(key as usize).map_or(0, |&it| it as i64)));
        } else {
            let values = array.as_primitive::<Int64Type>().values();
            let shift = self.shift(ids);
            if shift == 0 && array.null_count() == 0 {
                return values;
            }
            buffer.extend(values.iter().map(|value| value.wrapping_sub(shift)));
        }
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0) {
            (!nulls.inner()).set_indices().for_each(|row| buffer[row] = 0);
        }
        buffer
    }
}

/// A column of ids that is no field of a span.
pub(crate) fn id_field(name: &str) -> arrow_schema::Field {
    arrow_schema::Field::new(name, DataType::Int64, false)
}

/// They are fastest to write as `Binary`, and to read as `BinaryView`.
pub(crate) fn detail_fields(data_type: DataType) -> [arrow_schema::Field; 2] {
    DETAILS.map(|name| arrow_schema::Field::new(name, data_type.clone(), true))
}

/// Gives spans their details from the two [`DETAILS`] columns. `places` pairs a row of those with the place of its span.
pub(crate) fn set_details(spans: &mut Spans, columns: &[ArrayRef], places: impl Iterator<Item = (usize, usize)>) {
    let outputs = columns[0].as_binary_view();
    let allocations = columns[1].as_binary_view();
    for (row, place) in places {
        let outputs = if outputs.is_valid(row) { outputs.value(row) } else { &[] };
        let allocations = if allocations.is_valid(row) { allocations.value(row) } else { &[] };
        spans.rows[place].details = spans.keep(outputs, allocations);
    }
}
