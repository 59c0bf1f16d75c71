//! Kineto traces of made-up GPU jobs whose faults are known.

use serde_json::{Value, json};

use crate::traces::{Scratch, write};

type Extra = dyn Fn(usize, usize, &str) -> f64;
type Transfer = dyn Fn(&[usize], usize) -> f64;

/// Times are in microseconds. A step is input, two kernels, an all-reduce in each group that the rank is in, and one
/// more kernel: 100 ms with one group. Each host has two ranks.
pub(crate) struct Simulation {
    pub(crate) ranks: usize,
    pub(crate) steps: usize,
    /// Extra time by rank, step and place: `input`, `gap`, `start` or a kernel's name.
    pub(crate) extra: Box<Extra>,
    pub(crate) groups: Vec<Vec<usize>>,
    /// By group and step.
    pub(crate) transfer: Box<Transfer>,
    pub(crate) collective: &'static str,
    /// By host.
    pub(crate) skews: Vec<f64>,
    /// By rank: the first step that it traced, and the number that its profiler gave that step.
    pub(crate) first_step: fn(usize) -> (usize, usize),
    /// A rank that stops in the last step, before its all-reduce.
    pub(crate) frozen: Option<usize>,
}

impl Default for Simulation {
    fn default() -> Self {
        Self {
            ranks: 4,
            steps: 10,
            extra: Box::new(|_, _, _| 0.0),
            groups: Vec::new(),
            transfer: Box::new(|_, _| 10_000.0),
            collective: "ncclDevKernel_AllReduce_Sum_f32_RING_LL",
            skews: Vec::new(),
            first_step: |_| (0, 1),
            frozen: None,
        }
    }
}

/// `micros` of extra time at one place of one rank, in every step.
pub(crate) fn slow(culprit: usize, at: &'static str, micros: f64) -> Simulation {
    let extra = move |rank, _, place: &str| if rank == culprit && place == at { micros } else { 0.0 };
    Simulation { extra: Box::new(extra), ..Simulation::default() }
}

impl Simulation {
    pub(crate) fn write(&self) -> Scratch {
        let (mut events, mut now, mut seed) = (vec![Vec::new(); self.ranks], vec![5e6; self.ranks], 7u64);
        let mut noisy = |micros: f64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
            micros * (0.98 + 0.04 * (seed >> 40) as f64 / (1u64 << 24) as f64)
        };
        let groups = if self.groups.is_empty() { vec![(0..self.ranks).collect()] } else { self.groups.clone() };
        for step in 0..self.steps {
            let mut add = |rank: usize, cat: &str, name: &str, start: f64, end: f64, args: Value| {
                let (tid, skew) =
                    (if args["Collective name"].is_null() { 7 } else { 20 }, self.skews.get(rank / 2).unwrap_or(&0.0));
                let event = json!({"ph": "X", "cat": cat, "name": name, "pid": 0, "tid": tid, "ts": start + skew, "dur": end - start, "args": args});
                events[rank].extend((step >= (self.first_step)(rank).0).then_some(event));
            };
            let mut began = now.clone();
            for rank in 0..self.ranks {
                began[rank] += (self.extra)(rank, step, "start");
                now[rank] = began[rank];
                for (place, micros) in [("input", 5e3), ("forward", 30e3), ("gap", 0.0), ("backward", 50e3)] {
                    let end = now[rank] + noisy(micros) + (self.extra)(rank, step, place);
                    match place {
                        "input" => {
                            add(rank, "user_annotation", "enumerate(DataLoader)#_X.__next__", now[rank], end, json!({}))
                        }
                        "gap" => {}
                        kernel => add(rank, "kernel", kernel, now[rank], end, json!({})),
                    }
                    now[rank] = end;
                }
            }
            let frozen = self.frozen.filter(|_| step + 1 == self.steps);
            for (name, group) in groups.iter().enumerate().filter(|_| !self.collective.is_empty()) {
                let last = group.iter().map(|&rank| now[rank]).fold(0.0, f64::max);
                let end = last + if frozen.is_some() { 30e6 } else { noisy((self.transfer)(group, step)) };
                let args = json!({"Collective name": "allreduce", "Process Group Name": name.to_string(), "In msg nelems": 1 << 24, "dtype": "Float"});
                for &rank in group.iter().filter(|&&rank| Some(rank) != frozen) {
                    add(rank, "kernel", self.collective, now[rank], end + rank as f64, args.clone());
                    now[rank] = end + rank as f64;
                }
            }
            for rank in 0..self.ranks {
                if frozen.is_none() {
                    add(rank, "kernel", "update", now[rank], now[rank] + 5e3, json!({}));
                    now[rank] += 5e3;
                }
                let (first, number) = (self.first_step)(rank);
                let marker = format!("ProfilerStep#{}", (step + number).saturating_sub(first));
                add(rank, "user_annotation", &marker, began[rank], now[rank], json!({}));
            }
        }
        let scratch = Scratch::new();
        for (rank, events) in events.iter().enumerate() {
            let info = json!({"rank": rank, "world_size": self.ranks});
            let trace = json!({"host_name": format!("h{}", rank / 2), "distributedInfo": info, "traceEvents": events});
            write(&scratch.path(&format!("in/rank{rank}.json")), trace.to_string());
        }
        scratch
    }

    pub(crate) fn merged(&self) -> Scratch {
        let scratch = self.write();
        scratch.merge().exits(0);
        scratch
    }

    pub(crate) fn diagnose(&self) -> Value {
        self.merged().ask("diagnose", &[])
    }
}
