//! The part of an XSpace that is in memory. A plane's tables follow its events, so the reader has to go back and forth.

use std::{
    io::{self, Read, Seek, SeekFrom},
    ops::Range,
};

use fleetprof_proto::wire::{LENGTH_DELIMITED, WireError, fields, read_varint};

/// Small enough to stay in the processor's cache while it is parsed.
const CHUNK_BYTES: u64 = 128 << 10;
/// A key and a varint.
const MAX_HEAD_BYTES: u64 = 20;

pub(super) struct Window<R> {
    source: R,
    size: u64,
    bytes: Vec<u8>,
    /// Where in the source `bytes` lie.
    held: Range<u64>,
    /// The first failure to read. The parser takes it for the end of the source.
    pub(super) error: Option<io::Error>,
}

/// Where a field lies in the source.
pub(super) struct FieldPlace {
    pub(super) number: u32,
    pub(super) whole: Range<u64>,
    /// Only a message or a string has one.
    pub(super) body: Option<Range<u64>>,
}

impl<R: Read + Seek> Window<R> {
    pub(super) fn new(source: R, size: u64) -> Self {
        Self { source, size, bytes: Vec::new(), held: 0..0, error: None }
    }

    pub(super) fn read(&mut self, range: Range<u64>) -> Result<&[u8], WireError> {
        self.read_start(&range, range.end - range.start)
    }

    /// The first `least` bytes of the range, and any more of it that are in memory.
    fn read_start(&mut self, range: &Range<u64>, least: u64) -> Result<&[u8], WireError> {
        let needed_end = range.end.min(range.start + least);
        if range.start < self.held.start || needed_end > self.held.end {
            let chunk_end = self.size.min(range.start + CHUNK_BYTES);
            if let Err(error) = self.load(range.start..needed_end.max(chunk_end)) {
                self.error.get_or_insert(error);
                return Err(WireError::CutShort);
            }
        }
        let [start, end] = [range.start, range.end.min(self.held.end)].map(|at| (at - self.held.start) as usize);
        Ok(&self.bytes[start..end])
    }

    fn load(&mut self, range: Range<u64>) -> io::Result<()> {
        self.held = 0..0;
        let length = (range.end - range.start) as usize;
        self.bytes.try_reserve(length.saturating_sub(self.bytes.len()))?;
        self.bytes.resize(length, 0);
        self.source.seek(SeekFrom::Start(range.start))?;
        self.source.read_exact(&mut self.bytes)?;
        self.held = range;
        Ok(())
    }

    /// Takes the first field off `message`, without reading its body. None at the end of the message.
    pub(super) fn skip_field(&mut self, message: &mut Range<u64>) -> Result<Option<FieldPlace>, WireError> {
        let head = self.read_start(message, MAX_HEAD_BYTES)?;
        let mut parsed = fields(head);
        let Some(first) = parsed.next() else { return Ok(None) };
        let mut rest = head;
        let key = read_varint(&mut rest)?;
        let body_bytes = match first {
            Ok(_) | Err(WireError::CutShort) if key & 7 == LENGTH_DELIMITED => Some(read_varint(&mut rest)?),
            Ok(_) => None,
            Err(error) => return Err(error),
        };
        let after_head = if body_bytes.is_some() { rest } else { parsed.rest() };
        let head_end = message.start + (head.len() - after_head.len()) as u64;
        let end = head_end.saturating_add(body_bytes.unwrap_or(0));
        if end > message.end {
            return Err(WireError::CutShort);
        }
        let start = std::mem::replace(&mut message.start, end);
        Ok(Some(FieldPlace { number: (key >> 3) as u32, whole: start..end, body: body_bytes.map(|_| head_end..end) }))
    }

    /// The start of `message`, which holds at least one whole field. None at the end of the message.
    pub(super) fn first_fields(&mut self, message: &Range<u64>) -> Result<Option<&[u8]>, WireError> {
        let Some(first) = self.skip_field(&mut message.clone())? else { return Ok(None) };
        self.read_start(message, first.whole.end - first.whole.start).map(Some)
    }
}
