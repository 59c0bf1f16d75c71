//! The targets whose input becomes a profile, which is then asked questions.

use std::{fs, path::Path};

use fleetprof_analysis::Query;
use fleetprof_collector::files::{self, Input};
use fleetprof_common::{
    Feed, Profile, Record, Summary,
    content::{self, Format},
    merge::{Catalog, Fold, reduce},
    store::{self, EventWriter, MANIFEST, Manifest},
};

use super::parts;

pub(super) const SESSION_FILES: [&str; 5] = ["nodes", "steps", "strings", "frames", "counters"];

/// The aggregator's merge, on this thread.
fn merge(summary: Summary, feeds: Vec<Feed>, folder: &Path) {
    let catalog = Catalog::default();
    fs::create_dir(folder).unwrap();
    let fold = |(feed, id): (Feed, u32)| {
        let (mut fold, mut writer) = (Fold::new(&catalog, feed.host, id, feed.worker), EventWriter::new(folder, id));
        (feed.read)(&mut |record| writer.write(fold.add(record)).unwrap());
        let mut folded = fold.finish();
        folded.files = writer.finish().unwrap();
        folded
    };
    let mut folded: Vec<_> = feeds.into_iter().zip(0..).map(fold).collect();
    let counters = folded.iter_mut().flat_map(|folded| std::mem::take(&mut folded.counters)).collect();
    let (profile, manifest) = (reduce(summary, folded, &catalog), Manifest::new("fuzz".into(), None));
    store::write_folder(folder, profile, counters, manifest, store::DEFAULT_PROFILE_PB_BYTES).unwrap();
}

/// Merges the files under `from` into the new folder `to`.
pub(super) fn merge_files(from: &Path, to: &Path) {
    let collected = files::collect(&[Input { host: None, path: from.into() }], None).unwrap();
    merge(collected.summary, collected.feeds, to);
}

/// `steps`, `diagnose`, and one more tool that the input's length picks. True if all of them answered.
fn ask(profile: &Profile, input: &[u8]) -> bool {
    let others = ["top", "scope", "op", "graph", "code", "advise", "hosts"];
    let format = [("format", if (input.len() / others.len()).is_multiple_of(2) { "json" } else { "text" })];
    let ours = ["steps", "diagnose"].into_iter().filter(|_| profile.is_folder());
    let tools = ours.chain([others[input.len() % others.len()]]);
    tools.filter(|tool| Query::parse(tool, format).unwrap().answer(profile).is_err()).count() == 0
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
    Profile::open(&file).is_ok_and(|profile| {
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
    let to = scratch.path().join("out");
    merge(Summary::default(), workers.into_iter().enumerate().map(feed).collect(), &to);
    ask_merged(&to, input)
}

/// The manifest, the small tables, then event files. Checksums are made right, or no change would get past them.
pub(super) fn session(input: &[u8]) -> bool {
    let (scratch, parts) = (tempfile::tempdir().unwrap(), parts(input));
    let mut manifest = serde_json::from_slice::<serde_json::Value>(parts[0]).ok();
    let listed = manifest.as_mut().and_then(|manifest| manifest.get_mut("files")?.as_array_mut());
    let files = listed.into_iter().flatten().filter_map(|file| file.as_object_mut());
    for (index, (file, bytes)) in files.zip(&parts[1..]).enumerate() {
        let name = SESSION_FILES.get(index).map_or(format!("events-{index}.parquet"), |name| format!("{name}.parquet"));
        fs::write(scratch.path().join(&name), bytes).unwrap();
        let facts = [("path", name.into()), ("bytes", bytes.len().into()), ("crc32", crc32fast::hash(bytes).into())];
        file.extend(facts.map(|(key, value)| (key.into(), value)));
    }
    fs::write(scratch.path().join(MANIFEST), manifest.map_or(parts[0].into(), |it| it.to_string().into_bytes()))
        .unwrap();
    Profile::open(scratch.path()).is_ok_and(|profile| profile.counters().is_ok() & ask(&profile, input))
}
