//! A checkpoint's `.index` file: a sorted table in LevelDB's layout.

use std::{borrow::Cow, collections::BTreeMap};

use fleetprof_proto::wire::read_varint;

const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
/// For the file, and for what it unpacks to. A variable takes about 100 bytes.
pub(super) const MAX_BYTES: usize = 128 << 20;
/// What an entry takes in memory beside its bytes.
const ENTRY_BYTES: usize = 96;

type Table = BTreeMap<Vec<u8>, Vec<u8>>;

/// Counts down the bytes that may still be unpacked, and is None once they have run out.
struct Room(Option<usize>);

impl Room {
    fn take(&mut self, bytes: usize) -> Option<()> {
        self.0 = self.0?.checked_sub(bytes);
        self.0.map(drop)
    }
}

/// The checksum as TensorFlow stores it, rotated and offset.
pub(super) fn masked_crc(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn number(bytes: &mut &[u8]) -> Option<usize> {
    read_varint(bytes).ok()?.try_into().ok()
}

/// The block that an offset and a size at the front of `handle` point to. A byte for its compression and a checksum follow it.
fn block<'a>(file: &'a [u8], handle: &mut &[u8], room: &mut Room) -> Option<Cow<'a, [u8]>> {
    let (offset, size) = (number(handle)?, number(handle)?);
    let (checked, crc) = file.get(offset..)?.get(..size.checked_add(5)?)?.split_last_chunk()?;
    room.take(size)?;
    match checked.split_last().filter(|_| masked_crc(checked) == u32::from_le_bytes(*crc))? {
        (0, plain) => Some(plain.into()),
        (1, packed) => {
            room.take(snap::raw::decompress_len(packed).ok()?)?;
            snap::raw::Decoder::new().decompress_vec(packed).ok().map(Cow::from)
        }
        _ => None,
    }
}

/// Each key shares a prefix with the one before. The block ends with offsets for seeking, which we have no use for.
fn entries(block: &[u8], room: &mut Room) -> Option<Vec<(Vec<u8>, Vec<u8>)>> {
    let (rest, restarts) = block.split_last_chunk()?;
    let mut rest = rest.get(..rest.len().checked_sub(4 * u32::from_le_bytes(*restarts) as usize)?)?;
    let mut entries: Vec<(Vec<u8>, Vec<u8>)> = Vec::new();
    while !rest.is_empty() {
        let (shared, own, value) = (number(&mut rest)?, number(&mut rest)?, number(&mut rest)?);
        let prefix = entries.last().map_or(&[][..], |before| &before.0).get(..shared)?;
        room.take(shared + ENTRY_BYTES)?;
        entries.push(([prefix, rest.split_off(..own)?].concat(), rest.split_off(..value)?.into()));
    }
    Some(entries)
}

fn table(file: &[u8], room: &mut Room) -> Option<Table> {
    let mut footer =
        file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC.to_le_bytes()))?.as_slice();
    let _metadata_block = (number(&mut footer)?, number(&mut footer)?);
    let mut all = BTreeMap::new();
    for (_, handle) in entries(&block(file, &mut footer, room)?, room)? {
        all.extend(entries(&block(file, &mut &handle[..], room)?, room)?);
    }
    Some(all)
}

/// None if the file is no such table, or is damaged.
pub(super) fn read(file: &[u8]) -> Result<Option<Table>, String> {
    let mut room = Room(Some(MAX_BYTES));
    let table = table(file, &mut room);
    room.0.map(|_| table).ok_or_else(|| format!("it unpacks to more than the limit of {} MiB", MAX_BYTES >> 20))
}
