//! When a capture begins, how long it goes on, and what it keeps.

use std::{thread::sleep, time::Duration};

use serde_json::{Value, json};

use crate::{
    live::manifest,
    stand_in_hook::{Worker, bare_agent, now_us, wait_until_stored},
    support::{Cluster, ask, assert_holds, http, named, wait_until},
};

fn begin(cluster: &Cluster, id: &str, args: &[&str]) {
    cluster.run(&[&["capture", "--detach", "--session-id", id], args].concat()).exits(0);
}

/// The time and count of the stand-in's one op.
pub(crate) fn op_of(cluster: &Cluster, id: &str) -> [Value; 2] {
    let top = ask("top", &cluster.session(id), &[]);
    let op = top["ops"].as_array().unwrap().iter().find(|op| op["name"] == "aten::mm").unwrap();
    [op["self_ns"].clone(), op["count"].clone()]
}

pub(crate) fn host_of(cluster: &Cluster, id: &str) -> Value {
    named(&ask("hosts", &cluster.session(id), &[]), "a").clone()
}

#[test]
fn with_no_worker_or_an_unknown_job_a_capture_fails_at_once_and_says_which() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    cluster.run(&["capture", "--steps", "1"]).exits(1).says(&["no worker is attached on a", "--wait"]);
    cluster.run(&["capture"]).exits(1).says(&["no worker is attached on a"]);
    cluster.run(&["capture", "--job", "red"]).exits(1).says(&["no worker of job 'red'"]);
    let _nameless = Worker::attach(&cluster, "a", 1, 0);
    cluster.run(&["capture", "--job", "red"]).exits(1).says(&["no worker of job 'red'"]);
    let _blue = Worker::of_job(&cluster, "a", 2, "blue");
    cluster.run(&["capture", "--job", "red"]).exits(1).says(&["no worker of job 'red'", "blue"]);
    assert_eq!(cluster.run(&["sessions", "--format", "json"]).exits(0).json()["sessions"], json!([]));
}

#[test]
fn a_capture_can_wait_for_its_job_beside_another() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let _blue = Worker::of_job(&cluster, "a", 1, "blue");
    begin(&cluster, "s", &["--steps", "1", "--job", "red", "--wait", "--step-timeout-ms", "100"]);
    sleep(Duration::from_millis(500));
    Worker::of_job(&cluster, "a", 2, "red").answer(now_us(), 100, None);
    wait_until_stored(&cluster);
    assert_eq!(host_of(&cluster, "s")["status"], "complete");
}

#[test]
fn two_jobs_on_one_host_are_captured_at_once_and_apart() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let mut red = Worker::of_job(&cluster, "a", 1, "red");
    // It names no job, and must not take in the one that starts later.
    begin(&cluster, "first", &["--steps", "1"]);
    red.arm();
    let mut blue = Worker::of_job(&cluster, "a", 2, "blue");
    begin(&cluster, "second", &["--steps", "1", "--job", "blue"]);
    cluster.run(&["capture", "--job", "red"]).exits(1).says(&["host a is in session first"]);
    blue.answer(now_us(), 200, None);
    wait_until("the second is stored", || cluster.session("second").join("manifest.json").exists());
    red.send_step(now_us(), 100);
    red.say("done");
    wait_until_stored(&cluster);
    for (id, op_ns) in [("first", 100_000), ("second", 200_000)] {
        assert_eq!(op_of(&cluster, id), [op_ns, 1]);
        assert_eq!(host_of(&cluster, id)["status"], "complete");
    }
}

#[test]
fn a_capture_by_steps_has_no_limit_of_time_from_the_command_or_the_form() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let mut worker = Worker::attach(&cluster, "a", 1, 0);
    begin(&cluster, "command", &["--steps", "1"]);
    worker.answer(now_us(), 100, None);
    worker.expect("received");
    wait_until_stored(&cluster);
    assert_eq!(http::post(&cluster.http, "/api/sessions", r#"{"steps": 1, "session_id": "form"}"#).status, 200);
    worker.answer(now_us(), 100, None);
    wait_until_stored(&cluster);
    for id in ["command", "form"] {
        assert_eq!(manifest(&cluster, id)["options"]["max_session_duration_ms"], 0);
    }
}

#[test]
fn it_goes_on_while_steps_are_coming_and_keeps_what_it_has_when_they_cease() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let mut worker = Worker::attach(&cluster, "a", 1, 0);
    let beat = |worker: &mut Worker, open_s: u64| {
        let beat =
            json!({"step": 9, "finished": 9, "open_ns": open_s * 1_000_000_000, "previous_ns": 90_000_000_000u64});
        worker.send(json!({"type": "beat"}), &beat.to_string());
    };
    beat(&mut worker, 80);
    begin(&cluster, "s", &["--steps", "8", "--step-timeout-ms", "1500"]);
    worker.arm();
    for _ in 0..15 {
        beat(&mut worker, 80);
        sleep(Duration::from_millis(200));
    }
    assert_eq!(cluster.status()["sessions"][0]["state"], "tracing");
    beat(&mut worker, 500);
    worker.expect("stop");
    worker.send_step(now_us(), 100);
    worker.say("done");
    wait_until_stored(&cluster);
    assert_eq!(manifest(&cluster, "s")["options"]["ended_by"], "step_timeout");
    assert_eq!(op_of(&cluster, "s"), [100_000, 1]);
    assert_holds(host_of(&cluster, "s")["reason"].as_str().unwrap(), &["steps had stopped coming"]);
}

#[test]
fn a_trace_that_is_on_its_way_outlasts_the_users_limit_and_the_drain() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let mut workers = ["limited", "stopped"].map(|job| Worker::of_job(&cluster, "a", job.as_bytes()[0].into(), job));
    begin(&cluster, "limited", &["--steps", "8", "--job", "limited", "--max-session-duration-ms", "3000"]);
    begin(&cluster, "stopped", &["--steps", "8", "--job", "stopped"]);
    assert_eq!(http::post(&cluster.http, "/api/sessions/stopped/stop", "{}").status, 200);
    for worker in workers.iter_mut().rev() {
        worker.arm();
        worker.say("handing_over");
    }
    sleep(Duration::from_secs(7));
    for worker in &mut workers {
        worker.send_step(now_us(), 100);
        worker.say("done");
    }
    wait_until_stored(&cluster);
    for id in ["limited", "stopped"] {
        assert_eq!(op_of(&cluster, id), [100_000, 1]);
    }
    assert_holds(host_of(&cluster, "limited")["reason"].as_str().unwrap(), &["max_session_duration_ms ran out"]);
}
