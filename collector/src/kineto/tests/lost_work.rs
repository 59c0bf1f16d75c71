use fleetprof_common::{Caveat, caveat::TraceCaveat};
use serde_json::Value;

use super::*;

const STEP: i64 = 100_000;

/// Eight steps that each make one call and wait for its work, of which the trace has only that of `kept`.
fn job(name: &str, kept: impl Fn(i64) -> bool) -> Vec<Value> {
    let mut events = Vec::new();
    for number in 1..=8 {
        let at = number * STEP;
        events.extend([marker(number, at, STEP), call(name, at + 10, number)]);
        events.extend(kept(number).then(|| kernel("gemm", at + 20, STEP - 100, number)));
    }
    events
}

fn lost(launches: u64, steps: &[i64]) -> [Caveat; 1] {
    [TraceCaveat::DeviceEventsLost { launches, steps: steps.into() }.into()]
}

#[track_caller]
fn assert_nothing_is_lost(events: Vec<Value>) {
    let sent = read(events);
    assert_eq!([sent.losses, sent.caveats], [[], []]);
}

#[test]
fn launches_without_kernels_are_a_loss_with_its_steps() {
    assert_eq!(read(job("cudaLaunchKernel", |step| step <= 3)).losses, lost(5, &[4, 5, 6, 7, 8]));
    assert_eq!(read(job("hipExtModuleLaunchKernel", |step| step != 4)).losses, lost(1, &[4]));
    assert_eq!(read(job("cuLaunchKernel", |step| step > 2)).losses, lost(2, &[1, 2]));
    assert_eq!(read(job("cudaGraphLaunch", |step| step <= 3)).losses, lost(5, &[4, 5, 6, 7, 8]));
}

#[test]
fn ops_that_go_on_after_the_last_launch_are_a_loss_and_a_stub_of_a_step_is_not() {
    let job = |ops: i64, launches: i64| {
        let run = |place: i64| {
            let at = (1 + place / 4) * STEP + 1000 * (place % 4);
            let launched =
                (place < launches).then(|| [launch(at + 5, place + 1), kernel("gemm", at + 20, 50, place + 1)]);
            launched.into_iter().flatten().chain([op("aten::mm", at, 10)])
        };
        (1..=4).map(|number| marker(number, number * STEP, STEP)).chain((0..ops).flat_map(run)).collect::<Vec<_>>()
    };
    assert_eq!(read(job(16, 8)).losses, lost(8, &[3, 4]));
    assert_eq!(read(job(16, 6)).losses, lost(10, &[2, 3, 4]));
    assert_nothing_is_lost(job(13, 12));
}

#[test]
fn calls_that_need_start_no_work_lose_none() {
    assert_nothing_is_lost(job("cudaGraphLaunch", |_| false));
    assert_nothing_is_lost(job("cudaMemsetAsync", |step| step % 2 == 0));
    assert_nothing_is_lost(job("cudaLaunchHostFunc", |_| false));

    let mut recorded = job("cudaLaunchKernel", |step| step != 4);
    recorded.extend([call("cudaStreamBeginCapture", 4 * STEP, 20), call("cudaStreamEndCapture", 4 * STEP + 50, 21)]);
    assert_nothing_is_lost(recorded);

    let mut through_the_driver = job("cudaLaunchKernel", |step| step != 4);
    let inner = event("cuda_driver", "cuLaunchKernel", 4 * STEP + 11, 1, json!({"correlation": 30}));
    through_the_driver.extend([inner, kernel("gemm", 4 * STEP + 20, 5, 30)]);
    assert_nothing_is_lost(through_the_driver);
}

#[test]
fn the_edges_of_a_capture_are_no_loss() {
    assert_nothing_is_lost(job("cudaLaunchKernel", |step| step != 1 && step != 8));
    // The device takes three times as long as the CPU, and is still at work when the capture ends.
    let mut queued = job("cudaLaunchKernel", |_| false);
    queued.extend([kernel("gemm", STEP + 20, 3 * STEP, 1), kernel("gemm", 4 * STEP + 20, 3 * STEP, 2)]);
    assert_nothing_is_lost(queued);
}

#[test]
fn a_stray_missing_kernel_is_told_and_leaves_the_worker_complete() {
    let mut events = job("cudaLaunchKernel", |step| step != 4);
    events.extend(
        (100..300).flat_map(|link| [launch(2 * STEP + 10 * link, link), kernel("add", 2 * STEP + 10 * link, 1, link)]),
    );
    let sent = read(events);
    assert_eq!((sent.losses, sent.caveats), (vec![], lost(1, &[4]).into()));
}
