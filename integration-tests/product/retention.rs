//! Old sessions are removed, and nothing else is.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    path::Path,
    process::Stdio,
    time::{Duration, SystemTime},
};

use crate::{
    support::{Cluster, Daemon, assert_holds, command, run, text, wait_until},
    traces::{Scratch, save_host, write},
};

fn age(folder: &Path, days: u64) {
    let manifest = File::open(folder.join("manifest.json")).unwrap();
    manifest.set_modified(SystemTime::now() - Duration::from_secs(days * 86_400)).unwrap();
}

fn start(scratch: Scratch, flags: &[&str]) -> Cluster {
    let (root, log) = (scratch.path("repository"), File::create(scratch.path("log")).unwrap());
    let mut start = command(&["aggregator", "--listen", "127.0.0.1:0", "--repository-root", text(&root)]);
    let mut aggregator = Daemon(start.args(flags).stdout(Stdio::piped()).stderr(log).spawn().unwrap());
    let line = BufReader::new(aggregator.0.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let (address, http) = line.strip_prefix("listening grpc=").unwrap().split_once(" http=").unwrap();
    Cluster { aggregator, address: address.into(), http: http.into(), scratch: scratch.0 }
}

fn wait_for_removal(cluster: &Cluster, id: &str, setting: &str) {
    let log = || fs::read_to_string(cluster.path("log")).unwrap();
    wait_until("the removal is logged", || log().contains(&format!("removed session {id} ")));
    assert_holds(&log(), &[setting]);
    assert!(!cluster.session(id).exists());
}

#[test]
fn age_takes_old_sessions_and_nothing_that_is_not_ours() {
    let scratch = Scratch::with_two_hosts();
    for (folder, days) in [("repository/old", 8), ("repository/new", 6), ("elsewhere", 90)] {
        scratch.run(&["merge", "in", "--out", folder]).exits(0);
        age(&scratch.path(folder), days);
    }
    std::os::unix::fs::symlink(scratch.path("elsewhere"), scratch.path("repository/link")).unwrap();
    for file in ["foreign/manifest.json", "foreign/profile.pb", "cut/.fleetprof-removing", "cut/profile.pb"] {
        write(&scratch.path("repository").join(file), "{}");
    }
    age(&scratch.path("repository/foreign"), 90);
    let cluster = start(scratch, &["--retention-days", "7"]);
    wait_for_removal(&cluster, "old", "retention_days = 7");
    assert!(!cluster.session("cut").exists());
    assert!(["new", "link", "foreign"].iter().all(|kept| cluster.session(kept).join("manifest.json").exists()));
}

#[test]
fn size_takes_the_oldest_but_never_an_open_session_or_the_newest() {
    let cluster = start(Scratch::new(), &["--retention-gb", "0.000001"]);
    let _agents = ["a", "b"].map(|host| {
        save_host(&cluster.path(host), [1], 100);
        cluster.agent(host, &cluster.path(host))
    });
    let endless = ["--duration-ms", "0", "--max-session-duration-ms", "0", "--detach"];
    cluster.run(&[&["capture", "--hosts", "a", "--session-id", "open"], &endless[..]].concat()).exits(0);
    cluster.wait_for_events("a", 3);
    for (id, code) in [("first", 0), ("second", 3)] {
        cluster.run(&["capture", "--hosts", "b", "--duration-ms", "50", "--session-id", id]).exits(code);
    }
    wait_for_removal(&cluster, "first", "retention_gb");
    cluster.run(&["hosts", "second"]).exits(0);
    cluster.run(&["stop", "open"]).exits(0);
    wait_for_removal(&cluster, "second", "retention_gb");
    assert_eq!(cluster.run(&["scope", "open", "--format", "json"]).exits(0).json()["total_exec_micros"], 111);
}

#[test]
fn a_limit_of_zero_is_refused() {
    let scratch = Scratch::new();
    let flags = ["--listen", "127.0.0.1:0", "--retention-days", "0", "--retention-gb", "0"];
    let refused = run(&[&["aggregator", "--repository-root", text(&scratch.path("r"))], &flags[..]].concat());
    refused.exits(2).says(&["retention_days is 0", "retention_gb is 0"]);
}
