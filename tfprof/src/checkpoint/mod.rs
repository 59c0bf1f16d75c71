//! Variables' values from a TensorFlow checkpoint, for `-select tensor_value`.

mod error;
mod index;
mod slices;
mod tensor;

use std::{
    fs::File,
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
};

use error::{MAX_RANK, MAX_TENSOR_BYTES, TensorError};
use fleetprof_files::{Error, content};
use fleetprof_proto::tensorflow::{BundleEntryProto, BundleHeaderProto, DataType};
use index::{IndexError, Table};
use prost::Message;
pub(crate) use tensor::Tensor;

/// The index holds the header under the empty key.
const HEADER_KEY: &[u8] = &[];

pub(crate) struct Checkpoint {
    /// What the names of its files start with.
    prefix: String,
    shard_count: i32,
    index: Table,
}

impl Checkpoint {
    /// Takes a prefix as `Saver.save` returns it, one of its files, or a folder whose `checkpoint` file names the latest.
    pub(crate) fn open(path: &Path) -> Result<Self, Error> {
        let prefix = latest_in_folder(path).unwrap_or_else(|| prefix_of_file(path));
        let index_path = PathBuf::from(format!("{prefix}.index"));
        if !index_path.exists() {
            return Err(Error::unusable(
                path,
                "is no checkpoint: it has no .index file. Give the prefix that Saver.save returned, or its folder",
            ));
        }
        let bytes = content::read_whole(&index_path, index::MAX_BYTES as u64)?;
        let index = index::read(&bytes).map_err(|error| Error::damaged(&index_path, error))?;
        let header = index.get(HEADER_KEY).and_then(|header| BundleHeaderProto::decode(&header[..]).ok());
        let header = header.ok_or_else(|| Error::damaged(&index_path, IndexError::Malformed))?;
        if header.endianness != 0 {
            return Err(Error::unusable(&index_path, "is big-endian. Save it again on this kind of machine"));
        }
        Ok(Self { prefix, shard_count: header.num_shards, index })
    }

    /// None if the checkpoint has no such variable.
    pub(crate) fn tensor(&self, name: &str) -> Result<Option<Tensor>, TensorError> {
        let Some(entry) = self.entry(name.as_bytes()) else { return Ok(None) };
        let shape: Vec<usize> = entry.shape.iter().flat_map(|shape| &shape.dim).map(|dim| dim.size as usize).collect();
        let bytes = if entry.slices.is_empty() { self.read(&entry) } else { self.join_slices(name, &entry, &shape) }?;
        Tensor::decode(entry.dtype, shape, &bytes).map(Some)
    }

    fn entry(&self, key: &[u8]) -> Option<BundleEntryProto> {
        let encoded = self.index.get(key).filter(|_| key != HEADER_KEY)?;
        BundleEntryProto::decode(&encoded[..]).ok()
    }

    fn read(&self, entry: &BundleEntryProto) -> Result<Vec<u8>, TensorError> {
        let mut bytes = zeroed(entry.size as usize)?;
        let path = PathBuf::from(format!("{}.data-{:05}-of-{:05}", self.prefix, entry.shard_id, self.shard_count));
        let file = File::open(&path).map_err(Error::reading(&path))?;
        file.read_exact_at(&mut bytes, entry.offset as u64).map_err(Error::reading(&path))?;
        // A string tensor's checksum is not of these bytes: it takes the lengths in another form.
        if entry.dtype() != DataType::DtString && index::masked_crc(&bytes) != entry.crc32c {
            return Err(Error::damaged(&path, "a value's checksum is wrong").into());
        }
        Ok(bytes)
    }

    fn join_slices(&self, name: &str, entry: &BundleEntryProto, shape: &[usize]) -> Result<Vec<u8>, TensorError> {
        let width = tensor::width(entry.dtype()).ok_or(TensorError::PartsWithoutWidth)?;
        let mut whole = zeroed(shape.iter().fold(width, |bytes, &size| bytes.saturating_mul(size)))?;
        if shape.len() > MAX_RANK {
            return Err(TensorError::PartsDoNotFit);
        }
        let mut unfilled_bytes = whole.len();
        for slice in &entry.slices {
            let part_entry = self.entry(&slices::key(name, slice)).ok_or(TensorError::PartsDoNotFit)?;
            let part = self.read(&part_entry)?;
            unfilled_bytes = unfilled_bytes.checked_sub(part.len()).ok_or(TensorError::PartsDoNotFit)?;
            slices::copy_into(&mut whole, shape, width, slice, &part)?;
        }
        Ok(whole)
    }
}

fn zeroed(bytes: usize) -> Result<Vec<u8>, TensorError> {
    if bytes > MAX_TENSOR_BYTES { Err(TensorError::TooLarge) } else { Ok(vec![0; bytes]) }
}

fn latest_in_folder(folder: &Path) -> Option<String> {
    let state = content::read_whole(&folder.join("checkpoint"), index::MAX_BYTES as u64).ok()?;
    let state = String::from_utf8_lossy(&state);
    let latest = state.lines().find_map(|line| line.strip_prefix("model_checkpoint_path:"))?;
    // Only its name is taken, as the folder may have moved since.
    let name = Path::new(latest.trim().trim_matches('"')).file_name().unwrap_or_default();
    Some(folder.join(name).to_string_lossy().into())
}

/// A path that is none of a checkpoint's files is taken for the prefix itself.
fn prefix_of_file(path: &Path) -> String {
    let text = path.to_string_lossy();
    let of_data = text.rsplit_once(".data-").map(|(prefix, _)| prefix);
    let prefix = text.strip_suffix(".index").or(text.strip_suffix(".meta")).or(of_data);
    prefix.filter(|_| path.is_file()).unwrap_or(&text).into()
}
