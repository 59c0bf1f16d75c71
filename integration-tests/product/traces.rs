//! Small TensorFlow files with known sums.

use std::{fs, path::Path};

use fleetprof_proto::tensorflow::{
    AllocatorMemoryUsed, AttrValue, DeviceStepStats, GraphDef, NodeDef, NodeExecStats, RunMetadata, StepStats,
    attr_value::{ListValue, Value},
    tfprof::{CodeDef, OpLogEntry, OpLogProto, code_def::Trace},
};
use fleetprof_tfprof::node::shape_proto;
use prost::Message;

pub(crate) const CPU: &str = "/job:localhost/replica:0/task:0/device:CPU:0";

pub(crate) fn node(name: &str, op: &str, inputs: &[&str]) -> NodeDef {
    NodeDef {
        name: name.into(),
        op: op.into(),
        input: inputs.iter().map(|&input| input.into()).collect(),
        ..NodeDef::default()
    }
}

pub(crate) fn with_outputs(mut node: NodeDef, shapes: &[&[i64]]) -> NodeDef {
    let list = ListValue { shape: shapes.iter().map(|shape| shape_proto(shape)).collect(), ..ListValue::default() };
    node.attr.insert("_output_shapes".into(), AttrValue { value: Some(Value::List(list)) });
    node
}

/// Has 12 parameters.
pub(crate) fn graph() -> GraphDef {
    let mut kernel = with_outputs(node("dense/kernel", "VariableV2", &[]), &[&[3, 4]]);
    kernel.attr.insert("shape".into(), AttrValue { value: Some(Value::Shape(shape_proto(&[3, 4]))) });
    GraphDef {
        node: vec![kernel, node("dense/MatMul", "MatMul", &["dense/kernel"]), node("loss", "Sum", &["dense/MatMul"])],
    }
}

/// Gives `dense/MatMul` 100 flops.
pub(crate) fn op_log() -> OpLogProto {
    let code_def = Some(CodeDef { traces: vec![Trace { file_id: 1, function_id: 2, lineno: 7, ..Trace::default() }] });
    OpLogProto {
        log_entries: vec![
            OpLogEntry {
                name: "dense/kernel".into(),
                types: vec!["_trainable_variables".into()],
                ..OpLogEntry::default()
            },
            OpLogEntry { name: "dense/MatMul".into(), float_ops: 100, code_def, ..OpLogEntry::default() },
        ],
        id_to_string: [(0, "none"), (1, "model.py"), (2, "build")].map(|(id, text)| (id, text.into())).into(),
    }
}

/// Runs of (device, node, microseconds), one after the other from `start`. Each requests 8 bytes.
pub(crate) fn runs(mut start: i64, runs: &[(&str, &str, i64)]) -> RunMetadata {
    let stats = runs.chunk_by(|a, b| a.0 == b.0).map(|runs| {
        let records = runs.iter().map(|&(_, name, micros)| {
            let memory = vec![AllocatorMemoryUsed { total_bytes: 8, ..Default::default() }];
            start += micros;
            NodeExecStats {
                node_name: name.into(),
                all_start_micros: start - micros,
                op_end_rel_micros: micros,
                memory,
                ..Default::default()
            }
        });
        DeviceStepStats { device: runs[0].0.into(), node_stats: records.collect() }
    });
    RunMetadata { step_stats: Some(StepStats { dev_stats: stats.collect() }) }
}

/// Three events, which take `micros` + 11 in all.
pub(crate) fn step(number: i64, micros: i64) -> RunMetadata {
    runs(
        1_700_000_000_000_000 + number * 10_000,
        &[(CPU, "dense/kernel", 1), (CPU, "dense/MatMul", micros), (CPU, "loss", 10)],
    )
}

pub(crate) fn write(path: &Path, bytes: impl AsRef<[u8]>) {
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, bytes).unwrap();
}

pub(crate) fn save(path: &Path, message: &impl Message) {
    write(path, message.encode_to_vec());
}

pub(crate) fn save_host(folder: &Path, steps: impl IntoIterator<Item = i64>, micros: i64) {
    save(&folder.join("graph.pb"), &graph());
    save(&folder.join("op_log.pb"), &op_log());
    steps.into_iter().for_each(|number| save(&folder.join(format!("run_meta_{number}.pb")), &step(number, micros)));
}

/// A scratch folder with `in` for traces and `out` for the profile.
pub(crate) struct Scratch(pub(crate) tempfile::TempDir);

impl Scratch {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// Hosts `a` (111 us a step) and `b` (211 us), each with steps 1 and 2.
    pub(crate) fn with_two_hosts() -> Self {
        let scratch = Self::new();
        save_host(&scratch.path("in/a"), [1, 2], 100);
        save_host(&scratch.path("in/b"), [1, 2], 200);
        scratch
    }

    pub(crate) fn path(&self, name: &str) -> std::path::PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn run(&self, args: &[&str]) -> crate::support::Ran {
        crate::support::Ran::of(crate::support::command(args).current_dir(self.0.path()))
    }

    pub(crate) fn merge(&self) -> crate::support::Ran {
        self.run(&["merge", "in", "--out", "out"])
    }

    #[track_caller]
    pub(crate) fn ask(&self, tool: &str, args: &[&str]) -> serde_json::Value {
        crate::support::ask(tool, &self.path("out"), args)
    }

    #[track_caller]
    pub(crate) fn micros(&self, args: &[&str]) -> i64 {
        self.ask("scope", args)["total_exec_micros"].as_i64().unwrap()
    }
}
