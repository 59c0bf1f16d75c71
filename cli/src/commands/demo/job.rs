//! A made-up job: four replicas of a two-stage pipeline, with a stage on each host. It has too few microbatches,
//! it reduces its gradients only after the backward pass, and one of its GPUs is slow.

use std::{fs, io, path::Path};

use serde_json::json;

use super::gpu::{Gpu, Op};

pub(super) const HOSTS: [&str; 2] = ["node-a", "node-b"];
pub(super) const STEPS: u64 = 4;
const REPLICAS: usize = 4;
pub(super) const WORLD_SIZE: usize = HOSTS.len() * REPLICAS;
const MICROBATCHES: usize = 4;
const LAYERS_PER_STAGE: usize = 6;
const TOKENS: u64 = 8192;
const WIDTH: u64 = 8192;

const SLOW_RANK: usize = 6;
const SLOWDOWN: f64 = 1.4;
/// The share by which a kernel's time varies.
const NOISE: f64 = 0.02;

const MATMUL_MICROS: f64 = 1600.0;
const NORM_MICROS: f64 = 350.0;
const ACTIVATION_MICROS: f64 = 250.0;
const OPTIMIZER_MICROS: f64 = 3000.0;
const SEND_MICROS: f64 = 1400.0;
const ALL_REDUCE_MICROS: f64 = 28_000.0;

struct Job {
    gpus: Vec<Gpu>,
    noise: fastrand::Rng,
}

impl Job {
    fn step(&mut self, step: u64) {
        for first in 0..REPLICAS {
            let second = first + REPLICAS;
            for _ in 0..MICROBATCHES {
                self.forward(first);
                self.send(first, second);
                self.forward(second);
            }
            for _ in 0..MICROBATCHES {
                self.backward(second);
                self.send(second, first);
                self.backward(first);
            }
        }
        for stage in 0..HOSTS.len() {
            self.all_reduce(stage);
        }
        let update = Op { name: "aten::_fused_adamw_", kernel: "multi_tensor_apply_kernel", args: json!({}) };
        for rank in 0..WORLD_SIZE {
            self.compute(rank, &update, OPTIMIZER_MICROS);
            self.gpus[rank].end_step(step);
        }
    }

    fn forward(&mut self, rank: usize) {
        let norm = on_tokens("aten::native_layer_norm", "vectorized_layer_norm_kernel", 1);
        let matmul = on_tokens("aten::mm", "gemm_bf16_tn", 2);
        let activation = on_tokens("aten::gelu", "gelu_kernel", 1);
        for _ in 0..LAYERS_PER_STAGE {
            self.compute(rank, &norm, NORM_MICROS);
            self.compute(rank, &matmul, MATMUL_MICROS);
            self.compute(rank, &activation, ACTIVATION_MICROS);
        }
    }

    fn backward(&mut self, rank: usize) {
        let activation = on_tokens("aten::gelu_backward", "gelu_backward_kernel", 2);
        let input_gradient = on_tokens("aten::mm", "gemm_bf16_nn", 2);
        let weight_gradient = on_tokens("aten::mm", "gemm_bf16_nt", 2);
        let norm = on_tokens("aten::native_layer_norm_backward", "layer_norm_grad_kernel", 2);
        for _ in 0..LAYERS_PER_STAGE {
            self.compute(rank, &activation, ACTIVATION_MICROS);
            self.compute(rank, &input_gradient, MATMUL_MICROS);
            self.compute(rank, &weight_gradient, MATMUL_MICROS);
            self.compute(rank, &norm, NORM_MICROS);
        }
    }

    fn compute(&mut self, rank: usize, op: &Op, usual_micros: f64) {
        let slowdown = if rank == SLOW_RANK { SLOWDOWN } else { 1.0 };
        let micros = usual_micros * slowdown * (1.0 + NOISE * self.noise.f64());
        let gpu = &mut self.gpus[rank];
        gpu.run_until(op, gpu.next_start_micros() + micros);
    }

    fn send(&mut self, from: usize, to: usize) {
        let ranks = [from.min(to), from.max(to)];
        let group = format!("pipeline{}", ranks[0]);
        let end_micros = self.last_arrival_micros(&ranks) + SEND_MICROS;
        for (rank, kind, peer_key, peer) in [(from, "send", "Dst Rank", to), (to, "recv", "Src Rank", from)] {
            let mut op = collective(kind, "ncclDevKernel_SendRecv", &group, &ranks, TOKENS * WIDTH);
            op.args[peer_key] = peer.into();
            self.gpus[rank].run_until(&op, end_micros);
        }
    }

    fn all_reduce(&mut self, stage: usize) {
        let ranks: Vec<_> = (stage * REPLICAS..).take(REPLICAS).collect();
        let weights = LAYERS_PER_STAGE as u64 * WIDTH * WIDTH;
        let op = collective("allreduce", "ncclDevKernel_AllReduce_Sum_bf16", &format!("data{stage}"), &ranks, weights);
        let end_micros = self.last_arrival_micros(&ranks) + ALL_REDUCE_MICROS;
        for rank in ranks {
            self.gpus[rank].run_until(&op, end_micros);
        }
    }

    fn last_arrival_micros(&self, ranks: &[usize]) -> f64 {
        ranks.iter().map(|&rank| self.gpus[rank].next_start_micros()).fold(0.0, f64::max)
    }
}

/// An op whose inputs are all as large as a microbatch.
fn on_tokens<'a>(name: &'a str, kernel: &'a str, inputs: usize) -> Op<'a> {
    let args = json!({"Input Dims": vec![[TOKENS, WIDTH]; inputs], "Input type": vec!["c10::BFloat16"; inputs]});
    Op { name, kernel, args }
}

fn collective<'a>(kind: &str, kernel: &'a str, group: &str, ranks: &[usize], elements: u64) -> Op<'a> {
    let args = json!({
        "Collective name": kind, "dtype": "BFloat16", "In msg nelems": elements, "Out msg nelems": elements,
        "Group size": ranks.len(), "Process Group Name": group, "Process Group Ranks": format!("{ranks:?}"),
    });
    Op { name: "record_param_comms", kernel, args }
}

/// Writes each rank's trace under `folder`, in a folder of its host.
pub(super) fn write_traces(folder: &Path, start_ns: i64) -> io::Result<()> {
    let gpus = (0..WORLD_SIZE).map(|rank| Gpu::new(rank % REPLICAS)).collect();
    let mut job = Job { gpus, noise: fastrand::Rng::with_seed(0) };
    for step in 1..=STEPS {
        job.step(step);
    }
    for (rank, gpu) in job.gpus.into_iter().enumerate() {
        let rank_folder = folder.join(HOSTS[rank / REPLICAS]).join(format!("rank{rank}"));
        fs::create_dir_all(&rank_folder)?;
        fs::write(rank_folder.join("trace.json"), gpu.into_trace(rank, WORLD_SIZE, start_ns).to_string())?;
    }
    Ok(())
}
