//! Steps and verdicts as measured on devices: CPUs that run ahead, several devices in a process, groups and
//! communication kernels that the trace does not name, and lost kernels.

mod layout;

use std::ops::Range;

use serde_json::{Value, json};

use crate::{
    diagnosis::{assert_blames_nobody, assert_finds},
    support::assert_holds,
    traces::{Scratch, write},
};

const ALL_REDUCE: &str = "ncclDevKernel_AllReduce_Sum_bf16_RING_LL";
const COMPUTE_STREAM: i64 = 7;
const LAUNCH_US: f64 = 10.0;

#[derive(Clone, Default)]
struct Process {
    events: Vec<Value>,
    cpu_us: f64,
    launches: usize,
}

/// Writes Kineto traces of a job whose CPUs launch work and go on, and whose devices do it in order. Devices are
/// numbered through the whole job, and times are in microseconds.
struct Job {
    processes: Vec<Process>,
    /// By device: when it has done all that was launched.
    done_us: Vec<f64>,
    devices_per_process: usize,
    processes_per_host: usize,
    /// Each host's clock is this much ahead of the one before.
    skew_us: f64,
    noise: f64,
    seed: u64,
    /// Whether the CPU waits for its devices at the end of each step.
    synchronizes: bool,
    /// Without it only the devices are traced, as for work that was launched before the capture.
    traces_cpu: bool,
    /// Devices whose kernels are missing from here on.
    lossy: Range<usize>,
}

impl Job {
    fn new(processes: usize, devices_per_process: usize) -> Self {
        Self {
            processes: vec![Process { cpu_us: 1e7, ..Process::default() }; processes],
            done_us: vec![0.0; processes * devices_per_process],
            devices_per_process,
            processes_per_host: 2,
            skew_us: 0.0,
            noise: 0.02,
            seed: 7,
            synchronizes: true,
            traces_cpu: true,
            lossy: 0..0,
        }
    }

    fn devices(&self) -> Vec<usize> {
        (0..self.done_us.len()).collect()
    }

    /// From 0 to 1.
    fn random(&mut self) -> f64 {
        self.seed = self.seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.seed >> 40) as f64 / (1u64 << 24) as f64
    }

    fn noisy(&mut self, us: f64) -> f64 {
        us * (1.0 + self.noise * (2.0 * self.random() - 1.0))
    }

    fn add(&mut self, process: usize, time_us: Range<f64>, mut event: Value) {
        event["ph"] = "X".into();
        event["ts"] = (time_us.start + self.skew_us * (process / self.processes_per_host) as f64).into();
        event["dur"] = (time_us.end - time_us.start).into();
        self.processes[process].events.push(event);
    }

    /// Returns when the device can start the work.
    fn launch(&mut self, device: usize) -> f64 {
        let rank = device / self.devices_per_process;
        let process = &mut self.processes[rank];
        process.launches += 1;
        process.cpu_us += LAUNCH_US;
        let end_us = process.cpu_us;
        let args = json!({"correlation": process.launches});
        if self.traces_cpu {
            let event = json!({"cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 99, "tid": 99, "args": args});
            self.add(rank, end_us - LAUNCH_US..end_us, event);
        }
        end_us.max(self.done_us[device] + 2.0)
    }

    fn run(&mut self, device: usize, name: &str, stream: i64, time_us: Range<f64>, mut args: Value) {
        let rank = device / self.devices_per_process;
        self.done_us[device] = time_us.end;
        args["correlation"] = self.processes[rank].launches.into();
        if !self.lossy.contains(&device) {
            let index = device % self.devices_per_process;
            self.add(rank, time_us, json!({"cat": "kernel", "name": name, "pid": index, "tid": stream, "args": args}));
        }
    }

    /// Runs a kernel on every device, for a time that is given by device.
    fn compute(&mut self, name: &str, us: impl Fn(usize) -> f64) {
        for device in self.devices() {
            let start_us = self.launch(device);
            let end_us = start_us + self.noisy(us(device));
            self.run(device, name, COMPUTE_STREAM, start_us..end_us, json!({}));
        }
    }

    /// `lag_us` gives how much later than the rest a member's call may end.
    fn collective_with_lag(&mut self, call: &Call, members: &[usize], mut lag_us: impl FnMut(usize) -> f64) {
        let ready_us = |device: &usize| {
            let launches_us = LAUNCH_US * self.devices_per_process as f64;
            (self.processes[device / self.devices_per_process].cpu_us + launches_us).max(self.done_us[*device] + 2.0)
        };
        let end_us = members.iter().map(ready_us).fold(0.0, f64::max) + self.noisy(call.transfer_us);
        for &device in members {
            let start_us = self.launch(device);
            let own_end_us = end_us + lag_us(device) + 3.0 * self.random();
            self.run(device, call.kernel, call.stream, start_us..own_end_us, call.args.clone());
        }
    }

    fn collective(&mut self, call: &Call, members: &[usize]) {
        self.collective_with_lag(call, members, |_| 0.0);
    }

    fn all_reduce(&mut self) {
        self.collective(&Call::named("0", 5e3), &self.devices());
    }

    fn steps(&mut self, numbers: Range<i64>, mut body: impl FnMut(&mut Self)) {
        for number in numbers {
            let starts_us: Vec<f64> = self.processes.iter().map(|process| process.cpu_us).collect();
            body(self);
            for (rank, start_us) in starts_us.into_iter().enumerate() {
                let devices = self.done_us.chunks(self.devices_per_process).nth(rank).unwrap();
                let awaited = devices.iter().copied().filter(|_| self.synchronizes);
                let end_us = awaited.fold(self.processes[rank].cpu_us, f64::max) + 5.0;
                self.processes[rank].cpu_us = end_us;
                if self.traces_cpu {
                    let name = format!("ProfilerStep#{number}");
                    self.add(
                        rank,
                        start_us..end_us,
                        json!({"cat": "user_annotation", "name": name, "pid": 99, "tid": 99}),
                    );
                }
            }
        }
    }

    fn write(&self) -> Scratch {
        let scratch = Scratch::new();
        for (rank, process) in self.processes.iter().enumerate() {
            let trace = json!({
                "host_name": format!("h{}", rank / self.processes_per_host),
                "distributedInfo": {"rank": rank, "world_size": self.processes.len()},
                "traceEvents": process.events,
            });
            write(&scratch.path(&format!("in/rank{rank}.json")), trace.to_string());
        }
        scratch
    }

    fn merged(&self) -> Scratch {
        let scratch = self.write();
        scratch.merge().exits(if self.lossy.is_empty() { 0 } else { 3 });
        scratch
    }

    fn diagnose(&self) -> Value {
        self.merged().ask("diagnose", &[])
    }
}

struct Call {
    kernel: &'static str,
    stream: i64,
    args: Value,
    transfer_us: f64,
}

impl Call {
    fn unnamed(kernel: &'static str, stream: i64, transfer_us: f64) -> Self {
        Self { kernel, stream, args: json!({}), transfer_us }
    }

    fn named(group: &str, transfer_us: f64) -> Self {
        let args = json!({"Collective name": "allreduce", "Process Group Name": group});
        Self { args, ..Self::unnamed(ALL_REDUCE, 20, transfer_us) }
    }
}

/// A kernel's time by device: `usual_us`, and half as much again on the `culprit`.
fn slow_on(culprit: Option<usize>, usual_us: f64) -> impl Fn(usize) -> f64 {
    move |device| if Some(device) == culprit { 1.5 * usual_us } else { usual_us }
}

fn rows<'a>(answer: &'a Value, key: &str) -> &'a [Value] {
    answer[key].as_array().unwrap()
}

#[track_caller]
fn assert_near_ms(row: &Value, key: &str, expected_ms: f64) {
    let ms = row[key].as_f64().unwrap() / 1e6;
    assert!((ms - expected_ms).abs() <= 0.05 * expected_ms + 0.1, "{key} is not {expected_ms} ms in {row}");
}

#[test]
fn a_step_is_as_long_as_its_device_takes_however_far_the_cpu_runs_ahead() {
    let step = |job: &mut Job| {
        (0..4).for_each(|_| job.compute("gemm", slow_on(Some(1), 10e3)));
        job.all_reduce();
    };
    let mut job = Job { synchronizes: false, traces_cpu: false, ..Job::new(4, 1) };
    job.steps(0..3, step);
    job.traces_cpu = true;
    job.steps(3..9, step);
    let scratch = job.merged();
    let steps = scratch.ask("steps", &[]);
    assert_eq!(rows(&steps, "steps").len(), 24);
    rows(&steps, "steps").iter().for_each(|row| assert_near_ms(row, "duration_ns", 65.0));
    assert_finds(&scratch.ask("diagnose", &[]), "straggler", "compute", &[1], 20.0);
}

#[test]
fn each_device_of_a_process_is_compared_on_its_own() {
    for (processes, culprit, rank) in [(3, 6, 1), (1, 2, 0)] {
        let mut job = Job::new(processes, 4);
        job.steps(0..8, |job| {
            job.compute("gemm", slow_on(Some(culprit), 60e3));
            job.all_reduce();
        });
        let scratch = job.merged();
        let answer = scratch.ask("diagnose", &[]);
        assert_finds(&answer, "straggler", "compute", &[rank], 30.0);
        assert_eq!(answer["findings"][0]["devices"], json!(["gpu:2"]));
        assert_holds(answer["summary"].as_str().unwrap(), &["(gpu:2) is slow in gemm"]);

        let steps = scratch.ask("steps", &["--rank", &rank.to_string()]);
        assert_eq!([rows(&steps, "steps").len(), rows(&steps, "devices").len()], [32, 4]);
        for device in rows(&steps, "devices") {
            assert_near_ms(device, "communication_ns", if device["device"] == "gpu:2" { 40.0 } else { 280.0 });
        }
        assert_holds(scratch.run(&["steps", "out"]).exits(0).text(), &["DEVICE", "gpu:3"]);
    }
}

#[test]
fn a_device_that_a_process_only_touches_is_not_compared() {
    let mut job = Job::new(4, 1);
    job.steps(0..8, |job| {
        let now_us = job.processes[2].cpu_us;
        job.add(2, now_us..now_us + 5.0, json!({"cat": "kernel", "name": "fill", "pid": 5, "tid": 7}));
        job.compute("gemm", slow_on(None, 60e3));
        job.all_reduce();
    });
    let scratch = job.merged();
    assert_blames_nobody(&scratch.ask("diagnose", &[]), "healthy", &["ran much less on gpu:5"]);
    let steps = scratch.ask("steps", &[]);
    assert_eq!([rows(&steps, "steps").len(), rows(&steps, "devices").len()], [32, 5]);
}

/// Pairs of ranks reduce after each of six layers, and then the ranks of one place in their pairs do.
fn two_kinds_of_group(mut job: Job, in_pairs: &Call, across_pairs: &Call, culprit: Option<usize>) -> Job {
    job.steps(0..8, |job| {
        let devices = job.devices();
        for _ in 0..6 {
            job.compute("gemm", slow_on(culprit, 10e3));
            devices.chunks(2).for_each(|pair| job.collective(in_pairs, pair));
        }
        for place in 0..2 {
            job.collective(across_pairs, &devices.iter().copied().skip(place).step_by(2).collect::<Vec<_>>());
        }
    });
    job
}

#[test]
fn groups_that_share_a_name_or_have_none_are_told_apart_whatever_the_clocks_say() {
    let spellings = [
        [Call::named("1", 500.0), Call { stream: 24, ..Call::named("2", 3e3) }],
        [Call::unnamed(ALL_REDUCE, 20, 500.0), Call::unnamed(ALL_REDUCE, 24, 3e3)],
        [Call::unnamed(ALL_REDUCE, COMPUTE_STREAM, 500.0), Call::unnamed(ALL_REDUCE, COMPUTE_STREAM, 3e3)],
    ];
    for [in_pairs, across_pairs] in &spellings {
        for (processes_per_host, skew_us) in [(8, 0.0), (2, 3e5), (1, -700.0)] {
            let job = || Job { processes_per_host, skew_us, ..Job::new(8, 1) };
            let scratch = two_kinds_of_group(job(), in_pairs, across_pairs, Some(5)).merged();
            let answer = scratch.ask("diagnose", &[]);
            assert_finds(&answer, "straggler", "compute", &[5], 30.0);
            assert_eq!(rows(&answer, "findings").len(), 1, "{answer}");
            // Rank 4 waits in its pair, and the other pairs wait once for both.
            for row in rows(&scratch.ask("steps", &[]), "steps").iter().filter(|row| row["rank"] != 5) {
                assert!((row["wait_ns"].as_f64().unwrap() - 30e6).abs() < 3e6, "{row}");
            }
            assert_blames_nobody(&two_kinds_of_group(job(), in_pairs, across_pairs, None).diagnose(), "healthy", &[]);
        }
    }
}

#[test]
fn the_peers_that_sends_name_tie_a_pipelines_clocks_together() {
    let send = |job: &mut Job, from: usize, to: usize| {
        let starts_us = [from, to].map(|device| job.launch(device));
        let end_us = starts_us[0].max(starts_us[1]) + 300.0;
        let ends = [(from, "send", "Dst Rank", to), (to, "recv", "Src Rank", from)];
        for ((device, name, key, peer), start_us) in ends.into_iter().zip(starts_us) {
            let args = json!({"Collective name": name, "Process Group Name": "1", key: peer});
            job.run(device, "ncclDevKernel_SendRecv", 20, start_us..end_us, args);
        }
    };
    let mut job = Job { processes_per_host: 1, skew_us: 4e4, ..Job::new(4, 1) };
    job.steps(0..4, |job| {
        for stage in (0..4).cycle().take(32) {
            let start_us = job.launch(stage);
            let end_us = start_us + job.noisy(10e3);
            job.run(stage, "gemm", COMPUTE_STREAM, start_us..end_us, json!({}));
            if stage < 3 {
                send(job, stage, stage + 1);
            }
        }
    });
    let scratch = job.merged();
    for (place, host) in rows(&scratch.ask("hosts", &[]), "hosts").iter().enumerate() {
        assert!((host["clock_offset_ns"].as_f64().unwrap() - 40e6 * place as f64).abs() < 1e5, "{host}");
    }
    assert_eq!(scratch.ask("steps", &[])["caveats"], json!([]));
}

#[test]
fn one_group_whose_calls_end_closer_together_within_a_host_stays_one() {
    let mut job = Job { processes_per_host: 4, ..Job::new(12, 1) };
    job.steps(0..10, |job| {
        job.compute("gemm", slow_on(Some(9), 60e3));
        let lags_us = [0, 1, 2].map(|_| 150.0 * job.random());
        job.collective_with_lag(&Call::unnamed(ALL_REDUCE, 20, 5e3), &job.devices(), |device| lags_us[device / 4]);
    });
    let answer = job.diagnose();
    assert_finds(&answer, "straggler", "compute", &[9], 30.0);
    assert_near_ms(&answer["parts"], "transfer_ns", 5.0);
}

#[test]
fn a_kernel_of_any_name_that_ends_together_call_after_call_is_communication() {
    // With no known collective, nothing else ties the hosts' clocks together.
    for (group_size, skew_us, noise) in [(8, 0.0, 0.0), (8, 2e6, 0.02), (4, 0.0, 0.02)] {
        let mut job = Job { skew_us, noise, ..Job::new(8, 1) };
        job.steps(0..6, |job| {
            for _ in 0..4 {
                job.compute("experts", slow_on(Some(3), 20e3));
                let exchange = Call::unnamed("shuffle_tokens", COMPUTE_STREAM, 1e3);
                job.devices().chunks(group_size).for_each(|group| job.collective(&exchange, group));
                job.compute("norm", |_| 1e3);
            }
            if group_size < 8 {
                job.all_reduce();
            }
        });
        let scratch = job.merged();
        let answer = scratch.ask("diagnose", &[]);
        assert_finds(&answer, "straggler", "compute", &[3], 40.0);
        assert_eq!(answer["findings"][0]["op"], "experts");
        assert_holds(&answer["caveats"].to_string(), &["count as communication: shuffle_tokens."]);
        assert_near_ms(&scratch.ask("steps", &["--rank", "0"])["devices"][0], "communication_ns", {
            6.0 * (44.0 + if group_size < 8 { 5.0 } else { 0.0 })
        });
    }
}

#[test]
fn ordinary_kernels_that_end_together_after_a_collective_are_compute() {
    for (culprit, noise) in [(None, 0.0), (None, 0.02), (Some(2), 0.0), (Some(2), 0.02)] {
        let mut job = Job { noise, ..Job::new(4, 1) };
        job.steps(0..10, |job| {
            job.compute("forward", slow_on(culprit, 20e3));
            job.compute("backward", slow_on(culprit, 40e3));
            job.all_reduce();
            job.compute("update", |_| 8e3);
        });
        let steps = job.merged().ask("steps", &[]);
        assert_eq!(steps["caveats"], json!([]));
        assert_near_ms(&steps["devices"][0], "compute_ns", 680.0);
    }
}

#[test]
fn a_kernel_that_starts_early_and_is_held_up_by_a_collective_is_no_communication() {
    let mut job = Job::new(4, 1);
    job.steps(0..10, |job| {
        job.compute("gemm", slow_on(Some(2), 60e3));
        let starts_us = job.done_us.clone();
        job.all_reduce();
        for (device, start_us) in starts_us.into_iter().enumerate() {
            let end_us = job.launch(device) + 50.0;
            job.run(device, "norm", COMPUTE_STREAM, start_us + 10.0..end_us, json!({}));
        }
    });
    assert_eq!(job.merged().ask("steps", &[])["caveats"], json!([]));
}

/// Ten steps, of which the `lossy` devices have kernels only in the first `whole`.
fn losing_kernels(lossy: Range<usize>, whole: i64, culprit: Option<usize>) -> Value {
    let step = |job: &mut Job| {
        job.compute("gemm", slow_on(culprit, 60e3));
        job.all_reduce();
    };
    let mut job = Job::new(4, 1);
    job.steps(0..whole, step);
    job.lossy = lossy;
    job.steps(whole..10, step);
    job.diagnose()
}

#[test]
fn nobody_is_blamed_for_the_gap_that_lost_kernels_leave() {
    for whole in [0, 2, 7] {
        let answer = losing_kernels(1..2, whole, Some(3));
        assert_finds(&answer, "straggler", "compute", &[3], 30.0);
        assert_eq!(rows(&answer, "findings").len(), 1, "{answer}");
        let told = format!("Device events of rank 1 on h0 are missing in step {whole}-9");
        assert_blames_nobody(&losing_kernels(1..2, whole, None), "unknown", &[&told]);
    }
    // The others' wait for it looks like a slow network.
    let answer = losing_kernels(1..2, 2, Some(1));
    assert_finds(&answer, "unknown", "communication", &[], 28.5);
    assert!(answer["summary"].as_str().unwrap().contains("part of the trace of rank 1"), "{answer}");
    let answer = losing_kernels(0..4, 4, Some(3));
    assert_finds(&answer, "straggler", "compute", &[3], 30.0);
    assert_eq!(answer["steps"], json!([0, 1, 2, 3]));
}

#[test]
fn a_front_end_is_neither_compared_nor_taken_for_a_rank() {
    let mut job = Job::new(4, 1);
    job.steps(0..8, |job| {
        job.compute("gemm", slow_on(None, 60e3));
        job.all_reduce();
    });
    let with_front_end = |absent_rank: Option<usize>| {
        let scratch = job.write();
        let request = |at: i64| json!({"ph": "X", "cat": "cpu_op", "name": "tokenize", "pid": 3, "tid": 3, "ts": 10_000_000 + 9000 * at, "dur": 4000});
        let trace = json!({"host_name": "h0", "traceEvents": (0..40).map(request).collect::<Value>()});
        write(&scratch.path("in/front.json"), trace.to_string());
        absent_rank.inspect(|rank| std::fs::remove_file(scratch.path(&format!("in/rank{rank}.json"))).unwrap());
        scratch.merge().exits(0);
        scratch
    };
    let scratch = with_front_end(None);
    assert_blames_nobody(&scratch.ask("diagnose", &[]), "healthy", &[]);
    let steps = scratch.ask("steps", &[]);
    assert_eq!((rows(&steps, "steps").len(), &steps["inferred"]), (32, &json!(false)));
    assert_blames_nobody(&with_front_end(Some(2)).ask("diagnose", &[]), "unknown", &["3 of the job's 4 ranks"]);
}
