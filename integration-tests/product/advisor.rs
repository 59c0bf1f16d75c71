//! The advisor across hosts.

use serde_json::json;

use crate::{
    simulation::{Simulation, slow},
    support::assert_holds,
    traces::*,
};

fn reports(scratch: &Scratch, checker: &str) -> String {
    scratch.ask("advise", &[])["checkers"][checker]["reports"].to_string()
}

#[test]
fn a_top_scope_shows_its_total_and_op_time_alone_blames_nobody() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    assert_holds(
        &reports(&scratch, "ExpensiveOperationChecker"),
        &["top 1 graph node: dense, cpu: 302us, accelerator: 0us, total: 302us"],
    );
    assert_holds(
        &reports(&scratch, "JobChecker"),
        &["cannot tell whether the load is even", "workers, in op time per step: b has 211us, a has 111us"],
    );
    assert!(scratch.ask("advise", &["--host", "a"])["checkers"].get("JobChecker").is_none());
}

#[test]
fn traffic_and_the_loads_of_servers_are_listed() {
    let scratch = Scratch::new();
    let [ps0, ps1] = [0, 1].map(|task| format!("/job:ps/replica:0/task:{task}/device:CPU:0"));
    for (task, step) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
        let (own, folder) =
            (format!("/job:worker/replica:0/task:{task}/device:CPU:0"), scratch.path(&format!("in/w{task}")));
        let mut run = runs(
            step * 9000,
            &[
                (&ps0, "dense/kernel", 90),
                (&ps1, "loss", 10),
                (&own, "dense/MatMul", 100 + task),
                (&own, "RecvTensor", 2000),
            ],
        );
        let transfer = &mut run.step_stats.as_mut().unwrap().dev_stats[2].node_stats[1];
        transfer.timeline_label = format!("[1500B] [{step}.0Mb/s] edge_7_dense/kernel from {ps0} to {own}");
        save_host(&folder, [], 0);
        save(&folder.join(format!("run_{step}.pb")), &run);
    }
    scratch.merge().exits(0);
    assert_holds(
        &reports(&scratch, "JobChecker"),
        &[
            "3.00KB in 2 tensors, 4.00ms, beside 401us of op time",
            "link: ps-0 to w1 (worker-1), 1.50KB in 1 tensor, 2.00ms",
            "top 1 tensor: dense/kernel, 3.00KB",
            "parameter servers, in op time per step: ps-0 has 180us, ps-1 has 20us",
            "in parameters: ps-0 has 12,",
        ],
    );
    scratch.run(&["advise", "out/profile.pb"]).exits(0).says(&["holds no transfers"]);
}

#[test]
fn replicas_with_one_device_name_each_have_their_own_utilization() {
    let scratch = Scratch::new();
    for (host, kernel) in [("a", 10), ("b", 90)] {
        save(
            &scratch.path(&format!("in/{host}/run_1.pb")),
            &runs(5, &[("/gpu:0", "x", 100 - kernel), ("/gpu:0/stream:all", "x:Add", kernel)]),
        );
    }
    scratch.merge().exits(0);
    let expected = r#"["device: /host:a/gpu:0 low utilization: 0.10","device: /host:b/gpu:0 utilization: 0.90"]"#;
    assert_eq!(reports(&scratch, "AcceleratorUtilizationChecker"), expected);
}

#[test]
fn a_worker_that_lost_events_is_left_out_of_the_loads() {
    let scratch = Scratch::new();
    for (host, micros) in [("a", 100), ("b", 101), ("c", 10)] {
        save_host(&scratch.path(&format!("in/{host}")), [1], micros);
    }
    let whole = std::fs::read(scratch.path("in/a/run_meta_1.pb")).unwrap();
    write(&scratch.path("in/c/run_meta_2.pb"), &whole[..whole.len() - 5]);
    scratch.merge().exits(3);
    let advice = scratch.ask("advise", &[]);
    assert_holds(&advice["checkers"]["JobChecker"].to_string(), &["per step: b has 112us, a has 111us\""]);
    assert_holds(&advice["caveats"].to_string(), &["load leaves out c:"]);
}

/// The JobChecker's first report, once the others are seen to be the diagnosis's findings.
#[track_caller]
fn agreed_balance(scratch: &Scratch, verdict: &str) -> String {
    let diagnosis = scratch.ask("diagnose", &[]);
    assert_eq!(diagnosis["verdict"], verdict);
    let advice = scratch.ask("advise", &[]);
    let [balance, reports @ ..] = &advice["checkers"]["JobChecker"]["reports"].as_array().unwrap()[..] else {
        panic!("{advice}")
    };
    let findings = diagnosis["findings"].as_array().unwrap();
    assert_eq!(reports.len(), findings.len(), "{advice}");
    for (report, finding) in reports.iter().zip(findings) {
        let parts = ["cause", "summary", "advice"].map(|key| finding[key].as_str().unwrap());
        assert_holds(report.as_str().unwrap(), &parts);
    }
    balance.as_str().unwrap().into()
}

#[test]
fn the_advisor_and_the_diagnosis_agree() {
    let healthy = Simulation::default().merged();
    assert_eq!(
        agreed_balance(&healthy, "healthy"),
        "balanced load among 4 workers: the verdict of `diagnose` is healthy"
    );

    // Rank 1 has no more op time than the others, and theirs in collectives is the greatest.
    let straggler = slow(1, "input", 40e3).merged();
    assert!(agreed_balance(&straggler, "straggler").starts_with("uneven load among workers"));
    assert_holds(&reports(&straggler, "JobChecker"), &["input: Rank 1 on h0"]);
    let elsewhere = straggler.ask("advise", &["--host", "h1"]).to_string();
    assert!(elsewhere.contains("uneven load") && !elsewhere.contains("Rank 1"), "{elsewhere}");

    // Over the whole capture, all ranks have the same op time.
    let in_turn =
        |rank: usize, step: usize, place: &str| if rank == step % 4 && place == "forward" { 40e3 } else { 0.0 };
    let imbalance = Simulation { steps: 12, extra: Box::new(in_turn), ..Simulation::default() }.merged();
    assert!(agreed_balance(&imbalance, "imbalance").starts_with("uneven load among workers"));

    let alone = straggler.run(&["advise", "out/profile.pb"]).exits(0);
    assert_holds(alone.text(), &["cannot tell whether the load is even. A profile.pb"]);
    assert!(!alone.text().contains("op time per step"));
}

#[test]
fn tensorflows_ops_are_recommended_only_to_tensorflow() {
    let tensorflow = Scratch::new();
    save(&tensorflow.path("in/a/run_1.pb"), &runs(5, &[("/cpu:0", "BatchNorm/mul", 100)]));
    tensorflow.merge().exits(0);
    assert_holds(&reports(&tensorflow, "OperationChecker"), &["FusedBatchNorm"]);

    let pytorch = Scratch::new();
    let op = json!({"ph": "X", "cat": "cpu_op", "name": "NativeBatchNormBackward0", "pid": 1, "tid": 1, "ts": 5, "dur": 100});
    write(&pytorch.path("in/rank0.json"), json!({"traceEvents": [op]}).to_string());
    pytorch.merge().exits(0);
    for profile in ["out", "out/profile.pb"] {
        let advice = pytorch.run(&["advise", profile]).exits(0);
        assert!(advice.text().contains("NativeBatchNorm") && !advice.text().contains("FusedBatchNorm"));
    }
}
