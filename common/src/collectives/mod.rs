//! Collectives across workers: which calls are the same one, and what their ends say of the workers' clocks.

mod align;
mod pair;

use std::sync::Arc;

pub use align::{Clock, align};
use foldhash::HashMap;
pub use pair::{Meeting, pair};

use crate::{CollectiveKind, Counts, Group, GroupId, NodeId, Span, StepId, StringId, Worker};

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
    pub group: Group,
    /// A send and a receive are both `SendReceive`.
    pub kind: CollectiveKind,
    /// The name that all members give the collective, if they do.
    pub label: String,
}

/// One worker's part in one collective. Times are by its host's clock.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    /// An index into [`Caller::channels`].
    pub channel: u32,
    pub flow: Flow,
    pub on_device: bool,
    pub step: StepId,
    pub start_ns: i64,
    pub end_ns: i64,
    sequence: i64,
    names: Names,
}

/// What decides a call's channel.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Names {
    node: NodeId,
    kind: CollectiveKind,
    group: GroupId,
    label: StringId,
}

impl Call {
    /// Its channel and flow are set once it is given to a [`Caller`].
    pub fn new(span: &Span) -> Self {
        Self {
            channel: 0,
            flow: Flow::Together,
            on_device: span.counts == Counts::Accelerator,
            step: span.step,
            start_ns: span.start.unix_ns(),
            end_ns: span.end().unix_ns(),
            sequence: span.call.sequence.map_or(0, |sequence| sequence.wrapping_add(1)),
            names: Names { node: span.node, kind: span.call.kind, group: span.call.group, label: span.label },
        }
    }

    pub fn node(&self) -> NodeId {
        self.names.node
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
                let Names { node, kind, group, label } = call.names;
                let flow = flow_of(kind);
                let label = match (kind, label) {
                    (CollectiveKind::Unknown, StringId::EMPTY) => worker.nodes[node].definition.name.clone(),
                    _ => worker.string(label).into(),
                };
                let kind = if matches!(flow, Flow::Send | Flow::Receive) { CollectiveKind::SendReceive } else { kind };
                let channel = Arc::new(Channel { job: job.into(), group: worker.groups[group].clone(), kind, label });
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

fn flow_of(kind: CollectiveKind) -> Flow {
    use CollectiveKind::*;
    match kind {
        Send => Flow::Send,
        Receive => Flow::Receive,
        Broadcast | Reduce | Gather | Scatter => Flow::Rooted,
        Unknown | AllReduce | AllGather | ReduceScatter | AllToAll | Barrier | SendReceive => Flow::Together,
    }
}
