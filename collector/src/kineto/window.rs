//! The part of a JSON stream that is in memory.

use std::io::{self, Read};

use fleetprof_common::caveat::{TraceDamage, TraceLimit};
use fleetprof_files::compression::Expansion;

use super::json::{Cursor, Stop};

const CHUNK_BYTES: usize = 1 << 20;
/// One event, or one value outside the events.
const MAX_VALUE_BYTES: usize = 64 << 20;

pub(super) struct Window<R> {
    source: R,
    bytes: Vec<u8>,
    at: usize,
    /// The stream offset of `bytes[0]`.
    offset: u64,
    error: Option<io::Error>,
    /// The stream offset that the last failed parse got to.
    pub(super) reached: u64,
}

impl<R: Read> Window<R> {
    pub(super) fn new(source: R) -> Self {
        Self { source, bytes: Vec::new(), at: 0, offset: 0, error: None, reached: 0 }
    }

    /// Runs `parse` at the current place, with more of the stream until it is enough. Only success moves on.
    #[inline(always)]
    pub(super) fn parse<T>(&mut self, mut parse: impl FnMut(&mut Cursor) -> Result<T, Stop>) -> Result<T, Stop> {
        loop {
            let mut cursor = Cursor { bytes: &self.bytes, at: self.at };
            let parsed = parse(&mut cursor);
            let end = cursor.at;
            match parsed {
                Err(Stop::Incomplete) if self.bytes.len() - self.at > MAX_VALUE_BYTES => {
                    self.reached = self.offset + self.bytes.len() as u64;
                    return Err(Stop::Past(TraceLimit::Value { mebibytes: (MAX_VALUE_BYTES >> 20) as u32 }));
                }
                Err(Stop::Incomplete) if self.refill() => {}
                Err(stop) => {
                    let end = if stop == Stop::Incomplete { self.bytes.len() } else { end };
                    self.reached = self.offset + end as u64;
                    return Err(stop);
                }
                Ok(value) => {
                    self.at = end;
                    return Ok(value);
                }
            }
        }
    }

    /// The next byte that is not space.
    #[inline(always)]
    pub(super) fn peek(&mut self) -> Result<u8, Stop> {
        self.parse(|cursor| cursor.peek())
    }

    /// Moves past the byte that `peek` gave.
    pub(super) fn skip_byte(&mut self) {
        self.at += 1;
    }

    fn refill(&mut self) -> bool {
        self.bytes.drain(..self.at);
        self.offset += self.at as u64;
        self.at = 0;
        let held = self.bytes.len();
        if self.error.is_none() {
            let wanted = held.min(MAX_VALUE_BYTES - held).max(CHUNK_BYTES);
            self.error = (&mut self.source).take(wanted as u64).read_to_end(&mut self.bytes).err();
        }
        self.bytes.len() > held
    }

    pub(super) fn position(&self) -> u64 {
        self.offset + self.at as u64
    }

    /// After a bad event, moves to what follows the next `},{"` or `}]`. False if there is none.
    pub(super) fn resume(&mut self) -> bool {
        let boundary = |cursor: &mut Cursor| {
            cursor.expect(b'}')?;
            let after = cursor.at;
            let next: &[u8] = if cursor.peek()? == b']' { b"]" } else { b",{\"" };
            next.iter().try_for_each(|&byte| cursor.expect(byte))?;
            cursor.at = after;
            Ok(())
        };
        loop {
            match self.parse(boundary) {
                Ok(()) => return true,
                Err(Stop::Incomplete) => return false,
                Err(_) => {
                    let rest = &self.bytes[self.at + 1..];
                    self.at += 1 + memchr::memchr(b'}', rest).unwrap_or(rest.len());
                }
            }
        }
    }

    /// Why reading ended with this stop.
    pub(super) fn damage(&self, stop: Stop) -> TraceDamage {
        match (&self.error, stop) {
            (Some(error), _) if Expansion::caused(error) => TraceDamage::ExpandsTooFar { error: error.to_string() },
            (Some(error), _) => TraceDamage::Unreadable { error: error.to_string() },
            (None, Stop::Incomplete) => TraceDamage::CutShort,
            (None, Stop::Invalid) => TraceDamage::NotJson,
            (None, Stop::Past(limit)) => TraceDamage::PastLimit(limit),
        }
    }
}
