//! Modules' paths, and the modules of backward ops.

use super::*;

const BACKWARD_THREAD: i64 = 101;

fn frame(name: &str, start: i64, duration: i64) -> Value {
    event("python_function", name, start, duration, json!({}))
}

fn forward(sequence: i64, start: i64) -> Value {
    event("cpu_op", "aten::mul", start, 2, json!({"Sequence number": sequence, "Fwd thread id": 0}))
}

fn backward(sequence: i64, forward_thread: i64, start: i64, duration: i64) -> Value {
    let args = json!({"Sequence number": sequence, "Fwd thread id": forward_thread});
    on_backward_thread(event("cpu_op", "MulBackward0", start, duration, args))
}

fn on_backward_thread(mut event: Value) -> Value {
    event["tid"] = BACKWARD_THREAD.into();
    event
}

/// The path and the microseconds of each module's range, thread by thread.
fn ranges(sent: &Sent) -> Vec<(&str, i64)> {
    let frames = sent.spans.iter().filter(|(span, _)| span.kind == Kind::Frame);
    let ranges = frames.map(|(span, _)| (sent.strings[span.label].as_str(), span.duration_ns / 1000));
    ranges.filter(|(path, _)| !path.is_empty()).collect()
}

#[test]
fn traced_modules_are_joined_into_paths_in_any_order() {
    let sent = read([
        frame("nn.Module: Linear_0", 20, 5),
        frame("nn.Module: Loss_0", 50, 7),
        frame("nn.Module: Net_0", 10, 40),
    ]);
    assert_eq!(ranges(&sent), [("Net_0", 40), ("Net_0.Linear_0", 5), ("Loss_0", 7)]);
}

#[test]
fn the_hooks_paths_replace_the_tracers() {
    let sent = read([frame("nn.Module: Linear_0", 10, 9), frame("forward: h.0.up at a.py(3)", 11, 7)]);
    assert_eq!(ranges(&sent), [("h.0.up", 7)]);
}

#[test]
fn a_backward_op_is_in_the_module_of_the_last_forward_op_with_its_number() {
    let sent = read([
        frame("forward: a at a.py(3)", 10, 10),
        forward(5, 11),
        forward(6, 15),
        frame("forward: b", 20, 10),
        forward(6, 21),
        forward(7, 35),
        backward(7, 1, 40, 3),
        backward(6, 1, 50, 8),
        backward(6, 1, 51, 6),
        backward(5, 1, 60, 4),
    ]);
    assert_eq!(ranges(&sent), [("a", 10), ("b", 10), ("b", 8), ("a", 4)]);
    assert_eq!(sent.named("backward: a at a.py(3)").len(), 1);
}

#[test]
fn threads_that_use_the_same_numbers_are_told_apart() {
    let sent = read([
        frame("forward: outer", 10, 10),
        forward(1, 11),
        forward(2, 15),
        on_backward_thread(frame("forward: recomputed", 30, 9)),
        on_backward_thread(forward(2, 31)),
        on_backward_thread(forward(3, 35)),
        backward(3, 2, 40, 1),
        backward(2, 2, 45, 2),
        backward(2, 1, 50, 3),
        backward(1, 1, 55, 4),
    ]);
    assert_eq!(ranges(&sent)[2..], [("recomputed", 1), ("recomputed", 2), ("outer", 3), ("outer", 4)]);
}
