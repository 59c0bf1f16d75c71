//! `diff` on pairs of jobs whose difference is known.

use serde_json::{Value, json};

use crate::{
    simulation::{Simulation, slow},
    support::{Ui, assert_holds, http::get, run, text},
    traces::{Scratch, write},
};

fn diff(before: &Scratch, after: &Scratch) -> Value {
    run(&["diff", text(&before.path("out")), text(&after.path("out")), "--format", "json"]).exits(0).json()
}

/// The names of the rows that changed.
fn changed(rows: &Value) -> Value {
    let significant = rows.as_array().unwrap().iter().filter(|row| row["significant"] == true);
    significant.map(|row| row["name"].clone()).collect()
}

#[track_caller]
fn assert_change_ms(row: &Value, expected: f64) {
    assert!((row["change_ns"].as_f64().unwrap() / 1e6 - expected).abs() < 0.05 * expected.abs(), "{row}");
}

/// On all ranks, `backward` takes longer in every step, and the steps at the given places pause.
fn with_pauses(backward_ms: f64, steps: &'static [usize], pause_ms: f64) -> Scratch {
    let extra = move |_, step: usize, place: &str| match place {
        "backward" => backward_ms * 1e3,
        "gap" if steps.contains(&step) => pause_ms * 1e3,
        _ => 0.0,
    };
    Simulation { extra: Box::new(extra), ..Simulation::default() }.merged()
}

#[test]
fn the_cause_part_op_host_and_rank_are_found_and_noise_is_noise() {
    let before = Simulation::default().merged();
    let after = slow(3, "backward", 30e3).merged();
    let answer = diff(&before, &after);
    assert_eq!([&answer["verdict"], &answer["cause"], &answer["ops"][0]["host"]["name"]], ["slower", "compute", "h1"]);
    assert_change_ms(&answer["step"], 30.0);
    assert_change_ms(&answer["ranks"][0], 30.0);
    assert_eq!(
        ["parts", "ops", "hosts", "ranks"].map(|key| changed(&answer[key])),
        [json!(["compute", "wait"]), json!(["backward"]), json!(["h1"]), json!(["rank 3"])]
    );
    assert_eq!([&answer["causes"][0]["before_ns"], &answer["causes"][0]["ranks"]], [&Value::Null, &json!([3])]);
    let fixed = after.run(&["diff", "out", text(&before.path("out"))]).exits(0);
    assert_holds(fixed.text(), &["faster", "The cause that shrank is compute", "own work of rank 3 on h1"]);

    let other_steps = Simulation { steps: 7, first_step: |_| (2, 1), ..Simulation::default() };
    assert_eq!(diff(&before, &other_steps.merged())["verdict"], "unchanged");
    before.run(&["diff", "out", "out/profile.pb"]).exits(1).says(&["diff needs the session folder"]);
}

#[test]
fn one_long_step_neither_hides_a_change_nor_makes_one() {
    let before = with_pauses(0.0, &[4], 3000.0);
    let slower = diff(&before, &with_pauses(54.0, &[], 0.0));
    assert_eq!(slower["verdict"], "slower");
    assert_change_ms(&slower["step"], 54.0);
    assert_holds(slower["summary"].as_str().unwrap(), &["A typical step", "54% slower", "not typical: step 5 before."]);

    let longer_pause = diff(&before, &with_pauses(0.0, &[7], 9000.0));
    assert_eq!(
        [&longer_pause["verdict"], &longer_pause["set_aside"]["after_steps"]],
        [&json!("unchanged"), &json!([8])]
    );
    assert_holds(longer_pause["summary"].as_str().unwrap(), &["such a step grew from 3.00 s to 9.00 s"]);
}

#[test]
fn long_steps_that_recur_make_a_job_slower() {
    let answer = diff(&Simulation::default().merged(), &with_pauses(0.0, &[2, 5, 8], 200.0));
    assert_eq!([&answer["verdict"], &answer["step"]["significant"]], [&json!("slower"), &json!(false)]);
    assert_change_ms(&answer["set_aside"]["per_step"], 60.0);
}

#[test]
fn a_single_step_shows_a_large_change_and_is_unsure_of_a_small_one() {
    let single = |micros| Simulation { steps: 1, ..slow(3, "backward", micros) }.merged();
    let before = single(0.0);
    for (micros, verdict) in [(1e3, "unchanged"), (7.5e3, "unknown"), (30e3, "slower")] {
        let answer = diff(&before, &single(micros));
        assert_eq!(answer["verdict"], verdict, "{answer}");
        assert_holds(answer["summary"].as_str().unwrap(), &["the noise is partly assumed"]);
    }
}

/// One process whose GPU has a kernel of 100 ms in each step. Its CPU meanwhile runs an op, and then waits.
fn with_hidden_op(hidden_ms: f64) -> Scratch {
    let mut events = Vec::new();
    for step in 0..4 {
        let start = 1e6 + 100_100.0 * f64::from(step);
        let hidden_end = 100.0 + hidden_ms * 1e3;
        for (category, name, thread, from, to) in [
            ("user_annotation", format!("ProfilerStep#{step}").as_str(), 1, 0.0, 100_100.0),
            ("cuda_runtime", "cudaLaunchKernel", 1, 10.0, 20.0),
            ("kernel", "gemm", 7, 30.0, 100_030.0),
            ("cpu_op", "aten::sort", 1, 100.0, hidden_end),
            ("cuda_runtime", "cudaDeviceSynchronize", 1, hidden_end, 100_050.0),
        ] {
            let link = if ["cudaLaunchKernel", "gemm"].contains(&name) { step + 1 } else { 0 };
            events.push(json!({"ph": "X", "cat": category, "name": name, "pid": 0, "tid": thread, "ts": start + from,
                               "dur": to - from, "args": {"correlation": link}}));
        }
    }
    let scratch = Scratch::new();
    write(&scratch.path("in/trace.json"), json!({"traceEvents": events}).to_string());
    scratch.merge().exits(0);
    scratch
}

#[test]
fn cpu_work_that_the_device_hides_is_no_change_and_is_listed_apart() {
    let after = with_hidden_op(60.0);
    let answer = diff(&with_hidden_op(10.0), &after);
    assert_eq!([&answer["verdict"], &changed(&answer["ops"])], [&json!("unchanged"), &json!([])]);

    let ui = Ui::of(&[&after.path("out")]);
    let page = get(&ui.address, "/api/sessions/out/worker?id=0&step=2").json(200);
    assert_eq!([&page["ops"][0]["name"], &page["cpu_ops"][0]["name"]], ["gemm", "aten::sort"]);
    assert!(!page["ops"].to_string().contains("aten::sort"));
}
