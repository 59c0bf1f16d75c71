//! Old sessions are removed, and nothing else is.

use std::{
    fs::{self, File},
    io::{BufRead, BufReader},
    os::unix::fs::symlink,
    path::Path,
    process::{Command, Stdio},
    time::{Duration, SystemTime},
};

use fleetprof_proto::tensorflow::{
    GetSnapshotRequest, ProfileRequest, StopContinuousProfilingRequest, profiler_service_client::ProfilerServiceClient,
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

/// Has an aggregator store these sessions, and then stops it.
fn capture(ids: &[&str]) -> Scratch {
    let cluster = start(Scratch::new(), &[]);
    fs::create_dir(cluster.path("in")).unwrap();
    let _agent = cluster.agent("a", &cluster.path("in"));
    for (id, step) in ids.iter().zip(1..) {
        save_host(&cluster.path("in"), [step], 100);
        cluster.run(&["capture", "--duration-ms", "50", "--session-id", id]).exits(0);
        wait_until("it is synced", || !cluster.session(id).join("journal").exists());
    }
    cluster.run(&["fetch", ids[0], "--out", text(&cluster.path("fetched"))]).exits(0);
    Scratch(cluster.scratch)
}

fn copy(from: &Path, to: &Path) {
    assert!(Command::new("cp").arg("-a").args([from, to]).status().unwrap().success());
}

/// Every file and link under the folder, as sorted relative paths.
fn listing(folder: &Path) -> Vec<String> {
    let found = Command::new("find").arg(folder).args(["!", "-type", "d", "-printf", "%P\\n"]).output().unwrap();
    let mut paths: Vec<String> = String::from_utf8(found.stdout).unwrap().lines().map(String::from).collect();
    paths.sort();
    paths
}

#[test]
fn age_takes_old_sessions_and_no_copy_of_one() {
    let scratch = capture(&["same-id", "old", "new", "to-rename", "restored"]);
    let session = |id: &str| scratch.path("repository").join(id);
    fs::remove_dir_all(session("same-id")).unwrap();
    fs::rename(scratch.path("fetched"), session("same-id")).unwrap();
    copy(&session("old"), &session("copied"));
    fs::rename(session("to-rename"), session("renamed")).unwrap();
    copy(&session("restored"), &scratch.path("backup"));
    fs::remove_dir_all(session("restored")).unwrap();
    copy(&scratch.path("backup"), &session("restored"));
    scratch.run(&["merge", "repository/old", "--out", "repository/merged"]).exits(0);
    symlink(scratch.path("backup"), session("link")).unwrap();
    for file in ["manifest.json", "profile.pb"] {
        write(&session("foreign").join(file), "{}");
    }
    let kept = ["same-id", "copied", "renamed", "restored", "merged", "link", "foreign"];
    // They are older than `old`, and would go before it.
    kept.iter().for_each(|id| age(&session(id), 90));
    age(&session("old"), 8);
    age(&session("new"), 6);
    let before = listing(&scratch.path("repository"));

    let cluster = start(scratch, &["--retention-days", "7"]);
    wait_for_removal(&cluster, "old", "retention_days = 7");
    let expected: Vec<String> = before.into_iter().filter(|path| !path.starts_with("old/")).collect();
    assert_eq!(listing(&cluster.path("repository")), expected);
    cluster.run(&["hosts", "link"]).exits(0);
    assert_holds(&fs::read_to_string(cluster.path("log")).unwrap(), &["leaves 5 sessions alone"]);
}

#[test]
fn a_session_in_stored_format_1_is_served_and_expires_whole() {
    let scratch = capture(&["old", "new"]);
    let read = |path: &Path| serde_json::from_slice::<serde_json::Value>(&fs::read(path).unwrap()).unwrap();
    let fixture = Path::new(env!("CARGO_MANIFEST_DIR")).join("../integration-tests/fixtures/format-1");
    for id in ["old", "new"] {
        // The folder itself stays, so that the origin that the aggregator recorded still holds.
        let folder = scratch.path("repository").join(id);
        let mut manifest = read(&fixture.join("manifest.json"));
        manifest["session_id"] = id.into();
        manifest["origin"] = read(&folder.join("manifest.json"))["origin"].take();
        manifest["origin"]["profile_pb_bytes"] = fixture.join("profile.pb").metadata().unwrap().len().into();
        assert!(Command::new("find").arg(&folder).args(["-mindepth", "1", "-delete"]).status().unwrap().success());
        copy(&fixture.join("."), &folder);
        write(&folder.join("manifest.json"), manifest.to_string());
    }
    age(&scratch.path("repository/old"), 8);

    let cluster = start(scratch, &["--retention-days", "7"]);
    wait_for_removal(&cluster, "old", "retention_days = 7");
    cluster.run(&["fetch", "new", "--out", text(&cluster.path("back"))]).exits(0);
    assert_eq!(listing(&cluster.path("back")), listing(&fixture));
}

#[test]
fn a_snapshot_that_the_aggregator_renamed_expires_too() {
    let cluster = start(Scratch::new(), &["--retention-days", "7"]);
    save_host(&cluster.path("in"), [1], 100);
    let _agent = cluster.agent("a", &cluster.path("in"));
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut client = ProfilerServiceClient::connect(format!("http://{}", cluster.address)).await.unwrap();
        client.start_continuous_profiling(ProfileRequest::default()).await.unwrap();
        client.get_snapshot(GetSnapshotRequest { snapshot_session_id: "snapshot".into() }).await.unwrap();
        age(&cluster.session("snapshot"), 8);
        client.stop_continuous_profiling(StopContinuousProfilingRequest::default()).await.unwrap();
    });
    wait_for_removal(&cluster, "snapshot", "retention_days = 7");
}

#[test]
fn a_users_files_and_whatever_links_lead_to_outlive_their_session() {
    let scratch = capture(&["annotated", "linked", "cut-short", "last"]);
    let session = |id: &str| scratch.path("repository").join(id);
    let own = ["events/host=a/mine.parquet", "notes.txt", "plots/a.png", "profile.pb"];
    own.iter().for_each(|file| write(&session("annotated").join(file), "mine"));
    fs::rename(session("linked/events"), scratch.path("other-disk")).unwrap();
    symlink(scratch.path("other-disk"), session("linked/events")).unwrap();
    let moved = listing(&scratch.path("other-disk"));
    fs::rename(session("cut-short/manifest.json"), session("cut-short/.fleetprof-removing")).unwrap();
    write(&session("cut-short/notes.txt"), "mine");
    copy(&session("cut-short"), &session("rescued"));
    let rescued = listing(&session("rescued"));
    for (id, days) in [("annotated", 10), ("linked", 9), ("last", 8)] {
        age(&session(id), days);
    }

    let cluster = start(scratch, &["--retention-days", "7"]);
    wait_for_removal(&cluster, "last", "retention_days = 7");
    assert_eq!(listing(&cluster.session("annotated")), own);
    assert_eq!(listing(&cluster.session("linked")), ["events"]);
    assert!(!moved.is_empty() && listing(&cluster.path("other-disk")) == moved);
    assert_eq!(listing(&cluster.session("cut-short")), ["notes.txt"]);
    assert_eq!(listing(&cluster.session("rescued")), rescued);
    assert_eq!(cluster.run(&["sessions", "--format", "json"]).exits(0).json()["sessions"], serde_json::json!([]));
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
