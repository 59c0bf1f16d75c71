//! Fills in each collective's call from wherever the trace has it.
//!
//! PyTorch describes a collective on the CPU events around its launch, and only sometimes on its kernel. In a batch,
//! as `batch_isend_irecv` makes, the events that describe the calls come before the one launch that runs them all.

use fleetprof_common::{CollectiveCall, CollectiveKind, Counts, GroupId, HostTime, Kind, LaneId, LaneKind, StringId};
use fleetprof_vocabulary::collectives::can_run;

use super::{
    events::{Details, Event, EventId, Timeline},
    launches::Launches,
};

/// What one or more events say of a call.
#[derive(Debug, Clone, Copy, Default)]
struct Facts {
    call: CollectiveCall,
    payload_bytes: i64,
    input_bytes: i64,
    /// The kind comes from an event's arguments. Otherwise it is read from a name, and the size from shapes.
    is_stated: bool,
}

impl Facts {
    fn of(timeline: &Timeline, event: &Event) -> Self {
        let Details { call, payload_bytes, input_bytes, .. } = *timeline.details(event);
        let is_stated = call.kind != CollectiveKind::Unknown;
        let kind = if is_stated { call.kind } else { timeline.classes[event.class].collective };
        Self { call: CollectiveCall { kind, ..call }, payload_bytes, input_bytes, is_stated }
    }

    /// Each fact comes from `self` where it has it, unless only `other` is stated.
    fn or(self, other: Self) -> Self {
        fn either<T: Default + PartialEq>(first: T, second: T) -> T {
            if first == T::default() { second } else { first }
        }
        let (first, second) = if other.is_stated && !self.is_stated { (other, self) } else { (self, other) };
        let call = CollectiveCall {
            kind: either(first.call.kind, second.call.kind),
            group: either(first.call.group, second.call.group),
            sequence: first.call.sequence.or(second.call.sequence),
            element_type: either(first.call.element_type, second.call.element_type),
            peer: first.call.peer.or(second.call.peer),
        };
        let payload_bytes = either(first.payload_bytes, second.payload_bytes);
        Self { call, payload_bytes, input_bytes: either(first.input_bytes, second.input_bytes), ..first }
    }
}

/// The nested CPU events that hand one collective to its backend.
struct HandOff {
    lane: LaneId,
    start: HostTime,
    end: HostTime,
    facts: Facts,
    /// It launched something itself, or a later launch has been found to run it.
    is_launched: bool,
}

/// The events must be sorted.
pub(super) fn complete_calls(timeline: &mut Timeline, launches: &Launches) {
    if !timeline.classes.iter().any(|class| matches!(class.kind, Kind::Collective | Kind::Enqueue)) {
        return;
    }
    let mut hand_offs = find_hand_offs(timeline);
    let has_device_collectives = timeline
        .events_on(&[LaneKind::Stream])
        .any(|(_, event)| timeline.classes[event.class].kind == Kind::Collective);

    // Each call with the CPU's event that made it, in the order of those.
    let mut calls = Vec::new();
    for (id, event) in timeline.events() {
        if matches!(timeline.classes[event.class].kind, Kind::Collective | Kind::Enqueue) {
            let on_stream = timeline.lanes[event.lane].kind == LaneKind::Stream;
            calls.push((if on_stream { launches.of(event.link).map(|launch| launch.event) } else { Some(id) }, id));
        }
    }
    calls.sort_unstable();
    for (maker, id) in calls {
        let event = timeline.events[id];
        let mut facts = Facts::of(timeline, &event);
        if let Some(maker) = maker {
            facts = with_hand_off(facts, timeline, &mut hand_offs, maker, maker != id);
        }
        store(timeline, id, facts);
    }

    // A graph's collective that runs on a device also shows as the CPU's op that launches it. Those are the
    // classes with a label: gloo's collectives have none, and do run on the CPU.
    for class in timeline.classes.iter_mut().filter(|class| has_device_collectives && class.kind == Kind::Collective) {
        if class.counts == Counts::Cpu && class.label != StringId::EMPTY {
            class.kind = Kind::Enqueue;
        }
    }
}

/// In the order of the events.
fn find_hand_offs(timeline: &Timeline) -> Vec<HandOff> {
    let mut hand_offs = Vec::<HandOff>::new();
    for (_, event) in timeline.events_on(&[LaneKind::Thread]) {
        let class = &timeline.classes[event.class];
        if !class.is_hand_off && class.kind != Kind::Launch {
            continue;
        }
        match hand_offs.last_mut().filter(|outer| outer.lane == event.lane && event.start < outer.end) {
            Some(outer) if class.is_hand_off => outer.facts = Facts::of(timeline, event).or(outer.facts),
            Some(outer) => outer.is_launched = true,
            None if class.is_hand_off => {
                let facts = Facts::of(timeline, event);
                hand_offs.push(HandOff {
                    lane: event.lane,
                    start: event.start,
                    end: event.end(),
                    facts,
                    is_launched: false,
                });
            }
            None => {}
        }
    }
    hand_offs
}

fn with_hand_off(own: Facts, timeline: &Timeline, hand_offs: &mut [HandOff], maker: EventId, is_kernel: bool) -> Facts {
    let maker = &timeline.events[maker];
    let begun = hand_offs.partition_point(|it| (it.lane, it.start) <= (maker.lane, maker.start));
    let around =
        hand_offs[..begun].last().filter(|it| it.lane == maker.lane && maker.start < it.end).map(|it| it.facts);
    let mut told = around.unwrap_or_default();
    if is_kernel && !own.is_stated && told.call.kind == CollectiveKind::Unknown {
        let earlier = &mut hand_offs[..begun - usize::from(around.is_some())];
        // With nothing around the launch, the kernel may be no library's that these calls went to.
        let fits = |facts: &Facts| {
            let is_alone = timeline.groups[facts.call.group].size == Some(1);
            (facts.is_stated || around.is_some()) && !is_alone && can_run(own.call.kind, facts.call.kind)
        };
        told = take_batch(earlier, maker.lane, fits).map_or(told, |batch| batch.or(told));
    }
    // A hand-off's name says more than a kernel's: NCCL runs an all-to-all as sends and receives.
    let is_more_exact = is_kernel && !own.is_stated && can_run(own.call.kind, told.call.kind);
    let mut facts = if is_more_exact { told.or(own) } else { own.or(told) };
    if facts.call.group == GroupId::UNKNOWN && (around.is_some() || !is_kernel) {
        facts.call.group = timeline.only_group;
    }
    facts
}

/// The calls of one group at the end of `earlier` that nothing has launched yet, as one.
fn take_batch(earlier: &mut [HandOff], lane: LaneId, fits: impl Fn(&Facts) -> bool) -> Option<Facts> {
    let group = earlier.last()?.facts.call.group;
    let mut members = earlier.iter_mut().rev().map_while(|it| {
        let call = it.facts.call;
        let is_waiting = it.lane == lane && !it.is_launched && call.kind != CollectiveKind::Unknown;
        (is_waiting && call.group == group && fits(&it.facts)).then(|| {
            it.is_launched = true;
            it.facts
        })
    });
    let last = members.next()?;
    let mut batch = Facts { payload_bytes: 0, input_bytes: 0, ..last };
    let mut received_bytes = 0i64;
    for member in [last].into_iter().chain(members) {
        let is_receive = member.call.kind == CollectiveKind::Receive;
        let total = if is_receive { &mut received_bytes } else { &mut batch.payload_bytes };
        *total = total.saturating_add(member.payload_bytes);
        batch.input_bytes = batch.input_bytes.saturating_add(member.input_bytes);
        if (member.call.kind, member.call.peer) != (last.call.kind, last.call.peer) {
            let is_pairwise = matches!(member.call.kind, CollectiveKind::Send | CollectiveKind::Receive);
            batch.call.kind = if is_pairwise { CollectiveKind::SendReceive } else { CollectiveKind::Unknown };
            batch.call.sequence = None;
        }
        if member.call.peer != last.call.peer {
            batch.call.peer = None;
        }
    }
    // The two directions run at once, and the larger gives both ends of an exchange the same size.
    batch.payload_bytes = batch.payload_bytes.max(received_bytes);
    Some(batch)
}

fn store(timeline: &mut Timeline, id: EventId, mut facts: Facts) {
    let event = timeline.events[id];
    let details = *timeline.details(&event);
    let label = if details.label == StringId::EMPTY { timeline.classes[event.class].label } else { details.label };
    if let Some(&(element_type, bytes)) = timeline.sizes.get(&label) {
        facts.call.element_type = element_type;
        facts.payload_bytes = bytes;
    }
    if facts.payload_bytes == 0 {
        let copies = match facts.call.kind {
            CollectiveKind::AllGather => timeline.groups[facts.call.group].size.unwrap_or(0),
            _ => 1,
        };
        facts.payload_bytes = facts.input_bytes.saturating_mul(copies.into());
    }
    timeline.set_details(id, Details { call: facts.call, payload_bytes: facts.payload_bytes, ..details });
}
