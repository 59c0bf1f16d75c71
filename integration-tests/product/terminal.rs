//! No name can drive a terminal, reorder what it shows, or forge a line.

use std::{
    fs::{self, File},
    process::Stdio,
};

use fleetprof_proto::tensorflow::GraphDef;

use crate::{
    support::{Cluster, Daemon, Ran, Ui, assert_holds, http::get, named, wait_until},
    traces::{CPU, Scratch, node, runs, save, write},
};

/// An escape sequence, a C1 control, a carriage return, bidirectional characters and a line break.
const HOSTILE: &str = "x\x1b[2J\u{9b}\r\u{202e}\u{2066}\u{200f}\u{7f}\nforged";

#[track_caller]
fn assert_harmless(text: &str) {
    assert!(!text.contains(['\x1b', '\u{9b}', '\r', '\u{202e}', '\u{2066}', '\u{200f}', '\u{7f}']), "{text:?}");
    let is_forged = |line: &str| line.trim_start_matches("error: ").starts_with("forged");
    assert!(!text.lines().any(is_forged), "{text:?}");
}

/// Returns all that it printed.
#[track_caller]
fn harmless(ran: Ran) -> String {
    let shown = format!("{}{}", ran.text(), ran.stderr);
    assert_harmless(&shown);
    shown
}

/// A profile in `out` whose host, node and op type have the hostile name.
fn hostile_profile() -> Scratch {
    let scratch = Scratch::new();
    for (host, micros) in [(HOSTILE, 9000), ("plain", 3000)] {
        let folder = scratch.path("in").join(host);
        save(&folder.join("graph.pb"), &GraphDef { node: vec![node(HOSTILE, HOSTILE, &[])] });
        for step in 1..=2 {
            let start = 1_700_000_000_000_000 + step * 10_000;
            save(&folder.join(format!("run_meta_{step}.pb")), &runs(start, &[(CPU, HOSTILE, micros)]));
        }
    }
    harmless(scratch.merge().exits(0));
    scratch
}

#[test]
fn every_answer_escapes_names_and_its_json_keeps_them() {
    let scratch = hostile_profile();
    for tool in ["hosts", "top", "steps", "diagnose", "scope", "graph", "op", "code", "advise", "diff out"] {
        let ask =
            |format| scratch.run(&tool.split(' ').chain(["out", "--format", format]).collect::<Vec<_>>()).exits(0);
        harmless(ask("text"));
        let answer = ask("json");
        assert!(answer.json().is_object());
        harmless(answer);
    }
    assert_holds(scratch.run(&["advise", "out"]).text(), &[r"\u{202e}", r"\nforged"]);
    assert_eq!(named(&scratch.ask("hosts", &[]), HOSTILE)["status"], "complete");
    assert_eq!(scratch.ask("top", &[])["ops"][0]["name"], HOSTILE);
    let proto = scratch.run(&["scope", "out", "--format", "proto"]).exits(0).stdout;
    assert!(proto.windows(HOSTILE.len()).any(|bytes| bytes == HOSTILE.as_bytes()));

    let ui = Ui::of(&[&scratch.path("out")]);
    let reply = get(&ui.address, "/api/sessions/out/query/top");
    assert_harmless(&reply.body);
    assert_eq!(reply.json(200)["ops"][0]["name"], HOSTILE);
}

#[test]
fn errors_and_paths_escape_names() {
    let scratch = hostile_profile();
    write(&scratch.path(&format!("{HOSTILE}.json")), "{\"traceEvents\": [");
    for args in [
        &["top", "out", "--host", "absent"][..],
        &["top", HOSTILE],
        &["merge", &format!("{HOSTILE}.json"), "--out", "second"],
        &["scope", "out", "--order-by", HOSTILE],
        &["top", "out", "--config", HOSTILE],
        &["export", "out", "--to", "chrome", "--out", HOSTILE],
    ] {
        assert_holds(&harmless(scratch.run(args)), &["forged"]);
    }
}

#[test]
fn a_daemons_log_and_the_metrics_escape_names() {
    let cluster = Cluster::start();
    let host = "node\u{202e}a";
    let log = cluster.path("log");
    let mut start = cluster.agent_command(host, &cluster.address);
    let _agent: Daemon = cluster.join(host, start.stdout(Stdio::null()).stderr(File::create(&log).unwrap()));
    let logged = || fs::read_to_string(&log).unwrap();
    wait_until("it has logged its name", || logged().contains(r"node\u{202e}a"));
    assert_harmless(&logged());
    assert_harmless(&get(&cluster.http, "/metrics").body);
    for format in ["text", "json"] {
        assert_holds(&harmless(cluster.run(&["status", "--format", format]).exits(0)), &["202e"]);
    }
}
