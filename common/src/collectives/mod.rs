//! Collectives across workers: which calls are the same one, and what their ends say of the workers' clocks.

mod align;
mod pair;

use std::sync::Arc;

pub use align::{Clock, align};
use foldhash::HashMap;
pub use pair::{Meeting, pair};

use crate::{Counts, Span, Worker};

/// Whether an XLA opcode, a TensorFlow op type or a kernel's name is that of a collective.
pub fn is_collective(op: &str) -> bool {
    let xla = ["all-reduce", "all-gather", "all-to-all", "reduce-scatter", "collective-", "ragged-all-to-all", "psum"];
    let others = ["CollectiveReduce", "CollectiveBcast", "CollectiveGather", "CollectiveAllToAll", "Nccl", "nccl"];
    xla.iter().chain(&others).any(|start| op.starts_with(start))
}

/// Who must wait for whom.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Flow {
    /// No member ends before all have started, and all end at about one time.
    Together,
    /// A broadcast, reduce, gather or scatter, which some members can leave early.
    Rooted,
    Send,
    Receive,
}

/// What the calls that may be the same collective have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Channel {
    pub job: String,
    pub group: String,
    /// The same for every spelling of one collective, and for a send and a receive.
    pub kind: String,
}

/// One worker's part in one collective. Times are by its host's clock.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// An index into [`Caller::channels`].
    pub channel: u32,
    pub flow: Flow,
    pub on_device: bool,
    pub step_id: u32,
    pub start_ns: i64,
    pub end_ns: i64,
    sequence: i64,
    /// Ids of its node, group and label.
    names: [u32; 3],
}

impl Call {
    /// Its channel and flow are set once it is given to a [`Caller`].
    pub fn new(span: &Span) -> Self {
        Self {
            channel: 0,
            flow: Flow::Together,
            on_device: span.counts == Counts::Accelerator,
            step_id: span.step_id,
            start_ns: span.start_ns,
            end_ns: span.end_ns(),
            sequence: span.sequence,
            names: [span.node, span.group, span.label],
        }
    }

    pub fn node(&self) -> u32 {
        self.names[0]
    }

    pub fn is_pairwise(&self) -> bool {
        matches!(self.flow, Flow::Send | Flow::Receive)
    }
}

/// One worker's calls.
#[derive(Debug, Default)]
pub struct Caller {
    pub calls: Vec<Call>,
    pub channels: Vec<Arc<Channel>>,
    /// By step id less 1: the worker's own number, and whether the job gave it.
    steps: Vec<(i64, bool)>,
}

impl Caller {
    /// `calls` must be in the order of their starts.
    pub fn new(mut calls: Vec<Call>, worker: &Worker, job: &str) -> Self {
        let (mut known, mut channels) = (HashMap::default(), Vec::<Arc<Channel>>::new());
        let mut ids = HashMap::default();
        for call in &mut calls {
            (call.channel, call.flow) = *known.entry(call.names).or_insert_with(|| {
                let [node, group, label] = call.names;
                let definition = &worker.nodes[node as usize].definition;
                let (kind, flow) = kind_of(&definition.name, &definition.op, worker.string(label));
                let channel = Arc::new(Channel { job: job.into(), group: worker.string(group).into(), kind });
                let id = *ids.entry(channel.clone()).or_insert_with(|| {
                    channels.push(channel);
                    channels.len() as u32 - 1
                });
                (id, flow)
            });
        }
        Self { calls, channels, steps: worker.steps.iter().map(|step| (step.local_number, step.from_job)).collect() }
    }

    /// The indexes of its calls, by channel.
    fn by_channel(&self) -> Vec<Vec<usize>> {
        let mut lists = vec![Vec::new(); self.channels.len()];
        self.calls.iter().enumerate().for_each(|(index, call)| lists[call.channel as usize].push(index));
        lists
    }

    /// Whether sequence numbers tell these calls apart. TensorFlow's repeat in every step.
    fn numbers_apart(&self, calls: &[usize]) -> bool {
        let mut seen = foldhash::HashSet::default();
        calls.iter().map(|&call| self.calls[call].sequence).all(|sequence| sequence != 0 && seen.insert(sequence))
    }
}

fn kind_of(name: &str, op: &str, label: &str) -> (String, Flow) {
    let lower = name.to_ascii_lowercase();
    let kind = match lower.strip_prefix("gloo:") {
        _ if !label.is_empty() => label,
        Some(kind) => kind,
        // As in ncclDevKernel_AllReduce_Sum_f32_RING_LL(...), where all but one word may differ between workers.
        None if lower.starts_with("nccl") || lower.starts_with("rccl") => {
            lower.split(['_', '(', '<']).nth(1).unwrap_or(&lower)
        }
        None => return (name.into(), if op.starts_with("CollectiveBcast") { Flow::Rooted } else { Flow::Together }),
    };
    let kind = kind.to_ascii_lowercase().replace('_', "");
    match kind.as_str() {
        "send" => ("send/receive".into(), Flow::Send),
        "recv" | "recvanysource" => ("send/receive".into(), Flow::Receive),
        "broadcast" | "reduce" | "gather" | "scatter" => (kind, Flow::Rooted),
        _ => (kind, Flow::Together),
    }
}
