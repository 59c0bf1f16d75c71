//! Verdicts, savings and device times against the captures' right answers.

use std::{fs::File, ops::Range, path::Path};

use flate2::read::GzDecoder;
use serde_json::{Value, json};

use crate::{
    corpus, entries, name_of,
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

fn findings_on_hosts(answer: &Value) -> Vec<&Value> {
    list(&answer["findings"]).iter().filter(|finding| finding["hosts"] != json!([])).collect()
}

/// Every pipeline has a bubble and some exposed communication, which may cost more than its fault.
#[track_caller]
fn leading_fault(answer: &Value) -> &Value {
    let is_fault = |finding: &&Value| finding["cause"] != "bubble" && finding["cause"] != "communication";
    list(&answer["findings"]).iter().find(is_fault).unwrap_or_else(|| panic!("{answer}"))
}

#[test]
fn each_injected_fault_is_named_and_priced_and_no_healthy_job_is_blamed() {
    for case in cases("kineto").into_iter().chain(cases("xspace")) {
        let (answer, expected) = (ask("diagnose", case.out.path(), &[]), &case.expected);
        if expected["verdict"] == "healthy" {
            assert!(answer["verdict"] == "healthy" || answer["verdict"] == "bottleneck", "{}: {answer}", case.name);
            assert!(findings_on_hosts(&answer).is_empty(), "{}: {answer}", case.name);
            expected["slow_on_every_rank"].as_str().inspect(|&op| assert_eq!(answer["heaviest_ops"][0]["name"], op));
            continue;
        }
        assert_eq!(answer["verdict"], expected["verdict"], "{}: {answer}", case.name);
        let [finding] = findings_on_hosts(&answer)[..] else { panic!("{}: {answer}", case.name) };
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
        let first = leading_fault(&answer);
        assert_eq!(
            [&answer["verdict"], &first["cause"], &first["ranks"]],
            [&expected["verdict"], &expected["cause"], &expected["blamed_ranks"]]
        );
        assert_near(&case, number(&answer["slowdown"]), number(&expected["slowdown"]), 0.02);
        assert_near(&case, number(&answer["step_ns"]) / 1e9, number(&expected["step_s"]), 0.001);
    }
}

fn time_range(event: &Value) -> Range<f64> {
    number(&event["ts"])..number(&event["ts"]) + number(&event["dur"])
}

/// Writes a trace with only the steps at these places, and with its ranks renumbered. Returns their mean length in seconds.
fn rewrite(file: &Path, places: &[usize], renumber: impl Fn(&Value) -> u64, out: &Path) -> f64 {
    let mut trace: Value =
        serde_json::from_reader(std::io::BufReader::new(GzDecoder::new(File::open(file).unwrap()))).unwrap();
    let info = &mut trace["distributedInfo"];
    let rank = renumber(&info["rank"]);
    info["rank"] = rank.into();
    for group in info["pg_config"].as_array_mut().unwrap() {
        let mut ranks: Vec<u64> = list(&group["ranks"]).iter().map(&renumber).collect();
        ranks.sort_unstable();
        group["ranks"] = ranks.into();
    }

    let events = trace["traceEvents"].as_array_mut().unwrap();
    let steps: Vec<_> = events.iter().filter(|event| event["cat"] == "user_annotation").map(time_range).collect();
    let kept: Vec<&Range<f64>> = places.iter().map(|&place| &steps[place]).collect();
    events.retain(|event| kept.iter().any(|step| step.contains(&number(&event["ts"]))));
    for event in events {
        event["args"].as_object_mut().unwrap().remove("Process Group Ranks");
    }
    std::fs::write(out.join(format!("rank{rank}.json")), trace.to_string()).unwrap();
    kept.iter().map(|step| step.end - step.start).sum::<f64>() / places.len() as f64 / 1e6
}

/// The authors' ideal step is the same for all steps of a job, so their slowdown follows the length of those chosen.
#[test]
fn pipeline_jobs_keep_their_answers_on_scattered_steps_with_ranks_in_another_order() {
    for (name, data, pipeline) in [("slow_worker", 4, 4), ("heavy_stage", 2, 4), ("uneven_batches", 32, 2)] {
        let folder = corpus("public/whatif").join(name);
        let expected: Value = serde_json::from_reader(File::open(folder.join("expected.json")).unwrap()).unwrap();
        // The square reverses some pipelines and not others. With a power of two for the count, no two ranks collide.
        let renumber = |rank: &Value| rank.as_u64().map(|it| (it * (it + 1) / 2 * 3 + 5) % (data * pipeline)).unwrap();
        let out = tempfile::tempdir().unwrap();
        let mut step_s = 0.0;
        for file in entries(&folder).iter().filter(|file| name_of(file).starts_with("rank")) {
            step_s = rewrite(file, &[0, 2, 3, 5, 7, 8, 11], renumber, out.path());
        }

        let answer = ask("diagnose", out.path(), &[]);
        let first = leading_fault(&answer);
        let mut blamed: Vec<u64> = list(&expected["blamed_ranks"]).iter().map(renumber).collect();
        blamed.sort_unstable();
        assert_eq!(
            [&answer["verdict"], &first["cause"], &first["ranks"]],
            [&expected["verdict"], &expected["cause"], &json!(blamed)],
            "{name}"
        );
        assert!(findings_on_hosts(&answer).iter().all(|finding| finding["ranks"] == json!(blamed)), "{name}: {answer}");
        assert!(!answer["caveats"].to_string().contains("pauses"), "{name}: {answer}");
        let slowdown = number(&expected["slowdown"]) * step_s / number(&expected["step_s"]);
        assert!((number(&answer["slowdown"]) / slowdown - 1.0).abs() <= 0.02, "{name}: not {slowdown} in {answer}");
        assert_eq!(answer["layout"], json!({"data": data, "tensor": 1, "pipeline": pipeline, "expert": 1}), "{name}");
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
        assert!(findings_on_hosts(&diagnosis).is_empty(), "{}: {diagnosis}", case.name);
        if case.name == "triton_driver_launch" {
            assert_eq!(diagnosis["verdict"], "unknown");
        }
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
