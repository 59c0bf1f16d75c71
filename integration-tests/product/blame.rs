//! `diagnose` blames hardware only where it is hardware, on captures down to one step.

use serde_json::{Value, json};

use crate::{
    diagnosis::assert_finds,
    support::assert_holds,
    traces::{Scratch, write},
};

const PRODUCTS: usize = 20;
const TOKENS: f64 = 4096.0;
const KERNEL_US: f64 = 4e3;
const ALL_REDUCE_US: f64 = 2e3;

/// What one rank does in one step. Times are in microseconds, and a usual step takes 82 ms.
#[derive(Clone, Copy)]
struct Step {
    products: usize,
    /// A kernel's time grows with both.
    tokens: f64,
    slowdown: f64,
    /// What the CPU spends before each product.
    python_us: f64,
    /// Halfway through the products, on an idle device.
    pause_us: f64,
    pause_name: Option<&'static str>,
}

const USUAL: Step =
    Step { products: PRODUCTS, tokens: TOKENS, slowdown: 1.0, python_us: 30.0, pause_us: 0.0, pause_name: None };

/// One rank's trace. Its CPU runs ahead of its device, and waits for it at the end of each step.
#[derive(Clone, Default)]
struct Rank {
    events: Vec<Value>,
    cpu_us: f64,
    device_us: f64,
}

impl Rank {
    fn on_cpu(&mut self, cat: &str, name: &str, start_us: f64, args: Value) {
        let dur = self.cpu_us - start_us;
        self.events.push(
            json!({"ph": "X", "cat": cat, "name": name, "pid": 9, "tid": 9, "ts": start_us, "dur": dur, "args": args}),
        );
    }

    /// Returns the launch's number.
    fn launch(&mut self, op: &str, args: Value) -> usize {
        let start_us = self.cpu_us;
        let link = self.events.len() + 1;
        self.cpu_us += 6.0;
        self.on_cpu("cuda_runtime", "cudaLaunchKernel", start_us + 2.0, json!({"correlation": link}));
        self.cpu_us += 2.0;
        self.on_cpu("cpu_op", op, start_us, args);
        link
    }

    fn ready_us(&self) -> f64 {
        self.cpu_us.max(self.device_us) + 2.0
    }

    fn kernel(&mut self, name: &str, stream: i64, end_us: f64, args: Value) {
        let ts = self.ready_us();
        self.events.push(json!({"ph": "X", "cat": "kernel", "name": name, "pid": 0, "tid": stream, "ts": ts, "dur": end_us - ts, "args": args}));
        self.device_us = end_us;
    }

    fn synchronize(&mut self) {
        let start_us = self.cpu_us;
        self.cpu_us = self.ready_us();
        self.on_cpu("cuda_runtime", "cudaDeviceSynchronize", start_us, json!({}));
    }

    fn compute(&mut self, step: Step, has_shapes: bool, jitter: f64) {
        for product in 0..step.products {
            if product == PRODUCTS / 2 {
                self.synchronize();
                let start_us = self.cpu_us + 1.0;
                self.cpu_us += 2.0 + step.pause_us;
                step.pause_name.inspect(|name| self.on_cpu("user_annotation", name, start_us, json!({})));
            }
            self.cpu_us += step.python_us;
            let shapes =
                json!({"Input Dims": [[step.tokens as i64, 512], [512, 512]], "Input type": ["float", "float"]});
            let link = self.launch("aten::mm", if has_shapes { shapes } else { json!({}) });
            let us = KERNEL_US * step.slowdown * step.tokens / TOKENS * jitter;
            self.kernel(["gemm_a", "gemm_b"][product % 2], 7, self.ready_us() + us, json!({"correlation": link}));
        }
    }
}

struct Job {
    ranks: usize,
    steps: usize,
    has_shapes: bool,
}

impl Job {
    fn of(ranks: usize, steps: usize) -> Self {
        Self { ranks, steps, has_shapes: true }
    }

    /// `step_of` takes a rank and a step. Each host has two ranks.
    fn diagnose(&self, step_of: impl Fn(usize, usize) -> Step) -> Value {
        let mut ranks = vec![Rank { cpu_us: 1e6, ..Rank::default() }; self.ranks];
        for step in 0..self.steps {
            let starts_us: Vec<f64> = ranks.iter().map(|rank| rank.cpu_us).collect();
            let mut links = Vec::new();
            for (number, rank) in ranks.iter_mut().enumerate() {
                rank.compute(step_of(number, step), self.has_shapes, 1.0 + ((3 * number + step) % 5) as f64 / 1e3);
                links.push(rank.launch("c10d::allreduce_", json!({})));
            }
            let end_us = ranks.iter().map(Rank::ready_us).fold(0.0, f64::max) + ALL_REDUCE_US;
            for (number, rank) in ranks.iter_mut().enumerate() {
                let args =
                    json!({"correlation": links[number], "Collective name": "allreduce", "Process Group Name": "0"});
                rank.kernel("ncclDevKernel_AllReduce_Sum_f32_RING_LL", 20, end_us, args);
                rank.synchronize();
                rank.on_cpu("user_annotation", &format!("ProfilerStep#{step}"), starts_us[number], json!({}));
            }
        }
        let scratch = Scratch::new();
        for (number, rank) in ranks.iter().enumerate() {
            let info = json!({"rank": number, "world_size": self.ranks});
            let trace =
                json!({"host_name": format!("h{}", number / 2), "distributedInfo": info, "traceEvents": rank.events});
            write(&scratch.path(&format!("in/rank{number}.json")), trace.to_string());
        }
        scratch.merge().exits(0);
        scratch.ask("diagnose", &[])
    }
}

fn on_rank(culprit: usize, step: Step) -> impl Fn(usize, usize) -> Step {
    move |rank, _| if rank == culprit { step } else { USUAL }
}

#[track_caller]
fn assert_says(answer: &Value, words: &[&str]) {
    assert_holds(&answer["findings"][0].to_string(), words);
}

#[test]
fn one_step_tells_a_slow_device_from_larger_shapes_and_more_calls() {
    for job in [Job::of(2, 1), Job::of(8, 2)] {
        let answer = job.diagnose(on_rank(1, Step { slowdown: 1.25, ..USUAL }));
        assert_finds(&answer, "straggler", "compute", &[1], 20.0);
        assert_says(&answer, &["does not have more work", "device's clocks"]);

        let answer = job.diagnose(on_rank(1, Step { tokens: 1.25 * TOKENS, ..USUAL }));
        assert_finds(&answer, "imbalance", "workload", &[1], 20.0);
        assert_says(&answer, &["larger shapes, worth 25% more", "aten::mm"]);

        let answer = job.diagnose(on_rank(1, Step { products: 25, ..USUAL }));
        assert_finds(&answer, "imbalance", "workload", &[1], 20.0);
        assert_says(&answer, &["25 calls where the others make 20"]);
    }
}

#[test]
fn a_slow_device_is_not_excused_by_slightly_larger_shapes() {
    let answer = Job::of(4, 3).diagnose(on_rank(2, Step { tokens: 1.05 * TOKENS, slowdown: 1.5, ..USUAL }));
    assert_finds(&answer, "straggler", "compute", &[2], 46.0);
}

#[test]
fn without_shapes_it_says_that_it_cannot_tell() {
    let answer =
        Job { has_shapes: false, ..Job::of(4, 3) }.diagnose(on_rank(2, Step { tokens: 1.5 * TOKENS, ..USUAL }));
    assert_finds(&answer, "straggler", "compute", &[2], 40.0);
    assert_says(&answer, &["cannot tell slow hardware from larger inputs"]);
}

#[test]
fn a_slow_cpu_is_blamed_only_where_it_starves_its_device() {
    let job = Job::of(4, 1);
    assert_finds(&job.diagnose(on_rank(3, Step { python_us: 6e3, ..USUAL })), "straggler", "launch", &[3], 48.0);
    let hidden = job.diagnose(on_rank(3, Step { python_us: 1e3, ..USUAL }));
    assert_eq!(hidden["findings"], json!([]), "{hidden}");
}

#[test]
fn an_evaluation_is_an_imbalance_only_if_some_ranks_skip_it() {
    let job = Job::of(4, 5);
    let evaluating = |ranks: usize| {
        job.diagnose(|rank, step| if rank < ranks && step == 2 { Step { products: 120, ..USUAL } } else { USUAL })
    };
    let answer = evaluating(1);
    assert_finds(&answer, "imbalance", "workload", &[0], 80.0);
    assert_eq!(answer["findings"][0]["steps"], json!([2]));
    assert_eq!(evaluating(4)["findings"], json!([]));
}

#[test]
fn pauses_that_move_blame_no_host_even_if_they_stay_on_one() {
    let pausing = |ranks: [usize; 3]| {
        let pauses = |rank, step: usize| step % 2 == 1 && rank == ranks[step / 2];
        Job::of(4, 6).diagnose(|rank, step| if pauses(rank, step) { Step { pause_us: 50e3, ..USUAL } } else { USUAL })
    };
    assert_finds(&pausing([2, 3, 2]), "imbalance", "pause", &[], 25.0);
    assert_finds(&pausing([2, 2, 2]), "straggler", "pause", &[2], 25.0);
}

#[test]
fn one_pause_in_one_step_is_priced_and_blames_no_hardware() {
    let answer = Job::of(4, 1).diagnose(on_rank(2, Step { pause_us: 50e3, ..USUAL }));
    assert_finds(&answer, "imbalance", "pause", &[2], 50.0);
}

#[test]
fn one_gap_that_hides_behind_a_slow_device_names_nobody() {
    let answer = Job::of(8, 1).diagnose(|rank, _| match rank {
        1 => Step { slowdown: 2.0, ..USUAL },
        2 => Step { pause_us: 50e3, ..USUAL },
        _ => USUAL,
    });
    assert_finds(&answer, "straggler", "compute", &[1], 80.0);
    assert_eq!(answer["findings"].as_array().unwrap().len(), 1, "{answer}");
}

#[test]
fn a_rank_that_compiles_is_no_straggler() {
    let compiling = Step { pause_us: 90e3, pause_name: Some("_compile.compile_inner (dynamo_timed)"), ..USUAL };
    let answer = Job::of(4, 6).diagnose(|rank, step| if rank == 1 && step % 2 == 1 { compiling } else { USUAL });
    assert_eq!([&answer["verdict"], &answer["findings"][0]["cause"]], ["bottleneck", "compile"], "{answer}");
}
