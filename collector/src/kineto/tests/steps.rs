use fleetprof_common::{Caveat, HostTime, caveat::TraceCaveat};
use serde_json::{Value, json};

use super::*;
use crate::timeline::Marker;

/// The device is two steps behind, and begins with work that was launched before the capture.
fn cpu_runs_ahead() -> Vec<Value> {
    vec![
        marker(15, 100, 100),
        marker(16, 200, 100),
        launch(110, 50),
        launch(210, 60),
        kernel("gemm", 120, 150, 40),
        kernel("gemm", 270, 150, 50),
        kernel("gemm", 420, 150, 60),
    ]
}

#[test]
fn device_work_is_in_the_step_that_launched_it() {
    let mut events = cpu_runs_ahead();
    events.push(kernel("launch_not_recorded", 419, 1, 55));
    events.push(event("gpu_user_annotation", "ProfilerStep#15", 270, 150, json!({})));
    let sent = read(events);
    assert_eq!(sent.steps_of("gemm"), [None, Some(15), Some(16)]);
    assert_eq!(sent.steps_of("launch_not_recorded"), [Some(15)]);
    assert_eq!(sent.steps_of("ProfilerStep*"), [Some(15), Some(16), Some(15)]);
    assert_eq!(sent.caveats, []);
}

#[test]
fn the_hooks_steps_keep_the_earlier_work_that_delays_them() {
    let at = |micros: i64| HostTime::from_unix_ns(1000 * micros);
    let markers = vec![Marker { number: 900, from_job: true, start: at(200), end: at(300) }];
    let sent = read_with(cpu_runs_ahead().into(), &StepHints { markers, most: None });
    assert_eq!(sent.steps_of("gemm"), [None, None, Some(900)]);
    assert_eq!(sent.steps_of("cudaLaunchKernel"), [Some(900)]);
}

fn is_one_step(events: impl IntoIterator<Item = Value>) -> bool {
    let sent = read(events);
    sent.steps == [0] && sent.caveats == [Caveat::from(TraceCaveat::TakenAsOneStep)]
}

#[test]
fn layers_kernels_and_runtime_calls_are_never_steps() {
    let layers = |more: fn(i64) -> Value| {
        let layer = move |at: i64| {
            [more(at), op("aten::mm", at + 10, 20), launch(at + 15, at), kernel("gemm", at + 40, 50, at)]
        };
        (1..=36).flat_map(move |number| layer(100 * number))
    };
    assert!(is_one_step(layers(|at| op("aten::linear", at, 90))));
    let named = |at| range("attention", at, 90);
    assert!(is_one_step(layers(named).chain([range("forward", 50, 4000)])));
    assert!(is_one_step(layers(named).chain([op("aten::embedding", 50, 9), op("aten::nll_loss", 3800, 9)])));
    assert!(is_one_step(layers(named).chain([op("MmBackward0", 3800, 5000)])));
    assert!(is_one_step(layers(named).chain([range("Optimizer.step#SGD.step", 3800, 9)])));
}

#[test]
fn a_top_level_range_module_or_batch_that_repeats_is_a_step() {
    for (category, name) in [
        ("user_annotation", "iteration"),
        ("python_function", "nn.Module: ResNet_0"),
        ("user_annotation", "enumerate(DataLoader)#_SingleProcessDataLoaderIter.__next__"),
    ] {
        let step =
            |at| [event(category, name, at, 90, json!({})), range("layer", at + 5, 30), range("layer", at + 45, 30)];
        let sent = read((1..=4).flat_map(|number| step(100 * number)).chain([op("aten::normal_", 10, 20)]));
        assert_eq!(sent.steps_of(name), [0, 1, 2, 3].map(Some));
        assert_eq!(sent.inferred_from(), Some(&*format!("each start of {name}")));
    }
}

#[test]
fn optimizer_calls_with_no_backward_pass_between_them_end_one_step() {
    let optimizer = |at| range("Optimizer.step#Adam.step", at, 5);
    let step =
        |at| [op("autograd::engine::evaluate_function: MmBackward0", at, 50), optimizer(at + 60), optimizer(at + 70)];
    let sent = read((1..=4).flat_map(|number| step(100 * number)));
    assert_eq!(sent.steps, [0, 1, 2]);
    assert_eq!(sent.steps_of("Optimizer.step#Adam.step")[..4], [None, None, Some(0), Some(0)]);
}
