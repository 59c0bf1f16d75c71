//! A step record in memory, and its wire form.

use std::cell::RefCell;

use bytes::Bytes;
use fleetprof_proto::{
    v1::StepRecord,
    wire::{self, WireError},
};
use prost::Message;
use zstd::bulk::{Compressor, Decompressor};

use crate::{Caveat, Spans, limits};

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

#[derive(Debug, thiserror::Error)]
#[error("a record of {bytes} bytes that decompresses to {plain_bytes}, which is past the limit")]
pub struct OversizedRecord {
    pub bytes: usize,
    pub plain_bytes: u64,
}

impl Record {
    pub fn of_loss(loss: impl Into<Caveat>) -> Self {
        Self { head: StepRecord { losses: vec![loss.into().into()], ..StepRecord::default() }, spans: Spans::default() }
    }

    /// A `StepRecord` in one zstd frame.
    pub fn encode(&self) -> Bytes {
        thread_local! {
            // Setting one up costs as much as compressing a small record.
            static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
        }
        let mut plain = self.head.encode_to_vec();
        let _ = StepRecord { spans: Some(self.spans.pack()), ..StepRecord::default() }.encode(&mut plain);
        // It fails only for want of memory. An empty record is then counted as lost where it is read.
        COMPRESSOR.with_borrow_mut(|compressor| compressor.as_mut()?.compress(&plain).ok()).unwrap_or_default().into()
    }

    /// Tells from its first bytes whether [`Self::decode`] would find a record too large.
    pub fn check_size(bytes: &[u8]) -> Result<(), OversizedRecord> {
        match zstd::zstd_safe::get_frame_content_size(bytes) {
            Ok(Some(size)) if size > MAX_BYTES || limits::expands_too_far(bytes.len() as u64, size) => {
                Err(OversizedRecord { bytes: bytes.len(), plain_bytes: size })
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
            columns if columns.count <= MAX_SPANS => Spans::unpack(&columns, |_| true)?,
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

#[cfg(test)]
mod tests {
    use fleetprof_proto::v1::SpanColumns;
    use proptest::prelude::*;

    use super::*;
    use crate::{Field, HostTime, Span};

    proptest! {
        #[test]
        fn varints_of_every_length_survive_the_wire(runs in prop::collection::vec((any::<i64>(), 0..64u32, 1..12usize), 0..40)) {
            let mut record = Record::default();
            for (start_ns, count) in runs.into_iter().map(|(value, shift, count)| (value >> shift, count)) {
                record.spans.rows.extend(vec![Span { start: HostTime::from_unix_ns(start_ns), ..Span::default() }; count]);
            }
            prop_assert_eq!(Record::decode(record.encode()).unwrap().spans, record.spans);
        }

        #[test]
        fn any_spans_survive_the_wire(rows in prop::collection::vec((prop::collection::vec(any::<i64>(), Field::INTEGERS.len()), 0..100i64), 0..20)) {
            let mut record = Record::default();
            for (cells, output) in &rows {
                let mut span = [Span::default()];
                Field::INTEGERS.iter().zip(cells).for_each(|(field, &cell)| field.set(&mut span, &[cell]));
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
