//! The advisor across hosts.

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
