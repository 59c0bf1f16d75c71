//! Protobuf's wire format, field by field and without allocating.
//!
//! Traces hold millions of small messages. Generated code would build a `String` and several `Vec`s for each.

/// The types of a field, which are the low three bits of its key.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
pub const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// Why bytes are not a protobuf message.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    #[error("it ends in the middle of a field")]
    CutShort,
    #[error("it holds bytes that are not protobuf")]
    Malformed,
}

/// A field's payload.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Value<'a> {
    Varint(u64),
    Fixed64(u64),
    Bytes(&'a [u8]),
    Fixed32(u32),
}

/// The fields of one message, as `(number, value)`. It ends after the first error.
#[derive(Debug, Clone)]
pub struct Fields<'a>(&'a [u8]);

#[inline]
pub fn fields(message: &[u8]) -> Fields<'_> {
    Fields(message)
}

impl<'a> Fields<'a> {
    /// What has not been read yet.
    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.0
    }

    #[inline(always)]
    fn take(&mut self, count: u64) -> Result<&'a [u8], WireError> {
        let (head, rest) = self.0.split_at_checked(count as usize).ok_or(WireError::CutShort)?;
        self.0 = rest;
        Ok(head)
    }

    #[inline(always)]
    fn take_array<const N: usize>(&mut self) -> Result<[u8; N], WireError> {
        let (head, rest) = self.0.split_first_chunk().ok_or(WireError::CutShort)?;
        self.0 = rest;
        Ok(*head)
    }

    #[inline(always)]
    fn field(&mut self) -> Result<(u32, Value<'a>), WireError> {
        let key = read_varint(&mut self.0)?;
        if key < 8 || key > u64::from(u32::MAX) {
            return Err(WireError::Malformed);
        }
        // One `match` on the type would become a jump table, which the processor predicts worse than these branches.
        let wire_type = key & 7;
        let value = if wire_type & !LENGTH_DELIMITED == VARINT {
            let number = read_varint(&mut self.0)?;
            if wire_type == VARINT { Value::Varint(number) } else { Value::Bytes(self.take(number)?) }
        } else {
            match wire_type {
                FIXED_64 => Value::Fixed64(u64::from_le_bytes(self.take_array()?)),
                FIXED_32 => Value::Fixed32(u32::from_le_bytes(self.take_array()?)),
                _ => return Err(WireError::Malformed),
            }
        };
        Ok(((key >> 3) as u32, value))
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = Result<(u32, Value<'a>), WireError>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        if self.0.is_empty() {
            return None;
        }
        let field = self.field();
        if field.is_err() {
            self.0 = &[];
        }
        Some(field)
    }
}

/// Takes one varint off the front of `input`.
#[inline(always)]
pub fn read_varint(input: &mut &[u8]) -> Result<u64, WireError> {
    if let [first @ 0..0x80, rest @ ..] = *input {
        *input = rest;
        return Ok(u64::from(*first));
    }
    if let Some(word) = input.first_chunk().map(|&word| u64::from_le_bytes(word))
        && let ends @ 1.. = !word & 0x8080_8080_8080_8080
    {
        *input = &input[ends.trailing_zeros() as usize / 8 + 1..];
        return Ok(join_septets(word & (ends ^ (ends - 1))));
    }
    read_varint_by_bytes(input)
}

/// The low seven bits of each byte, side by side. Times have varints of mixed lengths, on which a loop would mispredict.
#[inline(always)]
fn join_septets(word: u64) -> u64 {
    let pairs = word & 0x007f_007f_007f_007f | (word & 0x7f00_7f00_7f00_7f00) >> 1;
    let quads = pairs & 0x0000_3fff_0000_3fff | (pairs & 0x3fff_0000_3fff_0000) >> 2;
    quads & 0x0fff_ffff | (quads & 0x0fff_ffff_0000_0000) >> 4
}

#[inline(always)]
fn read_varint_by_bytes(input: &mut &[u8]) -> Result<u64, WireError> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(if input.len() < 10 { WireError::CutShort } else { WireError::Malformed })
}

/// Splits a map entry with an integer key and a message or string value.
#[inline]
pub fn int_entry(entry: &[u8]) -> Result<(i64, &[u8]), WireError> {
    let (mut key, mut value) = (0, &[][..]);
    for field in fields(entry) {
        match field? {
            (1, Value::Varint(number)) => key = number as i64,
            (2, Value::Bytes(bytes)) => value = bytes,
            _ => {}
        }
    }
    Ok((key, value))
}

#[inline]
pub fn varint_len(value: u64) -> usize {
    (70 - (value | 1).leading_zeros() as usize) / 7
}

#[inline(always)]
pub fn put_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

/// Writes an integer field, unless it is 0.
#[inline(always)]
pub fn put_int(out: &mut Vec<u8>, number: u32, value: i64) {
    if value != 0 {
        put_varint(out, u64::from(number) << 3);
        put_varint(out, value as u64);
    }
}

/// Writes the key and length of a field whose `length` bytes the caller writes next.
#[inline(always)]
pub fn put_header(out: &mut Vec<u8>, number: u32, length: usize) {
    put_varint(out, u64::from(number) << 3 | 2);
    put_varint(out, length as u64);
}

#[inline(always)]
pub fn put_bytes(out: &mut Vec<u8>, number: u32, bytes: &[u8]) {
    put_header(out, number, bytes.len());
    out.extend_from_slice(bytes);
}

/// Writes a message field whose length is not known before `body` has written it.
#[inline(always)]
pub fn put_nested<T>(out: &mut Vec<u8>, number: u32, body: impl FnOnce(&mut Vec<u8>) -> T) -> T {
    put_header(out, number, 0);
    let start = out.len();
    let result = body(out);
    let length = out.len() - start;
    if length < 0x80 {
        out[start - 1] = length as u8;
    } else {
        widen_length(out, start, length);
    }
    result
}

fn widen_length(out: &mut Vec<u8>, start: usize, length: usize) {
    let width = varint_len(length as u64);
    out.resize(out.len() + width - 1, 0);
    out.copy_within(start..start + length, start + width - 1);
    for index in 0..width {
        let more = if index + 1 < width { 0x80 } else { 0 };
        out[start - 1 + index] = (length >> (7 * index)) as u8 & 0x7f | more;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nested_messages_of_any_length_read_back() {
        for length in [0, 1, 127, 128, 16_383, 16_384, 70_000] {
            let mut out = Vec::new();
            put_nested(&mut out, 1000, |out| out.extend((0..length).map(|i| i as u8)));
            put_int(&mut out, 2, -7);
            let body: Vec<u8> = (0..length).map(|i| i as u8).collect();
            let read: Vec<_> = fields(&out).map(Result::unwrap).collect();
            assert_eq!(read, [(1000, Value::Bytes(&body)), (2, Value::Varint(-7i64 as u64))]);
        }
    }

    #[test]
    fn varints_of_every_length_read_back_whatever_follows_them() {
        for (shift, following) in (0..64).flat_map(|shift| [0, 3, 9].map(|following| (shift, following))) {
            for value in [u64::MAX >> shift, 0xa5c3_96e1_7b2d_48f9 >> shift] {
                let mut out = Vec::new();
                put_varint(&mut out, value);
                out.extend(vec![0xff; following]);
                let mut rest = &out[..];
                assert_eq!((read_varint(&mut rest), rest.len()), (Ok(value), following));
            }
        }
    }

    #[test]
    fn every_cut_inside_a_field_is_an_error() {
        let mut out = Vec::new();
        put_bytes(&mut out, 1, &[7; 300]);
        for cut in 1..out.len() {
            assert_eq!(fields(&out[..cut]).collect::<Vec<_>>(), [Err(WireError::CutShort)]);
        }
    }
}
