//! A trace counts once, however many names it has, and a merge that was stopped can be run again.

use std::{
    fs::{self, File},
    io::Write,
    os::unix::fs::symlink,
    path::Path,
    process::Stdio,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    simulation::Simulation,
    support::{Daemon, command, named, wait_until},
    traces::{Scratch, save_host, write},
};

pub(crate) fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap()
}

/// Four ranks' Kineto traces in `in`, and their merge in `out`.
fn kineto() -> Scratch {
    Simulation::default().merged()
}

/// Two TensorFlow hosts' folders in `in`, and their merge in `out`.
fn tensorflow() -> Scratch {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    scratch
}

pub(crate) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).unwrap();
    let mut names: Vec<String> = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    names
}

/// Merging `inputs` must give the profile that is in `out`, byte for byte.
#[track_caller]
pub(crate) fn merges_alike(scratch: &Scratch, inputs: &[&str], words: &[&str]) {
    scratch.run(&[&["merge", "--out", "again"], inputs].concat()).exits(0).says(words);
    let hosts = |folder| scratch.run(&["hosts", folder]).exits(0).text().to_owned();
    assert_eq!(hosts("again"), hosts("out"));
    let profile = |folder: &str| fs::read(scratch.path(folder).join("profile.pb")).unwrap();
    assert!(profile("again") == profile("out"), "{inputs:?}");
    assert_eq!(names_in(&scratch.path("again")), names_in(&scratch.path("out")));
    fs::remove_dir_all(scratch.path("again")).unwrap();
}

#[test]
fn a_copy_under_any_name_and_compression_counts_once() {
    let scratch = kineto();
    let trace = |rank: usize| fs::read(scratch.path(&format!("in/rank{rank}.json"))).unwrap();
    write(&scratch.path("in/rank0.json.gz"), gzip(&trace(0)));
    write(&scratch.path("in/rank1.json.zst"), zstd::encode_all(&trace(1)[..], 1).unwrap());
    write(&scratch.path("in/backup/rank2.json"), trace(2));
    write(&scratch.path("in/rank2 copy.json"), trace(2));
    fs::hard_link(scratch.path("in/rank3.json"), scratch.path("in/rank3.old.json")).unwrap();
    merges_alike(&scratch, &["in"], &["Skipped 5 duplicates", "in/rank0.json.gz repeats in/rank0.json"]);
}

#[test]
fn traces_that_differ_only_far_inside_both_count() {
    let scratch = Scratch::new();
    let padding = |bytes: usize| (0..bytes / 8).map(|number| format!("{number:08}")).collect::<String>();
    for (name, op) in [("a.json", "op_a"), ("b.json", "op_b"), ("c.json.gz", "op_c")] {
        let events = json!([{"ph": "X", "name": op, "ts": 1, "dur": 1}]);
        let trace = json!({"deviceProperties": padding(5 << 20), "traceEvents": events, "end": padding(9000)});
        let text = trace.to_string().into_bytes();
        write(&scratch.path(&format!("in/{name}")), if name.ends_with(".gz") { gzip(&text) } else { text });
    }
    scratch.merge().exits(0);
    assert_eq!(named(&scratch.ask("hosts", &[]), "in")["workers"].as_array().unwrap().len(), 3);
}

#[test]
fn links_to_files_and_folders_and_loops_add_nothing() {
    for (scratch, file) in [(kineto(), "rank3.json"), (tensorflow(), "b/run_meta_2.pb")] {
        symlink(file, scratch.path("in/last")).unwrap();
        for (link, target) in [("here", "."), ("up", ".."), ("loop", "loop"), ("latest", "gone")] {
            symlink(target, scratch.path("in").join(link)).unwrap();
        }
        merges_alike(&scratch, &["in"], &["in/last repeats", "Skipped links", "in/here, in/up"]);

        fs::create_dir(scratch.path("runs")).unwrap();
        fs::rename(scratch.path("in"), scratch.path("runs/monday")).unwrap();
        symlink("monday", scratch.path("runs/latest")).unwrap();
        merges_alike(&scratch, &["runs"], &["runs/latest"]);
        merges_alike(&scratch, &["runs/latest", "runs/monday"], &["counts once"]);
    }
}

#[test]
fn a_link_is_followed_to_traces_elsewhere_and_is_a_loss_if_they_are_gone() {
    let scratch = tensorflow();
    fs::rename(scratch.path("in/b"), scratch.path("mount")).unwrap();
    symlink("../mount", scratch.path("in/b")).unwrap();
    symlink("../mount", scratch.path("in/latest")).unwrap();
    merges_alike(&scratch, &["in"], &["in/latest"]);
    fs::remove_dir_all(scratch.path("mount")).unwrap();
    scratch.run(&["merge", "in", "--out", "partial"]).exits(3).says(&["cannot read in/b"]);
}

#[test]
fn a_path_given_twice_and_a_copied_host_folder_count_once_unless_the_user_names_the_hosts() {
    let scratch = tensorflow();
    merges_alike(&scratch, &["in", "in", "./in/a", "in/b/run_meta_1.pb"], &["is given twice"]);
    save_host(&scratch.path("in/a.bak"), [1, 2], 100);
    merges_alike(&scratch, &["in"], &["in/a.bak/run_meta_1.pb repeats in/a/run_meta_1.pb"]);

    fs::remove_dir_all(scratch.path("out")).unwrap();
    scratch.run(&["merge", "x=in/a", "y=in/a", "--out", "out"]).exits(0);
    assert_eq!(scratch.micros(&[]), 222);
}

#[test]
fn earlier_results_among_the_traces_are_skipped() {
    for scratch in [kineto(), tensorflow()] {
        scratch.run(&["merge", "in", "--out", "in/merged"]).exits(0);
        for (target, file) in [("chrome", "in/timeline.json"), ("tfprof", "in/saved.pb"), ("perfetto", "in/t.pftrace")]
        {
            scratch.run(&["export", "out", "--to", target, "--out", file]).exits(0);
        }
        merges_alike(&scratch, &["in"], &["wrote earlier", "in/merged", "in/timeline.json", "in/saved.pb"]);
    }
}

#[test]
fn sessions_merge_when_they_are_named_or_alone_in_a_folder() {
    let scratch = tensorflow();
    scratch.run(&["merge", "in/a", "--out", "sessions/first"]).exits(0);
    scratch.run(&["merge", "in/b", "--out", "sessions/second"]).exits(0);
    scratch.run(&["export", "out", "--to", "tfprof", "--step", "1", "--out", "sessions/a-step.pb"]).exits(0);
    merges_alike(&scratch, &["sessions"], &["a-step.pb repeats"]);
    merges_alike(&scratch, &["in/a", "sessions/second"], &[]);
}

#[test]
fn a_worker_that_comes_again_in_other_bytes_counts_once() {
    let reformatted = kineto();
    let trace: Value = serde_json::from_slice(&fs::read(reformatted.path("in/rank1.json")).unwrap()).unwrap();
    write(&reformatted.path("in/rank1_pretty.json"), format!("{trace:#}"));
    for (scratch, inputs) in [(reformatted, &["in"][..]), (kineto(), &["in", "out"]), (tensorflow(), &["in", "out"])] {
        scratch.run(&[&["merge", "--out", "again"], inputs].concat()).exits(0).says(&["repeats worker", "counts once"]);
        let ops = |folder| scratch.run(&["top", folder, "--format", "json"]).exits(0).json()["ops"].clone();
        assert_eq!(ops("again"), ops("out"));
        let event_files = |folder: &str| {
            let events = scratch.path(folder).join("events");
            names_in(&events).iter().map(|host| names_in(&events.join(host)).len()).collect::<Vec<_>>()
        };
        assert_eq!(event_files("again"), event_files("out"));
    }
}

/// Starts a merge of `in` and `pause` into `result`, and returns once it is under way. It cannot end, because `pause`
/// is a session whose events are in a pipe that nobody writes to.
fn stuck_merge(scratch: &Scratch) -> Daemon {
    if !scratch.path("pause").exists() {
        scratch.run(&["merge", "paused=in/rank0.json", "--out", "pause"]).exits(0);
        let manifest = scratch.path("pause/manifest.json");
        let mut json: Value = serde_json::from_slice(&fs::read(&manifest).unwrap()).unwrap();
        let table = &mut json["files"][0];
        table["bytes"] = 0.into();
        let pipe = scratch.path("pause").join(table["path"].as_str().unwrap());
        fs::remove_file(&pipe).unwrap();
        rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
        write(&manifest, json.to_string());
    }
    let mut merge = command(&["merge", "in", "pause", "--out", "result", "--threads", "8"]);
    let merge = Daemon(merge.current_dir(scratch.path("")).stderr(Stdio::null()).spawn().unwrap());
    let session = scratch.path("result/.fleetprof-merge/work/session");
    wait_until("the merge has written a table", || fs::read_dir(&session).is_ok_and(|mut it| it.next().is_some()));
    merge
}

#[test]
fn a_merge_that_is_interrupted_or_killed_can_be_run_again() {
    let scratch = kineto();
    for (signal, status) in [(Signal::INT, Some(130)), (Signal::TERM, Some(143)), (Signal::KILL, None)] {
        let mut merge = stuck_merge(&scratch);
        scratch.run(&["merge", "in", "--out", "result"]).exits(1).says(&["another merge is writing to result"]);
        merge.signal(signal);
        assert_eq!(merge.0.wait().unwrap().code(), status);
        assert_eq!(scratch.path("result").exists(), signal == Signal::KILL);
        scratch.run(&["merge", "in", "--out", "result"]).exits(0);
        assert_eq!(names_in(&scratch.path("result")), names_in(&scratch.path("out")));
        fs::remove_dir_all(scratch.path("result")).unwrap();
    }
}

#[test]
fn a_users_file_in_the_folder_of_a_stopped_merge_is_never_removed() {
    let scratch = kineto();
    for signal in [Signal::INT, Signal::KILL] {
        let mut merge = stuck_merge(&scratch);
        write(&scratch.path("result/profile.pb"), "mine");
        merge.signal(signal);
        merge.0.wait().unwrap();
        scratch.run(&["merge", "in", "--out", "result"]).exits(1).says(&["not an empty folder"]);
        assert_eq!(fs::read(scratch.path("result/profile.pb")).unwrap(), b"mine");
        fs::remove_dir_all(scratch.path("result")).unwrap();
    }
}

#[test]
fn a_merge_that_was_killed_while_it_moved_its_files_can_be_run_again() {
    let scratch = kineto();
    write(&scratch.path("again/.fleetprof-merge/moving"), "events\nprofile.pb\nmanifest.json");
    write(&scratch.path("again/events/host=old/0.parquet"), "");
    File::create(scratch.path("again/profile.pb")).unwrap();
    merges_alike(&scratch, &["in"], &[]);
}
