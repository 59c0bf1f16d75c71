//! One made-up GPU with the process that feeds it, and the trace that PyTorch's profiler would write of them.

use serde_json::{Value, json};

const PROCESS_ID: u32 = 1000;
const STREAM: u32 = 7;
/// The CPU's time for one op, within which it launches the kernel.
const OP_MICROS: f64 = 20.0;
const LAUNCH_MICROS: f64 = 5.0;

/// A call of PyTorch's that runs one kernel.
pub(super) struct Op<'a> {
    pub(super) name: &'a str,
    pub(super) kernel: &'a str,
    /// Its shapes, or its process group.
    pub(super) args: Value,
}

pub(super) struct Gpu {
    /// Its number within the host.
    index: usize,
    events: Vec<Value>,
    cpu_free_micros: f64,
    device_free_micros: f64,
    step_start_micros: f64,
}

impl Gpu {
    pub(super) fn new(index: usize) -> Self {
        Self { index, events: Vec::new(), cpu_free_micros: 0.0, device_free_micros: 0.0, step_start_micros: 0.0 }
    }

    /// When the next kernel can start: it must be launched, and the one before must have ended.
    pub(super) fn next_start_micros(&self) -> f64 {
        self.device_free_micros.max(self.cpu_free_micros + OP_MICROS)
    }

    pub(super) fn run_until(&mut self, op: &Op, end_micros: f64) {
        let id = self.events.len();
        let mut args = op.args.clone();
        args["External id"] = id.into();
        self.record_on_cpu("cpu_op", op.name, self.cpu_free_micros, OP_MICROS, &args);

        let launch = json!({"External id": id, "correlation": id});
        let launch_start = self.cpu_free_micros + LAUNCH_MICROS;
        self.record_on_cpu("cuda_runtime", "cudaLaunchKernel", launch_start, LAUNCH_MICROS, &launch);

        args["correlation"] = id.into();
        args["device"] = self.index.into();
        args["stream"] = STREAM.into();
        let start = self.next_start_micros();
        self.events.push(json!({
            "ph": "X", "cat": "kernel", "name": op.kernel, "pid": self.index, "tid": STREAM,
            "ts": start, "dur": end_micros - start, "args": args,
        }));
        self.cpu_free_micros += OP_MICROS;
        self.device_free_micros = end_micros;
    }

    /// The process waits for its device, as it does to read the loss.
    pub(super) fn end_step(&mut self, step: u64) {
        let end = self.next_start_micros() + LAUNCH_MICROS;
        let wait = json!({"correlation": self.events.len()});
        let (wait_start, step_start) = (self.cpu_free_micros, self.step_start_micros);
        self.record_on_cpu("cuda_runtime", "cudaDeviceSynchronize", wait_start, end - wait_start, &wait);
        self.record_on_cpu(
            "user_annotation",
            &format!("ProfilerStep#{step}"),
            step_start,
            end - step_start,
            &json!({}),
        );
        self.cpu_free_micros = end;
        self.step_start_micros = end;
    }

    fn record_on_cpu(&mut self, category: &str, name: &str, start_micros: f64, micros: f64, args: &Value) {
        self.events.push(json!({
            "ph": "X", "cat": category, "name": name, "pid": PROCESS_ID, "tid": PROCESS_ID,
            "ts": start_micros, "dur": micros, "args": args,
        }));
    }

    pub(super) fn into_trace(self, rank: usize, world_size: usize, start_ns: i64) -> Value {
        json!({
            "schemaVersion": 1,
            "baseTimeNanoseconds": start_ns,
            "deviceProperties": [{"id": self.index, "name": "NVIDIA H100 80GB HBM3"}],
            "distributedInfo": {"backend": "nccl", "rank": rank, "world_size": world_size},
            "traceEvents": self.events,
        })
    }
}
