//! Sessions that earlier releases stored must open whole. Never write a fixture again: add one for a new version.

use std::path::PathBuf;

use fleetprof_common::Profile;

use crate::{
    support::{run, text},
    traces::*,
};

pub(crate) fn fixture(name: &str) -> PathBuf {
    PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/fixtures")).join(name)
}

/// Keys may be added to an answer, and caveats reworded.
pub(crate) fn assert_keeps(now: &serde_json::Value, then: &serde_json::Value, path: &str) {
    match (now, then) {
        (_, serde_json::Value::Object(fields)) => {
            fields.iter().for_each(|(key, then)| assert_keeps(&now[key], then, &format!("{path}.{key}")))
        }
        (serde_json::Value::Array(now), serde_json::Value::Array(then)) if !path.ends_with(".caveats") => {
            assert_eq!(now.len(), then.len(), "{path}");
            now.iter().zip(then).for_each(|(now, then)| assert_keeps(now, then, path));
        }
        _ => assert!(now == then || (path.ends_with(".caveats") && now.is_array()), "{path}: {now} was {then}"),
    }
}

#[test]
fn format_1_opens_whole() {
    let (folder, scratch) = (fixture("format-1"), Scratch::new());
    scratch.run(&["merge", text(&folder), "--out", "out"]).exits(0);
    let answers: serde_json::Value =
        serde_json::from_slice(&std::fs::read(fixture("format-1.answers.json")).unwrap()).unwrap();
    for (query, then) in answers.as_object().unwrap() {
        let lone = (!query.starts_with("hosts")).then(|| folder.join("profile.pb"));
        for profile in [folder.clone(), scratch.path("out")].into_iter().chain(lone) {
            let args: Vec<&str> = query.split(' ').chain([text(&profile), "--format", "json"]).collect();
            assert_keeps(&run(&args).exits(0).json(), then, query);
        }
    }
    let profile = Profile::open(&folder).unwrap();
    assert!(
        profile.counters().unwrap().iter().any(|counter| counter.name == "memory_total_bytes" && counter.value > 0.0)
    );
    assert!(!profile.frames.is_empty());
}

#[test]
fn a_later_format_asks_for_an_upgrade() {
    let scratch = Scratch::new();
    write(&scratch.path("out/manifest.json"), r#"{"format_version": 99, "hosts": 7}"#);
    scratch.run(&["hosts", "out"]).exits(1).says(&["format version 99", "Upgrade"]);
}
