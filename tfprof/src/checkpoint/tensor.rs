//! A variable's values, in tfprof's message and in its text.

use fleetprof_common::phrase::printable;
use fleetprof_proto::{
    tensorflow::{DataType, DataType::*, tfprof::TfProfTensorProto},
    wire::read_varint,
};

use crate::tfprof::significant;

const MAX_TEXT_BYTES: usize = 10_000;

#[derive(Debug)]
pub(in crate::tfprof) struct Tensor {
    shape: Vec<usize>,
    /// Flattened by rows.
    pub(in crate::tfprof) values: TfProfTensorProto,
}

pub(super) fn width(dtype: DataType) -> Option<usize> {
    match dtype {
        DtBool | DtInt8 | DtUint8 => Some(1),
        DtHalf | DtBfloat16 | DtInt16 | DtUint16 => Some(2),
        DtFloat | DtInt32 | DtUint32 => Some(4),
        DtDouble | DtInt64 | DtUint64 => Some(8),
        _ => None,
    }
}

/// The lengths as varints, a checksum, then the strings.
fn strings(mut bytes: &[u8], count: usize) -> Option<Vec<String>> {
    let lengths = (0..count).map(|_| read_varint(&mut bytes).ok()).collect::<Option<Vec<_>>>()?;
    bytes.split_off(..4)?;
    lengths
        .into_iter()
        .map(|length| Some(String::from_utf8_lossy(bytes.split_off(..length as usize)?).into()))
        .collect()
}

impl Tensor {
    pub(super) fn decode(dtype: i32, shape: Vec<usize>, bytes: &[u8]) -> Result<Self, String> {
        let misfit = "its size does not fit its shape";
        let count = shape
            .iter()
            .try_fold(1usize, |count, &size| count.checked_mul(size))
            .filter(|_| shape.len() < 255)
            .ok_or(misfit)?;
        let mut values = TfProfTensorProto { dtype, ..Default::default() };
        let dtype = values.dtype();
        if dtype == DtString {
            values.value_str = strings(bytes, count).ok_or(misfit)?;
            return Ok(Self { shape, values });
        }
        let width = width(dtype).ok_or("it is neither real numbers nor strings")?;
        count.checked_mul(width).filter(|&size| size == bytes.len()).ok_or(misfit)?;
        for bits in bytes
            .chunks_exact(width)
            .map(|cell| cell.iter().rev().fold(0u64, |bits, &byte| bits << 8 | u64::from(byte)))
        {
            let unused = 64 - 8 * width;
            match dtype {
                DtDouble => values.value_double.push(f64::from_bits(bits)),
                DtFloat => values.value_double.push(f32::from_bits(bits as u32).into()),
                DtBfloat16 => values.value_double.push(half::bf16::from_bits(bits as u16).into()),
                DtHalf => values.value_double.push(half::f16::from_bits(bits as u16).into()),
                DtInt8 | DtInt16 | DtInt32 => values.value_int64.push((bits as i64) << unused >> unused),
                _ => values.value_int64.push(bits as i64),
            }
        }
        values.value_double.iter_mut().for_each(|value| *value = significant(*value));
        Ok(Self { shape, values })
    }

    pub(in crate::tfprof) fn text(&self) -> String {
        let TfProfTensorProto { value_double, value_int64, value_str, .. } = &self.values;
        let mut cells = (value_double.iter().map(|value| format!("{value:.2} ")))
            .chain(value_int64.iter().map(|value| format!("{value} ")))
            .chain(value_str.iter().map(|value| format!("'{}' ", printable(value))));
        let mut text = String::new();
        nest(if self.shape.is_empty() { &[1] } else { &self.shape }, &mut cells, &mut text);
        if text.len() > MAX_TEXT_BYTES {
            text.truncate(text.floor_char_boundary(MAX_TEXT_BYTES));
            text += "],\n...omitted from display\n\n";
        }
        text
    }
}

fn nest(shape: &[usize], cells: &mut dyn Iterator<Item = String>, text: &mut String) {
    text.push('[');
    for _ in 0..shape[0] {
        match &shape[1..] {
            _ if text.len() > MAX_TEXT_BYTES => return,
            [] => text.extend(cells.next()),
            inner => nest(inner, cells, text),
        }
    }
    *text += "],\n";
}
