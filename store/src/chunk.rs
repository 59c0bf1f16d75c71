//! Column chunks of the events table, encoded as their values come.
//!
//! The parquet crate spends as long on a column of zeros as on any other, and most of an event's columns are that.
//! Its writer takes most of a merge, so these pages are encoded here, and it writes their headers and the footer.

use std::cell::RefCell;

use bytes::Bytes;
use fleetprof_proto::wire::put_varint;
use parquet::{
    basic::{Compression, Encoding, ZstdLevel},
    column::{
        page::{CompressedPage, Page, PageWriter},
        writer::ColumnCloseResult,
    },
    errors::Result,
    file::{
        metadata::ColumnChunkMetaData,
        statistics::Statistics,
        writer::{SerializedPageWriter, TrackedWrite},
    },
    schema::types::ColumnDescPtr,
};
use zstd::bulk::Compressor;

/// The sizes that the parquet crate itself uses for `DELTA_BINARY_PACKED`.
pub(super) const BLOCK: usize = 256;
const MINIBLOCK: usize = 64;
/// A reader spends longer on setting zstd up than on reading a page of this size.
const SMALL_PAGE_BYTES: usize = 1024;

/// The only page of a column chunk.
pub(super) struct Chunk {
    bytes: Vec<u8>,
    encoding: Encoding,
    /// The least and the greatest value, where readers need them.
    pub(super) bounds: Option<(i64, i64)>,
}

/// Integers in `DELTA_BINARY_PACKED`.
#[derive(Default)]
pub(super) struct Deltas {
    first: i64,
    /// The last value of the blocks, and then those that are in none yet.
    pending: Vec<i64>,
    blocks: Vec<u8>,
}

fn zigzag(value: i64) -> u64 {
    ((value << 1) ^ (value >> 63)) as u64
}

impl Deltas {
    pub(super) fn extend(&mut self, append: impl FnOnce(&mut Vec<i64>)) {
        append(&mut self.pending);
        if self.blocks.is_empty() {
            self.first = self.pending.first().copied().unwrap_or(0);
        }
        while self.pending.len() > BLOCK {
            put_block(&mut self.blocks, &self.pending[..=BLOCK]);
            self.pending.drain(..BLOCK);
        }
    }

    /// `count` is how many values were added since the last call.
    pub(super) fn take(&mut self, count: usize) -> Chunk {
        let mut bytes = Vec::with_capacity(self.blocks.len() + 9 * BLOCK);
        let header = [BLOCK as u64, (BLOCK / MINIBLOCK) as u64, count as u64, zigzag(self.first)];
        header.into_iter().for_each(|number| put_varint(&mut bytes, number));
        bytes.append(&mut self.blocks);
        if self.pending.len() > 1 {
            put_block(&mut bytes, &self.pending);
        }
        self.pending.clear();
        Chunk { bytes, encoding: Encoding::DELTA_BINARY_PACKED, bounds: None }
    }
}

/// Writes the differences between `values`, of which there are at most `BLOCK`.
fn put_block(out: &mut Vec<u8>, values: &[i64]) {
    let (count, step) = (values.len() - 1, values[1].wrapping_sub(values[0]));
    let deltas = || values[1..].iter().zip(values).map(|(value, before)| value.wrapping_sub(*before));
    if deltas().fold(0, |any, delta| any | (delta ^ step)) == 0 {
        put_varint(out, zigzag(step));
        return out.extend([0; BLOCK / MINIBLOCK]);
    }
    let (least, mut excess) = (deltas().min().unwrap_or(0), [0u64; BLOCK]);
    excess[..count].iter_mut().zip(deltas()).for_each(|(excess, delta)| *excess = delta.wrapping_sub(least) as u64);
    let miniblocks = excess.as_chunks::<MINIBLOCK>().0;
    let widths: [u8; BLOCK / MINIBLOCK] =
        std::array::from_fn(|at| (64 - miniblocks[at].iter().fold(0, |any, value| any | value).leading_zeros()) as u8);
    put_varint(out, zigzag(least));
    out.extend(widths);
    for (values, width) in miniblocks.iter().zip(widths.map(usize::from)).filter(|(_, width)| *width > 0) {
        let (mut words, mut word, mut at) = ([[0; 8]; MINIBLOCK], 0u64, 0);
        for value in values {
            let shift = at % 64;
            word |= value << shift;
            words[at / 64 % MINIBLOCK] = word.to_le_bytes();
            word = if shift + width >= 64 { value >> 1 >> (63 - shift) } else { word };
            at += width;
        }
        out.extend_from_slice(words[..width].as_flattened());
    }
}

/// Byte strings in `PLAIN`.
#[derive(Default)]
pub(super) struct Blobs(Vec<u8>);

impl Blobs {
    pub(super) fn push(&mut self, blob: &[u8]) {
        self.0.extend_from_slice(&(blob.len() as u32).to_le_bytes());
        self.0.extend_from_slice(blob);
    }

    pub(super) fn push_empty(&mut self, count: usize) {
        self.0.resize(self.0.len() + 4 * count, 0);
    }

    pub(super) fn bytes(&self) -> usize {
        self.0.len()
    }

    pub(super) fn take(&mut self) -> Chunk {
        Chunk { bytes: std::mem::take(&mut self.0), encoding: Encoding::PLAIN, bounds: None }
    }
}

impl Chunk {
    /// What `append_column` takes.
    pub(super) fn close(self, column: ColumnDescPtr, rows: usize) -> Result<(Bytes, ColumnCloseResult)> {
        thread_local! {
            static COMPRESSOR: RefCell<Option<Compressor<'static>>> = RefCell::new(Compressor::new(1).ok());
        }
        let (Self { bytes, encoding, bounds }, levels) = (self, Encoding::RLE);
        let (plain_bytes, compress) = (bytes.len(), |it: &mut Option<Compressor>| it.as_mut()?.compress(&bytes).ok());
        let compressed = if plain_bytes > SMALL_PAGE_BYTES { COMPRESSOR.with_borrow_mut(compress) } else { None };
        let (bytes, codec) = match compressed.filter(|compressed| compressed.len() < plain_bytes - plain_bytes / 16) {
            Some(compressed) => (compressed, Compression::ZSTD(ZstdLevel::default())),
            None => (bytes, Compression::UNCOMPRESSED),
        };
        let mut sink = TrackedWrite::new(Vec::with_capacity(bytes.len() + 32));
        let page = Page::DataPage {
            buf: bytes.into(),
            num_values: rows as u32,
            encoding,
            def_level_encoding: levels,
            rep_level_encoding: levels,
            statistics: None,
        };
        let written = SerializedPageWriter::new(&mut sink).write_page(CompressedPage::new(page, plain_bytes))?;
        let mut metadata = ColumnChunkMetaData::builder(column)
            .set_compression(codec)
            .set_encodings(vec![levels, encoding])
            .set_total_compressed_size(written.compressed_size as i64)
            .set_total_uncompressed_size(written.uncompressed_size as i64)
            .set_num_values(rows as i64)
            .set_data_page_offset(0);
        if let Some((least, greatest)) = bounds {
            metadata = metadata.set_statistics(Statistics::int64(Some(least), Some(greatest), None, Some(0), false));
        }
        let (bytes_written, rows_written, metadata) = (written.bytes_written, rows as u64, metadata.build()?);
        let (bloom_filter, column_index, offset_index) = (None, None, None);
        let result =
            ColumnCloseResult { bytes_written, rows_written, metadata, bloom_filter, column_index, offset_index };
        Ok((sink.into_inner()?.into(), result))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::{
        super::table::{Cells, TableReader, TableWriter},
        *,
    };

    proptest! {
        #[test]
        fn the_parquet_crate_reads_back_any_integers(
            runs in vec((vec(any::<i64>(), 1..4), 0..64u32, 1..300usize), 1..6), batch in 1..700usize, cut: prop::sample::Index,
        ) {
            let repeated = runs.iter().flat_map(|(run, shift, count)| run.iter().cycle().take(*count).map(move |it| it >> shift));
            let (values, folder): (Vec<i64>, _) = (repeated.collect(), tempfile::tempdir().unwrap());
            let mut table = TableWriter::new(folder.path().join("t"), &[("n", Cells::Int(Vec::new()))]).unwrap();
            let mut deltas = Deltas::default();
            for group in values.chunks(cut.index(values.len()) + 1) {
                group.chunks(batch).for_each(|batch| deltas.extend(|cells| cells.extend(batch)));
                table.write_chunks([deltas.take(group.len())], group.len()).unwrap();
            }
            let table = TableReader::open(folder.path(), &table.finish().unwrap()).unwrap();
            prop_assert_eq!(table.ints("n").unwrap(), values);
        }
    }
}
