//! Real GPU and TPU traces, and made-up layouts of real jobs, against the answers that stand beside them.

use std::{fs, os::unix::fs::symlink, path::Path, process::Command};

use serde_json::json;

use crate::{
    corpus,
    support::{Ran, assert_holds},
};

/// `part` is `reading` or `answer`.
fn exam(part: &str, folder: &Path) -> Ran {
    let script = corpus("").join("../bench/field_exam.py");
    Ran::of(Command::new("python3").arg(script).args([env!("CARGO_BIN_EXE_fleetprof"), part]).arg(folder))
}

fn is_all_right(part: &str, folder: &str) {
    let exam = exam(part, &corpus(folder));
    assert_eq!(exam.code, 0, "{}{}", exam.text(), exam.stderr);
    let score = exam.text().trim().strip_prefix(&format!("{part}: ")).and_then(|rest| rest.strip_suffix(" right"));
    let (right, tried) = score.and_then(|score| score.split_once('/')).unwrap_or_else(|| panic!("{}", exam.text()));
    assert!(right == tried && tried != "0", "{}", exam.text());
}

#[test]
fn every_situation_is_read_right() {
    is_all_right("reading", "situations");
}

#[test]
fn every_field_trace_is_read_right() {
    is_all_right("reading", "public/field");
}

#[test]
fn every_situation_gets_its_answer() {
    is_all_right("answer", "situations");
}

#[test]
fn every_field_trace_gets_its_answer() {
    is_all_right("answer", "public/field");
}

#[test]
fn the_exam_fails_on_a_wrong_reading_or_answer() {
    let scratch = tempfile::tempdir().unwrap();
    symlink(corpus("situations/two_devices").canonicalize().unwrap(), scratch.path().join("job")).unwrap();
    let cases = json!({"job": {"reading": {"workers": 99}, "answer": {"verdict": ["healthy"]}}});
    fs::write(scratch.path().join("cases.json"), cases.to_string()).unwrap();
    assert_holds(exam("reading", scratch.path()).exits(1).text(), &["workers: wanted 99, got 2", "0/1 right"]);
    assert_holds(exam("answer", scratch.path()).exits(1).text(), &["got straggler", "0/1 right"]);
}
