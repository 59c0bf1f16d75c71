//! Keeps a forged Parquet file from exhausting memory or ending the program. The parquet crate allocates whatever a
//! header declares, and panics on some garbled values. Only a file whose checksum was forged too gets this far.

use std::{
    cell::{Cell, RefCell},
    panic::{self, AssertUnwindSafe},
    sync::{Arc, Once},
};

use bytes::Bytes;
use parquet::{
    arrow::arrow_reader::RowGroups,
    basic::{Compression, Encoding},
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result},
    file::{
        metadata::{ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};
use zstd::bulk::Decompressor;

pub(super) const MAX_PAGE_BYTES: u64 = 512 << 20;
/// The other encodings hold counts of their own, which nothing checks.
const ENCODINGS: [Encoding; 4] =
    [Encoding::PLAIN, Encoding::PLAIN_DICTIONARY, Encoding::RLE_DICTIONARY, Encoding::DELTA_BINARY_PACKED];

pub(super) fn refusal(cause: impl Into<String>) -> ParquetError {
    ParquetError::General(cause.into())
}

/// Runs the parquet crate, and turns a panic of its into an error, with nothing on stderr.
pub(super) fn decoding<T>(decode: impl FnOnce() -> Result<T>) -> Result<T> {
    thread_local! {
        static IS_DECODING: Cell<bool> = const { Cell::new(false) };
    }
    static QUIET_HOOK: Once = Once::new();
    QUIET_HOOK.call_once(|| {
        let report = panic::take_hook();
        panic::set_hook(Box::new(move |panic| {
            if !IS_DECODING.get() {
                report(panic);
            }
        }));
    });
    IS_DECODING.set(true);
    let decoded = panic::catch_unwind(AssertUnwindSafe(decode));
    IS_DECODING.set(false);
    decoded.unwrap_or_else(|_| Err(refusal("its values are garbled")))
}

/// One row group, as a source of checked pages for the Arrow reader.
pub(super) struct GuardedGroup<'a> {
    pub(super) file: &'a Arc<Bytes>,
    pub(super) metadata: &'a ParquetMetaData,
    pub(super) group: &'a RowGroupMetaData,
}

impl RowGroups for GuardedGroup<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, column: usize) -> Result<Box<dyn PageIterator>> {
        let chunk = self.group.column(column);
        let is_compressed = match chunk.compression() {
            Compression::UNCOMPRESSED => false,
            Compression::ZSTD(_) => true,
            other => return Err(refusal(format!("a column is compressed with {other}"))),
        };
        // Told that nothing is compressed, the parquet crate hands each page over as it is stored.
        let as_stored = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        let stored = SerializedPageReader::new(self.file.clone(), &as_stored, self.num_rows(), None)?;
        Ok(Box::new(OneChunk(Some(GuardedPages { stored, is_compressed, values_left: chunk.num_values() }))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        self.metadata
    }
}

struct OneChunk(Option<GuardedPages>);

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        Some(Ok(Box::new(self.0.take()?)))
    }
}

impl PageIterator for OneChunk {}

struct GuardedPages {
    stored: SerializedPageReader<Bytes>,
    is_compressed: bool,
    /// Of those that the footer declares.
    values_left: i64,
}

impl GuardedPages {
    fn check(&mut self, mut page: Page) -> Result<Page> {
        let (Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. }) = &mut page else {
            return Err(refusal("a page is of a kind that fleetprof does not write"));
        };
        if self.is_compressed && !buf.is_empty() {
            *buf = decompress(buf)?;
        }
        let has_room = if page.is_dictionary_page() {
            page.num_values() as usize <= page.buffer().len()
        } else {
            self.values_left = self.values_left.saturating_sub(page.num_values().into());
            self.values_left >= 0
        };
        if !has_room || !ENCODINGS.contains(&page.encoding()) {
            return Err(refusal("a page's header is garbled"));
        }
        Ok(page)
    }
}

fn decompress(page: &[u8]) -> Result<Bytes> {
    thread_local! {
        // Setting one up costs as much as reading a small page.
        static DECOMPRESSOR: RefCell<Decompressor<'static>> = RefCell::default();
    }
    let Ok(Some(size)) = zstd::zstd_safe::get_frame_content_size(page) else {
        return Err(refusal("a page does not decompress"));
    };
    if size > MAX_PAGE_BYTES {
        return Err(refusal(format!("a page declares {size} bytes, and the limit is {} MiB", MAX_PAGE_BYTES >> 20)));
    }
    let mut plain = Vec::new();
    plain.try_reserve_exact(size as usize).map_err(|_| refusal("a page does not fit in memory"))?;
    DECOMPRESSOR.with_borrow_mut(|decompressor| decompressor.decompress_to_buffer(page, &mut plain))?;
    Ok(plain.into())
}

impl Iterator for GuardedPages {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

impl PageReader for GuardedPages {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        self.stored.get_next_page()?.map(|page| self.check(page)).transpose()
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.stored.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.stored.skip_next_page()
    }
}
