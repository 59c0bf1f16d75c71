//! The spans of a worker's CPU threads, and the self time of its ops.

use std::collections::BTreeMap;

use fleetprof_common::{HostTime, Kind, LaneId, NodeId, Span, SpanId, TimeRange, collectives::Call};
use foldhash::HashSet;

use super::{
    activity::Activity,
    fragments::{Flattener, Fragment},
};

struct NestedSpan {
    fragment: Fragment,
    is_enqueue: bool,
}

#[derive(Default)]
pub(super) struct Threads {
    nested: BTreeMap<LaneId, Vec<NestedSpan>>,
    /// From a source whose spans do not nest. What overlaps there runs side by side.
    unnested: Vec<Fragment>,
    callbacks: HashSet<NodeId>,
}

/// By thread: the ops that lie in no other, in order.
pub(super) struct OutermostOps(BTreeMap<LaneId, Vec<Fragment>>);

impl OutermostOps {
    pub(super) fn at(&self, lane: LaneId, instant: HostTime) -> Option<NodeId> {
        let ops = self.0.get(&lane)?;
        ops.get(ops.partition_point(|op| op.end <= instant)).filter(|op| op.start <= instant).map(|op| op.node)
    }
}

impl Threads {
    pub(super) fn outermost_ops(&self) -> OutermostOps {
        let outermost = |spans: &[NestedSpan]| {
            let mut ops: Vec<Fragment> = spans.iter().map(|it| it.fragment).filter(|it| it.activity.is_op()).collect();
            ops.sort_by_key(Fragment::nesting_order);
            ops.dedup_by(|next, kept| next.start < kept.end);
            ops
        };
        OutermostOps(self.nested.iter().map(|(&lane, spans)| (lane, outermost(spans))).collect())
    }

    pub(super) fn add(&mut self, span: &Span, fragment: Fragment) {
        if span.kind == Kind::Callback {
            self.callbacks.insert(span.node);
        }
        if span.id == SpanId::NONE {
            self.unnested.push(fragment);
        } else {
            self.nested
                .entry(span.lane)
                .or_default()
                .push(NestedSpan { fragment, is_enqueue: span.kind == Kind::Enqueue });
        }
    }

    /// The part of each call in which its thread may have stood still. A send or receive stays open from its posting
    /// until the thread has waited for it, so only its time after the thread's last op counts, and it owns no ops.
    pub(super) fn take_waits(&mut self, calls: &[Call]) -> Vec<TimeRange> {
        let posted = || calls.iter().filter(|call| call.flow.is_one_way());
        let ranges: HashSet<_> = posted().map(|call| (call.lane, call.start, call.end)).collect();
        let lanes: HashSet<LaneId> = posted().map(|call| call.lane).collect();
        let mut op_ends = BTreeMap::<LaneId, Vec<HostTime>>::new();
        for (&lane, spans) in self.nested.iter_mut().filter(|(lane, _)| lanes.contains(lane)) {
            spans.retain(|NestedSpan { fragment, .. }| {
                fragment.activity != Activity::Collective || !ranges.contains(&(lane, fragment.start, fragment.end))
            });
            let ends = op_ends.entry(lane).or_default();
            ends.extend(spans.iter().filter(|it| it.fragment.activity.is_op()).map(|it| it.fragment.end));
            ends.sort_unstable();
        }
        let wait = |call: &Call| {
            let ends = op_ends.get(&call.lane).filter(|_| call.flow.is_one_way());
            let last_op = ends.and_then(|ends| ends[..ends.partition_point(|&end| end < call.end)].last());
            TimeRange { start: last_op.map_or(call.start, |&end| end.max(call.start)), end: call.end }
        };
        calls.iter().map(wait).collect()
    }

    /// The self time of each op, thread after thread. `inputs` is flat, and says when the loop waited for a batch.
    pub(super) fn into_ops(self, inputs: &[Fragment]) -> Vec<Fragment> {
        let mut ops = self.unnested;
        for spans in self.nested.into_values() {
            ops.append(&mut self_times(spans));
        }
        // A generator's Python runs as an op on another thread while the loop waits for its batch.
        let makes_a_batch = |op: &Fragment| {
            self.callbacks.contains(&op.node)
                && inputs
                    .get(inputs.partition_point(|input| input.end <= op.start))
                    .is_some_and(|it| it.start <= op.start)
        };
        ops.retain(|op| op.activity.is_op() && !makes_a_batch(op));
        ops
    }
}

/// What runs inside an input, a collective, a compilation or a checkpoint belongs to that.
fn self_times(mut spans: Vec<NestedSpan>) -> Vec<Fragment> {
    spans.sort_by_key(|span| span.fragment.nesting_order());
    let mut flattener = Flattener::default();
    for NestedSpan { fragment, is_enqueue } in spans {
        flattener.advance(fragment.start);
        if flattener.open.last().is_some_and(|outer| !outer.activity.is_op() && outer.end >= fragment.end) {
            continue;
        }
        // From here on, the ops around it may only be waiting for its collective.
        if is_enqueue {
            let outer_ops = flattener.open.iter_mut().filter(|outer| outer.activity.is_op());
            outer_ops.for_each(|outer| outer.activity = Activity::Host);
        }
        flattener.open.push(fragment);
    }
    flattener.finish()
}
