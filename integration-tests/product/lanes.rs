//! The replay's edges. A saving must be what the same job gains when it runs without its fault.

use serde_json::{Value, json};

use crate::traces::{Scratch, write};

const RANKS: usize = 4;
const STEPS: usize = 4;
const SLOW_RANK: usize = 2;
const COMPUTE: usize = 0;

/// What every rank does next. Times are in microseconds.
#[derive(Clone, Copy)]
enum Instruction {
    Python(f64),
    Kernel(f64),
    /// A kernel whose launch takes the CPU this long.
    SlowLaunch {
        launch_micros: f64,
        kernel_micros: f64,
    },
    /// An all-reduce on `stream`, which starts once `after` has done its work.
    Reduce {
        stream: usize,
        after: usize,
        micros: f64,
    },
    /// Makes the compute stream wait for another.
    WaitFor(usize),
    Synchronize,
}
use Instruction::*;

#[derive(Default)]
struct Rank {
    cpu: f64,
    streams: [f64; 3],
    events: Vec<Value>,
}

impl Rank {
    fn add(&mut self, category: &str, name: &str, lane: usize, start: f64, end: f64, args: Value) {
        let event = json!({"ph": "X", "cat": category, "name": name, "pid": 0, "tid": lane, "ts": 1e6 + start, "dur": end - start, "args": args});
        self.events.push(event);
    }

    /// Returns the call's correlation.
    fn call(&mut self, name: &str, not_before: f64) -> usize {
        let link = self.events.len() + 1;
        let end = self.cpu.max(not_before) + 4.0;
        self.add("cuda_runtime", name, 100, self.cpu, end, json!({"correlation": link}));
        self.cpu = end;
        link
    }

    fn run(&mut self, instruction: Instruction, cpu_factor: f64, device_factor: f64) {
        match instruction {
            Python(micros) => self.cpu += micros * cpu_factor,
            Kernel(micros) => {
                self.run(SlowLaunch { launch_micros: 0.0, kernel_micros: micros }, cpu_factor, device_factor)
            }
            SlowLaunch { launch_micros, kernel_micros: micros } => {
                let link = self.call("cudaLaunchKernel", self.cpu + launch_micros);
                let start = self.streams[COMPUTE].max(self.cpu);
                self.streams[COMPUTE] = start + micros * device_factor;
                self.add("kernel", "gemm", COMPUTE, start, self.streams[COMPUTE], json!({"correlation": link}));
            }
            WaitFor(stream) => {
                self.call("cudaStreamWaitEvent", 0.0);
                self.streams[COMPUTE] = self.streams[COMPUTE].max(self.streams[stream]);
            }
            Synchronize => {
                self.call("cudaStreamSynchronize", self.streams[COMPUTE]);
            }
            Reduce { .. } => unreachable!("all ranks run it together"),
        }
    }
}

fn reduce(ranks: &mut [Rank], stream: usize, after: usize, micros: f64) {
    let links: Vec<usize> = ranks.iter_mut().map(|rank| rank.call("cudaLaunchKernelExC", 0.0)).collect();
    let start_of = |rank: &Rank| rank.cpu.max(rank.streams[after]).max(rank.streams[stream]);
    let end = ranks.iter().map(start_of).fold(0.0, f64::max) + micros;
    for (rank, link) in ranks.iter_mut().zip(links) {
        let args =
            json!({"correlation": link, "Collective name": "allreduce", "Process Group Name": stream.to_string()});
        rank.add("kernel", "ncclDevKernel_AllReduce", stream, start_of(rank), end, args);
        rank.streams[stream] = end;
    }
}

/// How many times as long the slow rank takes.
#[derive(Clone, Copy)]
struct Fault {
    cpu: f64,
    device: f64,
}

const NO_FAULT: Fault = Fault { cpu: 1.0, device: 1.0 };

fn simulate(program: &[Instruction], fault: Fault) -> Vec<Rank> {
    let mut ranks: Vec<Rank> = (0..RANKS).map(|_| Rank::default()).collect();
    for step in 0..STEPS {
        let starts: Vec<f64> = ranks.iter().map(|rank| rank.cpu).collect();
        for &instruction in program.iter().chain(&[WaitFor(1), WaitFor(2), Kernel(50.0), Synchronize]) {
            if let Reduce { stream, after, micros } = instruction {
                reduce(&mut ranks, stream, after, micros);
                continue;
            }
            for (number, rank) in ranks.iter_mut().enumerate() {
                let Fault { cpu, device } = if number == SLOW_RANK { fault } else { NO_FAULT };
                rank.run(instruction, cpu, device);
            }
        }
        for (rank, start) in ranks.iter_mut().zip(starts) {
            rank.add("user_annotation", &format!("ProfilerStep#{step}"), 100, start, rank.cpu, json!({}));
        }
    }
    ranks
}

fn step_ns(ranks: &[Rank]) -> f64 {
    ranks.iter().map(|rank| rank.cpu).fold(0.0, f64::max) * 1e3 / STEPS as f64
}

/// It also checks that the replay gives the measured step.
#[track_caller]
fn diagnose(ranks: &[Rank]) -> Value {
    let scratch = Scratch::new();
    for (number, rank) in ranks.iter().enumerate() {
        let info = json!({"rank": number, "world_size": RANKS});
        let trace = json!({"host_name": format!("h{number}"), "distributedInfo": info, "traceEvents": rank.events});
        write(&scratch.path(&format!("in/rank{number}.json")), trace.to_string());
    }
    scratch.merge().exits(0);
    let answer = scratch.ask("diagnose", &[]);
    assert!(!answer["caveats"].to_string().contains("replay with nothing changed"), "{answer}");
    answer
}

#[track_caller]
fn assert_priced(program: &[Instruction], fault: Fault, cause: &str) {
    let ranks = simulate(program, fault);
    let true_ns = step_ns(&ranks) - step_ns(&simulate(program, NO_FAULT));
    let answer = diagnose(&ranks);
    let blames = |finding: &&Value| finding["cause"] == cause && finding["ranks"] == json!([SLOW_RANK]);
    let finding = answer["findings"].as_array().unwrap().iter().find(blames).unwrap_or_else(|| panic!("{answer}"));
    let saving_ns = finding["saving_ns_per_step"].as_f64().unwrap();
    assert_eq!(answer["verdict"], "straggler");
    assert!((saving_ns / true_ns - 1.0).abs() < 0.05, "{saving_ns} is not {true_ns}: {answer}");
}

#[test]
fn a_wait_for_another_stream_shrinks_with_the_straggler_behind_it() {
    let layer = [
        Python(100.0),
        Kernel(10e3),
        Reduce { stream: 1, after: COMPUTE, micros: 1e3 },
        Reduce { stream: 2, after: 1, micros: 2e3 },
    ];
    assert_priced(&layer.repeat(8), Fault { device: 1.35, ..NO_FAULT }, "compute");
}

#[test]
fn a_faster_device_saves_only_until_its_cpu_cannot_keep_up() {
    let mut program = [Python(8e3), Kernel(6e3)].repeat(20);
    program.push(Reduce { stream: 1, after: COMPUTE, micros: 1e3 });
    assert_priced(&program, Fault { device: 2.0, ..NO_FAULT }, "compute");
}

#[test]
fn a_faster_cpu_meets_the_waits_that_its_slowness_hid() {
    let layer = [Python(1e3), Kernel(3e3), Reduce { stream: 1, after: COMPUTE, micros: 2e3 }, WaitFor(1)];
    assert_priced(&layer.repeat(20), Fault { cpu: 8.0, ..NO_FAULT }, "launch");
}

#[test]
fn launches_that_share_an_edge_are_priced_as_well() {
    let mut program = [Python(10.0), Kernel(20.0)].repeat(1500);
    program.extend([Reduce { stream: 1, after: COMPUTE, micros: 1e3 }, Kernel(100e3)]);
    assert_priced(&program, Fault { cpu: 5.0, ..NO_FAULT }, "launch");
}

#[test]
fn a_slow_launch_is_the_cpus_work_and_no_wait_for_its_own_kernel() {
    let mut program = [SlowLaunch { launch_micros: 1e3, kernel_micros: 30.0 }].repeat(100);
    program.push(Reduce { stream: 1, after: COMPUTE, micros: 1e3 });
    let answer = diagnose(&simulate(&program, NO_FAULT));
    let finding = &answer["findings"][0];
    assert_eq!(finding["cause"], "launch", "{answer}");
    assert!((finding["saving_ns_per_step"].as_f64().unwrap() / 97e6 - 1.0).abs() < 0.05, "{answer}");
}

#[test]
fn any_program_is_replayed_to_its_measured_step() {
    for seed in 0..12 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut instruction = || {
            let micros = 10f64.powf(1.0 + 3.0 * random.f64());
            match random.u8(0..10) {
                0..3 => Python(micros),
                3..6 => Kernel(micros),
                6..8 => Reduce { stream: random.usize(1..3), after: random.usize(0..3), micros },
                8 => WaitFor(random.usize(1..3)),
                _ => Synchronize,
            }
        };
        let program: Vec<Instruction> = (0..60).map(|_| instruction()).collect();
        diagnose(&simulate(&program, Fault { cpu: 1.5, device: 1.2 }));
    }
}
