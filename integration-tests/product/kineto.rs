//! PyTorch's traces: odd and damaged ones, steps, nesting and timelines.

use std::{collections::BTreeSet, fs, io::Write};

use serde_json::{Value, json};

use crate::{
    support::{assert_holds, named},
    traces::*,
};

fn span(cat: &str, name: &str, ts: f64, dur: f64) -> Value {
    json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": 7, "ts": ts, "dur": dur})
}

fn with(mut event: Value, args: Value) -> Value {
    event["args"] = args;
    event
}

fn trace(events: &[Value]) -> String {
    json!({"traceEvents": events}).to_string()
}

fn merged(bytes: impl AsRef<[u8]>, code: i32, words: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    write(&scratch.path("in/t.json"), bytes);
    scratch.merge().exits(code).says(words);
    scratch
}

/// An op's count, total and self time.
pub(crate) fn op(scratch: &Scratch, name: &str) -> [i64; 3] {
    let ops = scratch.ask("top", &["--limit", "0"])["ops"].clone();
    let found =
        ops.as_array().unwrap().iter().find(|op| op["name"] == name).unwrap_or_else(|| panic!("no {name} in {ops}"));
    ["count", "total_ns", "self_ns"].map(|key| found[key].as_i64().unwrap())
}

pub(crate) fn exported(scratch: &Scratch, args: &[&str], phase: &str) -> Vec<Value> {
    scratch.run(&[&["export", "out", "--to", "chrome", "--out", "t.json"], args].concat()).exits(0);
    let timeline: Value = serde_json::from_slice(&fs::read(scratch.path("t.json")).unwrap()).unwrap();
    timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase).cloned().collect()
}

fn three() -> String {
    trace(&[span("cpu_op", "a", 10.0, 1.0), span("cpu_op", "NAME", 20.0, 2.0), span("cpu_op", "c", 30.0, 3.0)])
}

#[test]
fn a_control_byte_in_a_name_is_kept_and_exported_as_strict_json() {
    let scratch = merged(three().replace("NAME", "b\x01"), 0, &["control bytes"]);
    assert_eq!(
        exported(&scratch, &[], "X").iter().map(|event| &event["name"]).collect::<Vec<_>>(),
        ["a", "b\x01", "c"]
    );
    assert!(!scratch.run(&["top", "out"]).text().contains('\x01'));
}

#[test]
fn an_unescaped_name_loses_only_its_event_and_gives_its_offset() {
    let text = three().replace("NAME", r#"{"device": "cpu"}(12): run"#);
    let scratch = merged(&text, 3, &["1 event", &format!("at byte {}", text.find("},{").unwrap() + 2)]);
    assert_eq!([op(&scratch, "a")[1], op(&scratch, "c")[1]], [1000, 3000]);
    assert_eq!(scratch.ask("hosts", &[])["hosts"][0]["workers"][0]["dropped"], 1);
}

#[test]
fn a_cut_trace_keeps_its_whole_events_and_an_empty_one_is_an_error() {
    let text = three();
    assert_eq!(
        op(&merged(&text[..text.len() - 20], 3, &["cut short", "Copy or export it again"]), "NAME"),
        [1, 2000, 2000]
    );
    let scratch = Scratch::new();
    write(&scratch.path("in/host.xplane.pb"), "");
    scratch.merge().exits(1).says(&["host.xplane.pb is empty"]);
}

#[test]
fn every_way_of_saving_gives_the_same_ops() {
    let text = three();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(text.as_bytes()).unwrap();
    let pretty =
        serde_json::to_string_pretty(&serde_json::from_str::<Value>(&text).unwrap()).unwrap().replace('\n', "\r\n");
    for bytes in [
        gzip.finish().unwrap(),
        zstd::encode_all(text.as_bytes(), 1).unwrap(),
        format!("\u{feff}{pretty}").into(),
        [0xfeff].into_iter().chain(text.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        text[text.find('[').unwrap()..text.len() - 1].into(),
        text.replace("\"dur\":3.0", "\"dur\":\"3e0\"").replace("\"tid\":7", "\"tid\":\"main\"").into(),
    ] {
        assert_eq!(op(&merged(bytes, 0, &[]), "c"), [1, 3000, 3000]);
    }
}

#[test]
fn a_kernel_at_time_zero_is_counted_and_left_off_the_timeline() {
    let scratch = merged(
        trace(&[span("kernel", "k", 0.0, 4.0), span("kernel", "k", 1.7e15, 5.0)]),
        0,
        &["1 event had no start time"],
    );
    assert_eq!(op(&scratch, "k"), [2, 9000, 9000]);
    assert_eq!(exported(&scratch, &[], "X").len(), 1);
}

#[test]
fn overlapping_kernels_get_a_lane_each_and_an_annotation_adds_no_time() {
    let scratch = merged(
        trace(&[
            span("kernel", "k", 100.0, 5.0),
            span("kernel", "k", 103.0, 4.0),
            span("gpu_user_annotation", "all", 100.0, 7.0),
        ]),
        0,
        &[],
    );
    let lanes: BTreeSet<i64> =
        exported(&scratch, &[], "X").iter().map(|event| event["tid"].as_i64().unwrap()).collect();
    assert_eq!(
        (lanes.len(), op(&scratch, "k")[2], scratch.ask("top", &[])["ops"].as_array().unwrap().len()),
        (3, 9000, 1)
    );
}

#[test]
fn nanoseconds_survive_at_any_magnitude_and_add_up_in_the_views() {
    for origin in [100u64, 1_700_000_000_000_100] {
        let events = (0..10).map(|run| format!(r#"{{"ph":"X","name":"tiny","ts":{}.7,"dur":0.2}}"#, origin + run));
        let marker = format!(r#"{{"ph":"X","name":"ProfilerStep#3","ts":{origin},"dur":10}}"#);
        let scratch = merged(format!("[{marker},{}]", events.collect::<Vec<_>>().join(",")), 0, &[]);
        assert_eq!([op(&scratch, "tiny"), op(&scratch, "ProfilerStep*")], [[10, 2000, 2000], [1, 10_000, 8000]]);
        assert_eq!(exported(&scratch, &[], "X")[1]["dur"], 0.2);
        assert_eq!(named(&scratch.ask("scope", &[]), "tiny")["exec_micros"], 2);
        assert_eq!(crate::support::ask("scope", &scratch.path("out/profile.pb"), &[])["total_exec_micros"], 10);
    }
}

#[test]
fn without_markers_steps_are_inferred_and_said_to_be() {
    let pattern = |more: &str| -> Vec<Value> {
        let step = |at: f64| {
            [
                span("cpu_op", "load", at, 5.0),
                span("cpu_op", "mm", at + 10.0, 9.0),
                span("cpu_op", "mm", at + 20.0, 1.0),
                span("user_annotation", more, at + 30.0, 9.0),
            ]
        };
        (1..=5).flat_map(|repeat| step(100.0 * f64::from(repeat))).collect()
    };
    for (last, steps, how) in
        [("update", 5, "each start of update"), ("Optimizer.step#SGD.step", 4, "each end of Optimizer.step")]
    {
        let scratch = merged(trace(&pattern(last)), 0, &["inferred", how]);
        assert_eq!(scratch.ask("hosts", &[])["hosts"][0]["workers"][0]["steps"].as_array().unwrap().len(), steps);
        assert_eq!((op(&scratch, "mm")[0], scratch.micros(&["-step", "1"])), (10, 24));
    }
}

#[test]
fn lost_kernels_make_the_host_partial_and_are_counted() {
    let mut events = Vec::new();
    for step in 1..=4 {
        let at = 1e5 * f64::from(step);
        let linked = |event| with(event, json!({"correlation": step}));
        events.push(span("user_annotation", &format!("ProfilerStep#{step}"), at, 1e5));
        events.push(linked(span("cuda_runtime", "cudaLaunchKernel", at + 10.0, 5.0)));
        events.extend((step <= 2).then(|| linked(span("kernel", "k", at + 20.0, 900.0))));
    }
    let scratch = merged(trace(&events), 3, &["2 launches are missing", "steps 3", "trace fewer steps"]);
    assert_eq!(scratch.ask("hosts", &[])["hosts"][0]["workers"][0]["dropped"], 2);
}

#[test]
fn shapes_memory_and_stacks_reach_tfprofs_views() {
    let memory = |ts: f64, bytes: i64| json!({"ph": "i", "name": "[memory]", "pid": 0, "tid": 7, "ts": ts, "args": {"Bytes": bytes}});
    let product = with(span("cpu_op", "aten::addmm", 20.0, 10.0), json!({"Input Dims": [[4], [2, 3], [3, 4], [], []]}));
    let scratch = merged(
        trace(&[
            span("python_function", "net/model.py(12): forward", 10.0, 30.0),
            product,
            memory(21.0, 96),
            memory(22.0, -64),
        ]),
        0,
        &[],
    );
    let row = named(&scratch.ask("code", &[]), "model.py:12:forward").clone();
    assert_eq!(
        ["exec_micros", "float_ops", "requested_bytes", "residual_bytes"].map(|key| &row[key]),
        [10, 48, 96, 32]
    );
}

#[test]
fn ranks_with_equal_pids_and_ids_share_one_timeline_and_no_arrow() {
    let scratch = Scratch::new();
    for rank in 0..8 {
        // Each has another base, and its kernel runs during the step after its launch.
        let at = |ts: f64| ts + 1000.0 * f64::from(8 - rank);
        let link = |event| with(event, json!({"correlation": 5}));
        let marker = |number: i32| {
            span("user_annotation", &format!("ProfilerStep#{number}"), at(100.0 * f64::from(number)), 100.0)
        };
        let events = [
            marker(1),
            marker(2),
            link(span("cuda_runtime", "launch", at(190.0), 1.0)),
            link(span("kernel", "k", at(210.0), 2.0)),
        ];
        let base = 1_700_000_000_000_000_000i64 + 1_000_000 * i64::from(rank);
        write(
            &scratch.path(&format!("in/{rank}.json")),
            json!({"traceEvents": events, "distributedInfo": {"rank": rank}, "baseTimeNanoseconds": base}).to_string(),
        );
    }
    scratch.run(&["merge", "in", "--out", "out", "--ranks-per-host", "4"]).exits(0);
    let kernels: Vec<Value> =
        exported(&scratch, &["--step", "1"], "X").into_iter().filter(|event| event["name"] == "k").collect();
    assert!(kernels.len() == 8 && kernels.iter().all(|kernel| kernel["ts"] == kernels[0]["ts"]));
    let ends = |phase| {
        exported(&scratch, &[], phase)
            .iter()
            .map(|end| (end["id"].to_string(), end["pid"].to_string()))
            .collect::<std::collections::BTreeMap<_, _>>()
    };
    assert!(ends("s") == ends("f") && ends("s").values().collect::<BTreeSet<_>>().len() == 8);
    assert_eq!(exported(&scratch, &["--host", "host1", "--step", "2"], "X").len(), 4);
    let k = scratch.ask("top", &[])["ops"].as_array().unwrap().iter().find(|op| op["on"] == "device").unwrap().clone();
    assert_eq!([&k["spread_ns"], &named(&k, "host0")["share"]], [&json!(0), &json!(0.5)]);
    assert_holds(&scratch.run(&["top", "out/profile.pb"]).exits(1).stderr, &["session folder"]);
}

#[test]
fn the_last_of_a_million_and_one_events_is_exported() {
    let mut text = String::from("[");
    text.extend((0..1_000_000).map(|index| format!(r#"{{"ph":"X","name":"op","ts":{},"dur":1}},"#, 10 + 2 * index)));
    let scratch = merged(text + r#"{"ph":"X","name":"ProfilerStep#1","ts":1,"dur":3000000}]"#, 0, &[]);
    scratch.run(&["export", "out", "--to", "perfetto", "--out", "t"]).exits(0);
    let bytes = fs::read(scratch.path("t")).unwrap();
    assert_eq!(fleetprof_proto::wire::fields(&bytes).map(Result::unwrap).count(), 2 + 2 * 1_000_001);
    assert!(bytes[..200].windows(13).any(|window| window == b"ProfilerStep*"));
}

#[test]
fn a_rank_keeps_its_value_in_any_spelling_and_a_host_name_that_is_no_name_is_absent() {
    let events = json!([span("cpu_op", "mm", 1.0, 1.0)]);
    for (rank, world_size, host_name) in [
        ("3.0", "4.0", "null"),
        (r#""3""#, r#""4""#, r#""""#),
        ("3e0", r#"" 4.00""#, r#"" ""#),
        ("3", "4", "7"),
        ("3", "4", "[]"),
    ] {
        let info = format!(r#"{{"rank": {rank}, "world_size": {world_size}}}"#);
        let text = format!(r#"{{"host_name": {host_name}, "distributedInfo": {info}, "traceEvents": {events}}}"#);
        let scratch = merged(text, 0, &[]);
        assert_eq!(named(&scratch.ask("hosts", &[]), "rank3")["workers"][0]["rank"], 3);
        assert_holds(&scratch.ask("steps", &[])["caveats"].to_string(), &["1 of the job's 4 ranks"]);
    }
    for rank in [json!(null), json!(-1), json!(0.5)] {
        let trace = json!({"host_name": "null", "distributedInfo": {"rank": rank}, "traceEvents": events});
        let hosts = merged(trace.to_string(), 0, &[]).ask("hosts", &[]);
        assert_eq!(named(&hosts, "null")["workers"][0]["rank"], Value::Null);
    }
}
