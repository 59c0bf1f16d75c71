//! A trace's events, and the tables that they refer to.

use std::{
    cmp::Reverse,
    num::NonZeroU32,
    ops::{Index, IndexMut, Range},
    sync::{Arc, Mutex},
};

use fleetprof_common::{
    CollectiveCall, Device, DeviceId, DeviceKind, Group, GroupId, HostTime, Lane, LaneId, LaneKind, SpanId, StepId,
    StringId, lock,
};
use fleetprof_proto::v1::GraphNode;
use fleetprof_vocabulary::StepSign;
use foldhash::HashMap;

use super::{
    class::{Class, ClassId},
    cpu_runs::CpuRuns,
    marker::Marker,
    stacks::Stacks,
};

/// What ties a launch to its device work. A tracer's correlation ids have 32 bits.
pub(crate) type Link = Option<NonZeroU32>;

/// Kept small, as a whole trace of these is in memory until its steps are known.
#[derive(Debug, Clone, Copy)]
pub(super) struct Event {
    pub(super) start: HostTime,
    pub(super) duration_ns: i64,
    pub(super) self_ns: i64,
    pub(super) class: ClassId,
    pub(super) lane: LaneId,
    pub(super) link: Link,
    details: DetailsId,
    pub(super) parent: Option<EventId>,
    pub(super) step: StepId,
}

impl Event {
    #[inline]
    pub(super) fn end(&self) -> HostTime {
        self.start + self.duration_ns
    }
}

/// Passes the memory for events from one file of a merge to the next, and frees it with its last clone. The allocator
/// seldom gives so large a block out again in the same place, and every new place has to be paged in.
#[derive(Clone, Default)]
pub(crate) struct Spares(Arc<Mutex<Vec<Vec<Event>>>>);

/// One more than a place in the events. The ids that a reader gets hold only until the events are sorted.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct EventId(NonZeroU32);

impl EventId {
    #[inline]
    pub(super) fn at(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    pub(super) fn span_id(self) -> SpanId {
        SpanId(self.0.get().into())
    }
}

impl Index<EventId> for Vec<Event> {
    type Output = Event;

    #[inline]
    fn index(&self, id: EventId) -> &Event {
        &self[id.0.get() as usize - 1]
    }
}

impl IndexMut<EventId> for Vec<Event> {
    #[inline]
    fn index_mut(&mut self, id: EventId) -> &mut Event {
        &mut self[id.0.get() as usize - 1]
    }
}

/// What only some events have. The strings are the recorder's, and the call's group is the timeline's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(crate) struct Details {
    pub(crate) shapes: StringId,
    pub(crate) input_types: StringId,
    pub(crate) label: StringId,
    pub(crate) float_ops: i64,
    pub(crate) payload_bytes: i64,
    /// The size of a collective's input, for one whose payload the trace does not state.
    pub(crate) input_bytes: i64,
    pub(crate) call: CollectiveCall,
    /// For an allocation or a release: all that its allocator had given out after it.
    pub(crate) in_use_bytes: i64,
    pub(crate) allocator: Allocator,
}

/// Equal details are kept once.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DetailsId(u32);

impl DetailsId {
    pub(crate) const EMPTY: Self = Self(0);
}

/// Whose memory an allocation takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Allocator {
    #[default]
    Host,
    /// With a number that tells the devices of one process apart.
    Device(u32),
}

/// A stretch in which one device runs one program or one step.
#[derive(Debug, Clone, Copy)]
pub(crate) struct DeviceRun<T> {
    pub(crate) device: DeviceId,
    pub(crate) start: HostTime,
    pub(crate) end: HostTime,
    pub(crate) link: Link,
    /// The program's name, or the step's number.
    pub(crate) of: T,
}

/// Its lanes, devices and groups have ids of its own, since a trace may describe them only after its events.
pub(crate) struct Timeline {
    pub(crate) classes: Vec<Class>,
    pub(crate) lanes: Vec<Lane>,
    pub(crate) devices: Vec<Device>,
    /// The first stands for an unknown one.
    pub(crate) groups: Vec<Group>,
    /// The job's group, if it has no other.
    pub(crate) only_group: GroupId,
    /// The host's.
    pub(crate) markers: Vec<Marker>,
    pub(crate) device_steps: Vec<DeviceRun<i64>>,
    pub(crate) program_runs: Vec<DeviceRun<StringId>>,
    /// Only where the process has no device.
    pub(crate) cpu_runs: CpuRuns,
    /// Nodes that the source defines better than their classes do.
    pub(crate) graph: Vec<GraphNode>,
    pub(crate) stacks: Stacks,
    /// The element type and the bytes of the collectives that have this label.
    pub(crate) sizes: HashMap<StringId, (StringId, i64)>,
    pub(super) events: Vec<Event>,
    spares: Spares,
    /// The first is empty.
    details: Vec<Details>,
    detail_ids: HashMap<Details, DetailsId>,
    lane_ids: HashMap<Lane, LaneId>,
    device_ids: HashMap<(DeviceKind, i64), DeviceId>,
}

impl Default for Timeline {
    fn default() -> Self {
        Self {
            classes: Vec::new(),
            lanes: Vec::new(),
            devices: Vec::new(),
            groups: vec![Group::default()],
            only_group: GroupId::UNKNOWN,
            markers: Vec::new(),
            device_steps: Vec::new(),
            program_runs: Vec::new(),
            cpu_runs: CpuRuns::default(),
            graph: Vec::new(),
            stacks: Stacks::default(),
            sizes: HashMap::default(),
            events: Vec::new(),
            spares: Spares::default(),
            details: vec![Details::default()],
            detail_ids: HashMap::default(),
            lane_ids: HashMap::default(),
            device_ids: HashMap::default(),
        }
    }
}

impl Drop for Timeline {
    fn drop(&mut self) {
        self.events.clear();
        lock(&self.spares.0).push(std::mem::take(&mut self.events));
    }
}

impl Timeline {
    /// Room that is never used is never touched, and a vector that doubles needs three times its size.
    pub(crate) fn with_room(events: usize, spares: &Spares) -> Self {
        let mut timeline = Self::default();
        timeline.spares = spares.clone();
        match lock(&spares.0).pop().filter(|spare| spare.capacity() >= events) {
            Some(spare) => timeline.events = spare,
            // The files of one job differ a little in size.
            None => _ = timeline.events.try_reserve(events + events / 4),
        }
        timeline
    }

    pub(crate) fn add_class(&mut self, class: Class) -> ClassId {
        self.classes.push(class);
        ClassId(self.classes.len() as u32 - 1)
    }

    pub(crate) fn add_group(&mut self, group: Group) -> GroupId {
        self.groups.push(group);
        GroupId::at(self.groups.len() - 1)
    }

    /// Equal lanes get one id.
    pub(crate) fn lane(&mut self, lane: Lane) -> LaneId {
        *self.lane_ids.entry(lane).or_insert_with_key(|lane| {
            self.lanes.push(lane.clone());
            LaneId::at(self.lanes.len() - 1)
        })
    }

    pub(crate) fn device(&mut self, kind: DeviceKind, index: i64) -> DeviceId {
        *self.device_ids.entry((kind, index)).or_insert_with(|| {
            self.devices.push(Device { kind, index, ..Device::default() });
            DeviceId::at(self.devices.len() - 1)
        })
    }

    #[inline]
    pub(crate) fn add(
        &mut self,
        class: ClassId,
        lane: LaneId,
        start: HostTime,
        duration_ns: i64,
        link: Link,
        details: DetailsId,
    ) -> EventId {
        let self_ns = duration_ns;
        self.events.push(Event {
            start,
            duration_ns,
            self_ns,
            class,
            lane,
            link,
            details,
            parent: None,
            step: StepId::NONE,
        });
        EventId::at(self.events.len() - 1)
    }

    pub(crate) fn set_link(&mut self, event: EventId, link: Link) {
        self.events[event].link = link;
    }

    #[inline]
    pub(crate) fn details_id(&mut self, details: Details) -> DetailsId {
        if details == Details::default() {
            return DetailsId::EMPTY;
        }
        *self.detail_ids.entry(details).or_insert_with(|| {
            self.details.push(details);
            DetailsId(self.details.len() as u32 - 1)
        })
    }

    pub(super) fn all_details(&self) -> impl Iterator<Item = &Details> {
        self.details.iter()
    }

    #[inline]
    pub(super) fn details(&self, event: &Event) -> &Details {
        &self.details[event.details.0 as usize]
    }

    pub(super) fn set_details(&mut self, event: EventId, details: Details) {
        self.events[event].details = self.details_id(details);
    }

    /// Each lane's events then lie together, each before those that it holds.
    pub(super) fn sort(&mut self) {
        let order = |event: &Event| (event.lane, event.start, Reverse(event.duration_ns), event.class);
        if self.events.is_sorted_by_key(|event| event.lane) {
            // An XSpace gives each lane's events nearly in order, which the stable sort makes use of.
            self.events.chunk_by_mut(|a, b| a.lane == b.lane).for_each(|events| events.sort_by_key(order));
        } else {
            self.events.sort_unstable_by_key(order);
        }
        self.device_steps.sort_by_key(|run| (run.device, run.start));
        self.program_runs.sort_by_key(|run| (run.device, run.start));
    }

    pub(super) fn events(&self) -> impl Iterator<Item = (EventId, &Event)> {
        self.events.iter().enumerate().map(|(index, event)| (EventId::at(index), event))
    }

    /// The sorted events on lanes of these kinds, without a look at the others.
    pub(super) fn events_on(&self, kinds: &[LaneKind]) -> impl Iterator<Item = (EventId, &Event)> {
        let lanes = LaneId::all(self.lanes.len()).filter(|&lane| kinds.contains(&self.lanes[lane].kind));
        lanes.flat_map(|lane| self.places_on(lane)).map(|index| (EventId::at(index), &self.events[index]))
    }

    /// The calls of the compiled functions whose names are wanted, in order, without those inside another.
    pub(super) fn compiled_calls(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<Range<HostTime>> {
        let is_call = |class: &Class| class.step_sign == Some(StepSign::Call) && is_wanted(&class.name);
        let by_class: Vec<bool> = self.classes.iter().map(is_call).collect();
        if !by_class.contains(&true) {
            return Vec::new();
        }
        let events = self.events_on(&[LaneKind::Thread]).map(|(_, event)| event);
        let mut calls: Vec<_> =
            events.filter(|event| by_class[event.class]).map(|event| event.start..event.end()).collect();
        calls.sort_by_key(|call| (call.start, Reverse(call.end)));
        calls.dedup_by(|inner, outer| inner.start < outer.end);
        calls
    }

    /// Where one lane's events lie, once they are sorted.
    pub(super) fn places_on(&self, lane: LaneId) -> Range<usize> {
        self.events.partition_point(|event| event.lane < lane)..self.events.partition_point(|event| event.lane <= lane)
    }
}
