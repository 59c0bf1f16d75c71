//! Sends a finished timeline: its tables, its graph, and its spans step by step.

use fleetprof_common::{
    CollectiveCall, Counts, DeviceId, GroupId, Kind, Lane, LaneId, LaneKind, LinkId, Memory, NodeId, Sink, Span,
    SpanId, Spans, StepId, StringId,
};
use fleetprof_proto::{
    tensorflow::tfprof::{OpLogEntry, OpLogProto},
    v1::{GraphNode, StepNumber},
};
use foldhash::HashMap;

use super::{
    events::{Event, EventId, Timeline},
    marker::Marker,
};
use crate::recorder::Recorder;

const BATCH_SPANS: usize = 4096;

/// The recorder's id for each of the timeline's classes, lanes and groups.
struct Ids {
    nodes: Vec<NodeId>,
    lanes: Vec<LaneId>,
    groups: Vec<GroupId>,
}

/// With `only_steps`, what lies before or after the steps is left out.
pub(super) fn send(
    mut timeline: Timeline,
    allocated: &HashMap<EventId, Memory>,
    steps: &[Marker],
    only_steps: bool,
    recorder: &mut Recorder,
    sink: Sink,
) {
    send_graph(&mut timeline, recorder, sink);
    let ids = define_tables(&mut timeline, recorder, sink);
    // Work that was launched before the steps still takes the device's time in them.
    let delays_a_step = |event: &Event| {
        let during = steps.first().zip(steps.last());
        timeline.lanes[event.lane].kind == LaneKind::Stream
            && during.is_some_and(|(first, last)| event.end() > first.start && event.start < last.end)
    };
    let is_wanted =
        |event: &Event| !only_steps || event.step != StepId::NONE || !event.start.is_known() || delays_a_step(event);

    // The events outside any step come last.
    let mut by_step = vec![Vec::new(); steps.len() + 1];
    for (id, event) in timeline.events() {
        if !timeline.classes[event.class].is_allocation && is_wanted(event) {
            by_step[event.step.step().unwrap_or(steps.len())].push(id);
        }
    }
    for (place, events) in by_step.into_iter().enumerate() {
        let step = steps.get(place).map(|marker| StepNumber { number: marker.number, from_job: marker.from_job });
        if events.is_empty() {
            recorder.add_spans(step, Spans::default(), sink);
        }
        for batch in events.chunks(BATCH_SPANS) {
            let mut spans = Spans::default();
            spans.rows.extend(batch.iter().map(|&id| span(&timeline, &ids, allocated, id)));
            recorder.add_spans(step, spans, sink);
        }
    }
}

#[inline]
fn span(timeline: &Timeline, ids: &Ids, allocated: &HashMap<EventId, Memory>, id: EventId) -> Span {
    let event = &timeline.events[id];
    let class = &timeline.classes[event.class];
    let details = timeline.details(event);
    let call = match class.kind {
        Kind::Collective | Kind::Enqueue => CollectiveCall { group: ids.groups[details.call.group], ..details.call },
        _ => CollectiveCall::default(),
    };
    Span {
        node: ids.nodes[event.class],
        lane: ids.lanes[event.lane],
        kind: class.kind,
        counts: class.counts,
        start: event.start,
        duration_ns: event.duration_ns,
        self_ns: event.self_ns,
        id: id.span_id(),
        parent: event.parent.map_or(SpanId::NONE, EventId::span_id),
        link: event.link.map_or(LinkId::NONE, |link| LinkId(link.get().into())),
        label: if details.label == StringId::EMPTY { class.label } else { details.label },
        shapes: details.shapes,
        input_types: details.input_types,
        float_ops: details.float_ops,
        payload_bytes: if class.kind == Kind::Wrapper { 0 } else { details.payload_bytes },
        call,
        memory: if allocated.is_empty() { Memory::default() } else { allocated.get(&id).copied().unwrap_or_default() },
        ..Span::default()
    }
}

/// Traces list every device and thread that the process could see. Only those with events are defined.
fn define_tables(timeline: &mut Timeline, recorder: &mut Recorder, sink: Sink) -> Ids {
    let used: Vec<LaneId> =
        LaneId::all(timeline.lanes.len()).filter(|&lane| !timeline.places_on(lane).is_empty()).collect();
    let mut used_devices: Vec<DeviceId> = used.iter().filter_map(|&lane| timeline.lanes[lane].device).collect();
    used_devices.sort_unstable_by_key(|&id| (timeline.devices[id].kind, timeline.devices[id].index));
    used_devices.dedup();
    let mut devices = vec![DeviceId::default(); timeline.devices.len()];
    for id in used_devices {
        devices[id] = recorder.device(timeline.devices[id].clone());
        recorder.flush_if_full(sink);
    }
    let mut lanes = vec![LaneId::UNKNOWN; timeline.lanes.len()];
    for id in used {
        let lane = timeline.lanes[id].clone();
        lanes[id] = recorder.lane(Lane { device: lane.device.map(|device| devices[device]), ..lane });
    }
    let mut groups = Vec::new();
    for group in std::mem::take(&mut timeline.groups) {
        groups.push(recorder.group(group));
        recorder.flush_if_full(sink);
    }
    let nodes = timeline.classes.iter().map(|class| NodeId(recorder.intern(class.name.as_bytes()).0)).collect();
    Ids { nodes, lanes, groups }
}

#[derive(Clone, Copy, Default)]
struct Totals {
    runs: i128,
    float_ops: i128,
}

/// The op log gives a node one count of flops, so it gets the mean of its runs'.
fn send_graph(timeline: &mut Timeline, recorder: &mut Recorder, sink: Sink) {
    let mut totals = vec![Totals::default(); timeline.classes.len()];
    for event in &timeline.events {
        totals[event.class].runs += 1;
        totals[event.class].float_ops += i128::from(timeline.details(event).float_ops);
    }
    for node in std::mem::take(&mut timeline.graph) {
        recorder.add_node(node, sink);
    }
    let mut log = OpLogProto::default();
    let mut nodes = Vec::new();
    for (class, Totals { runs, float_ops }) in timeline.classes.iter().zip(totals) {
        if runs == 0 || class.is_allocation || class.counts == Counts::Nothing {
            continue;
        }
        recorder.add_node(GraphNode { name: class.name.clone(), op: class.op.clone(), ..GraphNode::default() }, sink);
        nodes.push(class.name.as_str());
        if float_ops > 0 {
            let float_ops = (float_ops / runs) as i64;
            log.log_entries.push(OpLogEntry { name: class.name.clone(), float_ops, ..OpLogEntry::default() });
        }
    }
    recorder.add_op_log(log, sink);
    timeline.stacks.send(nodes.into_iter(), recorder, sink);
}
