//! The common clock, `steps` and `diff`.

use serde_json::{Value, json};

use crate::{
    kineto::{exported, op},
    simulation::{Simulation, slow},
    support::{assert_holds, named, run, text},
    traces::{Scratch, write},
};

fn rows(answer: &Value) -> &Vec<Value> {
    answer["steps"].as_array().unwrap()
}

fn ms(row: &Value, key: &str) -> f64 {
    row[format!("{key}_ns")].as_f64().unwrap() / 1e6
}

#[test]
fn collectives_give_offsets_within_their_bounds_and_line_up_in_exports() {
    let skews = vec![0.0, 300.0, -2e6];
    // The last host starts to trace three steps late, and counts from the same number as the rest.
    let first_step = |rank| if rank >= 4 { (3, 1) } else { (0, 1) };
    let scratch = Simulation { ranks: 6, skews: skews.clone(), first_step, ..Simulation::default() }.merged();
    let (hosts, mut bound_us) = (scratch.ask("hosts", &[]), 0f64);
    for (host, skew_us) in skews.iter().enumerate() {
        let host = named(&hosts, &format!("h{host}"));
        let (offset_us, error_us) = (1e3 * ms(host, "clock_offset"), 1e3 * ms(host, "clock_error"));
        assert!((offset_us - skew_us).abs() <= error_us && error_us < 100.0, "{host}");
        bound_us = bound_us.max(error_us);
    }
    assert_eq!(named(&hosts, "h2")["workers"][0]["steps"], json!([4, 5, 6, 7, 8, 9, 10]));
    let events = exported(&scratch, &["--step", "6"], "X");
    let calls = events.iter().filter(|event| event["name"].as_str().unwrap().starts_with("nccl"));
    let ends: Vec<f64> = calls.map(|call| call["ts"].as_f64().unwrap() + call["dur"].as_f64().unwrap()).collect();
    assert!(ends.len() == 6 && ends.iter().all(|end| (end - ends[0]).abs() <= bound_us), "{ends:?}");
}

#[test]
fn merging_profiles_again_finds_the_offsets_anew() {
    let scratch = Simulation { skews: vec![0.0, 7e5], ..Simulation::default() }.write();
    scratch.run(&["merge", "in/rank2.json", "in/rank3.json", "--out", "late"]).exits(0);
    scratch.run(&["merge", "in/rank0.json", "in/rank1.json", "--out", "early"]).exits(0);
    scratch.run(&["merge", "late", "early", "--out", "out"]).exits(0);
    assert!((ms(named(&scratch.ask("hosts", &[]), "h1"), "clock_offset") - 700.0).abs() < 0.1);
    assert_eq!(scratch.ask("diagnose", &[])["verdict"], "healthy");
}

#[test]
fn the_slow_rank_waits_least_whatever_the_clocks_say() {
    let scratch = Simulation { skews: vec![0.0, -2e6], ..slow(3, "input", 40e3) }.merged();
    let answer = scratch.ask("steps", &[]);
    assert_eq!((rows(&answer).len(), &answer["inferred"]), (40, &json!(false)));
    for row in rows(&answer) {
        let expected = if row["rank"] == 3 { [85.0, 45.0, 10.0, 0.0, 0.0] } else { [85.0, 5.0, 10.0, 40.0, 0.0] };
        for (part, expected) in ["compute", "input", "transfer", "wait", "idle"].into_iter().zip(expected) {
            assert!((ms(row, part) - expected).abs() < 3.5, "{part} of {row}");
        }
    }
    assert!((ms(&answer["steps"][0], "start") - ms(&answer["steps"][3], "start")).abs() < 0.1);
    assert_eq!(
        rows(&scratch.ask("steps", &["--rank", "1"])),
        &rows(&answer).iter().filter(|it| it["rank"] == 1).cloned().collect::<Vec<_>>()
    );
    assert_eq!(
        scratch.run(&["steps", "out", "--host", "h1", "--each-step"]).exits(0).text().matches("\nh1 ").count(),
        22
    );
}

fn one_step(spans: &[(&str, &str, i64, f64, f64)]) -> Scratch {
    let event = |&(cat, name, tid, ts, dur): &(&str, &str, i64, f64, f64)| json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": 1e3 * ts + 1e6, "dur": 1e3 * dur});
    let scratch = Scratch::new();
    write(&scratch.path("in/t.json"), json!({"traceEvents": spans.iter().map(event).collect::<Vec<_>>()}).to_string());
    scratch.merge().exits(0);
    scratch
}

#[test]
fn nested_time_counts_once_and_parallel_time_is_labelled_summed_or_elapsed() {
    let marker = ("user_annotation", "ProfilerStep#1", 1, 0.0, 10.0);
    let nested = one_step(&[marker, ("gpu_user_annotation", "layer", 7, 0.0, 10.0), ("kernel", "k", 7, 0.0, 10.0)]);
    let row = &nested.ask("steps", &[])["steps"][0];
    assert_eq!(["duration", "compute", "summed_op"].map(|key| ms(row, key)), [10.0; 3]);

    let parallel = one_step(&[marker, ("cpu_op", "mm", 2, 0.0, 10.0), ("cpu_op", "mm", 3, 0.0, 10.0)]);
    let row = &parallel.ask("steps", &[])["steps"][0];
    assert_eq!(["compute", "summed_op"].map(|key| ms(row, key)), [10.0, 20.0]);
    assert_eq!(op(&parallel, "mm"), [2, 20_000_000, 20_000_000]);
    assert_holds(parallel.run(&["steps", "out"]).text(), &["COMPUTE is elapsed", "OPS SUMMED", "20.0 ms"]);
}

#[test]
fn overlapping_kernels_are_busy_once_and_hidden_communication_is_overlap() {
    let scratch = one_step(&[
        ("kernel", "a", 7, 0.0, 5.0),
        ("kernel", "b", 7, 3.0, 4.0),
        ("kernel", "ncclKernel_x", 9, 6.0, 4.0),
    ]);
    let device = &scratch.ask("steps", &[])["devices"][0];
    assert_eq!(["compute", "busy", "idle", "overlap"].map(|key| ms(device, key)), [7.0, 10.0, 0.0, 1.0]);
    assert_eq!(device["overlap_percent"], 25.0);
}

#[test]
fn an_op_that_blocks_on_its_own_collective_is_not_compute() {
    let scratch = one_step(&[
        ("user_annotation", "ProfilerStep#1", 1, 0.0, 30.0),
        ("cpu_op", "RowParallelLinear", 1, 0.0, 30.0),
        ("cpu_op", "c10d::allreduce_", 1, 9.0, 1.0),
        ("user_annotation", "gloo:all_reduce", 2, 10.0, 20.0),
    ]);
    assert_eq!(["compute", "transfer"].map(|key| ms(&scratch.ask("steps", &[])["steps"][0], key)), [10.0, 20.0]);
}

#[test]
fn diff_finds_the_part_op_and_host_and_calls_noise_noise() {
    let (before, after) = (Simulation::default().merged(), slow(3, "backward", 30e3).merged());
    let diff = |after: &Scratch| {
        run(&["diff", text(&before.path("out")), text(&after.path("out")), "--format", "json"]).exits(0).json()
    };
    let answer = diff(&after);
    assert_eq!([&answer["verdict"], &answer["hosts"][0]["name"]], ["slower", "h1"]);
    assert_eq!([&answer["ops"][0]["name"], &answer["ops"][0]["host"]["name"]], ["backward", "h1"]);
    assert!((ms(&answer["step"], "change") - 30.0).abs() < 1.5);
    let changed = |key: &str| {
        answer[key]
            .as_array()
            .unwrap()
            .iter()
            .filter(|it| it["significant"] == true)
            .map(|it| it["name"].clone())
            .collect::<Value>()
    };
    assert_eq!(
        [changed("parts"), changed("ops"), changed("hosts")],
        [json!(["compute", "wait"]), json!(["backward"]), json!(["h1"])]
    );

    assert_eq!(
        diff(&Simulation { steps: 7, first_step: |_| (2, 1), ..Simulation::default() }.merged())["verdict"],
        "unchanged"
    );
    assert_eq!(diff(&Simulation { steps: 2, ..slow(3, "backward", 30e3) }.merged())["verdict"], "unknown");
    before.run(&["diff", "out", "out/profile.pb"]).exits(1).says(&["diff needs the session folder"]);
}
