//! Finds the files that hold the same bytes once their compression is undone.
//!
//! Traces that differ nearly always do so at their first timestamp. So each round reads further only into the files
//! that are still alike, and only real copies are read to their ends.

use std::{
    collections::BTreeMap,
    fs::File,
    hash::{BuildHasher, Hasher},
    io::{Read, Seek, SeekFrom},
    path::Path,
};

use fleetprof_files::{compression, content};
use foldhash::quality::RandomState;
use rayon::prelude::*;

/// How far each round reads. Kineto's header describes every GPU of the host, and can outlast the first round.
const PREFIX_BYTES: [u64; 4] = [4 << 10, 128 << 10, 4 << 20, u64::MAX];
const CHUNK_BYTES: u64 = 128 << 10;
const TAIL_BYTES: u64 = 4 << 10;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Digest {
    bytes: u64,
    hash: u64,
}

/// A stream that fails counts as far as it could be read. The trace's reader reports the fault.
fn digest(mut stream: impl Read, seed: &RandomState) -> Digest {
    let mut hasher = seed.build_hasher();
    let mut chunk = Vec::new();
    let mut bytes = 0;
    loop {
        chunk.clear();
        let read = stream.by_ref().take(CHUNK_BYTES).read_to_end(&mut chunk);
        hasher.write(&chunk);
        bytes += chunk.len() as u64;
        if read.is_err() || (chunk.len() as u64) < CHUNK_BYTES {
            return Digest { bytes, hash: hasher.finish() };
        }
    }
}

/// The size and the last bytes of a file that is not compressed. An XSpace names its host only there.
fn plain_tail(path: &Path, seed: &RandomState) -> Option<Digest> {
    let mut file = File::open(path).ok()?;
    let mut magic = [0; 4];
    file.read_exact(&mut magic).ok().filter(|()| !compression::is_compressed(&magic))?;
    let bytes = file.metadata().ok()?.len();
    file.seek(SeekFrom::Start(bytes.saturating_sub(TAIL_BYTES))).ok()?;
    Some(Digest { bytes, hash: digest(file, seed).hash })
}

/// The sets of two or more members that have the same digest. A member with none is in no set.
fn split(members: Vec<usize>, digests: Vec<Option<Digest>>) -> Vec<Vec<usize>> {
    let mut by_digest = BTreeMap::<Digest, Vec<usize>>::new();
    for (member, digest) in members.into_iter().zip(digests) {
        if let Some(digest) = digest {
            by_digest.entry(digest).or_default().push(member);
        }
    }
    by_digest.into_values().filter(|set| set.len() > 1).collect()
}

/// The sets of two or more files with the same bytes, as indexes into `paths`.
pub(super) fn identical_sets(paths: &[&Path]) -> Vec<Vec<usize>> {
    let seed = &RandomState::default();
    let by_prefix = |set: Vec<usize>, most: u64| {
        let digests = set.par_iter().map(|&file| Some(digest(content::open(paths[file]).ok()?.take(most), seed)));
        let digests = digests.collect();
        split(set, digests)
    };
    let by_tail = |set: Vec<usize>| {
        let tails: Vec<Option<Digest>> = set.par_iter().map(|&file| plain_tail(paths[file], seed)).collect();
        if tails.iter().all(Option::is_some) { split(set, tails) } else { vec![set] }
    };
    let mut sets: Vec<Vec<usize>> = if paths.len() > 1 { vec![(0..paths.len()).collect()] } else { Vec::new() };
    for most in PREFIX_BYTES {
        sets = sets.into_par_iter().flat_map(by_tail).flat_map(|set| by_prefix(set, most)).collect();
    }
    sets
}
