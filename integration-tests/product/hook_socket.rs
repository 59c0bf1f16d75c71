//! Sessions over the hook's socket, with this file in the place of the training processes.

use std::{
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Command,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::support::{Cluster, Daemon, ask, assert_holds, named, text, wait_until};

struct Worker(UnixStream);

impl Worker {
    fn attach(cluster: &Cluster, host: &str, pid: usize, rank: usize) -> Self {
        let mut worker = Self(UnixStream::connect(cluster.path(&format!("{host}.state/hook.sock"))).unwrap());
        worker.send(json!({"type": "hello", "pid": pid, "rank": rank}), "");
        let listed = || cluster.host_status(host)["workers"].as_array().unwrap().iter().any(|it| it["rank"] == rank);
        wait_until("the worker is attached", listed);
        worker
    }

    fn send(&mut self, header: Value, payload: &str) {
        let header = header.to_string();
        let lengths = [header.len(), payload.len()].map(|length| (length as u32).to_le_bytes());
        self.0.write_all(&[lengths.as_flattened(), header.as_bytes(), payload.as_bytes()].concat()).unwrap();
    }

    /// Waits for session `s`, and hands over step 1 with one op.
    fn answer(&mut self, start_us: u64, op_us: u64, loss: Option<&str>) {
        let mut lengths = [[0; 4]; 2];
        self.0.read_exact(lengths.as_flattened_mut()).unwrap();
        let mut start = vec![0; u32::from_le_bytes(lengths[0]) as usize];
        self.0.read_exact(&mut start).unwrap();
        let session = serde_json::from_slice::<Value>(&start).unwrap()["session"].clone();
        let events = [("user_annotation", "ProfilerStep#1", 900), ("cpu_op", "aten::mm", op_us)].map(
            |(cat, name, dur)| json!({"ph": "X", "cat": cat, "name": name, "pid": 1, "tid": 1, "ts": start_us, "dur": dur}),
        );
        self.send(json!({"type": "armed", "session": session}), "");
        self.send(json!({"type": "kineto", "session": session}), &json!({"traceEvents": events}).to_string());
        if let Some(text) = loss {
            self.send(json!({"type": "loss", "session": session, "text": text}), "");
        }
        self.send(json!({"type": "done", "session": session}), "");
    }
}

fn bare_agent(cluster: &Cluster, host: &str) -> Daemon {
    cluster.join(host, &mut cluster.agent_command(host, &cluster.address))
}

fn now_us() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_micros() as u64
}

fn the_op(cluster: &Cluster, args: &[&str]) -> Value {
    let top = ask("top", &cluster.session("s"), args);
    top["ops"].as_array().unwrap().iter().find(|op| op["name"] == "aten::mm").unwrap().clone()
}

const ONE_STEP: [&str; 6] = ["capture", "--steps", "1", "--detach", "--session-id", "s"];

fn wait_until_stored(cluster: &Cluster) {
    wait_until("the session is stored", || cluster.status()["sessions"] == json!([]));
}

#[test]
fn a_session_ahead_of_its_job_warns_at_once_and_waits_for_it() {
    let cluster = Cluster::start();
    let _agents = ["a", "b", "c"].map(|host| bare_agent(&cluster, host));
    let capture = [&ONE_STEP[..], &["--max-session-duration-ms", "5000"]].concat();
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
