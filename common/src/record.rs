//! A step record in memory, and its wire form.

use std::cell::RefCell;

use bytes::Bytes;
use fleetprof_proto::{
    v1::{SpanColumns, StepRecord},
    wire::{self, WireError},
};
use prost::Message;
use zstd::bulk::{Compressor, Decompressor};

use crate::{
    limits,
    span::{COLUMNS, Details, Span, Spans},
};

/// Far above what a recorder sends, and low enough that a forged count cannot exhaust memory.
const MAX_SPANS: u32 = 1 << 16;
const MAX_BYTES: u64 = 256 << 20;
/// An empty string or message takes two bytes on the wire, and up to 130 in memory.
const MAX_PARTS: usize = 1 << 21;

/// A [`StepRecord`] whose spans are unpacked. Offline, records never take their wire form.
#[derive(Debug, Clone, Default)]
pub struct Record {
    /// Everything but the spans.
    pub head: StepRecord,
    pub spans: Spans,
}

impl Record {
    pub fn of_loss(sentence: String) -> Self {
        Self { head: StepRecord { losses: vec![sentence], ..StepRecord::default() }, spans: Spans::default() }
    }

    /// A `StepRecord` in one zstd frame.
    pub fn encode(&self) -> Bytes {
        thread_local! {
            // Setting one up costs as much as compressing a small record.
            static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
        }
        let mut plain = self.head.encode_to_vec();
        let _ = StepRecord { spans: Some(pack(&self.spans)), ..StepRecord::default() }.encode(&mut plain);
        // It fails only for want of memory. An empty record is then counted as lost where it is read.
        COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(&plain).ok()).unwrap_or_default().into()
    }

    /// Tells from its first bytes whether [`Self::decode`] would find a record too large. The error is a noun phrase.
    pub fn check_size(bytes: &[u8]) -> Result<(), String> {
        match zstd::zstd_safe::get_frame_content_size(bytes) {
            Ok(Some(size)) if size > MAX_BYTES || limits::expands_too_far(bytes.len() as u64, size) => {
                Err(format!("a record of {} bytes that decompresses to {size}, which is past the limit", bytes.len()))
            }
            _ => Ok(()),
        }
    }

    pub fn decode(bytes: Bytes) -> Result<Self, WireError> {
        thread_local! {
            static DECOMPRESSOR: RefCell<Option<Decompressor<'static>>> = RefCell::new(Decompressor::new().ok());
        }
        let size = zstd::zstd_safe::get_frame_content_size(&bytes).ok().flatten();
        let size = size.filter(|&size| size <= MAX_BYTES && !limits::expands_too_far(bytes.len() as u64, size));
        let plain = size
            .and_then(|size| DECOMPRESSOR.with_borrow_mut(|it| it.as_mut()?.decompress(&bytes, size as usize).ok()));
        let plain = plain.filter(|plain| plain.len() <= 2 * MAX_PARTS || parts(plain, 4) <= MAX_PARTS);
        let plain = plain.ok_or(WireError::Malformed)?;
        let mut head = StepRecord::decode(Bytes::from(plain)).map_err(|_| WireError::Malformed)?;
        let spans = match head.spans.take().unwrap_or_default() {
            columns if columns.count <= MAX_SPANS => unpack(&columns, |_| true)?,
            _ => return Err(WireError::Malformed),
        };
        // These bytes are copied into profile.pb unread, so they must be whole fields.
        let detailed = spans.rows.iter().take_while(|_| !spans.details.is_empty());
        for part in detailed.flat_map(|span| [spans.outputs(span), spans.allocations(span)]) {
            wire::fields(part).try_for_each(|field| field.map(drop))?;
        }
        Ok(Self { head, spans })
    }
}

/// Counts strings and messages down to `depth`, and stops soon after the limit.
fn parts(message: &[u8], depth: usize) -> usize {
    let mut count = 0;
    for field in wire::fields(message).flatten() {
        if let (_, wire::Value::Bytes(part)) = field {
            count += 1 + if depth > 1 { parts(part, depth - 1) } else { 0 };
        }
        if count > MAX_PARTS {
            break;
        }
    }
    count
}

pub(crate) fn pack(spans: &Spans) -> SpanColumns {
    let mut packed = SpanColumns { count: spans.rows.len() as u32, ..Default::default() };
    let mut cells = Vec::with_capacity(spans.rows.len());
    let mut add = |name: &str, cells: &mut Vec<i64>| {
        if cells.iter().fold(0, |any, cell| any | cell) != 0 {
            let (mut bytes, mut before) = (Vec::with_capacity(2 * cells.len()), 0i64);
            for &cell in cells.iter() {
                let change = cell.wrapping_sub(before);
                wire::put_varint(&mut bytes, ((change << 1) ^ (change >> 63)) as u64);
                before = cell;
            }
            packed.columns.insert(name.into(), bytes.into());
        }
        cells.clear();
    };
    for column in COLUMNS {
        (column.get)(&spans.rows, &mut cells);
        add(column.name, &mut cells);
    }
    cells.extend(spans.rows.iter().map(|span| i64::from(span.details.outputs)));
    add("outputs", &mut cells);
    cells.extend(spans.rows.iter().map(|span| i64::from(span.details.allocations)));
    add("allocations", &mut cells);
    let mut details = Vec::with_capacity(spans.details.len());
    for span in &spans.rows {
        details.extend_from_slice(spans.outputs(span));
        details.extend_from_slice(spans.allocations(span));
    }
    packed.details = details.into();
    packed
}

fn read_column(mut bytes: &[u8], count: usize) -> Result<Vec<i64>, WireError> {
    const MORE: u64 = 0x8080_8080_8080_8080;
    let (mut cells, mut cell, mut at) = (vec![0; count], 0i64, 0);
    let mut next = |zigzag: u64| {
        cell = cell.wrapping_add((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
        cell
    };
    while at < count {
        // Times have varints of mixed lengths, on which a loop over bytes mispredicts at every other value.
        match bytes.first_chunk().map(|&word| u64::from_le_bytes(word)) {
            Some(word) if word & MORE == 0 && at + 8 <= count => {
                cells[at..at + 8].iter_mut().zip(word.to_le_bytes()).for_each(|(cell, byte)| *cell = next(byte.into()));
                (bytes, at) = (&bytes[8..], at + 8);
            }
            Some(word) if !word & MORE & 0xffff_ffff != 0 => {
                let ends = !word & MORE;
                let own = word & (ends ^ (ends - 1));
                cells[at] = next(own & 0x7f | own >> 1 & 0x3f80 | own >> 2 & 0x1f_c000 | own >> 3 & 0xfe0_0000);
                (bytes, at) = (&bytes[ends.trailing_zeros() as usize / 8 + 1..], at + 1);
            }
            _ => (cells[at], at) = (next(wire::read_varint(&mut bytes)?), at + 1),
        }
    }
    Ok(cells)
}

/// Fields whose column is not `wanted` stay 0.
pub(crate) fn unpack(packed: &SpanColumns, wanted: impl Fn(&str) -> bool) -> Result<Spans, WireError> {
    let count = packed.count as usize;
    let cells_of = |name: &str| packed.columns.get(name).map_or(Ok(Vec::new()), |bytes| read_column(bytes, count));
    let mut spans = Spans { rows: vec![Span::default(); count], details: Vec::new() };
    for column in COLUMNS.iter().filter(|column| wanted(column.name)) {
        (column.set)(&mut spans.rows, &cells_of(column.name)?);
    }
    let details = ["outputs", "allocations"];
    if details.iter().any(|name| wanted(name)) && details.iter().any(|name| packed.columns.contains_key(*name)) {
        let (outputs, allocations, mut at) = (cells_of("outputs")?, cells_of("allocations")?, 0);
        for (index, span) in spans.rows.iter_mut().enumerate() {
            let [outputs, allocations] =
                [&outputs, &allocations].map(|cells| cells.get(index).map_or(0, |&n| n as u32));
            span.details = Details { at, outputs, allocations };
            at += outputs as usize + allocations as usize;
        }
        spans.details = packed.details.get(..at).ok_or(WireError::CutShort)?.to_vec();
    }
    Ok(spans)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn varints_of_every_length_survive_the_wire(runs in prop::collection::vec((any::<i64>(), 0..64u32, 1..12usize), 0..40)) {
            let mut record = Record::default();
            for (start_ns, count) in runs.into_iter().map(|(value, shift, count)| (value >> shift, count)) {
                record.spans.rows.extend(vec![Span { start_ns, ..Span::default() }; count]);
            }
            prop_assert_eq!(Record::decode(record.encode()).unwrap().spans, record.spans);
        }

        #[test]
        fn any_spans_survive_the_wire(rows in prop::collection::vec((prop::collection::vec(any::<i64>(), COLUMNS.len()), 0..100i64), 0..20)) {
            let mut record = Record::default();
            for (cells, output) in &rows {
                let mut span = [Span::default()];
                COLUMNS.iter().zip(cells).for_each(|(column, &cell)| (column.set)(&mut span, &[cell]));
                let mut outputs = Vec::new();
                wire::put_int(&mut outputs, 11, *output);
                record.spans.push(span[0], &outputs, &outputs.repeat(2));
            }
            prop_assert_eq!(Record::decode(record.encode()).unwrap().spans, record.spans);
        }
    }

    #[test]
    fn a_bomb_and_a_flood_of_empty_parts_are_refused() {
        let decodes = |plain: &[u8]| Record::decode(zstd::bulk::compress(plain, 1).unwrap().into()).is_ok();
        let unknown = |bytes: &[u8]| {
            let mut plain = Vec::new();
            wire::put_bytes(&mut plain, 999, bytes);
            plain
        };
        assert!(decodes(&unknown(&vec![0; 15 << 20])) && !decodes(&unknown(&vec![0; 17 << 20])));
        assert!(!decodes(&unknown(&[0x0a, 0].repeat(MAX_PARTS))));
    }

    #[test]
    fn a_forged_count_is_refused() {
        let head =
            StepRecord { spans: Some(SpanColumns { count: u32::MAX, ..Default::default() }), ..Default::default() };
        assert!(Record::decode(zstd::bulk::compress(&head.encode_to_vec(), 1).unwrap().into()).is_err());
    }
}
