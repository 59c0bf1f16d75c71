//! The common clock, and `steps`.

use serde_json::{Value, json};

use crate::{
    kineto::{exported, op},
    simulation::{Simulation, slow},
    support::{assert_holds, named},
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

/// Two ranks on CPUs. Rank 1 pauses for 600 ms after the all-reduce of every fourth step, so rank 0 waits for it in
/// the step after. `first_numbers` are what each rank's profiler calls step 2.
fn pausing_job(first_numbers: [i64; 2]) -> Scratch {
    let mut events = [Vec::new(), Vec::new()];
    let mut starts_ms = [1000.0f64; 2];
    for step in 2..10 {
        let reduced_ms = starts_ms[0].max(starts_ms[1]) + 105.0;
        for (rank, start_ms) in starts_ms.iter_mut().enumerate() {
            let resumed_ms = reduced_ms + if rank == 1 && step % 4 == 0 { 600.0 } else { 0.0 };
            let marker = format!("ProfilerStep#{}", first_numbers[rank] + step - 2);
            for (cat, name, tid, from_ms, to_ms) in [
                ("user_annotation", marker.as_str(), 1, *start_ms, resumed_ms + 1.0),
                ("cpu_op", "model", 1, *start_ms, *start_ms + 100.0),
                ("user_annotation", "gloo:all_reduce", 2, *start_ms + 100.0, reduced_ms),
                ("cpu_op", "update", 1, resumed_ms, resumed_ms + 1.0),
            ] {
                let duration = 1e3 * (to_ms - from_ms);
                events[rank].push(
                    json!({"ph": "X", "cat": cat, "name": name, "tid": tid, "ts": 1e3 * from_ms, "dur": duration}),
                );
            }
            *start_ms = resumed_ms + 1.0;
        }
    }
    let scratch = Scratch::new();
    for (rank, events) in events.iter().enumerate() {
        let trace = json!({"host_name": "h", "distributedInfo": {"rank": rank}, "traceEvents": events});
        write(&scratch.path(&format!("in/rank{rank}.json")), trace.to_string());
    }
    scratch
}

#[test]
fn a_pause_on_one_rank_moves_no_step_and_is_found_in_its_own_steps() {
    for first_numbers in [[2, 2], [2, 1], [2, 40]] {
        let scratch = pausing_job(first_numbers);
        let ran = scratch.merge().exits(0);
        assert_eq!(ran.stderr.contains("counted their steps differently"), first_numbers != [2, 2]);
        for worker in named(&scratch.ask("hosts", &[]), "h")["workers"].as_array().unwrap() {
            assert_eq!(worker["steps"], json!([2, 3, 4, 5, 6, 7, 8, 9]));
        }
        let finding = &scratch.ask("diagnose", &[])["findings"][0];
        assert_eq!(
            [&finding["cause"], &finding["ranks"], &finding["steps"]],
            [&json!("pause"), &json!([1]), &json!([4, 8])]
        );
    }
}

#[test]
fn a_background_checkpoints_collective_is_neither_a_wait_nor_a_reason_to_renumber() {
    let scratch = Scratch::new();
    // Rank 1 has 60 ms more input. Its saving thread waits from step 4 on for that of rank 0, which joins in step 8.
    for (rank, input_ms, joins_ms) in [(0, 40.0, 1100.0), (1, 100.0, 561.0)] {
        let span = |cat: &str, name: &str, tid: i64, from_ms: f64, to_ms: f64| json!({"ph": "X", "cat": cat, "name": name, "tid": tid, "ts": 1e3 * from_ms, "dur": 1e3 * (to_ms - from_ms)});
        let mut events = vec![
            span("cpu_op", "c10d::allgather_", 3, joins_ms, joins_ms + 0.1),
            span("user_annotation", "gloo:all_gather", 4, joins_ms + 0.2, 1101.0),
            span("cpu_op", "aten::copy_", 4, joins_ms + 0.3, joins_ms + 2.0),
        ];
        for step in 2..10 {
            let start_ms = 140.0 * f64::from(step);
            let ready_ms = start_ms + input_ms + 30.0;
            events.extend([
                span("user_annotation", &format!("ProfilerStep#{step}"), 1, start_ms, start_ms + 140.0),
                span("cpu_op", "model", 1, start_ms + input_ms, ready_ms),
                span("cpu_op", "c10d::allreduce_", 1, ready_ms, ready_ms + 0.1),
                span("user_annotation", "gloo:all_reduce", 2, ready_ms + 0.2, start_ms + 135.0),
                span("cpu_op", "update", 1, start_ms + 135.0, start_ms + 140.0),
            ]);
        }
        let trace = json!({"host_name": "h", "distributedInfo": {"rank": rank}, "traceEvents": events});
        write(&scratch.path(&format!("in/rank{rank}.json")), trace.to_string());
    }
    scratch.merge().exits(0);
    let answer = scratch.ask("diagnose", &[]);
    let finding = &answer["findings"][0];
    assert_eq!([&finding["cause"], &finding["ranks"]], [&json!("input"), &json!([1])], "{answer}");
    assert_eq!(finding["steps"], json!([2, 3, 4, 5, 6, 7, 8, 9]));
    assert!((finding["saving_ns_per_step"].as_f64().unwrap() - 60e6).abs() < 1e6, "{finding}");
    let steps = scratch.ask("steps", &["--rank", "1"]);
    assert!(rows(&steps).iter().all(|row| ms(row, "input") == 100.0 && ms(row, "wait") == 0.0), "{steps}");
    assert_holds(&answer["caveats"].to_string(), &["beside the training loop"]);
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
