//! Small good inputs, in which one worker is slow.

use std::{fs, path::PathBuf};

use fleetprof_collector::files::{self, Input, Options};
use fleetprof_common::Record;
use fleetprof_proto::{
    text,
    v1::{Delivery, WorkerRecord, delivery::Content},
    wire::{Value, fields, put_bytes, put_int, put_nested},
};
use fleetprof_store::PROFILE_PB;
use serde_json::json;
use tempfile::TempDir;

use super::{SEPARATOR, parts, profiles, sessions};

const BEGAN_US: i64 = 1_700_000_000_000_000;
const GRAPH: &str = "node { name: 'a/w' op: 'VariableV2' attr { key: 'shape' value { shape { dim { size: 4 } } } } }
    node { name: 'a/mm' op: 'MatMul' input: ['a/w:1'] attr { key: '_output_shapes' value { list { shape { } } } } }
    node < name: \"s\\165m\" op: 'CollectiveReduceV2' input: '^a/mm' attr { key: 'T' value { type: DT_FLOAT } } >";
const OP_LOG: &str = "log_entries { name: 'a/mm' float_ops: 9 types: 't' code_def { traces { file_id: 1 lineno: 7 } } }
    id_to_string { key: 1 value: 'model.py' } id_to_string { key: 0 value: 'build' }";

/// The step, its start and the end of this rank's work in it, in microseconds. Each step ends after 1,000.
fn steps(rank: i64) -> impl Iterator<Item = (i64, i64, i64)> {
    (0..4).map(move |step| (step, 1000 * step + 10, 1000 * step + if rank == 0 { 900 } else { 400 }))
}

pub(super) fn kineto() -> Vec<Vec<u8>> {
    let trace = |rank: i64, on_gpu: bool| {
        let events = steps(rank).flat_map(|(step, start, worked)| {
            let event = |cat: &str, name: &str, tid, ts: i64, end: i64, args| {
                json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": ts, "dur": end - ts, "args": args})
            };
            let call = json!({"Collective name": "allreduce", "Process Group Name": "0", "Process Group Ranks": "[0, 1, 2]",
                "Seq": step, "In msg nelems": 8, "dtype": "BFloat16"});
            let mut events = vec![
                event("user_annotation", &format!("ProfilerStep#{step}"), 1, start, start + 999, json!({})),
                event("user_annotation", "enumerate(DataLoader)", 1, start, start + 50, json!({})),
                event("cpu_op", "aten::mm", 1, start + 50, worked, json!({"Input Dims": [[2, 3], [3, 4]]})),
            ];
            if on_gpu {
                events.push(event("cuda_runtime", "launch", 1, start + 60, start + 70, json!({"correlation": step + 1})));
                events.push(event("kernel", "gemm", 7, start + 80, worked, json!({"correlation": step + 1})));
            }
            let (cat, name) = if on_gpu { ("kernel", "ncclKernel_AllReduce") } else { ("cpu_op", "gloo:all_reduce") };
            events.into_iter().chain([event(cat, name, 8, worked, start + 980, call)]).collect::<Vec<_>>()
        });
        let events: Vec<_> = events.collect();
        let devices = json!([{"id": 0, "name": "GPU", "totalGlobalMem": 1 << 30, "numSms": 8}]);
        json!({"distributedInfo": {"rank": rank}, "deviceProperties": devices, "baseTimeNanoseconds": BEGAN_US * 1000, "traceEvents": events})
            .to_string()
    };
    let job =
        |ranks, on_gpu| (0..ranks).map(|rank| trace(rank, on_gpu).into_bytes()).collect::<Vec<_>>().join(SEPARATOR);
    vec![job(2, false), job(3, true)]
}

pub(super) fn xspace() -> Vec<Vec<u8>> {
    let ints =
        |out: &mut Vec<u8>, values: &[(u32, i64)]| values.iter().for_each(|&(at, value)| put_int(out, at, value));
    let space = |rank: i64| {
        let (mut space, mut plane) = (Vec::new(), Vec::new());
        put_bytes(&mut plane, 2, b"/host:CPU");
        put_nested(&mut plane, 3, |line| {
            ints(line, &[(1, 1), (3, BEGAN_US * 1000)]);
            for (step, start, worked) in steps(rank) {
                for (id, from, to, stat) in
                    [(1, start, start + 999, 4), (2, start, worked, 5), (3, worked, start + 980, 6)]
                {
                    put_nested(line, 4, |event| {
                        ints(event, &[(1, id), (2, from * 1_000_000), (3, (to - from) * 1_000_000)]);
                        put_nested(event, 4, |out| ints(out, &[(1, stat), (4, step + 1)]));
                        if id > 1 {
                            put_nested(event, 4, |out| ints(out, &[(1, 7), (7, id)]));
                        }
                    });
                }
            }
        });
        for (name, id) in
            ["train", "dot.1", "all-reduce.2", "step_num", "flops", "run_id", "hlo_op"].into_iter().zip(1..)
        {
            for table in [4, 5] {
                put_nested(&mut plane, table, |entry| {
                    put_int(entry, 1, id);
                    put_nested(entry, 2, |metadata| put_bytes(metadata, 2, name.as_bytes()));
                });
            }
        }
        put_bytes(&mut space, 1, &plane);
        space
    };
    vec![[space(0), space(1)].join(SEPARATOR)]
}

fn run_metadata(rank: i64, (_, start, worked): (i64, i64, i64)) -> String {
    let record = |name: &str, from: i64, to: i64| {
        format!(
            "node_stats {{ node_name: '{name}' all_start_micros: {} op_end_rel_micros: {} timeline_label: '[64B] from /job:ps/task:0'
             memory {{ allocator_name: 'GPU_0' total_bytes: 8 peak_bytes: 8 allocation_records {{ alloc_micros: 5 alloc_bytes: 8 }} }}
             output {{ slot: 1 tensor_description {{ allocation_description {{ requested_bytes: 8 }} }} }} }}",
            BEGAN_US + from,
            to - from
        )
    };
    let own = [
        record("RecvTensor", start, start + 30),
        record("a/mm", start + 30, worked),
        record("sum", worked, start + 980),
    ];
    format!(
        "step_stats {{ dev_stats {{ device: '/job:worker/replica:0/task:{rank}/device:CPU:0' {} }}
         dev_stats {{ device: '/job:ps/replica:0/task:0/device:CPU:0' {} }} }}",
        own.concat(),
        record("a/w", start, start + 9)
    )
}

pub(super) fn tensorflow() -> Vec<Vec<u8>> {
    let runs = steps(0).zip(steps(1)).flat_map(|(slow, fast)| [run_metadata(0, slow), run_metadata(1, fast)]);
    let messages = [("GraphDef", GRAPH.into()), ("tfprof.OpLogProto", OP_LOG.into())];
    let messages: Vec<(&str, String)> = messages.into_iter().chain(runs.map(|run| ("RunMetadata", run))).collect();
    let wire = messages.iter().map(|(name, it)| text::to_wire(&format!("tensorflow.{name}"), it.as_bytes()).unwrap());
    let texts = messages[..4].iter().map(|(_, text)| text.as_bytes());
    vec![wire.collect::<Vec<_>>().join(SEPARATOR), texts.collect::<Vec<_>>().join(SEPARATOR)]
}

/// A scratch folder with the traces under `in`, and their session under `out`.
pub(super) fn merged(traces: &[u8]) -> TempDir {
    let scratch = tempfile::tempdir().unwrap();
    profiles::write_traces(traces, &scratch.path().join("in"));
    profiles::merge_files(&scratch.path().join("in"), &scratch.path().join("out"));
    scratch
}

fn jobs() -> [TempDir; 3] {
    [merged(&tensorflow()[0]), merged(&kineto()[0]), merged(&kineto()[1])]
}

/// A committed session of stored format 1. The fuzzer's manifest and the tests' are both one folder below the root.
fn fixture(name: &str) -> PathBuf {
    [env!("CARGO_MANIFEST_DIR"), "../integration-tests/fixtures", name].iter().collect()
}

/// Ours, the same without the field that tells it from tfprof's, and one of format 1.
pub(super) fn profile() -> Vec<Vec<u8>> {
    let ours = jobs().map(|job| fs::read(job.path().join("out").join(PROFILE_PB)).unwrap());
    let mut foreign = Vec::new();
    for field in fields(&ours[0]).flatten() {
        if let (number @ ..1000, Value::Bytes(bytes)) = field {
            put_bytes(&mut foreign, number, bytes);
        }
    }
    let of_format_1 = fs::read(fixture("straggler").join(PROFILE_PB)).unwrap();
    ours.into_iter().chain([foreign, of_format_1]).collect()
}

pub(super) fn records() -> Vec<Vec<u8>> {
    let records_of = |job: TempDir| {
        let scratch = &job.path().join("unpacked");
        let options = Options { ranks_per_host: None, copies_xspaces: true, scratch, is_own_profile: &|_| false };
        let found = files::collect(&[Input::at(job.path().join("in"))], &options).unwrap();
        let feeds = found.traces.into_iter().map(|trace| trace.feed).chain(found.graph_mode);
        let mut workers = [Vec::new(), Vec::new()];
        for (feed, records) in feeds.zip(&mut workers) {
            (feed.read)(&mut |record| records.push(zstd::decode_all(&record.encode()[..]).unwrap()));
        }
        workers[0].iter().zip(&workers[1]).flat_map(|(a, b)| [&a[..], b]).collect::<Vec<_>>().join(SEPARATOR)
    };
    jobs().map(records_of).into()
}

/// Together they have rows in the events and in each side table.
pub(super) fn session() -> Vec<Vec<u8>> {
    jobs().map(|job| sessions::pack(&job.path().join("out"))).into()
}

/// Sessions from GPUs, from CPUs and from TensorFlow's graph mode.
pub(super) fn format_1() -> Vec<Vec<u8>> {
    ["format-1-gpu", "straggler", "format-1"].map(|name| sessions::pack(&fixture(name))).into()
}

/// Protobuf as text and as bytes, the frames of a hook, and those of a journal.
pub(super) fn framing() -> Vec<Vec<u8>> {
    let frame = |header: serde_json::Value, payload: &[u8]| {
        let header = header.to_string();
        let lengths = [header.len(), payload.len()].map(|length| (length as u32).to_le_bytes());
        [lengths.as_flattened(), header.as_bytes(), payload].concat()
    };
    let (tensorflow, kineto) = (tensorflow(), kineto());
    let marker = json!({"number": 1, "from_job": true, "start_ns": BEGAN_US * 1000, "end_ns": BEGAN_US * 1001});
    let frames = [
        frame(json!({"type": "hello", "pid": 1, "task": "worker-1", "cluster": {"chief-0": "a:1"}}), b""),
        frame(json!({"type": "beat"}), br#"{"steps": [[1, 2, 3, 4, null, 5]], "step": 2, "stack": ["f"]}"#),
        frame(json!({"type": "kineto", "session": "s", "steps": [marker]}), parts(&kineto[0])[0]),
    ];
    let messages = tensorflow.iter().flat_map(|job| parts(job).into_iter().take(3)).map(Vec::from);
    let record = WorkerRecord { worker: "w".into(), record: Record::default().encode(), ..Default::default() };
    let delivery = Delivery { session: "s".into(), content: Some(Content::Record(record)), ..Default::default() };
    let mut journal = Vec::new();
    super::frame::put_delivery(&mut journal, "host", &delivery);
    let body = journal[8..].to_vec();
    super::frame::put_note(&mut journal, b"{}");
    messages.chain([frames.concat(), journal, body]).chain(frames).collect()
}
