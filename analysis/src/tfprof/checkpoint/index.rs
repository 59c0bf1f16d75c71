//! A checkpoint's `.index` file: a sorted table in LevelDB's layout.

use std::{borrow::Cow, collections::BTreeMap};

use fleetprof_proto::wire::read_varint;

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;

/// The checksum as TensorFlow stores it, rotated and offset.
pub(super) fn masked_crc(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    read_varint(bytes).ok()?.try_into().ok()
}

/// The block that an offset and a size at the front of `handle` point to. A byte for its compression and a checksum follow it.
fn block<'a>(file: &'a [u8], handle: &mut &[u8]) -> Option<Cow<'a, [u8]>> {
    let (offset, size) = (number(handle)?, number(handle)?);
    let (checked, crc) = file.get(offset..)?.get(..size.checked_add(5)?)?.split_last_chunk()?;
    match checked.split_last().filter(|_| masked_crc(checked) == u32::from_le_bytes(*crc))? {
        (0, plain) => Some(plain.into()),
        (1, packed) => snap::raw::Decoder::new().decompress_vec(packed).ok().map(Cow::from),
        _ => None,
    }
}

/// Each key shares a prefix with the one before. The block ends with offsets for seeking, which we have no use for.
fn entries(block: &[u8]) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let (rest, restarts) = block.split_last_chunk()?;
    let mut rest = rest.get(..rest.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize)?)?;
    let mut entries: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
    while !rest.is_empty() {
        let (shared, own, value) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        let prefix = entries.last().map_or(&[][..], |before| &before.0).get(..shared)?;
        entries.push(([prefix, rest.split_off(..own)?].concat(), rest.split_off(..value)?.into()));
    }
    Some(entries)
}

/// None if the file is no such table, or is damaged.
pub(super) fn read(file: &[u8]) -> Option<BTreeMap<Vec<u8>, Vec<u8>>> {
    let mut footer =
        file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC.to_le_bytes()))?.as_slice();
    let _metadata_block = (number(&mut footer)?, number(&mut footer)?);
    let mut all = BTreeMap::new();
    for (_, handle) in entries(&block(file, &mut footer)?)? {
        all.extend(entries(&block(file, &mut &handle[..])?)?);
    }
    Some(all)
}
