//! Finds the host's call that launched each run of a TPU program.
//!
//! A call passes from thread to thread before it reaches the device. Each passage is a flow: one event produces it, and
//! one on the next thread consumes it. Following the flows back from a run leads to the training loop's own call, which
//! may be many steps before the run.

use std::num::NonZeroU32;

use fleetprof_common::{HostTime, LaneId};
use foldhash::HashMap;

use super::stats::{EventStats, Flow};
use crate::timeline::{EventId, Timeline};

/// More passages than any runtime makes. It ends the search in a trace whose flows form a circle.
const MAX_PASSAGES: usize = 16;
/// The consumer around an event is looked for among this many that began before it.
const NEARBY_CONSUMERS: usize = 8;

#[derive(Clone, Copy)]
struct HostEvent {
    id: EventId,
    lane: LaneId,
    start: HostTime,
    end: HostTime,
}

struct ProgramRun {
    consumes: Option<Flow>,
    run_id: Option<i64>,
}

#[derive(Default)]
pub(super) struct Flows {
    producers: HashMap<Flow, HostEvent>,
    consumers: Vec<(HostEvent, Flow)>,
    /// The earliest event that names each run id, with the device if it names that too. Older traces have no flows.
    by_run_id: HashMap<(i64, Option<i64>), HostEvent>,
    /// One for each of the timeline's.
    runs: Vec<ProgramRun>,
}

impl Flows {
    pub(super) fn add_host_event(
        &mut self,
        id: EventId,
        lane: LaneId,
        start: HostTime,
        end: HostTime,
        stats: &EventStats,
    ) {
        let event = HostEvent { id, lane, start, end };
        self.producers.extend(stats.produces.map(|flow| (flow, event)));
        self.consumers.extend(stats.consumes.map(|flow| (event, flow)));
        if let Some(run_id) = stats.run_id.filter(|_| stats.hlo_op.is_none()) {
            let earliest = self.by_run_id.entry((run_id, stats.device_ordinal)).or_insert(event);
            if start < earliest.start {
                *earliest = event;
            }
        }
    }

    pub(super) fn add_program_run(&mut self, stats: &EventStats) {
        self.runs.push(ProgramRun { consumes: stats.consumes, run_id: stats.run_id });
    }

    /// Gives each launch a link, and the same to the runs that it started on all devices.
    pub(super) fn link_program_runs(mut self, timeline: &mut Timeline) {
        self.consumers.sort_by_key(|(event, _)| (event.lane, event.start));
        let mut links = HashMap::default();
        for (place, run) in self.runs.iter().enumerate() {
            let timed = timeline.program_runs[place];
            let by_flow = run.consumes.and_then(|flow| self.producers.get(&flow));
            let by_run_id = || {
                let ordinals = [Some(timeline.devices[timed.device].index), None];
                let event = ordinals.into_iter().find_map(|ordinal| self.by_run_id.get(&(run.run_id?, ordinal)));
                // The callback at a run's end names it too.
                event.filter(|event| event.start < timed.end)
            };
            let Some(&enqueue) = by_flow.or_else(by_run_id) else { continue };
            let launch = self.origin(enqueue).id;
            let next = NonZeroU32::new(links.len() as u32 + 1);
            let link = *links.entry(launch).or_insert(next);
            timeline.set_link(launch, link);
            timeline.program_runs[place].link = link;
        }
    }

    fn origin(&self, event: HostEvent) -> HostEvent {
        let earlier = |event: &HostEvent| {
            let begun = self.consumers.partition_point(|(it, _)| (it.lane, it.start) <= (event.lane, event.start));
            let nearby = self.consumers[..begun].iter().rev().take(NEARBY_CONSUMERS);
            let (_, flow) = nearby.into_iter().find(|(it, _)| it.lane == event.lane && it.end > event.start)?;
            self.producers.get(flow).copied()
        };
        std::iter::successors(Some(event), earlier).take(MAX_PASSAGES).last().unwrap_or(event)
    }
}
