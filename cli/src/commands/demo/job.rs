//! A made-up data-parallel job that writes the files a TensorFlow worker would.

use std::{fs, io, path::Path, time::Duration};

use fleetprof_common::{node, now_ns};
use fleetprof_proto::tensorflow::{
    AllocatorMemoryUsed, AttrValue, DeviceStepStats, GraphDef, NodeDef, NodeExecStats, RunMetadata, StepStats,
    attr_value::Value,
    tfprof::{OpLogEntry, OpLogProto},
};
use prost::Message;

pub(super) const STEP_TIME: Duration = Duration::from_millis(60);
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
            (format!("train/update_{layer}/ApplyAdam"), "ApplyAdam", [inputs, outputs], 200 * inputs * outputs),
        ]
    });
    forward.chain(backward).map(|(name, kind, shape, float_ops)| Op { name, kind, shape, float_ops }).collect()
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

/// `slowdown` stretches the matrix products.
pub(super) fn write_step(folder: &Path, task: usize, step: u64, slowdown: f64) -> io::Result<()> {
    let ops = ops();
    if !folder.exists() {
        write_graph(folder, &ops)?;
    }
    let mut clock = now_ns() / 1000;
    let runs = ops.into_iter().enumerate().map(|(index, op)| {
        let jitter = 1.0 + ((index + 3 * task + 7 * step as usize) % 9) as f64 / 100.0;
        let micros = 2
            + (op.float_ops as f64 / FLOPS_PER_MICRO as f64 * jitter * if op.kind == "MatMul" { slowdown } else { 1.0 })
                as i64;
        let bytes = if matches!(op.kind, "VariableV2" | "ApplyAdam") { 0 } else { 4 * op.shape[0] * op.shape[1] };
        let memory = vec![AllocatorMemoryUsed {
            total_bytes: bytes,
            peak_bytes: bytes,
            live_bytes: bytes,
            ..Default::default()
        }];
        clock += micros;
        NodeExecStats {
            node_name: op.name,
            all_start_micros: clock - micros,
            op_end_rel_micros: micros,
            memory,
            ..Default::default()
        }
    });
    let device = DeviceStepStats {
        device: format!("/job:worker/replica:0/task:{task}/device:CPU:0"),
        node_stats: runs.collect(),
    };
    let run = RunMetadata { step_stats: Some(StepStats { dev_stats: vec![device] }) };
    fs::write(folder.join(format!("run_meta_{step}.pb")), run.encode_to_vec())
}
