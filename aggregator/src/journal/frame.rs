//! A frame is a little-endian u32 length and CRC-32, then a message: either a host (field 1) and its `Delivery` (2),
//! or a note of the session's own (3).

use std::{fs::File, io, os::unix::fs::FileExt};

use bytes::Bytes;
use fleetprof_proto::{
    MAX_AGENT_MESSAGE_BYTES,
    v1::Delivery,
    wire::{self, Value},
};
use prost::Message;

const HEADER_BYTES: usize = 8;
const MAX_BODY_BYTES: usize = 4 * MAX_AGENT_MESSAGE_BYTES;

pub(crate) enum Entry {
    Delivery(String, Delivery),
    Note(Bytes),
}

fn put(out: &mut Vec<u8>, fill: impl FnOnce(&mut Vec<u8>)) {
    let start = out.len();
    out.extend([0; HEADER_BYTES]);
    fill(out);
    let (header, body) = out[start..].split_at_mut(HEADER_BYTES);
    header.copy_from_slice([body.len() as u32, crc32fast::hash(body)].map(u32::to_le_bytes).as_flattened());
}

pub(super) fn put_delivery(out: &mut Vec<u8>, host: &str, delivery: &Delivery) {
    put(out, |out| {
        wire::put_bytes(out, 1, host.as_bytes());
        wire::put_header(out, 2, delivery.encoded_len());
        let _ = delivery.encode(out);
    });
}

pub(super) fn put_note(out: &mut Vec<u8>, note: &[u8]) {
    put(out, |out| wire::put_bytes(out, 3, note));
}

/// The frame at `offset`, or None if it is damaged, and where the next one starts.
/// It fails with `UnexpectedEof` where no whole frame is.
pub(super) fn read(file: &File, offset: u64) -> io::Result<(Option<Entry>, u64)> {
    let mut header = [[0; 4]; 2];
    file.read_exact_at(header.as_flattened_mut(), offset)?;
    let [length, crc] = header.map(u32::from_le_bytes);
    if !(1..=MAX_BODY_BYTES).contains(&(length as usize)) {
        return Err(io::ErrorKind::UnexpectedEof.into());
    }
    let (mut body, start) = (vec![0; length as usize], offset + HEADER_BYTES as u64);
    file.read_exact_at(&mut body, start)?;
    let entry = if crc32fast::hash(&body) == crc { parse(&body.into()) } else { None };
    Ok((entry, start + u64::from(length)))
}

fn parse(body: &Bytes) -> Option<Entry> {
    let mut fields = wire::fields(body).map_while(Result::ok);
    match (fields.next()?, fields.next()) {
        ((1, Value::Bytes(host)), Some((2, Value::Bytes(delivery)))) => {
            Some(Entry::Delivery(str::from_utf8(host).ok()?.into(), Delivery::decode(body.slice_ref(delivery)).ok()?))
        }
        ((3, Value::Bytes(note)), None) => Some(Entry::Note(body.slice_ref(note))),
        _ => None,
    }
}
