//! Layouts that only their traffic shows, and pipeline stages that take longer than the others.

use serde_json::{Value, json};

use super::{COMPUTE_STREAM, Call, Job, rows};
use crate::support::assert_holds;

const SEND_RECEIVE: &str = "ncclDevKernel_SendRecv";

#[track_caller]
fn assert_layout(answer: &Value, [data, tensor, pipeline, expert]: [u32; 4]) {
    assert_eq!(answer["layout"], json!({"data": data, "tensor": tensor, "pipeline": pipeline, "expert": expert}));
}

/// Returns the finding. A pipeline's bubble may stand before it.
#[track_caller]
fn assert_blames<'a>(answer: &'a Value, verdict: &str, cause: &str, ranks: &[usize]) -> &'a Value {
    let on_ranks = |finding: &&Value| !["bubble", "communication"].map(Value::from).contains(&finding["cause"]);
    let [finding] = rows(answer, "findings").iter().filter(on_ranks).collect::<Vec<_>>()[..] else {
        panic!("{answer}")
    };
    assert_eq!(
        json!([answer["verdict"], finding["cause"], finding["ranks"]]),
        json!([verdict, cause, ranks]),
        "{answer}"
    );
    finding
}

impl Job {
    /// One call on each of some sibling groups.
    fn call_on<const N: usize>(&mut self, groups: &[[usize; N]], kind: &str, description: &str) {
        for members in groups {
            let args = json!({
                "Collective name": kind,
                "Process Group Name": format!("{members:?}"),
                "Process Group Description": description,
                "Group size": N,
            });
            self.collective(&Call { args, ..Call::unnamed("ncclDevKernel_Generic", 20, 500.0) }, members);
        }
    }

    fn cpu_op(&mut self, rank: usize, name: &str, length_us: f64, args: Value) {
        let start_us = self.processes[rank].cpu_us;
        let event = json!({"cat": "cpu_op", "name": name, "pid": 99, "tid": 99, "args": args});
        self.add(rank, start_us..start_us + length_us, event);
        self.processes[rank].cpu_us += 2.0;
    }

    /// A product's shapes are traced if it has a number of rows.
    fn product(&mut self, rank: usize, rows: Option<u32>, us: f64) {
        let shapes = rows.map(|rows| json!({"Input Dims": [[rows, 64], [64, 64]], "Input type": ["float", "float"]}));
        self.cpu_op(rank, "aten::mm", 13.0, shapes.unwrap_or(json!({})));
        let start_us = self.launch(rank);
        let end_us = start_us + self.noisy(us);
        self.run(rank, "gemm", COMPUTE_STREAM, start_us..end_us, json!({}));
        self.processes[rank].cpu_us += 2.0;
    }

    /// Each rank runs its part of these messages, given as sender and receiver, in one batch.
    fn exchange(&mut self, group: &str, messages: &[[usize; 2]]) {
        let mut starts_us = Vec::new();
        for rank in self.devices() {
            for &[from, to] in messages.iter().filter(|ends| ends.contains(&rank)) {
                let (name, key, peer) =
                    if from == rank { ("send", "Dst Rank", to) } else { ("recv", "Src Rank", from) };
                let args = json!({"Collective name": name, "Process Group Name": group, key: peer});
                self.cpu_op(rank, "record_param_comms", 1.0, args);
            }
            starts_us.push(messages.iter().any(|ends| ends.contains(&rank)).then(|| self.launch(rank)));
        }
        for (rank, start_us) in starts_us.iter().enumerate().filter_map(|(rank, &us)| Some((rank, us?))) {
            let partners = messages.iter().filter(|ends| ends.contains(&rank)).flatten();
            let end_us = partners.filter_map(|&partner| starts_us[partner]).fold(0.0, f64::max) + 200.0;
            self.run(rank, SEND_RECEIVE, 28, start_us..end_us, json!({}));
        }
    }

    /// As many microbatches as there are stages pass `rounds` times through `ranks`, and the same way back.
    fn pipeline(&mut self, ranks: &[usize], rounds: usize, work: &impl Fn(&mut Self, usize)) {
        let stages = ranks.len();
        for ranks in [ranks.to_vec(), ranks.iter().rev().copied().collect()] {
            for tick in 0..stages * (rounds + 1) - 1 {
                let mut messages = Vec::new();
                for stage in (0..stages).filter(|&stage| (stage..stage + stages * rounds).contains(&tick)) {
                    work(self, ranks[stage]);
                    let is_last_round = (tick - stage) / stages + 1 == rounds;
                    if stage + 1 < stages || !is_last_round {
                        messages.push([ranks[stage], ranks[(stage + 1) % stages]]);
                    }
                }
                self.exchange(&format!("{}", ranks.iter().min().unwrap()), &messages);
            }
        }
    }
}

const PAIRS: [[usize; 2]; 4] = [[0, 4], [1, 5], [2, 6], [3, 7]];
const FOURS: [[usize; 4]; 2] = [[0, 1, 2, 3], [4, 5, 6, 7]];

/// One step of six layers on eight ranks. `after_layer` takes whether it is the backward pass.
fn layers(after_layer: impl Fn(&mut Job, bool)) -> Value {
    let mut job = Job { skew_us: 2e6, ..Job::new(8, 1) };
    job.steps(0..1, |job| {
        for is_backward in [[false; 6], [true; 6]].concat() {
            job.compute("gemm", |_| if is_backward { 8e3 } else { 4e3 });
            after_layer(job, is_backward);
        }
    });
    job.diagnose()
}

fn shard(job: &mut Job, is_backward: bool) {
    job.call_on(&FOURS, "_allgather_base", "");
    if is_backward {
        job.call_on(&FOURS, "_reduce_scatter_base", "");
    }
}

#[test]
fn the_same_groups_are_tensor_data_or_expert_parallel_by_their_traffic() {
    let beside_sharding = |kinds: &'static [&str], in_forward_pass: bool| {
        layers(|job, is_backward| {
            shard(job, is_backward);
            kinds.iter().filter(|_| is_backward || in_forward_pass).for_each(|kind| job.call_on(&PAIRS, kind, ""));
        })
    };
    assert_layout(&beside_sharding(&["allreduce"], true), [4, 2, 1, 1]);
    // Sequence parallelism.
    assert_layout(&beside_sharding(&["_reduce_scatter_base", "_allgather_base"], true), [4, 2, 1, 1]);
    // Hybrid sharding.
    assert_layout(&beside_sharding(&["allreduce"], false), [8, 1, 1, 1]);
    assert_layout(&beside_sharding(&["all_to_all"], true), [8, 1, 1, 2]);
}

#[test]
fn a_description_decides_and_a_job_with_no_calls_has_no_known_layout() {
    assert_layout(&layers(|job, _| job.call_on(&PAIRS, "_allgather_base", "mesh_tp")), [4, 2, 1, 1]);
    assert_eq!(layers(|_, _| {})["layout"], json!({"data": null, "tensor": null, "pipeline": null, "expert": null}));
}

#[test]
fn a_ring_of_equals_has_no_stages() {
    let answer = layers(|job, _| job.exchange("1", &[0, 1, 2, 3, 4, 5, 6, 7].map(|rank| [rank, (rank + 1) % 8])));
    assert_eq!(answer["layout"]["pipeline"], Value::Null, "{answer}");
}

/// Two replicas of four interleaved stages, whose ranks are in no order. `products` and `us` are by rank.
fn interleaved(products: fn(usize) -> usize, us: fn(usize) -> f64) -> Value {
    let replicas = [[5, 0, 7, 2], [1, 6, 3, 4]];
    let mut job = Job { skew_us: 2e6, ..Job::new(8, 1) };
    job.steps(0..3, |job| {
        for ranks in replicas {
            job.pipeline(&ranks, 2, &|job, rank| {
                (0..products(rank)).for_each(|_| job.product(rank, Some(8), us(rank)))
            });
        }
        job.call_on(&[0, 1, 2, 3].map(|stage| replicas.map(|ranks| ranks[stage])), "allreduce", "");
        job.all_reduce();
    });
    job.diagnose()
}

#[test]
fn a_heavy_interleaved_stage_is_told_from_a_slow_device() {
    let answer = interleaved(|rank| if [3, 7].contains(&rank) { 3 } else { 2 }, |_| 10e3);
    assert_holds(
        &assert_blames(&answer, "imbalance", "stage", &[3, 7]).to_string(),
        &["stage 3 of 4", "50% more work"],
    );
    assert_blames(&interleaved(|_| 2, |rank| if rank == 7 { 15e3 } else { 10e3 }), "straggler", "compute", &[7]);
    assert_layout(&answer, [2, 1, 4, 1]);
}

#[test]
fn shapes_tell_a_stage_of_one_worker_from_a_slow_device() {
    let diagnose = |rows: fn(usize) -> Option<u32>| {
        let mut job = Job { processes_per_host: 1, ..Job::new(3, 1) };
        job.steps(0..2, |job| {
            job.pipeline(&[2, 0, 1], 1, &|job, rank| {
                job.product(rank, rows(rank), if rank == 0 { 20e3 } else { 10e3 })
            });
        });
        job.diagnose()
    };
    assert_blames(&diagnose(|_| Some(8)), "straggler", "compute", &[0]);
    let larger = diagnose(|rank| Some(if rank == 0 { 16 } else { 8 }));
    assert_holds(&assert_blames(&larger, "imbalance", "stage", &[0]).to_string(), &["stage 2 of 3", "100% more work"]);
    let unknown = diagnose(|_| None);
    assert_holds(&assert_blames(&unknown, "imbalance", "stage", &[0]).to_string(), &["does not tell more work from"]);
}

/// Rank 1 sleeps twice in each step, the second time before it has waited for its first answer to be sent.
#[test]
fn a_stage_that_sleeps_under_an_open_send_is_priced_whole() {
    let first_stage = [("", 0, 2), ("send", 2, 3), ("recv", 4, 48), ("", 48, 49), ("send", 49, 50), ("recv", 51, 95)];
    let second_stage = [
        ("recv", 0, 3),
        ("", 3, 4),
        ("", 44, 47),
        ("send", 47, 93),
        ("recv", 48, 50),
        ("", 50, 51),
        ("", 91, 92),
        ("send", 94, 95),
    ];
    let mut job = Job::new(2, 1);
    for (rank, spans) in [&first_stage[..], &second_stage].into_iter().enumerate() {
        for step in 0..4 {
            let mut add = |cat: &str, name: String, start_ms: i32, end_ms: i32, args: Value| {
                let [start_us, end_us] = [start_ms, end_ms].map(|ms| 1e7 + 1e3 * f64::from(96 * step + ms));
                job.add(rank, start_us..end_us, json!({"cat": cat, "name": name, "pid": 99, "tid": 99, "args": args}));
            };
            add("user_annotation", format!("ProfilerStep#{step}"), 0, 96, json!({}));
            for &(call, start_ms, end_ms) in spans {
                let peer = if call == "send" { "Dst Rank" } else { "Src Rank" };
                let args = json!({"Collective name": call, "Process Group Name": "0", peer: 1 - rank});
                match call {
                    "" => add("cpu_op", "aten::mm".into(), start_ms, end_ms, json!({})),
                    _ => add("user_annotation", format!("gloo:{call}"), start_ms, end_ms, args),
                }
            }
        }
    }
    let answer = job.diagnose();
    let saving_ms = assert_blames(&answer, "imbalance", "stage", &[1])["saving_ns_per_step"].as_f64().unwrap() / 1e6;
    assert!((72.0..88.0).contains(&saving_ms), "{answer}");
}
