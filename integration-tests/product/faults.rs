//! Sessions in which agents, connections and the aggregator fail.

use std::{
    io::Write,
    net::{Shutdown, TcpListener, TcpStream},
    os::unix::net::UnixStream,
    process::Stdio,
    sync::{Arc, Mutex},
    thread,
};

use rustix::process::Signal;
use serde_json::json;

use crate::{
    live::{manifest, two_hosts},
    support::{Cluster, Daemon, Ran, ask, assert_holds, named, text, wait_until},
    traces::*,
};

const OPEN_ENDED: [&str; 8] =
    ["capture", "--duration-ms", "0", "--max-session-duration-ms", "0", "--detach", "--session-id", "s"];

/// A training process that attaches and then never answers.
fn attach_frozen_worker(cluster: &Cluster, host: &str, job: &str) -> UnixStream {
    let mut socket = UnixStream::connect(cluster.path(&format!("{host}.state/hook.sock"))).unwrap();
    let hello = json!({"type": "hello", "pid": 42, "job": job}).to_string();
    socket.write_all(&[&(hello.len() as u32).to_le_bytes()[..], &[0; 4], hello.as_bytes()].concat()).unwrap();
    wait_until("the worker is attached", || cluster.host_status(host)["workers"][0]["name"] == "pid42");
    socket
}

#[test]
fn dead_hung_frozen_and_idle_hosts_each_get_their_own_reason() {
    let cluster = Cluster::start();
    let [_good, killed, _hung, frozen, _idle] = ["good", "killed", "hung", "frozen", "idle"].map(|host| {
        save_host(&cluster.path(host), if host == "idle" { 0..0 } else { 1..3 }, 100);
        cluster.agent(host, &cluster.path(host))
    });
    let _worker = attach_frozen_worker(&cluster, "hung", "");
    let mut capture = cluster.command(&[
        "capture",
        "--duration-ms",
        "4000",
        "--max-session-duration-ms",
        "7000",
        "--session-id",
        "s",
    ]);
    let capture = capture.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    ["killed", "frozen"].into_iter().for_each(|host| cluster.wait_for_events(host, 6));
    killed.signal(Signal::KILL);
    frozen.signal(Signal::STOP);
    Ran::from(capture.wait_with_output().unwrap()).exits(3).says(&[
        "killed (partial)",
        "hung (partial)",
        "idle (idle)",
    ]);

    let options = &manifest(&cluster, "s")["options"];
    let length_ms = (options["ended_ns"].as_i64().unwrap() - options["created_ns"].as_i64().unwrap()) / 1_000_000;
    assert!(options["ended_by"] == "max_session_duration_ms" && (6990..8000).contains(&length_ms), "{options}");
    let hosts = ask("hosts", &cluster.session("s"), &[]);
    for (host, status, reason) in [
        ("good", "complete", ""),
        ("killed", "partial", "disconnected in mid-session"),
        ("hung", "partial", "hook tracer had not finished"),
        ("frozen", "partial", "stopped answering"),
        ("idle", "idle", "No training process is attached"),
    ] {
        assert_eq!(named(&hosts, host)["status"], status, "{host}");
        assert_holds(named(&hosts, host)["reason"].as_str().unwrap(), &[reason]);
    }
    assert_eq!(ask("scope", &cluster.session("s"), &[])["total_exec_micros"], 4 * 111);

    // The host that hung is free for the next session.
    drop(_worker);
    save(&cluster.path("hung/run_meta_3.pb"), &step(3, 1));
    wait_until("the worker is gone", || cluster.host_status("hung")["workers"] == json!([]));
    cluster.run(&["capture", "--steps", "1", "--hosts", "hung"]).exits(0);
}

/// Forwards connections to the aggregator. It can cut them, and hold back the acknowledgements.
struct Relay {
    address: String,
    sockets: Arc<Mutex<Vec<TcpStream>>>,
    downstream: Arc<Mutex<()>>,
}

impl Relay {
    fn to(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            address: listener.local_addr().unwrap().to_string(),
            sockets: Arc::default(),
            downstream: Arc::default(),
        };
        let (sockets, downstream) = (relay.sockets.clone(), relay.downstream.clone());
        let pump = |mut from: TcpStream, mut to: TcpStream, gate: Arc<Mutex<()>>| {
            thread::spawn(move || {
                let mut buffer = [0; 1 << 14];
                while let Ok(length @ 1..) = std::io::Read::read(&mut from, &mut buffer) {
                    drop(gate.lock());
                    let _ = to.write_all(&buffer[..length]);
                }
            })
        };
        thread::spawn(move || {
            for agent in listener.incoming().flatten() {
                let Ok(aggregator) = TcpStream::connect(&target) else { return };
                pump(agent.try_clone().unwrap(), aggregator.try_clone().unwrap(), Arc::default());
                pump(aggregator.try_clone().unwrap(), agent.try_clone().unwrap(), downstream.clone());
                sockets.lock().unwrap().extend([agent, aggregator]);
            }
        });
        relay
    }

    fn cut(&self) {
        self.sockets.lock().unwrap().drain(..).for_each(|socket| drop(socket.shutdown(Shutdown::Both)));
    }
}

#[test]
fn records_sent_again_after_a_cut_count_once() {
    let cluster = Cluster::start();
    let relay = Relay::to(cluster.address.clone());
    save_host(&cluster.path("a"), [1], 100);
    let _agent =
        cluster.join("a", cluster.agent_command("a", &relay.address).args(["--watch", text(&cluster.path("a"))]));
    cluster.run(&OPEN_ENDED).exits(0);
    cluster.wait_for_events("a", 3);

    let no_acknowledgements = relay.downstream.lock().unwrap();
    save(&cluster.path("a/run_meta_2.pb"), &step(2, 200));
    cluster.wait_for_events("a", 6);
    assert!(std::fs::read_dir(cluster.path("a.state/spool")).unwrap().count() > 0);
    relay.cut();
    drop(no_acknowledgements);
    save(&cluster.path("a/run_meta_3.pb"), &step(3, 300));
    cluster.wait_for_events("a", 9);

    assert_eq!(cluster.run(&["stop", "s", "--format", "json"]).exits(0).json()["state"], "complete");
    assert_eq!(
        ["1", "2", "3"].map(|step| ask("scope", &cluster.session("s"), &["-step", step])["total_exec_micros"].clone()),
        [111, 211, 311]
    );
}

#[test]
fn a_restarted_agent_says_so_and_keeps_what_it_sent() {
    let (cluster, [a, _b]) = two_hosts();
    cluster.run(&OPEN_ENDED).exits(0);
    cluster.wait_for_events("a", 6);
    drop(a);
    wait_until("the agent is gone", || cluster.host_status("a")["connected"] == false);
    let _a = cluster.agent("a", &cluster.path("a"));
    cluster.run(&["stop", "s"]).exits(0).says(&["a (partial)", "restarted"]);
    assert_eq!(ask("scope", &cluster.session("s"), &[])["total_exec_micros"], 322);
}

#[test]
fn a_terminated_aggregator_stores_open_sessions_and_agents_find_the_next() {
    let (mut cluster, _agents) = two_hosts();
    cluster.run(&OPEN_ENDED).exits(0);
    ["a", "b"].into_iter().for_each(|host| cluster.wait_for_events(host, 6));
    cluster.aggregator.signal(Signal::TERM);
    assert!(cluster.aggregator.0.wait().unwrap().success());
    let cluster = Cluster::start_at(&cluster.address, cluster.scratch);
    assert_eq!(cluster.run(&["scope", "s", "--format", "json"]).exits(0).json()["total_exec_micros"], 322);
    wait_until("the agents are back", || ["a", "b"].iter().all(|host| cluster.host_status(host)["connected"] == true));
}

#[test]
fn a_name_or_a_state_folder_serves_one_agent() {
    let (cluster, _agents) = two_hosts();
    Ran::of(cluster.agent_command("a", &cluster.address).stderr(Stdio::piped()))
        .exits(1)
        .says(&["another agent is using it", "--state-dir"]);
    let log = cluster.path("twin.log");
    let mut twin = cluster.command(&["agent", "--host-name", "a", "--state-dir", text(&cluster.path("twin"))]);
    let _twin = Daemon(twin.stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap());
    wait_until("the twin is refused", || std::fs::read_to_string(&log).unwrap().contains("--host-name"));
    cluster.run(&["capture", "--duration-ms", "50"]).exits(0);
}

#[test]
fn with_several_jobs_a_capture_must_name_one() {
    let (cluster, _agents) = two_hosts();
    let _workers = [attach_frozen_worker(&cluster, "a", "red"), attach_frozen_worker(&cluster, "b", "blue")];
    cluster.run(&["capture"]).exits(1).says(&["--job", "blue, red"]);
    let session = cluster.run(&["capture", "--job", "red", "--detach", "--format", "json"]).exits(0).json();
    assert_eq!(session["hosts"].as_array().unwrap().iter().map(|host| &host["name"]).collect::<Vec<_>>(), ["a"]);
    cluster.run(&["stop", session["session_id"].as_str().unwrap()]).exits(0).says(&["pid42 did not answer"]);
}
