//! A checkpoint's `.index` file: a sorted table in LevelDB's layout.
//!
//! The file ends with a footer that points to an index block, whose entries point to the blocks of data.

use std::{borrow::Cow, collections::BTreeMap};

use fleetprof_proto::wire::read_varint;

/// For the file, and for what it unpacks to. A variable takes about 100 bytes.
pub(super) const MAX_BYTES: usize = 128 << 20;
/// What an entry takes in memory beside its bytes.
const ENTRY_BYTES: usize = 96;
const FOOTER_BYTES: usize = 48;
const MAGIC: u64 = 0xdb47_7524_8b80_fb57;
/// After each block: one byte for its compression, and a checksum of four.
const TRAILER_BYTES: usize = 5;
const UNCOMPRESSED: u8 = 0;
const SNAPPY: u8 = 1;

pub(super) type Table = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Debug, thiserror::Error)]
pub(super) enum IndexError {
    #[error("it is not a whole checkpoint index")]
    Malformed,
    #[error("it unpacks to more than the limit of {} MiB", MAX_BYTES >> 20)]
    TooLarge,
}

use IndexError::Malformed;

struct Entry {
    key: Vec<u8>,
    value: Vec<u8>,
}

pub(super) fn read(file: &[u8]) -> Result<Table, IndexError> {
    let footer = file.last_chunk::<FOOTER_BYTES>().filter(|footer| footer.ends_with(&MAGIC.to_le_bytes()));
    let mut footer = footer.ok_or(Malformed)?.as_slice();
    // The first offset and size are of a block of metadata, which checkpoints leave empty.
    take_number(&mut footer)?;
    take_number(&mut footer)?;

    let mut reader = Reader { file, room: MAX_BYTES };
    let mut table = Table::new();
    for pointer in reader.entries_at(footer)? {
        table.extend(reader.entries_at(&pointer.value)?.into_iter().map(|entry| (entry.key, entry.value)));
    }
    Ok(table)
}

/// The checksum as TensorFlow stores it, rotated and offset.
pub(super) fn masked_crc(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

fn take_number(bytes: &mut &[u8]) -> Result<usize, IndexError> {
    read_varint(bytes).ok().and_then(|number| number.try_into().ok()).ok_or(Malformed)
}

struct Reader<'a> {
    file: &'a [u8],
    /// How many more bytes may be unpacked.
    room: usize,
}

impl<'a> Reader<'a> {
    fn reserve(&mut self, bytes: usize) -> Result<(), IndexError> {
        self.room = self.room.checked_sub(bytes).ok_or(IndexError::TooLarge)?;
        Ok(())
    }

    /// `pointer` starts with the block's offset and size.
    fn block_at(&mut self, mut pointer: &[u8]) -> Result<Cow<'a, [u8]>, IndexError> {
        let offset = take_number(&mut pointer)?;
        let size = take_number(&mut pointer)?;
        let with_trailer = self.file.get(offset..).and_then(|rest| rest.get(..size.checked_add(TRAILER_BYTES)?));
        let (checked, crc) = with_trailer.and_then(|bytes| bytes.split_last_chunk()).ok_or(Malformed)?;
        self.reserve(size)?;
        if masked_crc(checked) != u32::from_le_bytes(*crc) {
            return Err(Malformed);
        }
        match checked {
            [plain @ .., UNCOMPRESSED] => Ok(plain.into()),
            [packed @ .., SNAPPY] => {
                self.reserve(snap::raw::decompress_len(packed).map_err(|_| Malformed)?)?;
                snap::raw::Decoder::new().decompress_vec(packed).map(Cow::from).map_err(|_| Malformed)
            }
            _ => Err(Malformed),
        }
    }

    fn entries_at(&mut self, pointer: &[u8]) -> Result<Vec<Entry>, IndexError> {
        let block = self.block_at(pointer)?;
        // The block ends with offsets for seeking, of four bytes each, and their count. We have no use for them.
        let (body, offset_count) = block.split_last_chunk().ok_or(Malformed)?;
        let offset_bytes = 4 * u32::from_le_bytes(*offset_count) as usize;
        let mut rest = &body[..body.len().checked_sub(offset_bytes).ok_or(Malformed)?];

        let mut entries: Vec<Entry> = Vec::new();
        while !rest.is_empty() {
            // A key shares its first bytes with the key before.
            let shared_bytes = take_number(&mut rest)?;
            let own_bytes = take_number(&mut rest)?;
            let value_bytes = take_number(&mut rest)?;
            let key_before = entries.last().map_or(&[][..], |entry| &entry.key);
            let shared = key_before.get(..shared_bytes).ok_or(Malformed)?;
            self.reserve(shared_bytes + ENTRY_BYTES)?;
            let key = [shared, rest.split_off(..own_bytes).ok_or(Malformed)?].concat();
            let value = rest.split_off(..value_bytes).ok_or(Malformed)?.into();
            entries.push(Entry { key, value });
        }
        Ok(entries)
    }
}
