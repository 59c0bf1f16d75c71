//! `run` starts the job whatever is wrong around it, and says what the user is not getting.

use std::{
    fs::{self, File},
    net::TcpListener,
    process::{Command, Stdio},
};

use crate::{
    stand_in_hook::bare_agent,
    support::{Cluster, Daemon, Ran, command, wait_until},
};

const JOB: [&str; 4] = ["--", "sh", "-c", r#"echo "ran with [$PYTHONPATH]"; exit 7"#];

#[track_caller]
fn assert_runs_unprofiled(run: &mut Command, cause: &str) {
    let ran = Ran::of(run.args(JOB).env_remove("PYTHONPATH")).exits(7).says(&["the job runs unprofiled", cause]);
    assert_eq!(ran.text(), "ran with []\n");
    assert_eq!(ran.stderr.lines().count(), 1, "{}", ran.stderr);
}

#[test]
fn with_no_usable_tmpdir_the_job_runs_unprofiled() {
    let cluster = Cluster::start();
    for args in [&["run"][..], &["run", "--aggregator", &cluster.address]] {
        assert_runs_unprofiled(command(args).env("TMPDIR", "/dev/full"), "TMPDIR");
    }
}

#[test]
fn with_a_full_state_folder_the_job_runs_unprofiled() {
    let cluster = Cluster::start();
    let state_dir = cluster.path("state");
    fs::create_dir(&state_dir).unwrap();
    std::os::unix::fs::symlink("/dev/full", state_dir.join("standing.partial")).unwrap();
    assert_runs_unprofiled(cluster.command(&["run"]).env("FLEETPROF_STATE_DIR", state_dir), "No space left");
}

/// Starts a `run` as host `a`, and waits until it has said `words`.
fn run_saying(cluster: &Cluster, aggregator: &str, state_dir: &str, words: &str) -> Daemon {
    let log = cluster.path("run.log");
    let mut run = command(&["run", "--aggregator", aggregator, "--", "cat"]);
    run.env("FLEETPROF_HOST_NAME", "a").env("FLEETPROF_STATE_DIR", cluster.path(state_dir));
    let run = Daemon(run.stdin(Stdio::piped()).stderr(File::create(&log).unwrap()).spawn().unwrap());
    wait_until(&format!("it says '{words}'"), || fs::read_to_string(&log).unwrap().contains(words));
    run
}

#[test]
fn under_a_taken_host_name_the_job_is_watched_under_another() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let _run = run_saying(&cluster, &cluster.address, "own", "this job's host is a#2");
    assert_eq!(cluster.host_status("a#2")["connected"], true);
}

#[test]
fn a_job_that_its_aggregator_does_not_watch_is_told_so() {
    let cluster = Cluster::start();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let elsewhere = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    drop(run_saying(&cluster, &elsewhere, "own", "the job is not watched yet"));
    let _agent = bare_agent(&cluster, "a");
    run_saying(&cluster, &elsewhere, "a.state", &format!("this host's agent reports to {}", cluster.address));
}
