//! A variable's values, in tfprof's message and in its text.

use fleetprof_common::phrase::printable;
use fleetprof_proto::{
    tensorflow::{DataType, DataType::*, tfprof::TfProfTensorProto},
    wire::read_varint,
};

use super::error::{MAX_RANK, TensorError};
use crate::metrics::six_digits;

/// tfprof cuts a value's text here.
const MAX_TEXT_BYTES: usize = 10_000;

#[derive(Debug)]
pub(crate) struct Tensor {
    shape: Vec<usize>,
    /// Flattened by rows.
    pub(crate) values: TfProfTensorProto,
}

/// The bytes of one element, for the types of real numbers.
pub(super) fn width(dtype: DataType) -> Option<usize> {
    match dtype {
        DtBool | DtInt8 | DtUint8 => Some(1),
        DtHalf | DtBfloat16 | DtInt16 | DtUint16 => Some(2),
        DtFloat | DtInt32 | DtUint32 => Some(4),
        DtDouble | DtInt64 | DtUint64 => Some(8),
        _ => None,
    }
}

impl Tensor {
    pub(super) fn decode(dtype: i32, shape: Vec<usize>, bytes: &[u8]) -> Result<Self, TensorError> {
        let count = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size));
        let count = count.filter(|_| shape.len() <= MAX_RANK).ok_or(TensorError::WrongSize)?;
        let mut values = TfProfTensorProto { dtype, ..TfProfTensorProto::default() };
        if values.dtype() == DtString {
            values.value_str = decode_strings(bytes, count).ok_or(TensorError::WrongSize)?;
            return Ok(Self { shape, values });
        }
        let width = width(values.dtype()).ok_or(TensorError::UnknownType)?;
        if count.checked_mul(width) != Some(bytes.len()) {
            return Err(TensorError::WrongSize);
        }
        for element in bytes.chunks_exact(width) {
            push_number(&mut values, element);
        }
        Ok(Self { shape, values })
    }

    pub(crate) fn text(&self) -> String {
        let reals = self.values.value_double.iter().map(|value| format!("{value:.2} "));
        let integers = self.values.value_int64.iter().map(|value| format!("{value} "));
        let strings = self.values.value_str.iter().map(|value| format!("'{}' ", printable(value)));
        let shape: &[usize] = if self.shape.is_empty() { &[1] } else { &self.shape };
        let mut text = String::new();
        put_nested(&mut text, shape, &mut reals.chain(integers).chain(strings));
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text += "],\n...omitted from display\n\n";
        }
        text
    }
}

/// `element` is little-endian, and at most eight bytes.
fn push_number(values: &mut TfProfTensorProto, element: &[u8]) {
    let mut padded = [0; 8];
    padded[..element.len()].copy_from_slice(element);
    let bits = u64::from_le_bytes(padded);
    match values.dtype() {
        DtDouble => values.value_double.push(six_digits(f64::from_bits(bits))),
        DtFloat => values.value_double.push(six_digits(f32::from_bits(bits as u32).into())),
        DtBfloat16 => values.value_double.push(six_digits(half::bf16::from_bits(bits as u16).into())),
        DtHalf => values.value_double.push(six_digits(half::f16::from_bits(bits as u16).into())),
        DtInt8 => values.value_int64.push((bits as i8).into()),
        DtInt16 => values.value_int64.push((bits as i16).into()),
        DtInt32 => values.value_int64.push((bits as i32).into()),
        _ => values.value_int64.push(bits as i64),
    }
}

/// The lengths come first as varints, then a checksum of four bytes, then the strings.
fn decode_strings(mut bytes: &[u8], count: usize) -> Option<Vec<String>> {
    let lengths = (0..count).map(|_| read_varint(&mut bytes).ok()).collect::<Option<Vec<_>>>()?;
    bytes.split_off(..4)?;
    let take = |length: u64| Some(String::from_utf8_lossy(bytes.split_off(..length as usize)?).into());
    lengths.into_iter().map(take).collect()
}

/// One pair of brackets for each dimension.
fn put_nested(text: &mut String, shape: &[usize], elements: &mut dyn Iterator<Item = String>) {
    text.push('[');
    for _ in 0..shape[0] {
        if text.len() > MAX_TEXT_BYTES {
            return;
        }
        match &shape[1..] {
            [] => text.extend(elements.next()),
            inner => put_nested(text, inner, elements),
        }
    }
    *text += "],\n";
}
