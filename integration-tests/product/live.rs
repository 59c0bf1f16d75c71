//! Sessions that go well.

use std::{fs, io::Read, io::Write, net::TcpStream};

use serde_json::{Value, json};

use crate::{
    support::{Cluster, Daemon, ask, assert_holds, named, text, wait_until},
    traces::*,
};

/// Hosts `a` and `b`, as in [`Scratch::with_two_hosts`].
pub(crate) fn two_hosts() -> (Cluster, [Daemon; 2]) {
    let cluster = Cluster::start();
    let agents = [("a", 100), ("b", 200)].map(|(host, micros)| {
        save_host(&cluster.path(host), [1, 2], micros);
        cluster.agent(host, &cluster.path(host))
    });
    (cluster, agents)
}

pub(crate) fn manifest(cluster: &Cluster, id: &str) -> Value {
    serde_json::from_slice(&fs::read(cluster.session(id).join("manifest.json")).unwrap()).unwrap()
}

#[test]
fn a_session_is_stored_listed_queried_and_fetched() {
    let (cluster, _agents) = two_hosts();
    let captured = cluster.run(&["capture", "--duration-ms", "50", "--session-id", "one"]).exits(0);
    assert_eq!(captured.text().trim(), text(&cluster.session("one").canonicalize().unwrap()));
    assert_holds(cluster.run(&["sessions"]).exits(0).text(), &["one", "complete"]);

    let copy = cluster.path("copy");
    cluster.run(&["fetch", "one", "--out", text(&copy)]).exits(0);
    for args in [&["hosts"][..], &["op"], &["scope", "--host", "b", "-max_depth", "2"]] {
        let remote = cluster.run(&[args, &["one", "--format", "json"]].concat()).exits(0).json();
        assert_eq!(remote, ask(args[0], &copy, &args[1..]));
    }
    assert_eq!(ask("scope", &copy.join("profile.pb"), &["--host", "b"])["total_exec_micros"], 211);
    cluster.run(&["op", "one", "--host", "c"]).exits(1).says(&["a, b"]);
    cluster.run(&["op", "two"]).exits(1).says(&["no session 'two'", "one"]);
    cluster.run(&["capture", "--session-id", "one"]).exits(1).says(&["already"]);
    wait_until("the journal is retired", || !cluster.session("one").join("journal").exists());
    wait_until("the spool is empty", || fs::read_dir(cluster.path("a.state/spool")).unwrap().count() == 0);

    let mut http = TcpStream::connect(&cluster.http).unwrap();
    http.write_all(b"GET /healthz HTTP/1.0\r\n\r\n").unwrap();
    let mut reply = String::new();
    http.read_to_string(&mut reply).unwrap();
    assert_holds(&reply, &["200 OK"]);
}

#[test]
fn a_second_session_gets_only_new_steps_and_the_whole_graph_again() {
    let (cluster, _agents) = two_hosts();
    cluster.run(&["capture", "--duration-ms", "50"]).exits(0);
    cluster.run(&["capture", "--duration-ms", "50"]).exits(3).says(&["a (idle)", "b (idle)", "earlier session"]);
    save(&cluster.path("a/run_meta_3.pb"), &step(3, 300));
    cluster.run(&["capture", "--steps", "1", "--hosts", "a", "--session-id", "later"]).exits(0);
    assert_eq!(named(&ask("hosts", &cluster.session("later"), &[]), "a")["workers"][0]["steps"], json!([3]));
    let row = named(&ask("op", &cluster.session("later"), &[]), "MatMul").clone();
    assert_eq!([&row["exec_micros"], &row["float_ops"]], [300, 100]);
}

#[test]
fn steps_stream_while_the_session_runs_and_stop_keeps_them() {
    let (cluster, _agents) = two_hosts();
    let detached =
        cluster.run(&["capture", "--duration-ms", "0", "--max-session-duration-ms", "0", "--detach"]).exits(0);
    let id = detached.text().trim();
    cluster.wait_for_events("a", 6);
    cluster.run(&["capture", "--hosts", "b"]).exits(1).says(&["host b is in session", id]);
    cluster.run(&["op", id]).exits(1).says(&["still open"]);

    // A file that is half written when first seen is no loss.
    let bytes = prost::Message::encode_to_vec(&step(3, 100));
    write(&cluster.path("a/run_meta_3.pb"), &bytes[..40]);
    save(&cluster.path("a/run_meta_4.pb"), &step(4, 100));
    cluster.wait_for_events("a", 9);
    write(&cluster.path("a/run_meta_3.pb"), bytes);
    cluster.wait_for_events("a", 12);
    assert_eq!(cluster.run(&["stop", id, "--format", "json"]).exits(0).json()["state"], "complete");
    assert_eq!(manifest(&cluster, id)["options"]["ended_by"], "stopped");
    cluster.run(&["stop", "absent"]).exits(1).says(&["no session 'absent'"]);
}

#[test]
fn tracers_wait_for_the_delay_and_run_for_the_duration() {
    let (cluster, _agents) = two_hosts();
    cluster.run(&["capture", "--delay-ms", "400", "--duration-ms", "300", "--session-id", "s"]).exits(0);
    let manifest = manifest(&cluster, "s");
    let since_creation =
        |ns: &Value| (ns.as_i64().unwrap() - manifest["options"]["created_ns"].as_i64().unwrap()) / 1_000_000;
    assert_eq!(since_creation(&manifest["options"]["start_ns"]), 400);
    assert!(since_creation(&manifest["options"]["ended_ns"]) >= 690);
    let active: Vec<_> = named(&manifest, "a")["tracers"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|tracer| tracer["health"] == "active")
        .collect();
    assert!(active.len() >= 3 && active.iter().all(|tracer| since_creation(&tracer["armed_ns"]) >= 390), "{active:?}");
}

#[test]
fn service_addresses_pick_hosts_and_options_are_checked() {
    let (cluster, _agents) = two_hosts();
    let addresses = ["--service-address", "A.example.org:1", "--service-address", "127.0.0.2:1"];
    cluster
        .run(&[&["capture", "--duration-ms", "50", "--session-id", "s"][..], &addresses].concat())
        .exits(3)
        .says(&["127.0.0.2 (failed)", "cannot be reached"]);
    let hosts = ask("hosts", &cluster.session("s"), &[]);
    assert_eq!((hosts["hosts"].as_array().unwrap().len(), &named(&hosts, "a")["status"]), (2, &json!("complete")));

    let limit = ["capture", "--delay-ms", "100", "--duration-ms", "200", "--max-session-duration-ms", "300"];
    cluster.run(&limit).exits(2).says(&["max_session_duration_ms is 300", "or 0"]);
    cluster.run(&["capture", "--service-address", "a", "--session-id", "../up"]).exits(2).says(&["HOST:PORT", "../up"]);
    cluster.run(&["capture", "--hosts", "c"]).exits(1).says(&["no agent is connected as c", "a, b"]);
    cluster.run(&["fetch", "../repository/s", "--out", text(&cluster.path("x"))]).exits(2).says(&["not allowed"]);
    Cluster::start().run(&["capture"]).exits(1).says(&["no agent is connected", "fleetprof agent"]);
}

#[test]
fn a_step_far_above_grpcs_default_limit_arrives_through_a_small_spool() {
    let cluster = Cluster::start();
    let names: Vec<String> = (0..40_000).map(|index| format!("{index:0>150}")).collect();
    let records: Vec<_> = names.iter().map(|name| (CPU, name.as_str(), 3)).collect();
    save(&cluster.path("a/run_1.pb"), &runs(5, &records));
    let mut agent = cluster.agent_command("a", &cluster.address);
    let _agent = cluster.join("a", agent.args(["--watch", text(&cluster.path("a")), "--spool-mb", "16"]));
    cluster.run(&["capture", "--steps", "1", "--session-id", "s"]).exits(0);
    assert_eq!(cluster.run(&["scope", "s", "--format", "json"]).exits(0).json()["total_exec_micros"], 120_000);
}

#[test]
fn large_steps_are_folded_while_the_session_is_open_and_none_counts_twice() {
    let cluster = Cluster::start();
    let mut random = fastrand::Rng::with_seed(1);
    let mut total_micros = 0;
    let mut save_step = |number: i64| {
        let records: Vec<_> = (0..40_000).map(|_| (CPU, "op", random.i64(1..50_000))).collect();
        total_micros += records.iter().map(|(_, _, micros)| micros).sum::<i64>();
        save(&cluster.path(&format!("a/run_{number}.pb")), &runs(number * 10_000_000_000, &records));
    };
    save_step(1);
    let _agent = cluster.agent("a", &cluster.path("a"));
    cluster.run(&["capture", "--steps", "2", "--session-id", "s", "--detach"]).exits(0);
    wait_until("the first step is in a table", || {
        let files = fs::read_dir(cluster.session("s")).unwrap().flatten();
        files.map(|file| file.path()).any(|path| path.extension().is_some_and(|it| it == "parquet"))
    });
    cluster.run(&["top", "s"]).exits(1).says(&["still open"]);
    save_step(2);
    wait_until("it is stored", || cluster.session("s").join("manifest.json").exists());
    let op = &ask("top", &cluster.session("s"), &[])["ops"][0];
    assert_eq!([&op["count"], &op["total_ns"]], [80_000, 1000 * total_micros]);
}
