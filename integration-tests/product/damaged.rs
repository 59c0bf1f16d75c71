//! Damaged input gets the right answer or a message with the cause and the fix, and loses only itself.

use std::fs;

use fleetprof_proto::tensorflow::{
    GraphDef,
    tfprof::{ExecProfile, ExecTime, ProfileNode, ProfileProto, Tuple},
};
use prost::Message;

use crate::{
    support::{Ran, assert_holds, named},
    traces::*,
};

fn half(message: &impl Message) -> Vec<u8> {
    let bytes = message.encode_to_vec();
    bytes[..bytes.len() / 2].into()
}

/// Merges two hosts, with one file of `b` replaced. Host `a` must come through whole.
fn merge_with(file: &str, bytes: Vec<u8>) -> (Scratch, Ran) {
    let scratch = Scratch::with_two_hosts();
    write(&scratch.path(&format!("in/b/{file}")), bytes);
    let ran = scratch.merge();
    let a = scratch.ask("scope", &["--host", "a"]);
    assert_eq!((&a["total_exec_micros"], a["caveats"].as_array().unwrap().len()), (&111.into(), 0));
    (scratch, ran)
}

#[test]
fn an_unreadable_step_loses_only_itself() {
    let whole = step(2, 200).encode_to_vec();
    for (bytes, cause, fix) in [
        (half(&step(2, 200)), "cut short", "Copy it again"),
        (whole[..whole.len() - 1].into(), "cut short", "Copy it again"),
        (Vec::new(), "is empty", "FULL_TRACE"),
        (vec![0x1a, 0], "RunMetadata with step_stats", "Save it again"),
        (vec![0xff; 64], "is not a", "Save it again"),
        (vec![0x1f, 0x8b, 8, 0, 0], "does not decompress", "Copy it again"),
    ] {
        let (scratch, ran) = merge_with("run_meta_2.pb", bytes);
        ran.exits(3).says(&["run_meta_2.pb", cause, fix]);
        assert_eq!([scratch.micros(&["-step", "1"]), scratch.micros(&["-step", "2"])], [322, 111]);
        assert_eq!(named(&scratch.ask("hosts", &[]), "b")["status"], "partial");
        assert_holds(&scratch.ask("op", &[])["caveats"].to_string(), &["run_meta_2.pb"]);
    }
}

#[test]
fn a_cut_graph_or_op_log_keeps_the_times() {
    for (file, bytes) in
        [("graph.pb", half(&graph())), ("graph.pb", b"node { name: \"a".into()), ("op_log.pb", half(&op_log()))]
    {
        let (scratch, ran) = merge_with(file, bytes);
        ran.exits(3).says(&[file, "cut short", "Copy it again"]);
        assert_eq!(named(&scratch.ask("op", &[]), "MatMul")["exec_micros"], 300);
    }
}

#[test]
fn inputs_that_do_not_fit_together_get_a_caveat() {
    let mut dangling = graph();
    dangling.node[1].input.push("absent".into());
    let mut nameless = op_log();
    nameless.id_to_string.clear();
    let on = |device| runs(9, &[(device, "other", 5)]).encode_to_vec();
    for (file, bytes, words) in [
        ("graph.pb", GraphDef { node: vec![node("x", "Const", &[])] }.encode_to_vec(), ["another model's", "same run"]),
        ("graph.pb", dangling.encode_to_vec(), ["(absent)", "Add the rest"]),
        ("op_log.pb", nameless.encode_to_vec(), ["lacks the strings", "Write the op log again"]),
        ("more_1.pb", on("/job:worker/replica:0/task:0/device:TPU:0"), ["tpu:0 add no time", "events table"]),
        ("more_1.pb", on("/device:XLA_CPU:0"), ["xla_cpu:0 add no time", "events table"]),
        ("run_meta_1 (copy).pb", step(1, 200).encode_to_vec(), ["(copy).pb repeats", "count once"]),
    ] {
        let (scratch, ran) = merge_with(file, bytes);
        ran.exits(0).says(&words);
        scratch.run(&["scope", "out/profile.pb", "--host", "b"]).exits(0).says(&words);
        assert_eq!(scratch.micros(&["--host", "b"]), 211);
    }
}

#[test]
fn negative_durations_are_counted_as_lost() {
    let (scratch, ran) = merge_with("run_meta_2.pb", step(2, -5).encode_to_vec());
    ran.exits(3).says(&["run_meta_2.pb", "negative", "trace it again"]);
    assert_eq!(scratch.micros(&["--host", "b", "-step", "2"]), 11);
    assert_eq!(named(&scratch.ask("hosts", &[]), "b")["workers"][0]["dropped"], 1);
}

#[test]
fn a_host_with_nothing_readable_fails_alone() {
    let scratch = Scratch::with_two_hosts();
    write(&scratch.path("in/c/run_meta_1.pb"), b"");
    scratch.merge().exits(3);
    assert_eq!(named(&scratch.ask("hosts", &[]), "c")["status"], "failed");
    scratch.run(&["merge", "in/c", "--out", "none"]).exits(1).says(&["is empty", "nothing usable"]);
    assert!(!scratch.path("none").exists());
    scratch.run(&["merge", "in/a", "in/c/run_meta_1.pb", "--out", "some"]).exits(3).says(&["is empty"]);
}

#[test]
fn what_is_no_profile_is_refused() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let whole = fs::read(scratch.path("out/profile.pb")).unwrap();
    write(&scratch.path("cut.pb"), &whole[..whole.len() / 2]);
    write(&scratch.path("empty.pb"), b"");
    fs::remove_file(scratch.path("out/manifest.json")).unwrap();
    for (path, words) in [
        ("cut.pb", ["is damaged", "Copy it again"]),
        ("empty.pb", ["is empty", "save it again"]),
        ("absent.pb", ["No such file", "Check the path"]),
        ("out", ["no manifest.json", "copy the folder again"]),
    ] {
        scratch.run(&["scope", path]).exits(1).says(&[path]).says(&words);
    }
}

#[test]
fn no_cut_of_our_profile_gives_a_wrong_answer() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let whole = fs::read(scratch.path("out/profile.pb")).unwrap();
    let answer = |path: &str| {
        let profile = fleetprof_tfprof::open(&scratch.path(path)).ok()?;
        Some(fleetprof_analysis::Query::parse("scope", []).unwrap().answer(&profile).unwrap().bytes)
    };
    let right = answer("out").unwrap();
    for length in 0..whole.len() {
        write(&scratch.path("cut.pb"), &whole[..length]);
        assert!(answer("cut.pb").is_none_or(|answer| answer == right), "{length} of {} bytes", whole.len());
    }
}

#[test]
fn a_flipped_bit_in_a_table_is_caught_and_spares_other_hosts() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let file = fs::read_dir(scratch.path("out/events/host=b")).unwrap().next().unwrap().unwrap().path();
    let mut bytes = fs::read(&file).unwrap();
    bytes[40] ^= 1;
    write(&file, bytes);
    scratch.run(&["op", "out"]).exits(1).says(&["host=b", "checksum"]);
    assert_eq!(scratch.micros(&["--host", "a"]), 111);
    scratch.run(&["merge", "out", "--out", "rest"]).exits(3).says(&["b (failed)", "checksum"]);
}

#[test]
fn saved_profiles_that_crash_tfprof_get_an_answer_or_a_message() {
    let scratch = Scratch::new();
    let profile = |time: Vec<i64>| {
        let cpu_execs = [("/cpu:0".into(), ExecTime { times: vec![Tuple { int64_values: time }] })].into();
        let execs = [(1, ExecProfile { run_count: 1, cpu_execs, ..ExecProfile::default() })].into();
        let node = ProfileNode {
            name: "a".into(),
            op: "Add".into(),
            inputs: [(0, 99)].into(),
            execs,
            ..ProfileNode::default()
        };
        ProfileProto { nodes: [(0, node)].into(), has_trace: true, ..ProfileProto::default() }
    };
    save(&scratch.path("out"), &profile(vec![5, 40]));
    assert_eq!(scratch.micros(&["-step", "1"]), 40);
    scratch.run(&["scope", "out"]).exits(0).says(&["node id 99", "Save it again"]);
    save(&scratch.path("out"), &profile(Vec::new()));
    scratch.run(&["scope", "out"]).exits(1).says(&["not a start and a duration"]);
}

#[test]
fn a_long_chain_and_many_op_types_need_no_stack() {
    let scratch = Scratch::new();
    let chain = (0..100_000)
        .map(|index| node(&format!("n{index}"), &format!("Op{index}"), &[&format!("n{}", index.max(1) - 1)]));
    save(&scratch.path("in/graph.pb"), &GraphDef { node: chain.collect() });
    scratch.merge().exits(0);
    assert_eq!(scratch.ask("scope", &["-max_depth", "1"])["total_definition_count"], 100_000);
    assert!(scratch.run(&["op", "out", "-max_depth", "100000", "--format", "proto"]).exits(0).stdout.len() > 1_000_000);
}
