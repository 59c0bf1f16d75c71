//! tfprof's options, and the checkpoint that one of them names.

use std::{fs, sync::LazyLock};

use fleetprof_analysis::Query;
use fleetprof_proto::{
    tensorflow::{BundleEntryProto, BundleHeaderProto, DataType, TensorSliceProto, tensor_slice_proto::Extent},
    wire::{Value, fields, put_bytes, put_varint},
};
use fleetprof_store::Profile;
use fleetprof_tfprof::node::shape_proto;
use prost::Message;

use super::{SEPARATOR, examples, parts};

static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
    fleetprof_tfprof::open(&examples::merged(&examples::tensorflow()[0]).path().join("out/profile.pb")).unwrap()
});

fn masked_crc(bytes: &[u8]) -> u32 {
    crc32c::crc32c(bytes).rotate_right(15).wrapping_add(0xa282_ead8)
}

/// A block of keys and values that share no prefixes.
fn block<'a>(entries: impl IntoIterator<Item = [&'a [u8]; 2]>) -> Vec<u8> {
    let mut block = Vec::new();
    for [key, value] in entries {
        [0, key.len(), value.len()].into_iter().for_each(|length| put_varint(&mut block, length as u64));
        block.extend([key, value].concat());
    }
    // No offsets for seeking, and no compression.
    [block, vec![0; 5]].concat()
}

/// An index file with right checksums around one block, which ends with the byte for its compression.
pub(crate) fn checkpoint_index(data: &[u8]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut append = |block: &[u8]| {
        let mut handle = Vec::new();
        [file.len(), block.len().saturating_sub(1)].into_iter().for_each(|it| put_varint(&mut handle, it as u64));
        file.extend([block, &masked_crc(block).to_le_bytes()].concat());
        handle
    };
    let handle = append(data);
    let mut footer = [vec![0, 0], append(&block([[&b"z"[..], &handle]]))].concat();
    footer.resize(40, 0);
    [file, footer, 0xdb47_7524_8b80_fb57u64.to_le_bytes().into()].concat()
}

/// The parts are the options (a tool, then `name=value` lines), and perhaps an index and its data.
/// The index is a message of keys and values in turn, or else the bytes of a block, or of the whole file.
pub(super) fn run(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let prefix = scratch.path().join("model");
    let parts = parts(input);
    let text = String::from_utf8_lossy(parts[0]);
    let mut lines = text.lines();
    let tool = lines.next().unwrap_or_default();
    let mut options: Vec<_> = lines.map(|line| line.split_once('=').unwrap_or((line, ""))).collect();
    if let [_, index, data, ..] = parts[..] {
        let cells = fields(index).map(|field| if let Ok((_, Value::Bytes(cell))) = field { Some(cell) } else { None });
        let file = match cells.collect::<Option<Vec<_>>>() {
            Some(cells) => checkpoint_index(&block(cells.as_chunks().0.iter().copied())),
            None if index.ends_with(&[0xdb]) => index.into(),
            None => checkpoint_index(index),
        };
        fs::write(prefix.with_extension("index"), file).unwrap();
        fs::write(prefix.with_extension("data-00000-of-00001"), data).unwrap();
    }
    // It comes last, so that no input reads a file outside the scratch folder. An answer's file is never written.
    options.push(("checkpoint_path", prefix.to_str().unwrap()));
    Query::parse(tool, options).is_ok_and(|query| query.answer(&PROFILE).is_ok())
}

pub(super) fn examples() -> Vec<Vec<u8>> {
    let data = [&[1, 1, 1, 1, 0, 0, 0, 0][..], b"abcd", &[0; 4]].concat();
    let entry = |dtype: DataType, shape: &[i64], size: usize| BundleEntryProto {
        dtype: dtype.into(),
        shape: Some(shape_proto(shape)),
        size: size as i64,
        crc32c: masked_crc(&data[..size]),
        ..Default::default()
    };
    let slices = vec![TensorSliceProto { extent: vec![Extent { start: 0, length: Some(2) }, Extent::default()] }];
    let entries: [(&[u8], Vec<u8>); 5] = [
        (b"", BundleHeaderProto { num_shards: 1, ..Default::default() }.encode_to_vec()),
        (b"\0a/w\0\x01\x01\x02\x80\x82\x80\x7f", entry(DataType::DtFloat, &[2, 2], 16).encode_to_vec()),
        (b"a/w", BundleEntryProto { slices, ..entry(DataType::DtFloat, &[4, 2], 0) }.encode_to_vec()),
        (b"a/mm", entry(DataType::DtString, &[4], 12).encode_to_vec()),
        (b"sum", entry(DataType::DtInt16, &[2, 4], 16).encode_to_vec()),
    ];
    let (cells, mut message) = (entries.iter().map(|(key, value)| [*key, value]), Vec::new());
    cells.clone().flatten().for_each(|cell| put_bytes(&mut message, 1, cell));
    let indexes = [message.clone(), message, block(cells.clone()), checkpoint_index(&block(cells))];
    let options = [
        "graph\nstep=1\noutput=timeline:outfile=t\nmax_depth=4\nmin_micros=1\nformat=text",
        "code\nselect=bytes\noutput=pprof\nshow_name_regexes=a.*,[b,]{1,2}\ntrim_name_regexes=x|y",
        "op\norder_by=micros\nselect=params,device,op_types,input_shapes\naccount_displayed_op_only=true\nformat=proto",
        "scope\nhost=host0\nmin_bytes=1\nstart_name_regexes=a\naccount_type_regexes=Mat.*\npool_runtime_nodes=1",
    ];
    let values = indexes.map(|index| [b"scope\nformat=text\nselect=tensor_value", &index[..], &data].join(SEPARATOR));
    options.map(Vec::from).into_iter().chain(values).collect()
}
