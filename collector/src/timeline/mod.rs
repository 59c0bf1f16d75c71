//! One process's trace as XSpace and Kineto give it: spans in no order, with no steps, nesting or graph.
//! This works those out and makes records of them.

mod nesting;
mod steps;

use std::collections::BTreeMap;

use fleetprof_common::{Counts, Kind, Sink, Span, Spans};
use fleetprof_proto::{
    tensorflow::tfprof::{CodeDef, OpLogEntry, OpLogProto, code_def::Trace},
    v1::{GraphNode, StepNumber},
};
use foldhash::HashMap;
pub(crate) use steps::Marker;

use crate::recorder::Recorder;

pub(crate) const CPU: &str = "/device:cpu:0";
const NONE: u32 = u32::MAX;
const BATCH: usize = 4096;

/// What all events of one name and kind share.
#[derive(Debug, Clone)]
pub(crate) struct Class {
    pub(crate) name: String,
    pub(crate) op: String,
    pub(crate) kind: Kind,
    pub(crate) counts: Counts,
    /// A call into the framework, which is the best sign of a step where there are no markers.
    pub(crate) is_call: bool,
    /// Not a span but an allocation, of `Details::payload_bytes`, by the op around it.
    pub(crate) is_allocation: bool,
}

impl Class {
    pub(crate) fn new(name: &str, kind: Kind, counts: Counts) -> Self {
        Self { name: name.into(), op: name.into(), kind, counts, is_call: false, is_allocation: false }
    }
}

/// What only some events have. The first three are the recorder's string ids.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Details {
    pub(crate) shapes: u32,
    pub(crate) group: u32,
    pub(crate) label: u32,
    pub(crate) sequence: i64,
    pub(crate) float_ops: i64,
    pub(crate) payload_bytes: i64,
}

/// Kept small, as a whole trace of these is in memory until its steps are known.
#[derive(Debug, Clone, Copy)]
struct Event {
    start: i64,
    duration: i64,
    self_ns: i64,
    class: u32,
    lane: u32,
    link: u32,
    details: u32,
    parent: u32,
    step: u32,
}

/// What is known of the steps from outside the trace.
#[derive(Debug, Clone, Default)]
pub(crate) struct StepHints {
    /// From the hook, which knows better than the trace.
    pub(crate) markers: Vec<Marker>,
    pub(crate) most: Option<u64>,
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub(crate) classes: Vec<Class>,
    pub(crate) markers: Vec<Marker>,
    /// Nodes that the source defines better than their classes do.
    pub(crate) graph: Vec<GraphNode>,
    /// By node name, outermost frame first.
    pub(crate) stacks: BTreeMap<String, Vec<Trace>>,
    events: Vec<Event>,
    lanes: HashMap<(u32, i64), u32>,
    details: HashMap<Details, u32>,
}

impl Timeline {
    /// Room that is never used is never touched, and a vector that doubles needs three times its size.
    pub(crate) fn reserve(&mut self, events: usize) {
        let _ = self.events.try_reserve(events);
    }

    pub(crate) fn class(&mut self, class: Class) -> u32 {
        self.classes.push(class);
        self.classes.len() as u32 - 1
    }

    /// `device` is a string id.
    pub(crate) fn lane(&mut self, device: u32, thread: i64) -> u32 {
        let next = self.lanes.len() as u32;
        *self.lanes.entry((device, thread)).or_insert(next)
    }

    pub(crate) fn add(&mut self, class: u32, lane: u32, start: i64, duration: i64, link: i64, details: Details) {
        let next = self.details.len() as u32;
        let details = if details == Details::default() { NONE } else { *self.details.entry(details).or_insert(next) };
        self.events.push(Event {
            start,
            duration,
            self_ns: duration,
            class,
            lane,
            link: link as u32,
            details,
            parent: NONE,
            step: NONE,
        });
    }

    /// Moves every time onto the Unix clock. A time of exactly 0 far before all others is no time at all.
    pub(crate) fn shift(&mut self, base_ns: i64, recorder: &mut Recorder) {
        let zero_is_untimed = self
            .events
            .iter()
            .map(|event| event.start)
            .filter(|&start| start != 0)
            .min()
            .is_some_and(|first| first > 60_000_000_000);
        // Stored times are above 0.
        let lowest = self
            .events
            .iter()
            .map(|event| event.start)
            .chain(self.markers.iter().map(|marker| marker.start_ns))
            .min()
            .unwrap_or(0);
        let base_ns = if zero_is_untimed { base_ns } else { base_ns.max(1000i64.saturating_sub(lowest)) };
        let mut untimed = 0;
        for event in &mut self.events {
            let is_untimed = zero_is_untimed && event.start == 0;
            untimed += usize::from(is_untimed);
            event.start = if is_untimed { 0 } else { event.start.saturating_add(base_ns) };
        }
        for marker in &mut self.markers {
            (marker.start_ns, marker.end_ns) =
                (marker.start_ns.saturating_add(base_ns), marker.end_ns.saturating_add(base_ns));
        }
        if untimed > 0 {
            recorder.caveat(format!(
                "{} had no start time: `top` counts that time, and timelines leave it out.",
                fleetprof_common::phrase::count(untimed, "event")
            ));
        }
    }

    /// Returns the number of steps.
    pub(crate) fn finish(mut self, hints: &StepHints, recorder: &mut Recorder, sink: Sink) -> usize {
        let (lanes, details) = (by_id(std::mem::take(&mut self.lanes)), by_id(std::mem::take(&mut self.details)));
        self.events
            .sort_unstable_by_key(|event| (event.lane, event.start, std::cmp::Reverse(event.duration), event.class));
        let allocated = nesting::nest(&mut self, &details);
        if !hints.markers.is_empty() {
            self.markers.clone_from(&hints.markers);
        }
        let steps = steps::assign(&mut self, hints.most, recorder);
        self.send_graph(&details, recorder, sink);

        let names: Vec<u32> = self.classes.iter().map(|class| recorder.intern(class.name.as_bytes())).collect();
        let mut by_step = vec![Vec::new(); steps.len() + 1];
        // A profiler runs on either side of the steps that were asked for.
        let only_steps = hints.most.is_some() || !hints.markers.is_empty();
        let is_wanted = |event: &Event| !only_steps || event.step != NONE || event.start == 0;
        let spans = self
            .events
            .iter()
            .zip(0u32..)
            .filter(|(event, _)| !self.classes[event.class as usize].is_allocation && is_wanted(event));
        spans.for_each(|(event, index)| by_step[(event.step as usize).min(steps.len())].push(index));
        for (place, indexes) in by_step.into_iter().enumerate() {
            let step = steps.get(place).map(|marker| StepNumber { number: marker.number, from_job: marker.from_job });
            for indexes in indexes.chunks(BATCH).chain(indexes.is_empty().then_some(&[][..])) {
                let span = |&index: &u32| {
                    let event = &self.events[index as usize];
                    let (class, (device, thread)) = (&self.classes[event.class as usize], lanes[event.lane as usize]);
                    let Details { shapes, group, label, sequence, float_ops, payload_bytes } =
                        details.get(event.details as usize).copied().unwrap_or_default();
                    let memory = if allocated.is_empty() {
                        Default::default()
                    } else {
                        allocated.get(&index).copied().unwrap_or_default()
                    };
                    Span {
                        node: names[event.class as usize],
                        kind: class.kind,
                        counts: class.counts,
                        device,
                        thread,
                        start_ns: event.start,
                        duration_ns: event.duration,
                        self_ns: event.self_ns,
                        span_id: i64::from(index) + 1,
                        parent: event.parent.wrapping_add(1).into(),
                        link: event.link.into(),
                        shapes,
                        group,
                        label,
                        sequence,
                        float_ops,
                        payload_bytes,
                        requested_bytes: memory.requested,
                        peak_bytes: memory.peak,
                        residual_bytes: memory.held.max(0),
                        ..Span::default()
                    }
                };
                let mut spans = Spans::default();
                spans.rows.extend(indexes.iter().map(span));
                recorder.add_spans(step, spans, sink);
            }
        }
        steps.len()
    }

    /// The op log gives a node one count of flops, so it gets the mean of its runs'.
    fn send_graph(&mut self, details: &[Details], recorder: &mut Recorder, sink: Sink) {
        let mut sums = vec![(0i128, 0i128); self.classes.len()];
        for event in &self.events {
            let sum = &mut sums[event.class as usize];
            *sum = (
                sum.0 + details.get(event.details as usize).map_or(0, |details| i128::from(details.float_ops)),
                sum.1 + 1,
            );
        }
        std::mem::take(&mut self.graph).into_iter().for_each(|node| recorder.add_node(node, sink));
        let mut log = OpLogProto::default();
        for (class, (float_ops, runs)) in
            self.classes.iter().zip(sums).filter(|(class, sum)| sum.1 > 0 && !class.is_allocation)
        {
            if class.counts == Counts::Nothing {
                continue;
            }
            recorder
                .add_node(GraphNode { name: class.name.clone(), op: class.op.clone(), ..GraphNode::default() }, sink);
            let code_def = self.stacks.remove(&class.name).map(|traces| CodeDef { traces });
            if float_ops > 0 || code_def.is_some() {
                log.log_entries.push(OpLogEntry {
                    name: class.name.clone(),
                    float_ops: (float_ops / runs) as i64,
                    types: Vec::new(),
                    code_def,
                });
            }
        }
        recorder.add_op_log(log, sink);
    }
}

fn by_id<T>(ids: HashMap<T, u32>) -> Vec<T> {
    let mut items: Vec<(T, u32)> = ids.into_iter().collect();
    items.sort_unstable_by_key(|(_, id)| *id);
    items.into_iter().map(|(item, _)| item).collect()
}
