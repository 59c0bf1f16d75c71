//! Heartbeats and alerts over real sockets, with this file in the place of the training processes.

use std::{
    io::{BufRead, BufReader, Read, Write},
    net::TcpListener,
    os::unix::net::UnixStream,
    process::Stdio,
    sync::{Arc, Mutex, Weak},
    thread,
    time::Duration,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{Cluster, Daemon, assert_holds, http::get, run, text, wait_until};

const MS: i64 = 1_000_000;

fn send(stream: &mut UnixStream, header: &Value, payload: &str) -> std::io::Result<()> {
    let header = header.to_string();
    let lengths = [header.len(), payload.len()].map(|length| (length as u32).to_le_bytes());
    stream.write_all(&[lengths.as_flattened(), header.as_bytes(), payload.as_bytes()].concat())
}

/// A rank on a host of its own. It repeats its last beat, without the steps, until it is dropped.
struct Rank {
    beat: Arc<Mutex<Value>>,
    _agent: Daemon,
}

impl Rank {
    fn attach(cluster: &Cluster, rank: usize) -> Self {
        let host = format!("h{rank}");
        let agent = cluster.join(&host, &mut cluster.agent_command(&host, &cluster.address));
        let mut stream = UnixStream::connect(cluster.path(&format!("{host}.state/hook.sock"))).unwrap();
        send(&mut stream, &json!({"type": "hello", "pid": std::process::id(), "rank": rank, "job": "j"}), "").unwrap();
        send(&mut stream, &json!({"type": "beat"}), "{\"steps\": \"one that cannot be read").unwrap();
        let beat = Arc::new(Mutex::new(json!({})));
        let repeated: Weak<Mutex<Value>> = Arc::downgrade(&beat);
        thread::spawn(move || {
            while let Some(beat) = repeated.upgrade() {
                let mut beat = beat.lock().unwrap();
                let _ = send(&mut stream, &json!({"type": "beat"}), &beat.to_string());
                beat["steps"] = json!([]);
                drop(beat);
                thread::sleep(Duration::from_millis(50));
            }
        });
        Self { beat, _agent: agent }
    }

    fn say(&self, beat: Value) {
        *self.beat.lock().unwrap() = beat;
    }

    /// Steps of 100 ms, all at once.
    fn ran(&self, steps: std::ops::Range<i64>, wait_ms: i64) {
        let summaries: Vec<_> =
            steps.clone().map(|it| json!([it, 1, it * 100 * MS, 100 * MS, wait_ms * MS, 0])).collect();
        self.say(json!({"steps": summaries, "step": steps.end, "finished": steps.end}));
    }
}

fn await_alert(cluster: &Cluster) -> Value {
    wait_until("there is an alert", || cluster.status()["alerts"].get(0).is_some());
    cluster.status()["alerts"][0].clone()
}

#[test]
fn status_shows_steps_and_its_watch_prints_only_changes() {
    let cluster = Cluster::start();
    let ranks = [0, 1].map(|rank| Rank::attach(&cluster, rank));
    ranks.iter().for_each(|rank| rank.ran(0..100, 5));
    wait_until("the steps show", || {
        ["h0", "h1"].iter().all(|it| cluster.host_status(it)["workers"][0]["last_step"] == 100)
    });
    let worker = cluster.host_status("h1")["workers"][0].clone();
    assert_eq!([&worker["step_ns"], &worker["wait_ns"], &worker["dropped_steps"]], [100 * MS, 5 * MS, 0]);

    let mut watch = cluster.command(&["status", "--watch", "--format", "json"]);
    let mut watch = Daemon(watch.stdout(Stdio::piped()).spawn().unwrap());
    let lines = BufReader::new(watch.0.stdout.take().unwrap()).lines();
    let mut shown = lines.map(|line| serde_json::from_str::<Value>(&line.unwrap()).unwrap());
    assert_eq!(shown.next().unwrap()["alerts"], json!([]));
    thread::sleep(Duration::from_millis(2500));
    ranks[0].ran(100..200, 55);
    ranks[1].ran(100..200, 5);
    let alert = shown.next().unwrap()["alerts"][0].clone();
    assert_eq!([&alert["kind"], &alert["job"], &alert["workers"][0]["host"]], ["straggler", "j", "h1"]);
    let table = cluster.run(&["status"]).exits(0);
    assert_holds(
        table.text(),
        &["alert 1 (straggler, job j): Slow: rank 1 on h1 works for 95.0 ms", "100 ms", "55.0 ms"],
    );

    ranks.iter().for_each(|rank| rank.ran(200..300, 5));
    let healed = shown.next().unwrap();
    assert_eq!((&healed["alerts"], &healed["cleared_alerts"][0]["id"]), (&json!([]), &json!(1)));
}

#[test]
fn the_metrics_have_each_workers_steps_until_it_leaves() {
    let cluster = Cluster::start();
    let rank = Rank::attach(&cluster, 0);
    rank.ran(0..100, 5);
    let metrics = || get(&cluster.http, "/metrics").body;
    wait_until("the steps show", || metrics().contains("fleetprof_step_seconds{"));
    let name = cluster.host_status("h0")["workers"][0]["name"].clone();
    let labels = format!(r#"{{job="j",host="h0",worker={name},rank="0"}}"#);
    assert_holds(
        &metrics(),
        &[
            &format!("fleetprof_step_seconds{labels} 0.1\n"),
            &format!("fleetprof_wait_seconds{labels} 0.005\n"),
            &format!("fleetprof_last_step_age_seconds{labels} "),
            &format!("fleetprof_steps_total{labels} 100\n"),
            &format!("fleetprof_dropped_steps_total{labels} 0\n"),
            "# TYPE fleetprof_steps_total counter\n",
            "fleetprof_agent_connected{host=\"h0\"} 1\n",
            "fleetprof_clock_offset_seconds{host=\"h0\"} ",
            "fleetprof_alerts{kind=\"hang\"} 0\n",
            "fleetprof_sessions_total{state=\"failed\"} 0\n",
            "fleetprof_events_total 0\n",
            "fleetprof_dropped_events_total 0\n",
            "fleetprof_incomplete_hosts_total 0\n",
        ],
    );
    drop(rank);
    wait_until("its series have gone", || !metrics().contains(&labels));
}

#[test]
fn summaries_that_overflow_the_agents_queue_are_counted() {
    let cluster = Cluster::start();
    let rank = Rank::attach(&cluster, 0);
    rank.ran(0..600, 0);
    wait_until("the loss shows", || cluster.host_status("h0")["workers"][0]["dropped_steps"] == 600 - 512);
    cluster.run(&["status"]).exits(0).says(&["The summaries of 88 steps were dropped"]);
}

#[test]
fn a_capture_of_a_hung_job_ends_early_and_its_hang_survives_a_merge() {
    let cluster = Cluster::start();
    let ranks = [0, 1].map(|rank| Rank::attach(&cluster, rank));
    for (rank, waiting_ns, frame) in [(&ranks[0], 9000 * MS, "all_reduce"), (&ranks[1], 0, "load")] {
        let stack = ["main", frame];
        rank.say(json!({"step": 7, "finished": 7, "open_ns": 9000 * MS, "waiting_ns": waiting_ns, "stack": stack}));
    }
    wait_until("the rank is named", || await_alert(&cluster)["workers"][0]["host"] == "h1");
    assert_holds(
        cluster.run(&["status"]).text(),
        &["Never arrived: rank 1 on h1 (last step 7)", "    main\n    load\n"],
    );

    cluster.run(&["capture", "--steps", "5", "--session-id", "s"]).exits(3).says(&["The job hung"]);
    let manifest = |folder: &std::path::Path| -> Value {
        serde_json::from_slice(&std::fs::read(folder.join("manifest.json")).unwrap()).unwrap()
    };
    let stored = manifest(&cluster.session("s"));
    assert_eq!(stored["options"]["ended_by"], "hang");
    let first = &stored["hang"]["workers"][0];
    assert_eq!(
        [&first["rank"], &first["blamed"], &first["stack"]],
        [&json!(1), &json!(true), &json!(["main", "load"])]
    );

    run(&["merge", text(&cluster.session("s")), "--out", text(&cluster.path("merged"))]).exits(3);
    assert_eq!(manifest(&cluster.path("merged"))["hang"]["workers"][1], *first);
}

fn hang(ranks: &[Rank; 2]) {
    for (rank, waiting_ns, frame) in [(&ranks[0], 9000 * MS, "all_reduce"), (&ranks[1], 0, "<!everyone>")] {
        let stack = [frame];
        rank.say(json!({"step": 100, "finished": 100, "open_ns": 9000 * MS, "waiting_ns": waiting_ns, "stack": stack}));
    }
}

#[test]
fn alerts_and_steps_survive_the_aggregators_restart() {
    let cluster = Cluster::start();
    let ranks = [0, 1].map(|rank| Rank::attach(&cluster, rank));
    ranks.iter().for_each(|rank| rank.ran(0..100, 5));
    let step_ns = |cluster: &Cluster| cluster.host_status("h1")["workers"][0]["step_ns"].clone();
    wait_until("the steps show", || step_ns(&cluster) == 100 * MS);
    hang(&ranks);
    wait_until("the rank is named", || await_alert(&cluster)["workers"][0]["host"] == "h1");
    let before = await_alert(&cluster);

    let Cluster { mut aggregator, address, scratch, .. } = cluster;
    aggregator.signal(Signal::TERM);
    aggregator.0.wait().unwrap();
    let cluster = Cluster::start_at(&address, scratch);
    let after = cluster.status()["alerts"][0].clone();
    assert_eq!(
        [&after["id"], &after["kind"], &after["raised_ns"]],
        [&before["id"], &json!("hang"), &before["raised_ns"]]
    );
    wait_until("the earlier steps show", || step_ns(&cluster) == 100 * MS);
    assert_eq!(cluster.run(&["sessions", "--format", "json"]).exits(0).json()["sessions"], json!([]));

    wait_until("both ranks are back", || cluster.host_status("h0")["workers"][0]["step_ns"] == 100 * MS);
    thread::sleep(Duration::from_secs(1));
    ranks.iter().for_each(|rank| rank.ran(100..110, 5));
    wait_until("the alert has cleared", || cluster.status()["alerts"] == json!([]));
    let cleared = cluster.status()["cleared_alerts"].clone();
    assert_eq!((cleared.as_array().unwrap().len(), &cleared[0]["kind"]), (1, &json!("stall")), "{cleared}");
}

/// Answers the next request with `status`, and gives its body.
fn take_post(server: &TcpListener, status: &str) -> Value {
    let mut request = BufReader::new(server.accept().unwrap().0);
    let head: Vec<String> = (&mut request).lines().map(Result::unwrap).take_while(|line| !line.is_empty()).collect();
    assert_eq!(head[0], "POST /secret HTTP/1.1");
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")).unwrap();
    let mut body = vec![0; length.parse().unwrap()];
    request.read_exact(&mut body).unwrap();
    write!(request.get_mut(), "HTTP/1.1 {status}\r\nconnection: close\r\ncontent-length: 0\r\n\r\n").unwrap();
    serde_json::from_slice(&body).unwrap()
}

#[test]
fn a_webhook_gets_each_change_of_an_alert_and_a_failed_post_is_tried_again() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/secret", server.local_addr().unwrap());
    let cluster = Cluster::start_with("127.0.0.1:0", tempfile::tempdir().unwrap(), &["--alert-webhook", &url]);
    let ranks = [0, 1].map(|rank| Rank::attach(&cluster, rank));
    hang(&ranks);
    let refused = take_post(&server, "503 Service Unavailable");
    let mut raised = take_post(&server, "200 OK");
    assert_eq!(raised, refused);
    // The first review may have heard only one of the ranks.
    while raised["alert"]["workers"][0]["blamed"] != true {
        raised = take_post(&server, "200 OK");
    }
    assert_eq!([&raised["alert"]["kind"], &raised["alert"]["workers"][0]["host"]], ["hang", "h1"]);
    assert_holds(raised["text"].as_str().unwrap(), &["Never arrived: rank 1 on h1", "&lt;!everyone&gt;"]);

    ranks.iter().for_each(|rank| rank.ran(100..110, 5));
    let cleared = take_post(&server, "200 OK")["alert"].clone();
    assert!(cleared["cleared_ns"].is_i64() && cleared["id"] == raised["alert"]["id"], "{cleared}");
    assert_holds(&get(&cluster.http, "/metrics").body, &["fleetprof_undelivered_alerts_total 0\n"]);

    let refusal = run(&["aggregator", "--alert-webhook", "secret"]).exits(2).says(&["alert_webhook is no URL"]);
    assert!(!refusal.stderr.contains("secret"));
}

#[test]
fn a_worker_with_no_step_is_told_how_to_mark_them() {
    let cluster = Cluster::start();
    let _rank = Rank::attach(&cluster, 0);
    wait_until("status says so", || cluster.run(&["status"]).stderr.contains("call fleetprof.step()"));
}
