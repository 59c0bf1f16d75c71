//! A made-up data-parallel job that writes the files a TensorFlow worker would.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use fleetprof_proto::tensorflow::{
    AllocatorMemoryUsed, AttrValue, DeviceStepStats, GraphDef, NodeDef, NodeExecStats, RunMetadata, StepStats,
    attr_value::Value,
    tfprof::{OpLogEntry, OpLogProto},
};
use fleetprof_tfprof::node;
use prost::Message;

const SLOWDOWN: f64 = 1.6;
const INPUT_MICROS: i64 = 1500;
const TRANSFER_MICROS: i64 = 2000;
const ALL_REDUCE: &str = "CollectiveReduceV2";
const BATCH: i64 = 256;
const LAYERS: [(&str, i64, i64); 3] = [("hidden1", 784, 1024), ("hidden2", 1024, 512), ("logits", 512, 10)];
/// The made-up processor's speed.
const FLOPS_PER_MICRO: i64 = 100_000;

struct Op {
    name: String,
    kind: &'static str,
    shape: [i64; 2],
    float_ops: i64,
}

/// Each op takes the one before as its input.
fn ops() -> Vec<Op> {
    let forward = LAYERS.into_iter().flat_map(|(layer, inputs, outputs)| {
        [
            (format!("{layer}/kernel"), "VariableV2", [inputs, outputs], 0),
            (format!("{layer}/MatMul"), "MatMul", [BATCH, outputs], 2 * BATCH * inputs * outputs),
            (format!("{layer}/Relu"), "Relu", [BATCH, outputs], 50 * BATCH * outputs),
        ]
    });
    let backward = LAYERS.into_iter().rev().flat_map(|(layer, inputs, outputs)| {
        [
            (format!("gradients/{layer}/Relu_grad/ReluGrad"), "ReluGrad", [BATCH, outputs], 70 * BATCH * outputs),
            (
                format!("gradients/{layer}/MatMul_grad/MatMul"),
                "MatMul",
                [inputs, outputs],
                4 * BATCH * inputs * outputs,
            ),
        ]
    });
    let updates = LAYERS.map(|(layer, inputs, outputs)| {
        (format!("train/update_{layer}/ApplyAdam"), "ApplyAdam", [inputs, outputs], 200 * inputs * outputs)
    });
    let weights = LAYERS.iter().map(|(_, inputs, outputs)| inputs * outputs).sum();
    let input = ("input/IteratorGetNext".into(), "IteratorGetNext", [BATCH, LAYERS[0].1], 0);
    let all_reduce = ("train/all_reduce".into(), ALL_REDUCE, [1, weights], 0);
    let all = [input].into_iter().chain(forward).chain(backward).chain([all_reduce]).chain(updates);
    all.map(|(name, kind, shape, float_ops)| Op { name, kind, shape, float_ops }).collect()
}

fn write_graph(folder: &Path, ops: &[Op]) -> io::Result<()> {
    let is_variable = |op: &Op| op.kind == "VariableV2";
    let nodes = ops.iter().enumerate().map(|(index, op)| NodeDef {
        name: op.name.clone(),
        op: op.kind.into(),
        input: ops[index.saturating_sub(1)..index].iter().map(|before| before.name.clone()).collect(),
        attr: is_variable(op)
            .then(|| (node::SHAPE_ATTR.into(), AttrValue { value: Some(Value::Shape(node::shape_proto(&op.shape))) }))
            .into_iter()
            .collect(),
        ..NodeDef::default()
    });
    let entries = ops.iter().map(|op| OpLogEntry {
        name: op.name.clone(),
        float_ops: op.float_ops,
        types: is_variable(op).then(|| "_trainable_variables".into()).into_iter().collect(),
        code_def: None,
    });
    fs::create_dir_all(folder)?;
    fs::write(folder.join("graph.pb"), GraphDef { node: nodes.collect() }.encode_to_vec())?;
    fs::write(
        folder.join("op_log.pb"),
        OpLogProto { log_entries: entries.collect(), ..OpLogProto::default() }.encode_to_vec(),
    )
}

/// Each op's microseconds on one worker. The last worker's matrix products are slow.
fn durations(ops: &[Op], task: usize, is_slow: bool, step: u64) -> Vec<i64> {
    let micros = |(index, op): (usize, &Op)| {
        let jitter = 1.0 + ((index + 3 * task + 7 * step as usize) % 9) as f64 / 100.0;
        let slowdown = if is_slow && op.kind == "MatMul" { SLOWDOWN } else { 1.0 };
        let fixed = match op.kind {
            "IteratorGetNext" => INPUT_MICROS,
            ALL_REDUCE => TRANSFER_MICROS,
            _ => 2,
        };
        ((fixed as f64 + op.float_ops as f64 / FLOPS_PER_MICRO as f64 * slowdown) * jitter) as i64
    };
    ops.iter().enumerate().map(micros).collect()
}

/// Writes one step of each worker into its folder. Returns when the step ends.
pub(super) fn write_step(folders: &[PathBuf], step: u64, start_micros: i64) -> io::Result<i64> {
    let ops = ops();
    let mut all: Vec<_> =
        (0..folders.len()).map(|task| durations(&ops, task, task + 1 == folders.len(), step)).collect();
    // The all-reduce ends everywhere at once, when the last worker has joined it and the gradients have moved.
    let all_reduce = ops.iter().position(|op| op.kind == ALL_REDUCE).unwrap_or(0);
    let until = |micros: &[i64], end: usize| micros[..end].iter().sum::<i64>();
    let joint_end = all.iter().map(|micros| until(micros, all_reduce + 1)).max().unwrap_or(0);
    for (task, (folder, micros)) in folders.iter().zip(&mut all).enumerate() {
        micros[all_reduce] = joint_end - until(micros, all_reduce);
        if !folder.exists() {
            write_graph(folder, &ops)?;
        }
        let runs = ops.iter().enumerate().map(|(index, op)| {
            let bytes = if matches!(op.kind, "VariableV2" | "ApplyAdam") { 0 } else { 4 * op.shape[0] * op.shape[1] };
            let memory =
                AllocatorMemoryUsed { total_bytes: bytes, peak_bytes: bytes, live_bytes: bytes, ..Default::default() };
            NodeExecStats {
                node_name: op.name.clone(),
                all_start_micros: start_micros + until(micros, index),
                op_end_rel_micros: micros[index],
                memory: vec![memory],
                ..Default::default()
            }
        });
        let device = format!("/job:worker/replica:0/task:{task}/device:CPU:0");
        let dev_stats = vec![DeviceStepStats { device, node_stats: runs.collect() }];
        let run = RunMetadata { step_stats: Some(StepStats { dev_stats }) };
        fs::write(folder.join(format!("run_meta_{step}.pb")), run.encode_to_vec())?;
    }
    Ok(start_micros + all.iter().map(|micros| until(micros, ops.len())).max().unwrap_or(0))
}
