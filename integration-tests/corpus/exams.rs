//! A few jobs of each exam of simulated jobs. `.ci/full` runs them whole.

use std::process::Command;

use crate::{corpus, support::Ran};

fn passes(exam: &str, options: &[&str]) {
    let script = corpus("").join("../bench").join(exam);
    let mut python = Command::new("python3");
    let score = Ran::of(python.arg("-B").arg(script).args(["score", env!("CARGO_BIN_EXE_fleetprof")]).args(options));
    assert_eq!(score.code, 0, "{}{}", score.text(), score.stderr);
}

#[test]
fn parallel_jobs_get_their_layout_cause_and_price() {
    passes("parallel_exam.py", &["--jobs", "6"]);
}

#[test]
fn data_parallel_jobs_get_their_culprit_and_price() {
    passes("diagnosis_exam.py", &["--jobs", "30", "--max-ranks", "32"]);
}
