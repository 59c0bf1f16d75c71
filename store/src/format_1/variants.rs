//! Gives format 1's events their kinds, lanes and groups, once for all events that are alike.

use fleetprof_common::{
    CollectiveCall, CollectiveKind, Counts, Device, DeviceId, Group, GroupId, Kind, Lane, LaneId, LaneKind, NodeId,
    Span, SpanId, StringId, Worker,
};
use fleetprof_vocabulary::{
    format_1::{self, Label, StoredSpan},
    placement,
};
use foldhash::HashMap;

/// All of a stored event that its upgrade depends on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    node: NodeId,
    kind: Kind,
    label: StringId,
    counts: Counts,
    nests: bool,
    /// Those of a collective, whose size may have to come from them. Empty for any other event.
    collective_shapes: StringId,
    place: Place,
}

/// The columns that no field of today's span holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Place {
    pub(super) placement: StringId,
    pub(super) thread: i64,
    pub(super) group_name: StringId,
}

impl Variant {
    pub(super) fn of(stored: &Span, place: Place) -> Self {
        Self {
            node: stored.node,
            kind: stored.kind,
            label: stored.label,
            counts: stored.counts,
            nests: stored.id != SpanId::NONE,
            collective_shapes: if stored.kind == Kind::Collective { stored.shapes } else { StringId::EMPTY },
            place,
        }
    }

    fn is_on_device(&self) -> bool {
        self.counts == Counts::Accelerator
    }

    fn is_defined_in(&self, worker: &Worker) -> bool {
        let strings = [self.label, self.collective_shapes, self.place.placement, self.place.group_name];
        self.node.index() < worker.nodes.len() && strings.iter().all(|id| id.index() < worker.strings.len())
    }
}

/// What the events of one variant become.
#[derive(Debug, Clone, Copy)]
pub(super) struct Upgrade {
    kind: Kind,
    lane: LaneId,
    label: StringId,
    /// None for what is no collective call.
    call: Option<(CollectiveKind, GroupId)>,
    /// For an event that has no size of its own.
    payload_bytes: i64,
}

impl Upgrade {
    pub(super) fn apply(&self, span: &mut Span) {
        span.kind = self.kind;
        span.lane = self.lane;
        span.label = self.label;
        if span.payload_bytes == 0 {
            span.payload_bytes = self.payload_bytes;
        }
        span.call = match self.call {
            Some((kind, group)) => CollectiveCall { kind, group, ..span.call },
            None => CollectiveCall::default(),
        };
    }
}

/// Adds the lanes, devices, groups and strings that the variants need to their worker, in the variants' order. A variant
/// that names something which is not stored gets no upgrade.
pub(super) fn upgrades(mut variants: Vec<Variant>, worker: &mut Worker) -> HashMap<Variant, Upgrade> {
    variants.retain(|variant| variant.is_defined_in(worker));
    let mut upgrader = Upgrader {
        has_device_collectives: variants
            .iter()
            .any(|variant| variant.kind == Kind::Collective && variant.is_on_device()),
        worker,
        lanes: HashMap::default(),
        groups: HashMap::default(),
        node_labels: HashMap::default(),
    };
    variants.into_iter().map(|variant| (variant, upgrader.upgrade(&variant))).collect()
}

#[derive(PartialEq, Eq, Hash)]
struct LaneKey {
    placement: StringId,
    thread: i64,
    is_input_thread: bool,
}

struct Upgrader<'a> {
    worker: &'a mut Worker,
    has_device_collectives: bool,
    lanes: HashMap<LaneKey, LaneId>,
    /// By the id of their names.
    groups: HashMap<StringId, GroupId>,
    /// The names of nodes, where those have become labels.
    node_labels: HashMap<NodeId, StringId>,
}

impl Upgrader<'_> {
    fn upgrade(&mut self, variant: &Variant) -> Upgrade {
        let definition = &self.worker.nodes[variant.node].definition;
        let meaning = format_1::meaning(&StoredSpan {
            kind: variant.kind,
            name: &definition.name,
            op: &definition.op,
            label: self.worker.string(variant.label),
            on_device: variant.is_on_device(),
            nests: variant.nests,
            worker_has_device_collectives: self.has_device_collectives,
        });
        let label = match meaning.label {
            Label::Kept => variant.label,
            Label::Dropped => StringId::EMPTY,
            Label::NodeName => self.node_label(variant.node),
        };
        let Place { placement, thread, group_name } = variant.place;
        let lane = self.lane(LaneKey { placement, thread, is_input_thread: meaning.on_input_thread });
        // A trace repeats its step markers on the device, where no view counts them and they bound no step.
        let is_repeat = meaning.kind == Kind::StepMarker && variant.counts != Counts::Cpu;
        let kind = if is_repeat { Kind::Annotation } else { meaning.kind };
        let is_call = matches!(kind, Kind::Collective | Kind::Enqueue);
        let call = is_call.then(|| (meaning.collective, self.group(group_name)));
        let payload_bytes = format_1::collective_bytes(self.worker.string(variant.collective_shapes)).unwrap_or(0);
        Upgrade { kind, lane, label, call, payload_bytes }
    }

    fn node_label(&mut self, node: NodeId) -> StringId {
        *self.node_labels.entry(node).or_insert_with(|| {
            self.worker.strings.push(self.worker.nodes[node].definition.name.clone());
            StringId::at(self.worker.strings.len() - 1)
        })
    }

    fn group(&mut self, name: StringId) -> GroupId {
        if name == StringId::EMPTY {
            return GroupId::UNKNOWN;
        }
        *self.groups.entry(name).or_insert_with(|| {
            self.worker.groups.push(Group { name: self.worker.string(name).into(), ..Group::default() });
            GroupId::at(self.worker.groups.len() - 1)
        })
    }

    fn lane(&mut self, key: LaneKey) -> LaneId {
        *self.lanes.entry(key).or_insert_with_key(|key| {
            let name = self.worker.string(key.placement);
            let task = placement::task(name).unwrap_or_default();
            let (kind, device) = format_1::lane_of(name);
            let device =
                device.map(|(kind, index)| device_id(self.worker, Device { kind, index, ..Device::default() }));
            let kind = if key.is_input_thread && kind == LaneKind::Thread { LaneKind::InputThread } else { kind };
            let lane = Lane { kind, device, number: key.thread, name: String::new(), placement: key.placement, task };
            self.worker.lanes.push(lane);
            LaneId::at(self.worker.lanes.len() - 1)
        })
    }
}

fn device_id(worker: &mut Worker, device: Device) -> DeviceId {
    if let Some(known) = worker.devices.iter().position(|known| *known == device) {
        return DeviceId::at(known);
    }
    worker.devices.push(device);
    DeviceId::at(worker.devices.len() - 1)
}
