//! One timeline's calls of collectives.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::{
    CallId, ChannelId, CollectiveKind, Group, GroupId, HostTime, LaneId, LaneKind, NodeId, Span, Step, StepId,
    StringId, TimeRange, TimelineId, Worker,
};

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

impl Flow {
    pub fn is_one_way(self) -> bool {
        matches!(self, Self::Send | Self::Receive)
    }
}

/// What the calls that may be the same collective have in common.
#[derive(Debug, Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Channel {
    pub job: String,
    pub group: Group,
    /// `Send` stands for both sends and receives.
    pub kind: CollectiveKind,
    /// The name that all members give the collective, if they do.
    pub label: String,
}

impl Channel {
    /// As a sentence names one of its collectives.
    pub fn name(&self) -> &str {
        if self.label.is_empty() { self.kind.name() } else { &self.label }
    }
}

/// One timeline's part in one collective.
#[derive(Debug, Clone, Copy)]
pub struct Call {
    pub channel: ChannelId,
    pub flow: Flow,
    pub on_device: bool,
    pub lane: LaneId,
    pub step: StepId,
    pub start: HostTime,
    pub end: HostTime,
    pub(super) sequence: Option<i64>,
    /// The global rank at the other end of a send or a receive.
    pub peer: Option<u32>,
    identity: Identity,
}

/// Names a call within a whole job.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct CallRef {
    pub timeline: TimelineId,
    pub call: CallId,
}

/// What decides a call's channel and flow.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
struct Identity {
    node: NodeId,
    kind: CollectiveKind,
    group: GroupId,
    label: StringId,
}

impl Call {
    /// Its `channel` and `on_device` are set once it is given to a [`Caller`].
    pub fn new(span: &Span) -> Self {
        let identity = Identity { node: span.node, kind: span.call.kind, group: span.call.group, label: span.label };
        Self {
            channel: ChannelId::default(),
            flow: identity.flow(),
            on_device: false,
            lane: span.lane,
            step: span.step,
            start: span.start,
            end: span.end(),
            sequence: span.call.sequence,
            peer: span.call.peer,
            identity,
        }
    }

    pub fn range(&self) -> TimeRange {
        TimeRange { start: self.start, end: self.end }
    }

    pub fn duration_ns(&self) -> i64 {
        self.end - self.start
    }
}

impl Identity {
    fn flow(self) -> Flow {
        use CollectiveKind::*;
        // A label names an op of a program that every member runs. The op meets itself, also if it is a send.
        match self.kind {
            Send if self.label == StringId::EMPTY => Flow::Send,
            Receive if self.label == StringId::EMPTY => Flow::Receive,
            Broadcast | Reduce | Gather | Scatter => Flow::Rooted,
            _ => Flow::Together,
        }
    }

    fn channel(self, worker: &Worker, job: &str) -> Channel {
        let label = match (self.kind, self.label) {
            (CollectiveKind::Unknown, StringId::EMPTY) => &worker.nodes[self.node].definition.name,
            _ => worker.string(self.label),
        };
        let kind = if self.flow().is_one_way() { CollectiveKind::Send } else { self.kind };
        Channel { job: job.into(), group: worker.groups[self.group].clone(), kind, label: label.into() }
    }
}

/// One timeline's calls.
#[derive(Debug, Default)]
pub struct Caller {
    /// By [`CallId`].
    pub calls: Vec<Call>,
    /// By [`ChannelId`].
    pub channels: Vec<Arc<Channel>>,
    pub(super) rank: Option<i64>,
    steps: Vec<Step>,
}

impl Caller {
    /// `calls` must be in the order of their starts.
    pub fn new(mut calls: Vec<Call>, worker: &Worker, job: &str) -> Self {
        let mut channels = Vec::new();
        let mut by_identity = HashMap::default();
        let mut by_channel = HashMap::default();
        for call in &mut calls {
            call.channel = *by_identity.entry(call.identity).or_insert_with(|| {
                let channel = Arc::new(call.identity.channel(worker, job));
                *by_channel.entry(channel.clone()).or_insert_with(|| {
                    channels.push(channel);
                    ChannelId::at(channels.len() - 1)
                })
            });
            call.on_device = worker.lanes[call.lane].kind == LaneKind::Stream;
        }
        Self { calls, channels, rank: None, steps: worker.steps.clone() }
    }

    /// With its rank, the peers that other timelines' calls name can be told to be this one.
    pub fn with_rank(self, rank: Option<i64>) -> Self {
        Self { rank, ..self }
    }

    pub fn call_ids(&self) -> impl ExactSizeIterator<Item = CallId> + Clone + use<> {
        CallId::all(self.calls.len())
    }

    pub fn channel_of(&self, call: CallId) -> &Channel {
        &self.channels[self.calls[call].channel]
    }

    pub(super) fn step_of(&self, call: &Call) -> Option<&Step> {
        self.steps.get(call.step.step()?)
    }

    /// Whether sequence numbers tell these calls apart. Some frameworks repeat them in every step.
    pub(super) fn numbers_apart(&self, calls: &[CallId]) -> bool {
        let mut seen = HashSet::default();
        calls.iter().all(|&call| self.calls[call].sequence.is_some_and(|sequence| seen.insert(sequence)))
    }
}
