//! Device time and flops by op, module and category, and the MFU.

use serde_json::{Value, json};

use crate::{
    support::{Ran, Ui, assert_holds, command, http::get, text},
    traces::*,
    xspace::plane,
};

const STEP_US: i64 = 10_000;
/// Of a product of two matrices of 10,000 by 10,000.
const PRODUCT_FLOPS: i64 = 2_000_000_000_000;

/// One thread's spans, and the kernels that it launches. Times are microseconds.
#[derive(Default)]
struct Trace {
    events: Vec<Value>,
    now: i64,
    device_free: i64,
    launches: i64,
}

impl Trace {
    fn span(&mut self, category: &str, name: &str, args: Value, inside: impl FnOnce(&mut Self)) {
        let start = self.now;
        self.now += 2;
        inside(self);
        self.now += 2;
        let duration = self.now - start;
        self.events.push(json!({"ph": "X", "cat": category, "name": name, "pid": 9, "tid": 9, "ts": start, "dur": duration, "args": args}));
    }

    fn op(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        self.span("cpu_op", name, json!({}), inside);
    }

    fn range(&mut self, name: &str, inside: impl FnOnce(&mut Self)) {
        self.span("user_annotation", name, json!({}), inside);
    }

    fn product(&mut self, element_type: &str, inside: impl FnOnce(&mut Self)) {
        let args =
            json!({"Input Dims": [[10_000, 10_000], [10_000, 10_000]], "Input type": [element_type, element_type]});
        self.span("cpu_op", "aten::mm", args, inside);
    }

    fn kernel(&mut self, name: &str, duration: i64) {
        self.launches += 1;
        let args = json!({"correlation": self.launches});
        self.span("cuda_runtime", "cudaLaunchKernel", args.clone(), |_| {});
        let start = self.device_free.max(self.now);
        self.device_free = start + duration;
        self.events.push(json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": 7, "ts": start, "dur": duration, "args": args}));
    }
}

/// Three such steps, merged.
fn job(model: &str, step: impl Fn(&mut Trace)) -> Scratch {
    let mut trace = Trace::default();
    for number in 1..=3 {
        trace.now = number * STEP_US;
        trace.range(&format!("ProfilerStep#{number}"), |trace| {
            step(trace);
            trace.now = (number + 1) * STEP_US - 2;
        });
    }
    let scratch = Scratch::new();
    let whole = json!({"deviceProperties": [{"id": 0, "name": model}], "traceEvents": trace.events});
    write(&scratch.path("in/t.json"), whole.to_string());
    scratch.merge().exits(0);
    scratch
}

fn mixed_step(trace: &mut Trace) {
    trace.span("python_function", "nn.Module: Linear_0", json!({}), |trace| {
        // As autocast runs it.
        trace.product("float", |trace| {
            trace.op("aten::copy_", |trace| trace.kernel("cast", 500));
            trace.product("c10::BFloat16", |trace| trace.kernel("gemm", 8000));
        });
    });
    trace.range("Optimizer.step#SGD.step", |trace| trace.op("aten::add_", |trace| trace.kernel("add", 1000)));
}

/// Each row's name, count, microseconds and flops.
fn rows(scratch: &Scratch, by: &str) -> Value {
    let answer = scratch.ask("top", &["--by", by]);
    let row = |op: &Value| json!([op["name"], op["count"], op["device_ns"].as_i64().unwrap() / 1000, op["flops"]]);
    answer["ops"].as_array().unwrap().iter().map(row).collect()
}

#[track_caller]
fn assert_near(value: &Value, expected: f64) {
    assert!(value.as_f64().is_some_and(|value| (value / expected - 1.0).abs() < 0.01), "{value} is not {expected}");
}

#[test]
fn kernels_go_to_their_innermost_op_and_flops_count_once() {
    let scratch = job("NVIDIA A100-SXM4-80GB", mixed_step);
    let flops = 3 * PRODUCT_FLOPS;
    assert_eq!(
        rows(&scratch, "op"),
        json!([["aten::mm", 3, 24_000, flops], ["aten::add_", 3, 3000, null], ["aten::copy_", 3, 1500, null]])
    );
    assert_eq!(
        rows(&scratch, "category"),
        json!([["matrix product", 3, 24_000, flops], ["optimizer", 3, 3000, null], ["copy", 3, 1500, null]])
    );
    assert_eq!(
        rows(&scratch, "module"),
        json!([["Linear_0", 6, 25_500, flops], ["Optimizer.step#SGD.step", 3, 3000, null]])
    );
    assert_near(&scratch.ask("top", &["--by", "op"])["ops"][0]["peak_share"], 250.0 / 312.0);
    assert_holds(scratch.run(&["top", "out", "--by", "op"]).exits(0).text(), &["250 TFLOP/s", "known for 84%"]);
    scratch.run(&["top", "out", "--by", "layer"]).exits(2).says(&["op, module or category"]);

    let served = Ui::of(&[&scratch.path("out")]);
    let reply = get(&served.address, "/api/sessions/out/query/top?by=module");
    assert_eq!(reply.json(200), scratch.ask("top", &["--by", "module"]));

    let plain = scratch.run(&["top", "out"]).exits(0);
    assert!(!plain.text().contains("ProfilerStep") && plain.text().contains("outside any op"));

    let utilization = &scratch.ask("diagnose", &[])["utilization"];
    assert_near(&utilization["flops_per_s"], 200e12);
    assert_near(&utilization["mfu"], 200.0 / 312.0);
    assert_near(&utilization["covered"], 8.0 / 9.5);
    assert_eq!(utilization["is_lower_bound"], false);
}

#[test]
fn a_convolutions_flops_go_to_the_backends_op_and_a_closure_is_not_the_optimizer() {
    let scratch = job("", |trace| {
        trace.range("Optimizer.step#SGD.step", |trace| {
            for stride in ["[1]", "[2]"] {
                let values = ["", "", "", stride, "[0]", "[1]", "False"];
                let args = json!({"Input Dims": [[1, 1, 10], [1, 1, 1]], "Concrete Inputs": values});
                trace.span("cpu_op", "aten::convolution", args, |trace| {
                    trace.op("aten::cudnn_convolution", |trace| trace.kernel("implicit_gemm", 100));
                    trace.op("aten::add_", |trace| trace.kernel("add", 300));
                });
            }
            trace.op("autograd::engine::evaluate_function: SumBackward0", |_| {});
            trace.op("aten::mul_", |trace| trace.kernel("mul", 10));
        });
    });
    assert_eq!(rows(&scratch, "op")[1], json!(["aten::cudnn_convolution", 6, 600, 3 * (20 + 10)]));
    assert_eq!(
        rows(&scratch, "category"),
        json!([["elementwise", 6, 1800, null], ["convolution", 6, 600, 90], ["optimizer", 3, 30, null]])
    );
}

#[test]
fn an_mfu_that_misses_kernels_says_so() {
    let scratch = job("NVIDIA H100 80GB HBM3", |trace| {
        trace.product("c10::BFloat16", |trace| trace.kernel("gemm", 6000));
        trace.kernel("void lib::grouped_gemm<float>(float*)", 2000);
    });
    assert_eq!(rows(&scratch, "category"), json!([["matrix product", 6, 24_000, 3 * PRODUCT_FLOPS]]));
    assert_holds(&scratch.ask("top", &["--by", "module"])["caveats"].to_string(), &["names no modules"]);
    let diagnosis = scratch.run(&["diagnose", "out"]).exits(0).says(&["only 75%", "lower bounds"]);
    assert_holds(diagnosis.text(), &["MFU: at least 20%"]);
}

#[test]
fn a_setting_gives_the_peak_of_an_unknown_device() {
    let scratch = job("Acme X1", mixed_step);
    assert_eq!(scratch.ask("diagnose", &[])["utilization"]["mfu"], Value::Null);
    let with = |peaks| {
        let mut diagnose = command(&["diagnose", text(&scratch.path("out")), "--format", "json"]);
        Ran::of(diagnose.env("FLEETPROF_DEVICE_PEAKS", peaks))
    };
    assert_near(&with("Acme*:float32=1,Acme*:bf16=400").exits(0).json()["utilization"]["mfu"], 0.5);
    with("Acme X1").exits(2).says(&["device_peaks", "MODEL=TERAFLOPS"]);
    assert_near(&scratch.ask("diagnose", &["--device-peaks", "acme x1=800"])["utilization"]["mfu"], 0.25);
}

#[test]
fn a_tpus_ops_have_the_compilers_flops_and_a_loop_does_not_repeat_them() {
    let flops = [("flops", 900)];
    let ops = [("while.1", 10, 50, &flops[..]), ("convolution.2", 20, 30, &flops[..])];
    let scratch = Scratch::new();
    write(
        &scratch.path("in/t.xplane.pb"),
        plane("/device:TPU:0", &[("Steps", &[("12", 5, 90, &[])]), ("XLA Ops", &ops)]),
    );
    scratch.merge().exits(0);
    assert_eq!(rows(&scratch, "op"), json!([["convolution.2", 1, 30, 900], ["while.1", 1, 20, null]]));
    assert_eq!(scratch.ask("diagnose", &[])["utilization"]["covered"], 1.0);
}

#[test]
fn a_graph_on_a_cpu_has_the_flops_of_its_op_log() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let answer = scratch.ask("top", &["--by", "module"]);
    let dense = answer["ops"].as_array().unwrap().iter().find(|row| row["name"] == "dense").unwrap();
    let runs = crate::kineto::op(&scratch, "dense/MatMul")[0];
    assert_eq!([&answer["on"], &dense["flops"]], [&json!("cpu"), &json!(100 * runs)]);
}
