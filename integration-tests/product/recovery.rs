//! Each way back from a failure, alone. `storm` mixes them.

use std::{fs, process::Stdio, thread::sleep, time::Duration};

use fleetprof_common::HostStatus;
use fleetprof_proto::tensorflow::{ProfileRequest, profiler_service_client::ProfilerServiceClient};
use rustix::process::Signal;

use crate::{
    storm::{
        oracle,
        rig::{Host, Rig, limit_files},
    },
    support::{Cluster, Ran, assert_holds, wait_until},
};

/// Session `s`, with one step of host `a` acknowledged.
fn begun() -> (Rig, Host) {
    let rig = Rig::new(&[]);
    let mut host = rig.joined("a", 100, None);
    rig.open("s", "a").exits(0);
    host.run_step();
    wait_until("the step is acknowledged", || host.is_all_acknowledged());
    (rig, host)
}

/// The same session after a second step and a stop, neither of which the aggregator could write.
fn stopped_with_a_full_disk() -> (Rig, Host) {
    let (rig, mut host) = begun();
    rig.limit_files(Some(1));
    host.run_step();
    rig.run(&["stop", "s"]).exits(1).says(&["journal is kept"]);
    (rig, host)
}

/// Runs a step while nothing gets through, and waits until the agent has spooled it.
fn spool_a_step(host: &mut Host) {
    host.run_step();
    wait_until("the step is spooled", || {
        let files = fs::read_dir(host.folder.join("state/spool")).unwrap().flatten();
        files
            .filter_map(|file| fs::read(file.path()).ok())
            .any(|bytes| crate::storm::step_in(&bytes) == Some(host.steps))
    });
}

#[test]
fn capture_outlives_an_aggregator_that_comes_back_after_the_deadline() {
    let mut rig = Rig::new(&[]);
    let mut host = rig.joined("a", 100, None);
    let mut capture =
        rig.command(&["capture", "--steps", "2", "--max-session-duration-ms", "6000", "--session-id", "s"]);
    let capture = capture.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    host.run_step();
    wait_until("the step is acknowledged", || host.is_all_acknowledged());
    drop(rig.take_aggregator());
    spool_a_step(&mut host);
    sleep(Duration::from_secs(6));
    rig.start();
    Ran::from(capture.wait_with_output().unwrap()).says(&["lost the aggregator", "stored"]);
    assert_eq!(oracle::check(&rig.session("s"), &host).1, [1, 2]);
}

#[test]
fn a_session_whose_agent_never_returns_is_finished_from_the_journal() {
    let (mut rig, mut host) = begun();
    drop((rig.take_aggregator(), host.agent.take()));
    rig.start();
    rig.run(&["stop", "s"]).exits(0).says(&["a (partial)", "had not come back"]);
    assert_eq!(oracle::check(&rig.session("s"), &host).1, [1]);
}

#[test]
fn a_killed_agent_sends_its_spool_to_a_restarted_aggregator() {
    let (mut rig, mut host) = begun();
    drop(rig.take_aggregator());
    spool_a_step(&mut host);
    host.start();
    rig.start();
    wait_until("the step is acknowledged", || host.is_all_acknowledged());
    rig.run(&["stop", "s"]).exits(0).says(&["a (partial)", "restarted"]);
    assert_eq!(oracle::check(&rig.session("s"), &host).1, [1, 2]);
}

#[test]
fn a_terminated_agent_hands_over_and_says_why_it_left() {
    let (rig, mut host) = begun();
    host.run_step();
    let agent = host.agent.as_mut().unwrap();
    agent.signal(Signal::TERM);
    assert!(agent.0.wait().unwrap().success());
    rig.run(&["stop", "s"]).exits(0).says(&["a (partial)", "shut down in mid-session"]);
    assert_eq!(oracle::check(&rig.session("s"), &host).1, [1, 2]);
}

#[test]
fn a_full_journal_acknowledges_nothing_says_so_and_loses_nothing() {
    let (rig, mut host) = begun();
    rig.limit_files(Some(1));
    spool_a_step(&mut host);
    wait_until("it is sent", || host.tap.ledger().sent_steps.contains(&2));
    wait_until("it is reported", || rig.run(&["sessions", "--format", "json"]).text().contains("agents' spools"));
    sleep(Duration::from_millis(300));
    assert!(!host.is_all_acknowledged());
    rig.limit_files(None);
    rig.run(&["stop", "s"]).exits(0);
    let (said, steps) = oracle::check(&rig.session("s"), &host);
    assert_eq!((said.status, steps), (HostStatus::Complete, vec![1, 2]));
}

#[test]
fn a_session_that_waits_for_its_next_try_gets_it_at_shutdown() {
    for has_room in [true, false] {
        let (mut rig, host) = stopped_with_a_full_disk();
        rig.limit_files((!has_room).then_some(1));
        let mut aggregator = rig.take_aggregator();
        aggregator.signal(Signal::TERM);
        assert!(aggregator.0.wait().unwrap().success());
        assert_eq!(rig.session("s").join("journal").exists(), !has_room);
        if has_room {
            assert_eq!(oracle::check(&rig.session("s"), &host).1, [1, 2]);
        }
    }
}

#[test]
fn steps_that_die_with_an_aggregator_whose_disk_was_full_are_said_to_be_missing() {
    for restarts_agent in [false, true] {
        let (mut rig, mut host) = stopped_with_a_full_disk();
        let ledger = || fs::read_to_string(host.folder.join("state/sessions.json")).unwrap();
        wait_until("the agent knows of the end", || ledger().contains(r#""closed":["s/"#));
        drop(rig.take_aggregator());
        if restarts_agent {
            host.start();
        }
        rig.start();
        wait_until("the session is stored", || rig.run(&["stop", "s"]).code == 0);
        let (said, steps) = oracle::check(&rig.session("s"), &host);
        assert_eq!((said.status, steps), (HostStatus::Partial, vec![1]));
        assert_holds(&fleetprof_common::caveat::paragraph(&said.losses), &["before it had saved the end"]);
    }
}

#[test]
fn a_full_spool_counts_what_it_drops() {
    let (rig, mut host) = begun();
    limit_files(host.agent.as_ref().unwrap(), Some(1));
    (0..2).for_each(|_| host.run_step());
    rig.run(&["stop", "s"]).exits(0);
    let (said, steps) = oracle::check(&rig.session("s"), &host);
    assert_eq!((said.workers[0].dropped, steps), (6, vec![1]));
    assert_holds(&fleetprof_common::caveat::paragraph(&said.workers[0].losses), &["spool", "cannot be written"]);
}

#[test]
fn a_second_aggregator_leaves_the_first_ones_sessions_alone() {
    let (rig, host) = begun();
    let scratch = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(rig.session(""), scratch.path().join("repository")).unwrap();
    let second = Cluster::start_at("127.0.0.1:0", scratch);
    assert_eq!(second.run(&["status", "--format", "json"]).exits(0).json()["sessions"], serde_json::json!([]));
    rig.run(&["stop", "s"]).exits(0);
    assert_eq!(oracle::check(&rig.session("s"), &host).0.status, HostStatus::Complete);
}

#[test]
fn a_session_that_only_its_caller_would_stop_ends_at_a_restart() {
    let mut rig = Rig::new(&[]);
    let mut host = rig.joined("a", 100, None);
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let request = ProfileRequest { session_id: "s".into(), ..ProfileRequest::default() };
        ProfilerServiceClient::connect(rig.url()).await.unwrap().start_continuous_profiling(request).await.unwrap();
    });
    host.run_step();
    wait_until("the step is acknowledged", || host.is_all_acknowledged());
    drop(rig.take_aggregator());
    rig.start();
    wait_until("the session is stored", || rig.session("s").join("manifest.json").exists());
    assert_eq!(oracle::check(&rig.session("s"), &host).1, [1]);
}
