//! What the reader makes of small traces.

mod collectives;
mod lost_work;
mod modules;
mod steps;

use fleetprof_common::{Device, Kind, LaneKind};
use serde_json::{Value, json};

use crate::timeline::{StepHints, sent::Sent};

const THREAD: i64 = 100;
const STREAM: i64 = 7;

/// Times are in microseconds.
fn event(category: &str, name: &str, start: i64, duration: i64, args: Value) -> Value {
    let on_device = matches!(category, "kernel" | "gpu_memcpy" | "gpu_user_annotation");
    let (pid, tid) = if on_device { (0, STREAM) } else { (THREAD, THREAD) };
    json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": duration, "args": args})
}

fn op(name: &str, start: i64, duration: i64) -> Value {
    event("cpu_op", name, start, duration, json!({}))
}

fn range(name: &str, start: i64, duration: i64) -> Value {
    event("user_annotation", name, start, duration, json!({}))
}

fn marker(number: i64, start: i64, duration: i64) -> Value {
    range(&format!("ProfilerStep#{number}"), start, duration)
}

fn call(name: &str, start: i64, link: i64) -> Value {
    event("cuda_runtime", name, start, 2, json!({"correlation": link}))
}

fn launch(start: i64, link: i64) -> Value {
    call("cudaLaunchKernel", start, link)
}

fn kernel(name: &str, start: i64, duration: i64, link: i64) -> Value {
    event("kernel", name, start, duration, json!({"correlation": link}))
}

fn read_with(trace: Value, hints: &StepHints) -> Sent {
    Sent::of_trace(hints, |recorder| {
        super::read(trace.to_string().as_bytes(), 0, &Default::default(), "The trace", recorder)
    })
}

fn read(events: impl IntoIterator<Item = Value>) -> Sent {
    read_with(events.into_iter().collect(), &StepHints::default())
}

#[test]
fn each_device_that_was_used_has_its_own_lanes_and_its_properties() {
    let on = |device: i64| {
        let mut event = kernel("gemm", 10 + device, 5, 0);
        event["pid"] = device.into();
        event
    };
    let name = json!({"ph": "M", "name": "thread_name", "pid": 2, "tid": STREAM, "args": {"name": "stream 7 "}});
    let properties = |id: i64| json!({"id": id, "name": "H100", "totalGlobalMem": 80, "computeMajor": 9, "computeMinor": 0, "numSms": 132});
    let trace =
        json!({"traceEvents": [on(2), on(1), name], "deviceProperties": (0..4).map(properties).collect::<Value>()});
    let sent = read_with(trace, &StepHints::default());
    let h100 = |index| Device {
        index,
        model: Some("H100".into()),
        memory_bytes: Some(80),
        multiprocessors: Some(132),
        compute_capability: Some("9.0".into()),
        ..Device::default()
    };
    assert_eq!(sent.devices, [h100(1), h100(2)]);
    let lanes = sent.named("gemm").into_iter().map(|span| &sent.lanes[span.lane]);
    let lanes: Vec<_> =
        lanes.map(|lane| (lane.kind, sent.devices[lane.device.unwrap()].index, lane.name.as_str())).collect();
    assert_eq!(lanes, [(LaneKind::Stream, 1, ""), (LaneKind::Stream, 2, "stream 7")]);
}

#[test]
fn runtime_calls_keep_their_durations_and_are_told_apart() {
    let sent = read([
        call("cudaMalloc", 10, 1),
        call("hipFree", 20, 2),
        event("xpu_runtime", "urEnqueueNewThing", 30, 2, json!({"correlation": 3})),
        kernel("gemm", 40, 5, 3),
    ]);
    let calls: Vec<_> = sent.spans.iter().map(|(span, _)| (span.kind, span.duration_ns)).collect();
    assert_eq!(calls, [(Kind::Runtime, 2000), (Kind::Sync, 2000), (Kind::Launch, 2000), (Kind::Kernel, 5000)]);
}

#[test]
fn an_op_keeps_its_shapes_and_types_and_a_module_its_name() {
    let args = json!({"Input Dims": [[2, 3], [3, 4]], "Input type": ["c10::Float8_e4m3fn", "long int"]});
    let sent = read([
        event("python_function", "nn.Module: Linear_0", 5, 20, json!({})),
        event("cpu_op", "aten::mm", 10, 5, args),
    ]);
    let [(module, _), (product, _)] = sent.spans[..] else { panic!() };
    assert_eq!(sent.strings[product.shapes], "[[2,3],[3,4]]");
    assert_eq!(sent.strings[product.input_types], r#"["c10::Float8_e4m3fn","long int"]"#);
    assert_eq!(product.float_ops, 48);
    assert_eq!((module.kind, sent.strings[module.label].as_str()), (Kind::Frame, "Linear_0"));
}

#[test]
fn metadata_of_several_windows_may_come_before_the_events() {
    let metadata = vec![json!({"stack": "]}\"".repeat(1000)}); 1000];
    let trace = json!({"a": metadata, "b": "x".repeat(3 << 20), "traceEvents": [op("mm", 1, 1)]});
    let sent = read_with(trace, &StepHints::default());
    assert_eq!((sent.named("mm").len(), sent.losses), (1, vec![]));
}
