//! The spans of a worker's threads, each with the op and the ranges that it lies in.

use std::cmp::Reverse;

use fleetprof_common::{Counts, HostTime, Kind, LaneId, LinkId, NodeId, Span, SpanId, StepId, StringId, TimeRange};
use fleetprof_vocabulary::categories::Category;
use foldhash::HashMap;

use super::names::NodeFacts;

/// What is kept of a span.
#[derive(Clone, Copy)]
pub(super) struct Event {
    pub(super) node: NodeId,
    pub(super) kind: Kind,
    pub(super) counts: Counts,
    pub(super) lane: LaneId,
    pub(super) step: StepId,
    pub(super) range: TimeRange,
    pub(super) self_ns: i64,
    pub(super) id: SpanId,
    parent: SpanId,
    pub(super) link: LinkId,
    pub(super) label: StringId,
    pub(super) shapes: StringId,
    pub(super) input_types: StringId,
    pub(super) payload_bytes: i64,
    pub(super) float_ops: i64,
    pub(super) module: StringId,
}

impl Event {
    pub(super) fn new(span: &Span, module: StringId) -> Self {
        Self {
            node: span.node,
            kind: span.kind,
            counts: span.counts,
            lane: span.lane,
            step: span.step,
            range: TimeRange { start: span.start, end: span.end() },
            self_ns: span.self_ns,
            id: span.id,
            parent: span.parent,
            link: span.link,
            label: span.label,
            shapes: span.shapes,
            input_types: span.input_types,
            payload_bytes: span.payload_bytes,
            float_ops: span.float_ops,
            module,
        }
    }

    fn is_op(&self) -> bool {
        is_op(self.kind, self.counts)
    }
}

/// Whether a thread's span is an op that kernels are put down to, and no range or call into a runtime.
pub(crate) fn is_op(kind: Kind, counts: Counts) -> bool {
    let is_runtime_call = matches!(kind, Kind::Launch | Kind::Sync | Kind::Runtime | Kind::StreamWait);
    counts == Counts::Cpu && !kind.is_range() && !is_runtime_call
}

/// What lies around a call, or is the call itself. The numbers are places among the calls.
#[derive(Clone, Copy, Default)]
pub(super) struct Around {
    /// The innermost op.
    pub(super) op: Option<usize>,
    /// The innermost matrix product, convolution or attention that has flops.
    pub(super) counted: Option<usize>,
    /// The innermost range that the job named.
    pub(super) range: Option<NodeId>,
    /// Inside an optimizer's step, when it began to update the weights.
    optimizer_since: Option<HostTime>,
}

pub(super) struct Calls {
    /// A call comes after those that hold it.
    pub(super) events: Vec<Event>,
    pub(super) around: Vec<Around>,
}

impl Calls {
    /// `facts` is by node.
    pub(super) fn nest(mut events: Vec<Event>, facts: &[&NodeFacts]) -> Self {
        events.sort_by_key(|event| (event.lane, event.range.start, Reverse(event.range.end), event.id));
        let backward_ops = events.iter().filter(|event| facts[event.node.index()].is_backward);
        let mut backward_ends: Vec<HostTime> = backward_ops.map(|event| event.range.end).collect();
        backward_ends.sort_unstable();

        let mut all_around = Vec::<Around>::with_capacity(events.len());
        // Each of a worker's traces numbers its spans anew, so an id stands for the latest span that has it.
        let mut places = HashMap::<SpanId, usize>::default();
        for place in 0..events.len() {
            let event = events[place];
            let mut around = places.get(&event.parent).map(|&parent| all_around[parent]).unwrap_or_default();
            if event.id != SpanId::NONE {
                places.insert(event.id, place);
            }
            let category = facts[event.node.index()].as_op;
            if event.is_op() {
                around.op = Some(place);
            } else if event.kind == Kind::Annotation && event.counts == Counts::Cpu {
                around.range = Some(event.node);
            }
            // Autocast and sharded tensors run an op inside one of the same name. Only the inner one has the types and
            // shapes that really ran.
            if event.float_ops > 0
                && category.is_some_and(Category::is_heavy)
                && let Some(wrapper) = around.counted.replace(place)
            {
                events[wrapper].float_ops = 0;
            }
            if category == Some(Category::Optimizer) {
                // A step that is given a closure runs the forward and the backward pass first.
                let ended = &backward_ends[..backward_ends.partition_point(|&end| end <= event.range.end)];
                around.optimizer_since = ended.last().copied().max(Some(event.range.start));
            }
            all_around.push(around);
        }
        Self { events, around: all_around }
    }

    pub(super) fn is_in_optimizer(&self, place: usize) -> bool {
        self.around[place].optimizer_since.is_some_and(|since| since <= self.events[place].range.start)
    }
}
