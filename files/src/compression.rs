//! gzip and zstd, undone within the limit on expansion.

use std::io::{self, BufRead, Read};

use fleetprof_common::limits::{FREE_BYTES, MAX_EXPANSION, expands_too_far};

/// Continues a sentence whose subject is the input.
#[derive(Debug, thiserror::Error)]
#[error(
    "decompresses to more than {MAX_EXPANSION} times its size, which is the limit past {} MiB. \
     If it is a real trace, decompress it first",
    FREE_BYTES >> 20
)]
pub struct Expansion;

impl Expansion {
    pub fn caused(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|cause| cause.is::<Self>())
    }
}

struct Counted<R> {
    source: R,
    bytes: u64,
}

impl<R: BufRead> Read for Counted<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        self.source.read(into).inspect(|&count| self.bytes += count as u64)
    }
}

impl<R: BufRead> BufRead for Counted<R> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.source.fill_buf()
    }

    fn consume(&mut self, count: usize) {
        self.bytes += count as u64;
        self.source.consume(count);
    }
}

/// The ratio is of what has been read so far, so a bomb stops early however large its file is.
struct Bounded<D> {
    decoder: D,
    consumed: fn(&D) -> u64,
    produced: u64,
}

impl<D: Read> Read for Bounded<D> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let most = into.len().min(1 << 20);
        let count = self.decoder.read(&mut into[..most])?;
        self.produced += count as u64;
        if expands_too_far((self.consumed)(&self.decoder), self.produced) {
            return Err(io::Error::other(Expansion));
        }
        Ok(count)
    }
}

const GZIP_MAGIC: &[u8] = &[0x1f, 0x8b];
const ZSTD_MAGIC: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];

/// Whether a stream that starts with `head` is gzip or zstd.
pub fn is_compressed(head: &[u8]) -> bool {
    head.starts_with(GZIP_MAGIC) || head.starts_with(ZSTD_MAGIC)
}

/// The bytes of `source` with gzip or zstd undone. Reading fails with [`Expansion`] at that limit.
pub fn decompressed<'a>(mut source: impl BufRead + Send + 'a) -> io::Result<Box<dyn Read + Send + 'a>> {
    let counted = |source| Counted { source, bytes: 0 };
    Ok(match source.fill_buf()? {
        head if head.starts_with(GZIP_MAGIC) => {
            let decoder = flate2::bufread::MultiGzDecoder::new(counted(source));
            Box::new(Bounded { decoder, consumed: |it| it.get_ref().bytes, produced: 0 })
        }
        head if head.starts_with(ZSTD_MAGIC) => {
            let decoder = zstd::Decoder::with_buffer(counted(source))?;
            Box::new(Bounded { decoder, consumed: |it| it.get_ref().bytes, produced: 0 })
        }
        _ => Box::new(source),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn size_of(plain: &[u8]) -> io::Result<u64> {
        io::copy(&mut decompressed(&zstd::bulk::compress(plain, 1).unwrap()[..])?, &mut io::sink())
    }

    #[test]
    fn only_what_is_both_large_and_too_dense_is_refused() {
        let mut plain = vec![0; FREE_BYTES as usize];
        assert_eq!(size_of(&plain).unwrap(), FREE_BYTES);
        plain.push(0);
        assert!(Expansion::caused(&size_of(&plain).unwrap_err()));
        for (index, chunk) in plain.chunks_exact_mut(400).enumerate() {
            chunk[..4].copy_from_slice(&crc32fast::hash(&index.to_le_bytes()).to_le_bytes());
        }
        assert_eq!(size_of(&plain).unwrap(), FREE_BYTES + 1);
    }
}
