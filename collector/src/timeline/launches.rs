//! Finds the call on the CPU that started each piece of device work.

use std::num::NonZeroU32;

use fleetprof_common::{HostTime, Kind, LaneKind};

use super::events::{Event, EventId, Link, Timeline};

/// A call into a device's runtime.
#[derive(Debug, Clone, Copy)]
pub(super) struct RuntimeCall {
    link: NonZeroU32,
    pub(super) event: EventId,
    pub(super) start: HostTime,
    pub(super) has_work: bool,
}

pub(super) struct Launches {
    /// One for each link, rising. Tracers number calls in the order that they are made.
    pub(super) calls: Vec<RuntimeCall>,
    any_has_work: bool,
}

impl Launches {
    /// The events must be sorted. Calls of any name become launches if one of them started work.
    pub(super) fn find(timeline: &mut Timeline) -> Self {
        let on_threads = timeline.events_on(&[LaneKind::Thread, LaneKind::InputThread]);
        let mut calls: Vec<RuntimeCall> = on_threads
            .filter_map(|(id, event)| {
                Some(RuntimeCall { link: event.link?, event: id, start: event.start, has_work: false })
            })
            .collect();
        calls.sort_by_key(|call| call.link);
        calls.dedup_by_key(|call| call.link);

        let mut launches = Self { calls, any_has_work: false };
        for (_, work) in timeline.events_on(&[LaneKind::Stream]) {
            if let Some(Ok(place)) = work.link.map(|link| launches.search(link)) {
                launches.calls[place].has_work = true;
                launches.any_has_work = true;
            }
        }
        for call in launches.calls.iter().filter(|call| call.has_work) {
            timeline.classes[timeline.events[call.event].class].kind = Kind::Launch;
        }
        launches
    }

    fn search(&self, link: NonZeroU32) -> Result<usize, usize> {
        self.calls.binary_search_by_key(&link, |call| call.link)
    }

    pub(super) fn of(&self, link: Link) -> Option<&RuntimeCall> {
        self.search(link?).ok().map(|place| &self.calls[place])
    }

    /// When the CPU launched this event of a device, or else the event's own start. None if that was before the capture.
    pub(super) fn instant(&self, event: &Event) -> Option<HostTime> {
        let Some(link) = event.link.filter(|_| self.any_has_work) else { return Some(event.start) };
        match self.search(link) {
            Ok(place) => Some(self.calls[place].start),
            Err(0) => None,
            Err(next) if next == self.calls.len() => Some(event.start),
            // The tracer did not record this launch, as older ones do not for the driver's. The call before it is near.
            Err(next) => Some(self.calls[next - 1].start.min(event.start)),
        }
    }
}
