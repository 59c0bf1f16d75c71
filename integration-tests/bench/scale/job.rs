//! The simulated job: its records, encoded ahead of time, and the sums that a profile of it must give.

use std::{collections::BTreeMap, time::Duration};

use fleetprof_common::{Counts, HostTime, Lane, LaneId, Memory, NodeId, Record, Span, StringId, now_ns};
use fleetprof_proto::v1::{GraphNode, StepNumber, StepRecord, WorkerIdentity};
use prost::bytes::Bytes;

pub(crate) const STEPS: usize = 20;
pub(crate) const OPS: usize = 2000;
pub(crate) const STEP_TIME: Duration = Duration::from_millis(250);
/// Hosts take turns among this many sets of timings. The aggregator shares no work between equal ones.
const VARIANTS: usize = 16;
const THREADS: u32 = 4;
const DEVICE: &str = "/job:localhost/replica:0/task:0/device:cpu:0";

pub(crate) struct Job {
    graph: Bytes,
    /// By variant, then by step.
    steps: Vec<Vec<Bytes>>,
    /// By variant, then by op.
    total_ns: Vec<Vec<i64>>,
}

fn name(op: usize) -> String {
    format!("model/layer_{}/block_{}/op_{op}", op / 50, op / 10 % 5)
}

impl Job {
    pub(crate) fn new() -> Self {
        let node = |op: usize| GraphNode {
            name: name(op),
            op: ["MatMul", "Add", "Relu", "Mul", "Conv2D"][op % 5].into(),
            inputs: op.checked_sub(1).map(name).into_iter().collect(),
            attrs: Vec::new(),
        };
        let thread = |number: u32| {
            let lane = Lane { number: number.into(), placement: StringId::at(OPS + 1), ..Lane::default() };
            lane.into_definition(LaneId(number))
        };
        let head = StepRecord {
            first_string_id: 1,
            strings: (0..OPS).map(name).chain([DEVICE.into()]).collect(),
            nodes: (0..OPS).map(node).collect(),
            lanes: (1..=THREADS).map(thread).collect(),
            ..StepRecord::default()
        };
        let graph = Record { head, ..Record::default() }.encode();

        let origin_ns = now_ns();
        let mut random = fastrand::Rng::with_seed(1);
        let mut total_ns = vec![vec![0; OPS]; VARIANTS];
        let mut step = |number: usize, totals: &mut [i64]| {
            let mut record = Record::default();
            record.head.step = Some(StepNumber { number: number as i64, from_job: true });
            let mut start_ns = origin_ns + (STEP_TIME * number as u32).as_nanos() as i64;
            for (op, total) in totals.iter_mut().enumerate() {
                let usual = 2_000 + (op as i64 * 7919) % 180_000;
                let duration_ns = usual + random.i64(0..usual / 5);
                let bytes = 4096 << (op * 31 % 11);
                let span = Span {
                    node: NodeId::at(op + 1),
                    lane: LaneId(random.u32(1..=THREADS)),
                    counts: Counts::Cpu,
                    start: HostTime::from_unix_ns(start_ns),
                    duration_ns,
                    self_ns: duration_ns,
                    memory: Memory {
                        requested_bytes: bytes,
                        peak_bytes: bytes,
                        output_bytes: bytes,
                        ..Memory::default()
                    },
                    ..Span::default()
                };
                record.spans.push(span, &[], &[]);
                start_ns += duration_ns + random.i64(500..5_000);
                *total += duration_ns;
            }
            record.encode()
        };
        let steps = total_ns.iter_mut().map(|totals| (0..STEPS).map(|n| step(n, totals)).collect()).collect();
        Self { graph, steps, total_ns }
    }

    /// A host's records in sequence, each with its number of spans.
    pub(crate) fn records(&self, rank: usize) -> Vec<(Bytes, u64)> {
        let identity = Some(WorkerIdentity { rank: Some(rank as i64), ..WorkerIdentity::default() });
        let first = Record { head: StepRecord { identity, ..StepRecord::default() }, ..Record::default() }.encode();
        let steps = self.steps[rank % VARIANTS].iter().map(|step| (step.clone(), OPS as u64));
        [(first, 0), (self.graph.clone(), 0)].into_iter().chain(steps).collect()
    }

    /// Each op's time over all steps of this many hosts.
    pub(crate) fn totals(&self, hosts: usize) -> BTreeMap<String, i64> {
        let total = |op: usize| (0..hosts).map(|rank| self.total_ns[rank % VARIANTS][op]).sum();
        (0..OPS).map(|op| (name(op), total(op))).collect()
    }
}
