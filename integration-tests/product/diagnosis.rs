//! `diagnose` on jobs whose faults are known.

mod bottlenecks;

use std::fs;

use serde_json::{Value, json};

use crate::{
    simulation::{Simulation, slow},
    support::{Cluster, assert_holds},
    traces::{Scratch, write},
};

/// The verdict, and the first finding's cause, ranks and saving in milliseconds, to within 10%.
#[track_caller]
pub(crate) fn assert_finds(answer: &Value, verdict: &str, cause: &str, ranks: &[i64], saving_ms: f64) {
    let first = &answer["findings"][0];
    assert_eq!(
        [&answer["verdict"], &first["cause"], &first["ranks"]],
        [&json!(verdict), &json!(cause), &json!(ranks)],
        "{answer}"
    );
    let saving = first["saving_ns_per_step"].as_f64().unwrap() / 1e6;
    assert!((saving - saving_ms).abs() <= 0.1 * saving_ms, "{answer}");
}

#[track_caller]
pub(crate) fn assert_blames_nobody(answer: &Value, verdict: &str, words: &[&str]) {
    assert_eq!([&answer["verdict"], &answer["findings"]], [&json!(verdict), &json!([])], "{answer}");
    assert_holds(&answer.to_string(), words);
}

fn with(extra: fn(usize, usize, &str) -> f64) -> Simulation {
    Simulation { extra: Box::new(extra), ..Simulation::default() }
}

#[test]
fn among_equal_step_times_the_rank_that_computes_longer_is_named() {
    let answer = with(|rank, _, place| match (rank, place) {
        (2, "forward") => 9e3,
        (2, "backward") => 15e3,
        _ => 0.0,
    })
    .diagnose();
    assert_finds(&answer, "straggler", "compute", &[2], 24.0);
    assert_eq!([&answer["findings"][0]["hosts"], &answer["findings"][0]["op"]], [&json!(["h1"]), &Value::Null]);
}

#[test]
fn every_spelling_of_nccl_gives_one_verdict_and_no_collective_gives_none() {
    for collective in
        ["ncclKernel_AllReduce_RING_LL_Sum_float(x)", "ncclDevKernel_AllReduce_Sum_f32", "nccldevkernel_allreduce"]
    {
        let answer = Simulation { collective, ..slow(1, "forward", 30e3) }.diagnose();
        assert_finds(&answer, "straggler", "compute", &[1], 30.0);
        assert_eq!(answer["findings"][0]["op"], "forward");
    }
    let apart = Simulation { collective: "", ..slow(1, "forward", 30e3) }.diagnose();
    assert_eq!([&apart["verdict"], &apart["findings"][0]["ranks"]], [&json!("unknown"), &json!([1])]);
    assert_holds(apart["summary"].as_str().unwrap(), &["No collective"]);
}

#[test]
fn input_and_pauses_are_told_apart_and_a_pause_has_its_steps() {
    assert_finds(&slow(3, "input", 40e3).diagnose(), "straggler", "input", &[3], 40.0);
    let answer =
        with(|rank, step, place| if (rank, step % 3, place) == (0, 0, "gap") { 100e3 } else { 0.0 }).diagnose();
    assert_finds(&answer, "straggler", "pause", &[0], 40.0);
    assert_eq!(answer["findings"][0]["steps"], json!([1, 4, 7, 10]));
}

#[test]
fn a_rank_that_turns_slow_midway_and_half_the_ranks_together_are_found() {
    let answer =
        with(|rank, step, place| if rank == 1 && step >= 6 && place == "input" { 50e3 } else { 0.0 }).diagnose();
    assert_finds(&answer, "straggler", "input", &[1], 20.0);
    let host = with(|rank, _, place| if rank >= 2 && place == "backward" { 20e3 } else { 0.0 });
    assert_finds(&host.diagnose(), "straggler", "compute", &[2, 3], 20.0);
    assert_finds(&Simulation { ranks: 2, ..slow(0, "forward", 15e3) }.diagnose(), "straggler", "compute", &[0], 15.0);
}

#[test]
fn two_faults_that_hide_each_other_are_both_priced() {
    let extra = |rank, _, place: &str| match (rank, place) {
        (1, "input") => 60e3,
        (6, "forward") => 40e3,
        _ => 0.0,
    };
    let scratch = Simulation { ranks: 8, ..with(extra) }.merged();
    let answer = scratch.ask("diagnose", &[]);
    assert_finds(&answer, "straggler", "input", &[1], 60.0);
    assert_holds(&answer["findings"][0]["evidence"].to_string(), &["a fix here saves only"]);
    let one_host = scratch.ask("diagnose", &["--host", "h3"]);
    assert_finds(&one_host, "straggler", "compute", &[6], 40.0);
    assert_holds(&one_host["caveats"].to_string(), &["hides 1 finding"]);
}

#[test]
fn a_job_that_is_slow_everywhere_blames_no_worker_and_says_where_its_time_goes() {
    let answer = with(|_, _, place| if place == "backward" { 100e3 } else { 0.0 }).diagnose();
    assert_blames_nobody(&answer, "healthy", &["% compute", "heaviest op is backward"]);
    let answer = with(|_, _, place| if place == "input" { 100e3 } else { 0.0 }).diagnose();
    assert_finds(&answer, "bottleneck", "input", &[], 105.0);
    assert_holds(&answer.to_string(), &["Every worker waits"]);
}

#[test]
fn slowness_that_goes_round_the_workers_blames_no_host() {
    for (place, cause, saving_ms) in [("forward", "workload", 70.0), ("gap", "pause", 80.0)] {
        let extra = move |rank, step, at: &str| if rank == step % 8 && at == place { 80e3 } else { 0.0 };
        let answer = Simulation { ranks: 8, steps: 16, extra: Box::new(extra), ..Simulation::default() }.diagnose();
        assert_finds(&answer, "imbalance", cause, &[], saving_ms);
    }
}

#[test]
fn a_late_start_is_no_straggler() {
    for place in ["start", "gap"] {
        let extra = move |rank, step, at: &str| if rank >= 4 && step == 0 && at == place { 3e6 } else { 0.0 };
        let job =
            Simulation { ranks: 6, extra: Box::new(extra), skews: vec![0.0, 300.0, -2e6], ..Simulation::default() };
        assert_blames_nobody(&job.diagnose(), "healthy", &["The first step, 1,"]);
    }
}

#[test]
fn a_slow_link_is_placed_by_the_groups_that_it_slows() {
    let groups = vec![vec![0, 2], vec![1, 3], vec![4, 6], vec![5, 7], vec![0, 4], vec![1, 5], vec![2, 6], vec![3, 7]];
    let transfer = |group: &[usize], _| if group.iter().any(|rank| rank / 2 == 3) { 40e3 } else { 10e3 };
    let answer = Simulation { ranks: 8, groups, transfer: Box::new(transfer), ..Simulation::default() }.diagnose();
    assert_finds(&answer, "network", "network", &[6, 7], 60.0);
    assert_eq!(answer["findings"][0]["hosts"], json!(["h3"]));
}

#[test]
fn a_link_that_all_share_is_found_and_not_placed() {
    let flapping = |_: &[usize], step| if step % 5 == 2 { 110e3 } else { 10e3 };
    let answer = Simulation { transfer: Box::new(flapping), ..Simulation::default() }.diagnose();
    assert_finds(&answer, "network", "network", &[], 20.0);
    assert_eq!(answer["findings"][0]["steps"], json!([3, 8]));
    let answer = Simulation { transfer: Box::new(|_, _| 5e6), ..Simulation::default() }.diagnose();
    assert_finds(&answer, "network", "network", &[], 4900.0);
    assert_holds(&answer.to_string(), &["cannot tell which link", "bus bandwidth is 20."]);
}

#[test]
fn a_rank_that_never_joins_the_last_collective_is_named_with_its_last_step() {
    let answer = Simulation { frozen: Some(2), ..Simulation::default() }.diagnose();
    assert_finds(&answer, "hang", "hang", &[2], 0.0);
    assert_eq!(answer["findings"][0]["steps"], json!([10]));
    assert_eq!(answer["findings"].as_array().unwrap().len(), 1);
}

#[test]
fn two_steps_are_enough_and_absent_ranks_are_told_and_not_called_healthy() {
    assert_finds(&Simulation { steps: 2, ..slow(1, "input", 50e3) }.diagnose(), "straggler", "input", &[1], 50.0);
    let scratch = slow(3, "input", 50e3).write();
    fs::remove_file(scratch.path("in/rank3.json")).unwrap();
    scratch.merge().exits(0);
    let answer = scratch.ask("diagnose", &[]);
    assert_finds(&answer, "unknown", "communication", &[], 59.0);
    assert_holds(answer["summary"].as_str().unwrap(), &["3 of the job's 4 ranks"]);
}

#[test]
fn a_lossy_worker_is_no_yardstick_and_keeps_the_job_from_being_cleared() {
    for (culprit, verdict) in [(9, "unknown"), (0, "straggler")] {
        let scratch = slow(culprit, "forward", 30e3).write();
        let path = scratch.path("in/rank3.json");
        let whole = fs::read(&path).unwrap();
        fs::write(&path, &whole[..whole.len() * 2 / 3]).unwrap();
        scratch.merge().exits(3);
        let answer = scratch.ask("diagnose", &[]);
        assert_eq!(answer["verdict"], verdict, "{answer}");
        assert!(answer["findings"].as_array().unwrap().iter().all(|finding| finding["ranks"] == json!([0])));
        assert_holds(&answer["caveats"].to_string(), &["h1 (partial)"]);
    }
}

#[test]
fn a_capture_ends_with_the_diagnosis_and_an_aggregator_compares_two() {
    let cluster = Cluster::start();
    let agent = |name: &str| {
        fs::create_dir_all(cluster.path(name)).unwrap();
        cluster.agent(name, &cluster.path(name))
    };
    let _agents = [agent("h0"), agent("h1")];
    let capture = |id: &str, job: Simulation, format: &str| {
        let scratch = job.write();
        for rank in 0..4 {
            let to = cluster.path(&format!("h{}/{id}{rank}.json", rank / 2));
            fs::copy(scratch.path(&format!("in/rank{rank}.json")), to).unwrap();
        }
        cluster.run(&["capture", "--session-id", id, "--duration-ms", "1500", "--format", format]).exits(0)
    };
    let told =
        capture("slow", slow(2, "input", 40e3), "text").says(&["Verdict: straggler", "Rank 2 on h1 waits for input"]);
    assert_eq!(told.text().trim(), cluster.session("slow").to_str().unwrap());
    assert_eq!(capture("sound", Simulation::default(), "json").json()["diagnosis"]["verdict"], "healthy");
    assert_eq!(cluster.run(&["diff", "slow", "sound", "--format", "json"]).exits(0).json()["verdict"], "faster");
}

#[test]
fn a_queued_collective_that_seems_to_start_before_the_last_has_ended_still_queues() {
    let trace = |rank: i64| {
        let step = |step: i64| {
            let (at, work) = (1e6 + 200e3 * step as f64, if rank == 0 { 150e3 } else { 50e3 });
            let span = |cat: &str, name: &str, tid: i64, start: f64, end: f64, link: i64| json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": at + start, "dur": end - start, "args": {"correlation": link}});
            [
                span("user_annotation", &format!("ProfilerStep#{step}"), 1, 0.0, 200e3, 0),
                span("kernel", "mm", 7, 0.0, work, 0),
                span("kernel", "ncclKernel_AllReduce", 9, work, 175e3 + 0.002, 0),
                span("cuda_runtime", "cudaLaunchKernel", 1, 10.0, 12.0, step),
                span("kernel", "ncclKernel_AllReduce", 9, 175e3, 200e3, step),
            ]
        };
        json!({"distributedInfo": {"rank": rank}, "traceEvents": (1..9).flat_map(step).collect::<Value>()}).to_string()
    };
    let scratch = Scratch::new();
    (0..3).for_each(|rank| write(&scratch.path(&format!("in/{rank}.json")), trace(rank)));
    scratch.merge().exits(0);
    assert_finds(&scratch.ask("diagnose", &[]), "straggler", "compute", &[0], 100.0);
}
