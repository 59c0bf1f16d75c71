//! Verdicts, savings and device times against the captures' right answers.

use serde_json::{Value, json};

use crate::{
    support::{ask, assert_holds},
    traces::{Case, cases, list},
};

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

#[track_caller]
fn assert_near(case: &Case, got: f64, expected: f64, tolerance: f64) {
    assert!((got / expected - 1.0).abs() <= tolerance, "{}: {got} is not {expected}", case.name);
}

#[test]
fn each_injected_fault_is_named_and_priced_and_no_healthy_job_is_blamed() {
    for case in cases("kineto").into_iter().chain(cases("xspace")) {
        let (answer, expected) = (ask("diagnose", case.out.path(), &[]), &case.expected);
        assert_eq!(answer["verdict"], expected["verdict"], "{}: {answer}", case.name);
        if expected["verdict"] == "healthy" {
            assert_eq!(answer["findings"], json!([]));
            expected["slow_on_every_rank"]
                .as_str()
                .inspect(|op| assert_holds(answer["summary"].as_str().unwrap(), &[op]));
            continue;
        }
        let [finding] = list(&answer["findings"]) else { panic!("{}: {answer}", case.name) };
        let either = |kineto: &str, xspace: &str| expected.get(kineto).unwrap_or(&expected[xspace]).clone();
        assert_eq!(finding["hosts"], json!([either("culprit_host", "culprit")]), "{}", case.name);
        assert_eq!([&finding["cause"], &finding["op"]], [&expected["cause"], &either("op", "culprit_op")]);
        if let Some(rank) = expected.get("culprit_rank") {
            assert_eq!([&finding["ranks"], &finding["steps"]], [&json!([rank]), &expected["affected_steps"]]);
        }
        let saving_ms = number(&either("saving_ms_per_step", "measured_delay_ms"));
        assert_near(&case, number(&finding["saving_ns_per_step"]) / 1e6, saving_ms, 0.15);
    }
}

#[test]
fn pipeline_jobs_get_the_published_verdicts_and_slowdowns() {
    for case in cases("public/whatif") {
        let (answer, expected) = (ask("diagnose", case.out.path(), &[]), &case.expected);
        let first = &answer["findings"][0];
        assert_eq!(
            [&answer["verdict"], &first["cause"], &first["ranks"]],
            [&expected["verdict"], &expected["cause"], &expected["blamed_ranks"]]
        );
        assert_near(&case, number(&answer["slowdown"]), number(&expected["slowdown"]), 0.02);
        assert_near(&case, number(&answer["step_ns"]) / 1e9, number(&expected["step_s"]), 0.001);
    }
}

#[test]
fn device_times_equal_those_of_the_whole_files() {
    for case in cases("public/hta") {
        let files = list(&case.expected["whole_file"]).iter().filter(|file| file["device_events"] != 0);
        let (files, answer): (Vec<_>, _) = (files.collect(), ask("steps", case.out.path(), &[]));
        assert_eq!(list(&answer["devices"]).len(), files.len(), "{}", case.name);
        for (device, file) in list(&answer["devices"]).iter().zip(files) {
            for key in ["span", "idle", "compute", "non_compute"] {
                let expected = (number(&file[format!("{key}_us")]) * 1e3).round();
                assert_eq!(number(&device[format!("{key}_ns")]), expected, "{} {key}", case.name);
            }
            let overlap = device["overlap_percent"].as_f64().map(|percent| (percent * 100.0).round() / 100.0);
            assert_eq!(overlap, file["overlap_pct"].as_f64(), "{}", case.name);
        }
        let diagnosis = ask("diagnose", case.out.path(), &[]);
        assert_eq!([&diagnosis["verdict"], &diagnosis["findings"]], [&json!("unknown"), &json!([])], "{}", case.name);
        if case.name == "nccl_two_of_128" {
            // Five pairs end together. In order, all twenty calls would match.
            assert_holds(&diagnosis["caveats"].to_string(), &["2 of the job's 128 ranks", "10 of 20 collective calls"]);
            assert!(list(&answer["steps"]).iter().all(|step| number(&step["wait_ns"]) < 8e6));
        }
    }
}

#[test]
fn parts_add_up_to_steps_as_long_as_their_markers() {
    for case in ["kineto", "xspace", "public/whatif", "public/hta"].into_iter().flat_map(cases) {
        let answer = ask("steps", case.out.path(), &[]);
        let steps = list(&answer["steps"]);
        for step in steps {
            let parts =
                ["compute", "input", "transfer", "wait", "idle"].map(|it| step[format!("{it}_ns")].as_i64().unwrap());
            assert!(parts.iter().all(|&ns| ns >= 0) && step["duration_ns"] == parts.iter().sum::<i64>(), "{step}");
        }
        if let Some(expected) = case.expected["mean_step_ms"].as_f64() {
            let mean = steps.iter().map(|step| number(&step["duration_ns"])).sum::<f64>() / steps.len() as f64;
            assert_near(&case, mean / 1e6, expected, 0.001);
        }
        case.expected["markers"].as_str().inspect(|markers| assert_eq!(answer["inferred"], *markers == "off"));
    }
}
