//! Sessions that earlier releases stored must open whole. Never write a fixture again: add one for a new version.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use fleetprof_common::{Group, Kind, Span, WorkerId};
use fleetprof_store::Profile;
use serde_json::json;

use crate::{
    support::{run, text},
    traces::*,
};

pub(crate) fn fixture(name: &str) -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/fixtures")).join(name)
}

/// Keys may be added to an answer, and caveats reworded.
pub(crate) fn assert_keeps(now: &serde_json::Value, then: &serde_json::Value, path: &str) {
    match (now, then) {
        (_, serde_json::Value::Object(fields)) => {
            fields.iter().for_each(|(key, then)| assert_keeps(&now[key], then, &format!("{path}.{key}")))
        }
        (serde_json::Value::Array(now), serde_json::Value::Array(then)) if !path.ends_with(".caveats") => {
            assert_eq!(now.len(), then.len(), "{path}");
            now.iter().zip(then).for_each(|(now, then)| assert_keeps(now, then, path));
        }
        _ => assert!(now == then || (path.ends_with(".caveats") && now.is_array()), "{path}: {now} was {then}"),
    }
}

fn pinned_answers(name: &str) -> serde_json::Map<String, serde_json::Value> {
    serde_json::from_slice(&fs::read(fixture(&format!("{name}.answers.json"))).unwrap()).unwrap()
}

fn answer(query: &str, profile: &Path) -> serde_json::Value {
    let args: Vec<&str> = query.split(' ').chain([text(profile), "--format", "json"]).collect();
    run(&args).exits(0).json()
}

fn worker_of_rank(profile: &Profile, rank: i64) -> WorkerId {
    profile.worker_ids().find(|&worker| profile.info(worker).rank == Some(rank)).unwrap()
}

fn spans_of(profile: &Profile, worker: WorkerId) -> Vec<Span> {
    let mut all = Vec::new();
    profile.scan(worker, None, None, |spans| all.extend(&spans.rows)).unwrap();
    all
}

/// Each collective call of a worker as one line, with the number of such calls.
fn calls_of(profile: &Profile, id: WorkerId) -> Vec<(String, usize)> {
    let worker = &profile.workers[id];
    let mut calls = BTreeMap::new();
    for span in spans_of(profile, id).iter().filter(|span| span.kind == Kind::Collective) {
        let device = worker.devices[worker.lanes[span.lane].device.unwrap()].name();
        let Group { name, members, .. } = &worker.groups[span.call.group];
        let kind = span.call.kind.name();
        let element_type = worker.string(span.call.element_type);
        let call =
            format!("{kind} on {device} in {name} {members:?}: {} bytes of {element_type:?}", span.payload_bytes);
        *calls.entry(call).or_default() += 1;
    }
    calls.into_iter().collect()
}

/// When each file and folder was last changed.
fn changes(folder: &Path) -> Vec<u8> {
    Command::new("find").arg(folder).args(["-printf", "%P %C@\n"]).output().unwrap().stdout
}

#[test]
fn format_1_opens_whole_and_is_left_as_it_is() {
    let folder = fixture("format-1");
    let before = changes(&folder);
    let scratch = Scratch::new();
    scratch.run(&["merge", text(&folder), "--out", "out"]).exits(0);
    for (query, then) in &pinned_answers("format-1") {
        let lone = (!query.starts_with("hosts")).then(|| folder.join("profile.pb"));
        for profile in [folder.clone(), scratch.path("out")].into_iter().chain(lone) {
            assert_keeps(&answer(query, &profile), then, query);
        }
    }
    for profile in [&folder, &scratch.path("out")].map(|folder| Profile::open(folder).unwrap()) {
        let counters = profile.counters().unwrap();
        assert_eq!(counters.len(), 135);
        assert!(counters.iter().any(|counter| counter.name == "memory_total_bytes" && counter.value > 0.0));
        assert!(!profile.frames.is_empty());
        let events: Vec<usize> = profile.worker_ids().map(|worker| spans_of(&profile, worker).len()).collect();
        assert_eq!(events, [162, 84, 42]);
    }
    assert!(scratch.path("out/workers.parquet").exists());
    assert_eq!(changes(&folder), before);
}

/// Its release stored RCCL's all-reduce as a plain kernel, and the wait for the device as a launch.
#[test]
fn format_1_gets_todays_kinds_devices_and_groups() {
    let scratch = Scratch::new();
    scratch.run(&["merge", text(&fixture("format-1-gpu")), "--out", "out"]).exits(0);
    for folder in [fixture("format-1-gpu"), scratch.path("out")] {
        let profile = Profile::open(&folder).unwrap();
        let worker = worker_of_rank(&profile, 1);
        let spans = spans_of(&profile, worker);
        let count = |kind| spans.iter().filter(|span| span.kind == kind).count();
        assert_eq!([Kind::StepMarker, Kind::Launch, Kind::Sync, Kind::Kernel].map(count), [8, 16, 8, 8]);
        assert_eq!(calls_of(&profile, worker), [(r#"all_reduce on gpu:0 in 0 []: 4000000 bytes of """#.into(), 8)]);
        let diagnosis = answer("diagnose", &folder);
        assert_eq!(diagnosis["verdict"], "straggler");
        assert_eq!(diagnosis["findings"][0]["ranks"], json!([2]));
    }
}

#[test]
fn a_damaged_file_of_format_1_spares_the_other_hosts() {
    let scratch = Scratch::new();
    assert!(Command::new("cp").arg("-r").args([fixture("format-1"), scratch.path("out")]).status().unwrap().success());
    write(&scratch.path("out/events/host=worker0/worker-00003-0000.parquet"), "cut");
    scratch.run(&["op", "out"]).exits(1).says(&["host=worker0", "is damaged", "Copy it again"]);
    let query = "op -max_depth 0 -order_by micros --host worker1";
    assert_keeps(&answer(query, &scratch.path("out")), &pinned_answers("format-1")[query], query);
}

#[test]
fn format_2_opens_whole() {
    let scratch = Scratch::new();
    scratch.run(&["merge", text(&fixture("format-2")), "--out", "out"]).exits(0);
    for folder in [fixture("format-2"), scratch.path("out")] {
        for (query, then) in &pinned_answers("format-2") {
            assert_keeps(&answer(query, &folder), then, query);
        }
        let profile = Profile::open(&folder).unwrap();
        let worker = worker_of_rank(&profile, 5);
        assert_eq!(profile.workers[worker].devices[0].model.as_deref(), Some("NVIDIA H100 80GB HBM3"));
        let calls = [
            r#"all_gather on gpu:1 in 2 [4, 5, 6, 7]: 100000000 bytes of "float32""#,
            r#"all_reduce on gpu:1 in 4 [1, 5]: 25000000 bytes of "float32""#,
            r#"reduce_scatter on gpu:1 in 2 [4, 5, 6, 7]: 100000000 bytes of "float32""#,
        ];
        assert_eq!(calls_of(&profile, worker), calls.map(|call| (call.into(), 8)));
    }
}

#[test]
fn a_later_format_asks_for_an_upgrade() {
    let scratch = Scratch::new();
    write(&scratch.path("out/manifest.json"), r#"{"format_version": 99, "hosts": 7}"#);
    write(&scratch.path("out/profile.pb"), "");
    scratch.run(&["hosts", "out"]).exits(1).says(&["format version 99", "Upgrade"]);
}

/// Format 1 kept no peers, so many of this pipeline's sends match no receive. Rank 3 computes 50% longer.
#[test]
fn a_slow_rank_is_not_cleared_by_a_replay_that_lacks_its_sends() {
    let diagnosis = answer("diagnose", &fixture("format-1-pipeline"));
    assert_ne!(diagnosis["verdict"], "healthy");
    assert!(diagnosis["summary"].as_str().unwrap().to_lowercase().contains("rank 3"), "{diagnosis}");
}
