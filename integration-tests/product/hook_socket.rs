//! Sessions over the hook's socket, with stand-ins for the training processes.

use std::process::Command;

use serde_json::{Value, json};

use crate::{
    stand_in_hook::{Worker, bare_agent, now_us, wait_until_stored},
    support::{Cluster, ask, assert_holds, named, text},
};

fn the_op(cluster: &Cluster, args: &[&str]) -> Value {
    let top = ask("top", &cluster.session("s"), args);
    top["ops"].as_array().unwrap().iter().find(|op| op["name"] == "aten::mm").unwrap().clone()
}

const ONE_STEP: [&str; 6] = ["capture", "--steps", "1", "--detach", "--session-id", "s"];

#[test]
fn a_session_ahead_of_its_job_warns_at_once_and_waits_for_it() {
    let cluster = Cluster::start();
    let _agents = ["a", "b", "c"].map(|host| bare_agent(&cluster, host));
    let capture = [&ONE_STEP[..], &["--wait"]].concat();
    cluster.run(&capture).exits(0).says(&["no process is attached yet on a, b", "fleetprof run"]);
    let mut late = Worker::attach(&cluster, "a", 1, 0);
    late.answer(now_us(), 100, None);
    wait_until_stored(&cluster);
    let hosts = ask("hosts", &cluster.session("s"), &[]);
    assert_eq!(["a", "b", "c"].map(|host| named(&hosts, host)["status"].clone()), ["complete", "idle", "idle"]);
}

#[test]
fn equal_pids_on_hosts_two_seconds_apart_are_eight_ranks_on_one_clock() {
    let cluster = Cluster::start();
    let (library, source) =
        (cluster.path("skew.so"), concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/support/skewed_clock.c"));
    let built = Command::new("cc").args(["-shared", "-fPIC", "-DSECONDS=2", "-o", text(&library), source]).status();
    assert!(built.unwrap().success());
    let _a = bare_agent(&cluster, "a");
    let _b = cluster.join("b", cluster.agent_command("b", &cluster.address).env("LD_PRELOAD", &library));
    let mut workers: Vec<_> =
        (0..8).map(|rank| Worker::attach(&cluster, ["a", "b"][rank / 4], rank % 4 + 1, rank)).collect();
    cluster.run(&ONE_STEP).exits(0);
    let now = now_us();
    for (rank, worker) in (0..).zip(&mut workers) {
        worker.answer(now + rank / 4 * 2_000_000, 100 + rank, None);
    }
    wait_until_stored(&cluster);
    for rank in 0..8 {
        assert_eq!(the_op(&cluster, &["--rank", &rank.to_string()])["self_ns"], (100 + rank) * 1000);
    }
    let out = cluster.path("t.json");
    cluster.run(&["export", "s", "--to", "chrome", "--out", text(&out)]).exits(0);
    let timeline: Value = serde_json::from_slice(&std::fs::read(out).unwrap()).unwrap();
    let ops = timeline["traceEvents"].as_array().unwrap().iter().filter(|event| event["name"] == "aten::mm");
    let starts: Vec<f64> = ops.map(|event| event["ts"].as_f64().unwrap()).collect();
    assert!(starts.len() == 8 && starts.iter().all(|start| (start - starts[0]).abs() < 50_000.0), "{starts:?}");
}

#[test]
fn a_loss_shows_in_every_view_and_its_host_is_not_taken_for_fast() {
    let (cluster, loss) = (Cluster::start(), "7 calls were dropped.");
    let hosts = [("a", 500, None), ("b", 520, None), ("c", 10, Some(loss))];
    let _agents = hosts.map(|host| bare_agent(&cluster, host.0));
    let mut workers = [0, 1, 2].map(|rank| Worker::attach(&cluster, hosts[rank].0, 1, rank));
    cluster.run(&ONE_STEP).exits(0);
    workers.iter_mut().zip(hosts).for_each(|(worker, (_, micros, loss))| worker.answer(now_us(), micros, loss));
    wait_until_stored(&cluster);
    for tool in ["hosts", "top", "op", "scope", "graph", "code", "advise"] {
        assert_holds(&ask(tool, &cluster.session("s"), &[])["caveats"].to_string(), &["7 calls were dropped"]);
    }
    let op = &the_op(&cluster, &[]);
    assert_eq!([&op["spread_ns"], &named(op, "c")["lossy"]], [&json!(20_000), &json!(true)]);
}

#[test]
fn a_package_of_another_release_keeps_its_link_and_its_notes() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let hello = json!({
        "pid": 1, "rank": 0, "command": ["python", "train.py"], "framework": "pytorch", "framework_version": "9.1",
        "devices": [{"kind": "abacus"}], "mood": "fine",
    });
    let mut worker = Worker::greet(&cluster, "a", hello);
    cluster.run(&ONE_STEP).exits(0);
    worker.arm();
    worker.say("a_later_kind_of_frame");
    let session = worker.start["session"].clone();
    for (value, text) in [(json!({"rained": {"mm": 3}}), "It rained."), (json!({"step_cut_short": {"step": 4}}), "")] {
        worker.send(json!({"type": "caveat", "session": session, "value": value, "text": text}), "");
    }
    worker.send_step(now_us(), 100);
    worker.say("done");
    wait_until_stored(&cluster);

    let hosts = ask("hosts", &cluster.session("s"), &[]);
    assert_eq!(named(&hosts, "a")["status"], "complete");
    assert_holds(&hosts.to_string(), &["It rained.", "Step 4 had not ended when the capture did"]);
    let manifest = std::fs::read_to_string(cluster.session("s").join("manifest.json")).unwrap();
    assert_holds(&manifest, &["train.py", "pytorch", "9.1", "step_cut_short"]);
}
