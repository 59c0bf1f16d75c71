//! The fields of an event that we use, as they stand in the text.

use super::json::{Cursor, Stop};

/// A field that the event lacks is empty.
#[derive(Default)]
pub(super) struct Raw<'a> {
    pub(super) phase: &'a [u8],
    pub(super) category: &'a [u8],
    pub(super) name: &'a [u8],
    pub(super) pid: &'a [u8],
    pub(super) tid: &'a [u8],
    pub(super) ts: &'a [u8],
    pub(super) dur: &'a [u8],
    pub(super) correlation: &'a [u8],
    pub(super) shapes: &'a [u8],
    pub(super) input_types: &'a [u8],
    pub(super) input_values: &'a [u8],
    pub(super) bytes: &'a [u8],
    pub(super) in_use_bytes: &'a [u8],
    /// An allocation's. It is -1 for the host's memory.
    pub(super) device_number: &'a [u8],
    pub(super) finished: &'a [u8],
    pub(super) autograd_sequence: &'a [u8],
    pub(super) forward_thread: &'a [u8],
    /// The name that a metadata event gives.
    pub(super) given_name: &'a [u8],
    /// Few events have any of these.
    pub(super) call: Option<RawCall<'a>>,
}

#[derive(Default)]
pub(super) struct RawCall<'a> {
    pub(super) collective: &'a [u8],
    pub(super) group_name: &'a [u8],
    pub(super) group_description: &'a [u8],
    pub(super) group_ranks: &'a [u8],
    pub(super) group_size: &'a [u8],
    pub(super) sequence: &'a [u8],
    pub(super) elements_in: &'a [u8],
    pub(super) elements_out: &'a [u8],
    pub(super) element_type: &'a [u8],
    pub(super) source: &'a [u8],
    pub(super) destination: &'a [u8],
}

impl<'a> Raw<'a> {
    #[inline(always)]
    pub(super) fn read(&mut self, cursor: &mut Cursor<'a>) -> Result<(), Stop> {
        cursor.object(|key, cursor| {
            if key == b"args" && cursor.peek()? == b'{' {
                return cursor.object(|key, cursor| cursor.value().map(|value| self.set_arg(key, value)));
            }
            let value = cursor.value()?;
            match key {
                b"ph" => self.phase = value,
                b"cat" => self.category = value,
                b"name" => self.name = value,
                b"pid" => self.pid = value,
                b"tid" => self.tid = value,
                b"ts" => self.ts = value,
                b"dur" => self.dur = value,
                _ => {}
            }
            Ok(())
        })
    }

    #[inline(always)]
    fn set_arg(&mut self, key: &[u8], value: &'a [u8]) {
        match key {
            b"correlation" => self.correlation = value,
            b"Input Dims" | b"Input dims" => self.shapes = value,
            b"Input type" => self.input_types = value,
            b"Concrete Inputs" => self.input_values = value,
            b"bytes" | b"Bytes" => self.bytes = value,
            b"Total Allocated" => self.in_use_bytes = value,
            b"Device Id" => self.device_number = value,
            b"finished" => self.finished = value,
            b"Sequence number" => self.autograd_sequence = value,
            b"Fwd thread id" => self.forward_thread = value,
            b"name" => self.given_name = value,
            b"Collective name" => self.call().collective = value,
            b"Process Group Name" => self.call().group_name = value,
            b"Process Group Description" => self.call().group_description = value,
            b"Process Group Ranks" => self.call().group_ranks = value,
            b"Group size" => self.call().group_size = value,
            b"Seq" => self.call().sequence = value,
            b"In msg nelems" => self.call().elements_in = value,
            b"Out msg nelems" => self.call().elements_out = value,
            b"dtype" => self.call().element_type = value,
            b"Src Rank" => self.call().source = value,
            b"Dst Rank" => self.call().destination = value,
            _ => {}
        }
    }

    fn call(&mut self) -> &mut RawCall<'a> {
        self.call.get_or_insert_default()
    }
}
