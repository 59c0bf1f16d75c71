//! The advisor across hosts.

use fleetprof_common::WorkerId;
use fleetprof_store::{Profile, Selection};

use crate::{support::assert_holds, traces::*};

fn reports(scratch: &Scratch, checker: &str) -> String {
    scratch.ask("advise", &[])["checkers"][checker]["reports"].to_string()
}

#[test]
fn a_top_scope_shows_its_total_and_a_slow_worker_is_named() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    assert_holds(
        &reports(&scratch, "ExpensiveOperationChecker"),
        &["top 1 graph node: dense, cpu: 302us, accelerator: 0us, total: 302us"],
    );
    assert_holds(
        &reports(&scratch, "JobChecker"),
        &["uneven load among workers", "b has 211us", "typically 111us (1.9x)"],
    );
    assert!(scratch.ask("advise", &["--host", "a"])["checkers"].get("JobChecker").is_none());
}

#[test]
fn traffic_and_an_overloaded_server_are_reported_and_even_workers_are_not_blamed() {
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
            "parameter servers, in op time per step: ps-0 has 180us, and the others typically 20us (9.0x)",
            "in parameters: ps-0 has 12,",
            "balanced load among 2 workers",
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
fn a_worker_that_lost_events_is_left_out_of_the_balance() {
    let scratch = Scratch::new();
    for (host, micros) in [("a", 100), ("b", 101), ("c", 10)] {
        save_host(&scratch.path(&format!("in/{host}")), [1], micros);
    }
    let whole = std::fs::read(scratch.path("in/a/run_meta_1.pb")).unwrap();
    write(&scratch.path("in/c/run_meta_2.pb"), &whole[..whole.len() - 5]);
    scratch.merge().exits(3);
    let advice = scratch.ask("advise", &[]);
    assert_holds(&advice["checkers"]["JobChecker"].to_string(), &["balanced load among 2 workers"]);
    assert_holds(&advice["caveats"].to_string(), &["load leaves out c:"]);
}

#[test]
fn load_is_compared_only_among_workers_that_do_the_same_work() {
    let scratch = Scratch::new();
    for (host, micros) in [("a", 100), ("b", 101), ("c", 300), ("d", 600)] {
        save_host(&scratch.path(&format!("in/{host}")), [1], micros);
    }
    scratch.merge().exits(0);
    let profile = Profile::open(&scratch.path("out")).unwrap();
    let stages = [[0, 1], [2, 3]].map(|stage| Vec::from(stage.map(WorkerId)));
    let advice = fleetprof_tfprof::advise(&Selection::all(&profile), Some(&stages)).unwrap();
    assert_holds(
        &advice.to_string(),
        &[
            "balanced load among 2 workers like a, in op time per step: from 111us to 112us",
            "uneven load among workers like c, in op time per step: d has 611us, and the others typically 311us",
        ],
    );
}
