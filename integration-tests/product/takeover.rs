//! A capture outlives the agent process that began it.

use std::{fs, process::Stdio};

use serde_json::json;

use crate::{
    captures::{host_of, op_of},
    stand_in_hook::{Worker, bare_agent, now_us, wait_until_stored},
    support::{Cluster, Daemon, assert_holds, text, wait_until},
};

const CAPTURE: [&str; 6] = ["capture", "--steps", "1", "--detach", "--session-id", "s"];

/// A `run` on host `a`, whose job lasts until its stdin is closed.
fn run_beside(cluster: &Cluster, name: &str) -> Daemon {
    let started = cluster.path(name);
    let mut run = crate::support::command(&["run", "--aggregator", &cluster.address, "--", "sh", "-c"]);
    run.args([r#"touch "$0"; cat"#, text(&started)]).stdin(Stdio::piped()).stderr(Stdio::null());
    run.env("FLEETPROF_HOST_NAME", "a").env("FLEETPROF_STATE_DIR", cluster.path("a.state"));
    let run = Daemon(run.spawn().unwrap());
    wait_until("the job has started", || started.exists());
    run
}

fn end(mut run: Daemon) {
    drop(run.0.stdin.take());
    assert!(run.0.wait().unwrap().success());
}

/// A worker in session `s`, whose agent has its name in the ledger.
fn tracing_worker(cluster: &Cluster) -> Worker {
    let mut worker = Worker::attach(cluster, "a", 1, 0);
    cluster.run(&CAPTURE).exits(0);
    worker.arm();
    let ledger = || fs::read_to_string(cluster.path("a.state/sessions.json")).unwrap();
    wait_until("the ledger has the worker", || ledger().contains("pid1"));
    worker
}

/// Attaches to the next agent as the hook does, once it has lost the last.
fn come_back(cluster: &Cluster, mut worker: Worker, resumable: bool) -> Worker {
    worker.expect_hang_up();
    let capture = json!({"session": worker.start["session"], "worker": worker.start["worker"], "resumable": resumable});
    Worker::greet(cluster, "a", json!({"pid": 1, "rank": 0, "capture": capture}))
}

#[track_caller]
fn assert_whole_after(cluster: &Cluster, worker: Worker) {
    come_back(cluster, worker, true).answer(now_us(), 100, None);
    wait_until_stored(cluster);
    assert_eq!(host_of(cluster, "s")["status"], "complete");
    assert_eq!(op_of(cluster, "s"), [100_000, 1]);
}

#[test]
fn a_trace_that_a_killed_agent_had_is_sent_again_and_counts_once() {
    let cluster = Cluster::start();
    let agent = bare_agent(&cluster, "a");
    let mut worker = tracing_worker(&cluster);
    worker.send_step(now_us(), 100);
    cluster.wait_for_events("a", 2);
    drop(agent);
    let _agent = bare_agent(&cluster, "a");
    assert_whole_after(&cluster, worker);
}

#[test]
fn a_worker_that_cannot_send_its_trace_again_is_named() {
    let cluster = Cluster::start();
    let agent = bare_agent(&cluster, "a");
    let mut worker = tracing_worker(&cluster);
    worker.send_step(now_us(), 100);
    cluster.wait_for_events("a", 2);
    drop(agent);
    let _agent = bare_agent(&cluster, "a");
    let _worker = come_back(&cluster, worker, false);
    wait_until_stored(&cluster);
    assert_holds(host_of(&cluster, "s")["reason"].as_str().unwrap(), &["restarted", "rank-0.pid1"]);
    assert_eq!(op_of(&cluster, "s"), [100_000, 1]);
}

#[test]
fn another_jobs_capture_survives_the_run_that_was_the_agent() {
    let cluster = Cluster::start();
    let first = run_beside(&cluster, "first");
    let _second = run_beside(&cluster, "second");
    let worker = tracing_worker(&cluster);
    end(first);
    assert_whole_after(&cluster, worker);
}

#[test]
fn a_run_stands_in_for_a_dead_daemon_and_gives_way_to_the_next() {
    let cluster = Cluster::start();
    let daemon = bare_agent(&cluster, "a");
    let _run = run_beside(&cluster, "job");
    let worker = tracing_worker(&cluster);
    drop(daemon);
    let mut worker = come_back(&cluster, worker, true);
    worker.arm();
    let _daemon = bare_agent(&cluster, "a");
    assert_whole_after(&cluster, worker);
}

#[test]
fn a_run_that_ends_first_delivers_what_its_job_handed_over() {
    let cluster = Cluster::start();
    let run = run_beside(&cluster, "job");
    let mut worker = tracing_worker(&cluster);
    worker.send_step(now_us(), 100);
    worker.say("done");
    drop(worker);
    end(run);
    wait_until_stored(&cluster);
    assert_eq!(host_of(&cluster, "s")["status"], "complete");
}
