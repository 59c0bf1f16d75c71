//! Input past a limit is refused quickly and in little memory, with the file, the limit and the fix.

use std::{fs, io::Write, os::unix::net::UnixStream, process::Command};

use fleetprof_proto::{
    tensorflow::{
        GraphDef,
        tfprof::{ProfileNode, ProfileProto, Tuple},
    },
    wire::{put_bytes, put_header, put_int, put_nested},
};
use prost::Message;

use crate::{
    support::{Cluster, Ran, ask, assert_holds, wait_until},
    traces::*,
};

const MIB: usize = 1 << 20;
const EVENT: &str = r#"{"ph":"X","name":"kept","ts":1,"dur":1}"#;

/// The kernel ends it past 1 GiB of data, or past a second of processor time, which a busy machine does not stretch.
/// An unoptimized build gets five.
fn capped(scratch: &Scratch, args: &[&str]) -> Ran {
    let seconds = if cfg!(debug_assertions) { 5 } else { 1 };
    let script = format!("ulimit -d {} && ulimit -t {seconds} && exec \"$@\"", 1 << 20);
    let mut command = Command::new("sh");
    command.args(["-c", &script, "sh", env!("CARGO_BIN_EXE_fleetprof")]).args(args);
    // Each thread's stack counts as data.
    Ran::of(command.env("RAYON_NUM_THREADS", "4").current_dir(scratch.path("")))
}

/// Merges the file beside a good host, which must come through whole.
#[track_caller]
fn merging(file: &str, bytes: impl AsRef<[u8]>, code: i32, words: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    save_host(&scratch.path("in/a"), [1], 100);
    write(&scratch.path(&format!("in/b/{file}")), bytes);
    capped(&scratch, &["merge", "in", "--out", "out"]).exits(code).says(&[file]).says(words);
    assert_eq!(scratch.micros(&["--host", "a"]), 111);
    scratch
}

fn field(number: u32, bytes: &[u8]) -> Vec<u8> {
    let mut out = Vec::new();
    put_bytes(&mut out, number, bytes);
    out
}

/// `head`, then 8 GiB of spaces, as gzip and as zstd.
fn bombs(head: &[u8]) -> [Vec<u8>; 2] {
    let gzip = |bytes: &[u8]| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
        encoder.write_all(bytes).unwrap();
        encoder.finish().unwrap()
    };
    let zstd: fn(&[u8]) -> Vec<u8> = |bytes| zstd::bulk::compress(bytes, 1).unwrap();
    [gzip, zstd].map(|pack| [pack(head), pack(&vec![b' '; MIB]).repeat(8 << 10)].concat())
}

#[test]
fn bombs_stop_early() {
    let words = ["250 times its size", "decompress it first"];
    let heads = [
        ("t.json", format!("[{EVENT},").into_bytes()),
        ("t.xplane.pb", field(1, &field(2, b"/host:CPU"))),
        ("run_meta_1.pb", step(1, 5).encode_to_vec()),
        ("graph.pbtxt", b"node { name: 'a' op: 'Add' }".into()),
    ];
    for (file, head) in heads {
        bombs(&head).into_iter().for_each(|bomb| drop(merging(file, bomb, 3, &words)));
    }
    let scratch = Scratch::new();
    write(&scratch.path("profile.pb"), &bombs(&field(1, &field(2, &field(1, b"a"))))[1]);
    capped(&scratch, &["scope", "profile.pb"]).exits(1).says(&["profile.pb"]).says(&words);
}

#[test]
fn deep_nesting_is_refused() {
    let deep = format!(r#"[{EVENT},{{"ph":"X","args":{{"a":{}}}}},{EVENT}]"#, "[".repeat(MIB));
    let scratch = merging("t.json", deep, 3, &["deeper than the limit of 128", "export it again"]);
    assert_eq!(crate::kineto::op(&scratch, "kept")[0], 2);
    merging("graph.pbtxt", "node {".repeat(MIB), 3, &["more than 100 deep", "make it again"]);

    // A tuple of a tuple of ..., as the shape of an instruction of an XLA program.
    let (mut headers, mut length) = (Vec::new(), 0);
    for number in std::iter::repeat_n(4, 100_000).chain([3, 2, 3, 1]) {
        let mut header = Vec::new();
        put_header(&mut header, number, length);
        length += header.len();
        headers.push(header);
    }
    headers.reverse();
    let stat = [&[8, 1][..], &field(6, &headers.concat())].concat();
    let name = [&[8, 1][..], &field(2, &field(2, b"Hlo Proto"))].concat();
    let plane = [field(2, b"/host:metadata"), field(5, &name), field(6, &stat)].concat();
    merging("t.xplane.pb", field(1, &plane), 3, &["deeper than the limit of 100", "capture it again"]);

    let scratch = Scratch::new();
    write(&scratch.path("s/manifest.json"), "[".repeat(MIB));
    // With no other sign of a session, the folder would be searched for traces.
    write(&scratch.path("s/nodes.parquet"), "");
    capped(&scratch, &["hosts", "s"]).exits(1).says(&["manifest.json", "recursion limit", "Copy it again"]);
}

#[test]
fn long_names_and_values_are_refused() {
    let (name, words) = ("n".repeat(MIB + 1), ["longer than the limit of 1 MiB", "Shorten it"]);
    merging("t.json", format!("[{EVENT},{}]", EVENT.replace("kept", &name)), 3, &words);
    let metadata = field(4, &field(2, &field(2, name.as_bytes())));
    merging("t.xplane.pb", field(1, &[field(2, b"/host:CPU"), metadata].concat()), 3, &words);
    merging("run_meta_1.pb", runs(1, &[(CPU, &name, 1)]).encode_to_vec(), 3, &words);
    merging("graph.pb", GraphDef { node: vec![node("a", "Add", &[&name])] }.encode_to_vec(), 3, &words);
    let mut log = op_log();
    log.id_to_string.insert(9, name.clone());
    merging("op_log.pb", log.encode_to_vec(), 3, &words);
    let endless = format!(r#"[{EVENT},{{"name":"{}"#, name.repeat(65));
    merging("t.json", endless, 3, &["longer than the limit of 64 MiB", "export it again"]);
}

#[test]
fn bad_events_that_overlap_are_not_read_again_and_again() {
    let unclosed = r#"{"a":[[},"#.repeat(60);
    let trace = format!(r#"[{EVENT},{unclosed}{{"a":"{}"#, "x".repeat(5 * MIB));
    merging("t.json", trace, 3, &["overlap by more than the limit of 256 MiB", "export it again"]);
}

#[test]
fn declared_lengths_are_not_believed() {
    let mut run = step(1, 5).encode_to_vec();
    put_header(&mut run, 1, 1 << 60);
    merging("run_meta_1.pb", run, 3, &["cut short", "Copy it again"]);

    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let grow = |path: &str| fs::File::options().write(true).open(scratch.path(path)).unwrap().set_len(3 << 30).unwrap();
    grow("in/b/run_meta_1.pb");
    capped(&scratch, &["merge", "in", "--out", "again"]).exits(3).says(&["run_meta_1.pb", "2 GiB", "fewer steps"]);
    grow("out/nodes.parquet");
    capped(&scratch, &["op", "out"]).exits(1).says(&["nodes.parquet", "was written with", "Copy it again"]);
    grow("out/manifest.json");
    capped(&scratch, &["op", "out"]).exits(1).says(&["manifest.json", "limit is 256 MiB", "Copy it again"]);
}

#[test]
fn a_page_that_declares_too_much_is_refused() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let [table, manifest] = ["out/steps.parquet", "out/manifest.json"].map(|path| scratch.path(path));
    let mut bytes = fs::read(&table).unwrap();
    let before = crc32fast::hash(&bytes).to_string();
    // The first page gets a zstd header that has the size in its last four bytes.
    let page = bytes.windows(4).position(|magic| magic == [0x28, 0xb5, 0x2f, 0xfd]).unwrap();
    bytes[page + 4..][..5].copy_from_slice(&[0xa0, 0xff, 0xff, 0xff, 0x7f]);
    write(&manifest, fs::read_to_string(&manifest).unwrap().replace(&before, &crc32fast::hash(&bytes).to_string()));
    write(&table, bytes);
    capped(&scratch, &["op", "out"]).exits(1).says(&["steps.parquet", "limit is 512 MiB", "Copy it again"]);
}

#[test]
fn a_small_profile_cannot_ask_for_much_memory() {
    let scratch = Scratch::new();
    let output_shapes = [(65_535, Tuple::default())].into();
    let node = ProfileNode { name: "a".into(), op: "Add".into(), output_shapes, ..ProfileNode::default() };
    let nodes = (0..10_000).map(|id| (id, node.clone())).collect();
    save(&scratch.path("slots.pb"), &ProfileProto { nodes, ..ProfileProto::default() });
    capped(&scratch, &["op", "slots.pb"]).exits(1).says(&["slots.pb", "limit of 262144", "make it again"]);

    let mut hosts = Vec::new();
    for id in 1..=10_000 {
        let execs = field(12, &field(2, &field(6, format!("/host:h{id}/cpu:0").as_bytes())));
        put_nested(&mut hosts, 1, |entry| {
            put_int(entry, 1, id);
            put_bytes(entry, 2, &[field(1, b"a"), execs].concat());
        });
    }
    write(&scratch.path("hosts.pb"), hosts);
    capped(&scratch, &["op", "hosts.pb"]).exits(1).says(&["hosts.pb", "limit is 16777216", "make it again"]);
}

#[test]
fn a_checkpoint_index_cannot_ask_for_much_memory() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    // Snappy that declares 4 GiB, and keys that each share a mebibyte with the one before.
    let snappy = vec![0xff, 0xff, 0xff, 0xff, 0x0f, 1];
    let mebibyte = [0x80, 0x80, 0x40];
    let keys = [&[0][..], &mebibyte, &[0], &vec![b'k'; MIB], &[&mebibyte[..], &[0, 0]].concat().repeat(9000), &[0; 5]];
    for block in [snappy, keys.concat()] {
        write(&scratch.path("model.index"), crate::parsers::targets::options::checkpoint_index(&block));
        let ran = capped(&scratch, &["scope", "out", "-select", "tensor_value", "--checkpoint_path", "model"]);
        ran.exits(1).says(&["model.index", "limit of 128 MiB", "Copy it again"]);
    }
}

#[test]
fn times_past_the_limits_are_told_and_spoil_no_sum() {
    let scratch = Scratch::new();
    write(&scratch.path("in/t.json"), format!("[{EVENT},{}]", EVENT.replace(r#""ts":1"#, r#""ts":9000000000000000"#)));
    scratch.merge().exits(0).says(&["1 event began outside the limits of 1970 to 2116", "Check the host's clock"]);
    assert_eq!(crate::kineto::op(&scratch, "kept"), [2, 2000, 2000]);
}

#[test]
fn a_hook_that_declares_too_much_is_cut_off() {
    let cluster = Cluster::start();
    let _agent = cluster.join("a", &mut cluster.agent_command("a", &cluster.address));
    let mut hook = UnixStream::connect(cluster.path("a.state/hook.sock")).unwrap();
    let hello = br#"{"type": "hello", "pid": 1}"#;
    hook.write_all(&[&(hello.len() as u32).to_le_bytes()[..], &[0; 4], hello].concat()).unwrap();
    wait_until("the worker is attached", || cluster.host_status("a")["workers"].get(0).is_some());
    cluster.run(&["capture", "--steps", "1", "--detach", "--session-id", "s"]).exits(0);
    std::io::Read::read_exact(&mut hook, &mut [0; 8]).unwrap();
    hook.write_all(&[2, 0, 0, 0, 0xff, 0xff, 0xff, 0xff]).unwrap();
    wait_until("the session is stored", || cluster.session("s").join("manifest.json").exists());
    let hosts = ask("hosts", &cluster.session("s"), &[]).to_string();
    assert_holds(&hosts, &["pid1", "4294967295", "1 GiB", "capture fewer steps"]);
}
