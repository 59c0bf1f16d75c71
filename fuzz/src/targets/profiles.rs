//! The targets whose input becomes a profile, which is then asked questions.

use std::{fs, path::Path};

use fleetprof_aggregator::merge::{Kept, Merge, Offline, Progress, complete};
use fleetprof_analysis::Query;
use fleetprof_collector::files::Input;
use fleetprof_common::{Feed, Record, Summary};
use fleetprof_files::content::{self, Format};
use fleetprof_store::{DEFAULT_PROFILE_PB_BYTES, Manifest, Profile};

use super::parts;

const SESSION_ID: &str = "fuzz";

/// Merges the files under `from` into the new folder `to`.
pub(super) fn merge_files(from: &Path, to: &Path) {
    fs::create_dir(to).unwrap();
    let found = Offline::find(&[Input::at(from)], None, &to.with_extension("unpacked"), Kept::All).unwrap();
    let profile = found.run(to, SESSION_ID.into(), &Progress::default()).unwrap().unwrap();
    complete(&profile, DEFAULT_PROFILE_PB_BYTES).unwrap();
}

/// Asks `steps`, `diagnose`, and one more tool that the input's length picks. True if all of them answered.
pub(super) fn ask(profile: &Profile, input: &[u8]) -> bool {
    let others = ["top", "scope", "op", "graph", "code", "advise", "hosts"];
    let format = if (input.len() / others.len()).is_multiple_of(2) { "json" } else { "text" };
    let of_folders = ["steps", "diagnose"].into_iter().filter(|_| profile.is_folder());
    let tools = of_folders.chain([others[input.len() % others.len()]]);
    let failures = tools.filter(|tool| Query::parse(tool, [("format", format)]).unwrap().answer(profile).is_err());
    failures.count() == 0
}

/// What we wrote ourselves must open, whatever went in.
fn ask_merged(folder: &Path, input: &[u8]) -> bool {
    let profile = Profile::open(folder).unwrap();
    ask(&profile, input) && profile.summary.hosts.iter().any(|host| host.events() > 0)
}

/// Each part is a file. A whole trace is a host of its own, and TensorFlow's files are steps of two hosts.
pub(super) fn write_traces(input: &[u8], folder: &Path) {
    fs::create_dir(folder).unwrap();
    for (index, part) in parts(input).into_iter().enumerate() {
        let loose = folder.join(format!("file_{}", index / 2));
        fs::write(&loose, part).unwrap();
        let host = match content::detect(&loose) {
            Ok(Some(Format::Graph | Format::OpLog)) => {
                fs::rename(&loose, folder.join(format!("shared_{index}"))).unwrap();
                continue;
            }
            Ok(Some(Format::RunMetadata)) => folder.join(format!("host{}", index % 2)),
            _ => folder.join(format!("host{index}")),
        };
        fs::create_dir_all(&host).unwrap();
        fs::rename(&loose, host.join(loose.file_name().unwrap())).unwrap();
    }
}

pub(super) fn traces(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let [from, to] = ["in", "out"].map(|name| scratch.path().join(name));
    write_traces(input, &from);
    merge_files(&from, &to);
    ask_merged(&to, input)
}

/// A `profile.pb`, ours or tfprof's: asked as it is, and merged again.
pub(super) fn saved(input: &[u8]) -> bool {
    let scratch = tempfile::tempdir().unwrap();
    let [file, to] = ["profile.pb", "out"].map(|name| scratch.path().join(name));
    fs::write(&file, parts(input)[0]).unwrap();
    fleetprof_tfprof::open(&file).is_ok_and(|profile| {
        merge_files(&file, &to);
        ask(&profile, input) & ask_merged(&to, input)
    })
}

/// Each part is a step record before compression. Two workers take turns.
pub(super) fn records(input: &[u8]) -> bool {
    let _ = Record::decode(input.to_vec().into());
    let mut workers = [Vec::new(), Vec::new()];
    for (index, part) in parts(input).into_iter().enumerate() {
        workers[index % 2].extend(Record::decode(zstd::bulk::compress(part, 1).unwrap().into()));
    }
    let feed = |(index, records): (usize, Vec<Record>)| Feed {
        host: format!("host{index}"),
        worker: "worker".into(),
        read: Box::new(move |sink| records.into_iter().for_each(sink)),
    };
    let scratch = tempfile::tempdir().unwrap();
    let feeds = workers.into_iter().enumerate().map(feed).collect();
    let profile = Merge::new(scratch.path()).finish(feeds, Summary::default(), Manifest::new(SESSION_ID.into(), None));
    complete(&profile.unwrap(), DEFAULT_PROFILE_PB_BYTES).unwrap();
    ask_merged(scratch.path(), input)
}
