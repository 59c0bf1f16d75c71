//! `diff --fail-above`, and two runs on different hosts.

use std::fs;

use serde_json::json;

use crate::{
    simulation::{Simulation, slow},
    support::{Ran, text},
    traces::Scratch,
};

fn diff(before: &Scratch, after: &Scratch, args: &[&str]) -> Ran {
    after.run(&[&["diff", text(&before.path("in")), "in"], args].concat())
}

#[test]
fn only_a_slowdown_above_the_limit_fails() {
    let well = Simulation::default().write();
    let slower = slow(1, "forward", 30e3).write();
    let answer = diff(&well, &slower, &["--format", "json", "--fail-above", "0"]).exits(4).json();
    let percent = 100.0 * answer["step"]["change_ns"].as_f64().unwrap() / answer["step"]["before_ns"].as_f64().unwrap();

    let failed = diff(&well, &slower, &["--fail-above", &(percent - 0.5).to_string()]);
    failed.exits(4).says(&[&format!("failed: The step is {percent:.1}% slower")]);
    diff(&well, &slower, &["--fail-above", &format!("{}%", percent + 0.5)]).exits(0);
    diff(&well, &slower, &[]).exits(0);
    diff(&slower, &well, &["--fail-above", "0"]).exits(0);
    diff(&well, &well, &["--fail-above", "0"]).exits(0);
    for bad in ["-1", "NaN", "five"] {
        diff(&well, &slower, &["--fail-above", bad]).exits(2).says(&["a number of 0 or more"]);
    }
}

#[test]
fn a_slowdown_within_the_noise_passes_and_says_so() {
    let jumpy = |added: f64| {
        let extra = move |_, step: usize, at: &str| if at == "forward" { added + 8e3 * (step % 3) as f64 } else { 0.0 };
        Simulation { steps: 4, extra: Box::new(extra), ..Simulation::default() }.write()
    };
    diff(&jumpy(0.0), &jumpy(3e3), &["--fail-above", "1"]).exits(0).says(&["above the limit of 1%, but noise"]);
}

#[test]
fn hosts_under_other_names_are_paired_by_their_ranks() {
    let moved = slow(3, "forward", 30e3).write();
    for rank in 0..4 {
        let path = moved.path(&format!("in/rank{rank}.json"));
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("h0", "z").replace("h1", "y")).unwrap();
    }
    let answer = diff(&Simulation::default().write(), &moved, &["--format", "json"]).exits(0).json();
    let pairs: Vec<_> =
        answer["hosts"].as_array().unwrap().iter().map(|it| [&it["before_host"], &it["name"]]).collect();
    assert_eq!(json!(pairs), json!([["h1", "y"], ["h0", "z"]]));
    assert!(answer["hosts"][0]["significant"] == true && !answer["caveats"].to_string().contains("only in this"));
}
