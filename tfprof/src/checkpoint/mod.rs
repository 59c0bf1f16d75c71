//! Variables' values from a TensorFlow checkpoint, for `-select tensor_value`.

mod index;
mod tensor;

use std::{
    collections::BTreeMap,
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use fleetprof_common::{Error, content};
use fleetprof_proto::tensorflow::{BundleEntryProto, BundleHeaderProto, DataType, TensorSliceProto};
use prost::Message;
pub(super) use tensor::Tensor;

const MAX_TENSOR_BYTES: usize = 64 << 20;

pub(super) struct Checkpoint {
    prefix: String,
    shards: i32,
    entries: BTreeMap<Vec<u8>, Vec<u8>>,
}

/// Takes a prefix as `Saver.save` returns it, one of its files, or a folder whose `checkpoint` file names the latest.
fn prefix_of(path: &Path) -> String {
    let state = content::read_whole(&path.join("checkpoint"), index::MAX_BYTES as u64).unwrap_or_default();
    let state = String::from_utf8_lossy(&state);
    if let Some(latest) = state.lines().find_map(|line| line.strip_prefix("model_checkpoint_path:")) {
        // By its name alone, as the folder may have moved since.
        return path
            .join(Path::new(latest.trim().trim_matches('"')).file_name().unwrap_or_default())
            .to_string_lossy()
            .into();
    }
    let text = path.to_string_lossy();
    let stem =
        text.strip_suffix(".index").or(text.strip_suffix(".meta")).or(text.rsplit_once(".data-").map(|(stem, _)| stem));
    stem.filter(|_| path.is_file()).unwrap_or(&text).into()
}

impl Checkpoint {
    pub(super) fn open(path: &Path) -> Result<Self, Error> {
        let prefix = prefix_of(path);
        let index = PathBuf::from(format!("{prefix}.index"));
        if !index.exists() {
            return Err(Error::unusable(
                path,
                "is no checkpoint: it has no .index file. Give the prefix that Saver.save returned, or its folder",
            ));
        }
        let entries = index::read(&content::read_whole(&index, index::MAX_BYTES as u64)?);
        let entries = entries.map_err(|fault| Error::damaged(&index, fault))?;
        let header = entries.as_ref().and_then(|entries| BundleHeaderProto::decode(&entries.get(&[][..])?[..]).ok());
        match (entries, header) {
            (Some(_), Some(header)) if header.endianness != 0 => {
                Err(Error::unusable(&index, "is big-endian. Save it again on this kind of machine"))
            }
            (Some(entries), Some(header)) => Ok(Self { prefix, shards: header.num_shards, entries }),
            _ => Err(Error::damaged(&index, "it is not a whole checkpoint index")),
        }
    }

    fn entry(&self, key: &[u8]) -> Option<BundleEntryProto> {
        BundleEntryProto::decode(&self.entries.get(key).filter(|_| !key.is_empty())?[..]).ok()
    }

    /// None if the checkpoint has no such variable.
    pub(super) fn tensor(&self, name: &str) -> Option<Result<Tensor, String>> {
        let entry = self.entry(name.as_bytes())?;
        let shape: Vec<usize> = entry.shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size as usize).collect();
        let bytes = if entry.slices.is_empty() { self.bytes(&entry) } else { self.join_slices(name, &entry, &shape) };
        Some(bytes.and_then(|bytes| Tensor::decode(entry.dtype, shape, &bytes)))
    }

    fn bytes(&self, entry: &BundleEntryProto) -> Result<Vec<u8>, String> {
        let mut bytes = vec![0; within_limit(Some(entry.size as usize))?];
        let path = PathBuf::from(format!("{}.data-{:05}-of-{:05}", self.prefix, entry.shard_id, self.shards));
        let read = File::open(&path).and_then(|file| file.read_exact_at(&mut bytes, entry.offset as u64));
        read.map_err(|error| Error::reading(&path)(error).to_string())?;
        // A string tensor's checksum is of another form of its lengths.
        if entry.dtype() != DataType::DtString && index::masked_crc(&bytes) != entry.crc32c {
            return Err(Error::damaged(&path, "a value's checksum is wrong").to_string());
        }
        Ok(bytes)
    }

    fn join_slices(&self, name: &str, entry: &BundleEntryProto, shape: &[usize]) -> Result<Vec<u8>, String> {
        let width =
            tensor::width(entry.dtype()).ok_or("it is a partitioned variable of a type without a fixed size")?;
        let mut whole = vec![0; within_limit(shape.iter().try_fold(width, |bytes, &size| bytes.checked_mul(size)))?];
        let misfit = "its parts do not fit together";
        let mut unfilled = whole.len();
        for slice in &entry.slices {
            let part = self.bytes(&self.entry(&slice_key(name, slice)).ok_or(misfit)?)?;
            unfilled = unfilled.checked_sub(part.len()).filter(|_| shape.len() < 255).ok_or(misfit)?;
            for (element, bytes) in part.chunks_exact(width).enumerate() {
                let (mut rest, mut at, mut stride) = (element, 0usize, width);
                for (extent, &size) in slice.extent.iter().zip(shape).rev() {
                    let length = extent.length.map_or(size, |length| length as usize).max(1);
                    at =
                        at.saturating_add((extent.start as usize).saturating_add(rest % length).saturating_mul(stride));
                    (rest, stride) = (rest / length, stride.saturating_mul(size));
                }
                whole.get_mut(at..).and_then(|rest| rest.get_mut(..width)).ok_or(misfit)?.copy_from_slice(bytes);
            }
        }
        Ok(whole)
    }
}

fn within_limit(bytes: Option<usize>) -> Result<usize, String> {
    bytes
        .filter(|&bytes| bytes <= MAX_TENSOR_BYTES)
        .ok_or_else(|| format!("it has more than {} MB", MAX_TENSOR_BYTES >> 20))
}

/// The key of one part: a 0, the name, the rank, then each start and length, in codes that sort as their values do.
fn slice_key(name: &str, slice: &TensorSliceProto) -> Vec<u8> {
    let mut key = [&[0], name.as_bytes(), &[0, 1, 1, slice.extent.len() as u8]].concat();
    for value in slice.extent.iter().flat_map(|extent| [extent.start, extent.length.unwrap_or(-1)]) {
        // A number of n bytes starts with n one bits, flipped if it is negative.
        let length = (64 - (value ^ (value >> 63)).leading_zeros() as usize) / 7 + 1;
        let code = i128::from(value) ^ (((1 << length) - 1) << (7 * length));
        key.extend(&code.to_be_bytes()[16 - length..]);
    }
    key
}
