//! Modules and lines, from the Python stacks and the annotations in PyTorch's files.

use serde_json::{Value, json};

use crate::{support::Ui, traces::*};

const STEP_US: i64 = 100_000;

/// Times are microseconds.
fn event(category: &str, name: &str, start: i64, duration: i64, args: Value) -> Value {
    let thread = if name.starts_with("gloo") { 10 } else { 9 };
    let (pid, tid) = if category == "kernel" { (0, 7) } else { (9, thread) };
    json!({"ph": "X", "cat": category, "name": name, "pid": pid, "tid": tid, "ts": start, "dur": duration, "args": args})
}

fn save_rank(scratch: &Scratch, rank: i64, world_size: i64, events: Vec<Value>) {
    let trace = json!({"distributedInfo": {"rank": rank, "world_size": world_size}, "traceEvents": events});
    write(&scratch.path(&format!("in/rank{rank}.pt.trace.json")), trace.to_string());
}

fn child<'a>(mut tree: &'a Value, names: &[&str]) -> &'a Value {
    for name in names {
        tree = tree["children"].as_array().unwrap().iter().find(|child| child["name"] == *name).expect(name);
    }
    tree
}

#[test]
fn the_scope_view_and_the_flame_graph_put_a_kernel_under_each_module_that_launched_it() {
    let mut events = vec![
        event("user_annotation", "ProfilerStep#1", 1000, 9000, json!({})),
        event("python_function", "nn.Module: Net_0", 1000, 300, json!({})),
        event("python_function", "nn.Module: Linear_0", 1100, 100, json!({})),
    ];
    // Inside both modules, inside the outer one, in the inner one's backward pass, and in none.
    for (link, start, kernel_us, sequence, thread) in
        [(1, 1110, 100, 1, 0), (2, 1210, 20, 2, 0), (3, 2000, 400, 1, 1), (4, 3000, 8, 3, 0)]
    {
        let autograd = json!({"Sequence number": sequence, "Fwd thread id": thread});
        events.push(event("cpu_op", "aten::mm", start, 30, autograd));
        events.push(event("cuda_runtime", "cudaLaunchKernel", start + 5, 10, json!({"correlation": link})));
        events.push(event("kernel", "gemm", 4000 + 1000 * link, kernel_us, json!({"correlation": link})));
    }
    // An op that holds a module's call is not in that module.
    events.push(event("cpu_op", "Recompute", 3500, 100, json!({})));
    events.push(event("python_function", "nn.Module: Norm_0", 3520, 60, json!({})));
    let scratch = Scratch::new();
    save_rank(&scratch, 0, 1, events);
    scratch.merge().exits(0);

    let scope = scratch.ask("scope", &[]);
    let on_device = |names: &[&str]| child(&scope, names)["total_accelerator_exec_micros"].as_i64().unwrap();
    assert_eq!(on_device(&["Net_0", "Net_0/Linear_0", "Net_0/Linear_0/gemm"]), 500);
    assert_eq!([on_device(&["Net_0"]), on_device(&["gemm"]), on_device(&[])], [520, 8, 528]);
    assert_eq!(child(&scope, &["Recompute"])["total_exec_micros"], 100);
    let flame = Ui::of(&[&scratch.path("out")]).ask("flame");
    assert_eq!(child(&flame["root"], &["Net_0", "Linear_0", "gemm"])["value"], 500_000);
    assert_eq!(child(&flame["root"], &["Net_0", "gemm"])["value"], 20_000);
}

/// Rank 1 of 3 stands for 50 ms between two ops, inside spans of these categories and names.
fn finding_of_gap_in(around: &[(&str, &str)]) -> Value {
    let scratch = Scratch::new();
    for rank in 0..3 {
        let gap_us = if rank == 1 { 50_000 } else { 100 };
        let mut events = Vec::new();
        for step in 1..=8 {
            let start = step * STEP_US;
            let ops_end = start + 40_100 + gap_us;
            events.push(event("user_annotation", &format!("ProfilerStep#{step}"), start, STEP_US, json!({})));
            for (&(category, name), depth) in around.iter().zip(1..) {
                events.push(event(category, name, start + depth, ops_end + 50 - start - 2 * depth, json!({})));
            }
            events.push(event("cpu_op", "aten::mm", start + 100, 20_000, json!({})));
            events.push(event("cpu_op", "aten::relu", ops_end - 20_000, 20_000, json!({})));
            events.push(event("cpu_op", "c10d::allreduce_", ops_end + 100, 20, json!({})));
            let wait_us = start + 92_000 - ops_end - 130;
            events.push(event("user_annotation", "gloo:all_reduce", ops_end + 130, wait_us, json!({})));
            events.push(event("cpu_op", "aten::add_", start + 92_100, 7800, json!({})));
        }
        save_rank(&scratch, rank, 3, events);
    }
    scratch.merge().exits(0);
    let finding = scratch.ask("diagnose", &[])["findings"][0].clone();
    assert_eq!(finding["ranks"], json!([1]));
    finding
}

#[test]
fn a_gap_has_the_module_and_the_innermost_line_that_is_not_a_librarys() {
    let stack = [
        "train.py(5): main",
        "nn.Module: Net_0",
        "nn.Module: Block_3",
        "model/block.py(21): forward",
        "torch/nn/functional.py(900): pad",
    ];
    let finding = finding_of_gap_in(&stack.map(|name| ("python_function", name)));
    assert_eq!([&finding["module"], &finding["source"]], ["Net_0.Block_3", "model/block.py:21"]);
}

#[test]
fn with_no_stacks_a_gap_has_the_range_that_the_user_named() {
    let ranges = ["encoder", "DistributedDataParallel.forward"];
    let finding = finding_of_gap_in(&ranges.map(|name| ("user_annotation", name)));
    assert_eq!([&finding["module"], &finding["source"]], [&json!("encoder"), &Value::Null]);
}
