//! Files that were changed, with their checksums made right.

use std::{fs, iter::repeat_n, path::Path, sync::Arc};

use arrow_array::{ArrayRef, DictionaryArray, Int32Array, Int64Array, RecordBatch, StringArray};
use fleetprof_files::Result;
use parquet::{arrow::ArrowWriter, file::properties::WriterProperties};

use super::support::*;
use crate::{MANIFEST, Manifest, Profile};

const KERNELS: &str = "kernels/host=a/worker-00007-0000.parquet";
const BASE: i64 = (TABLE_KEY as i64) << 32;

fn forge(folder: &Path, path: &str, bytes: &[u8]) {
    let mut manifest = Manifest::read(folder).unwrap();
    let file = manifest.files.iter_mut().find(|file| file.path == path).unwrap();
    file.bytes = bytes.len() as u64;
    file.crc32 = crc32fast::hash(bytes);
    fs::write(folder.join(path), bytes).unwrap();
    fs::write(folder.join(MANIFEST), serde_json::to_vec(&manifest).unwrap()).unwrap();
}

fn read_all(folder: &Path) -> Result<()> {
    scanned(folder, None, Some(&[false, true, false]))?;
    Profile::open(folder)?.counters().map(drop)
}

fn parquet(columns: Vec<(&str, ArrayRef)>) -> Vec<u8> {
    let batch = RecordBatch::try_from_iter(columns).unwrap();
    let properties = WriterProperties::builder().set_dictionary_page_size_limit(usize::MAX).build();
    let mut writer = ArrowWriter::try_new(Vec::new(), batch.schema(), Some(properties)).unwrap();
    writer.write(&batch).unwrap();
    writer.into_inner().unwrap()
}

fn ints(values: impl IntoIterator<Item = i64>) -> ArrayRef {
    Arc::new(Int64Array::from_iter_values(values))
}

#[track_caller]
fn assert_refused(path: &str, bytes: &[u8], cause: &str) {
    let folder = stored(&[varied(repeat_n(1, 20))]);
    forge(folder.path(), path, bytes);
    let error = read_all(folder.path()).unwrap_err().to_string();
    assert!(error.contains(path) && error.contains(cause) && error.contains("Copy it again"), "{error}");
}

#[test]
fn tables_that_do_not_fit_are_refused() {
    let worker = || ints([TABLE_KEY.into()]);
    let foreign = "does not belong";
    assert_refused("steps.parquet", &parquet(vec![("worker", ints([8]))]), foreign);
    assert_refused("steps.parquet", &parquet(vec![("worker", worker()), ("step_id", ints([BASE + 2]))]), foreign);
    let lane = |column| parquet(vec![("worker", worker()), ("lane", ints([BASE + 1])), (column, ints([BASE + 99]))]);
    assert_refused("lanes.parquet", &lane("device"), foreign);
    assert_refused("lanes.parquet", &lane("placement"), foreign);
    let node = parquet(vec![("worker", worker()), ("node", ints([BASE])), ("definition", ints([99]))]);
    assert_refused("nodes.parquet", &node, foreign);
    assert_refused("steps.parquet", &parquet(vec![("worker", Arc::new(StringArray::from(vec!["7"])))]), "worker");
    assert_refused(KERNELS, &parquet(vec![("event", ints([BASE + 2, BASE + 1]))]), "not in the order");
    assert_refused(KERNELS, b"no table", "no Parquet footer");
}

#[test]
fn a_small_file_cannot_ask_for_much_memory() {
    assert_refused(KERNELS, &parquet(vec![("event", ints(repeat_n(BASE, 300_000)))]), "limit is 262144");

    let one_text = Arc::new(StringArray::from(vec!["x".repeat(1 << 20)]));
    let texts = DictionaryArray::new(Int32Array::from_value(0, 1000), one_text);
    assert_refused("frames.parquet", &parquet(vec![("file", Arc::new(texts))]), "limit is 512 MiB");

    // The first page gets a zstd header that has the size in its last four bytes.
    let mut steps = fs::read(stored(&[]).path().join("steps.parquet")).unwrap();
    let page = steps.windows(4).position(|bytes| bytes == [0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    steps[page + 4..][..5].copy_from_slice(&[0xa0, 0xff, 0xff, 0xff, 0x7f]);
    assert_refused("steps.parquet", &steps, "limit is 512 MiB");
}

#[test]
fn a_deep_schema_is_refused_before_it_can_overflow_the_stack() {
    // In Thrift: version 1, and a list of 2^17 required groups named "a", each with one child.
    let group = [0x35, 0, 0x18, 1, b'a', 0x15, 2, 0];
    let footer = [&[0x15, 2, 0x19, 0xfc, 0x80, 0x80, 8][..], &group.repeat(1 << 17), &[0]].concat();
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert_refused("steps.parquet", &file, "131072 columns");
}

#[test]
fn a_changed_byte_gives_an_answer_or_names_the_damage() {
    let folder = stored(&[varied((0..60).map(|place| place % 3))]);
    let mut refused = 0;
    for file in Manifest::read(folder.path()).unwrap().files {
        let sound = fs::read(folder.path().join(&file.path)).unwrap();
        for place in (0..sound.len()).step_by(23) {
            let mut bytes = sound.clone();
            bytes[place] ^= [0x01, 0x80, 0xff][place % 3];
            forge(folder.path(), &file.path, &bytes);
            if let Err(error) = read_all(folder.path()) {
                assert!(error.to_string().contains(" is damaged: "), "{error}");
                refused += 1;
            }
        }
        forge(folder.path(), &file.path, &sound);
    }
    assert!(refused > 100, "{refused}");
}
