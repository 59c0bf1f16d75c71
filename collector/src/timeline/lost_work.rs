//! Finds the launches whose device work is missing. A tracer whose buffers are full drops it without a word.

use std::collections::BTreeSet;

use fleetprof_common::{HostTime, LaneKind, StepId, caveat::TraceCaveat};
use fleetprof_vocabulary::runtime::Call;
use foldhash::HashSet;

use super::{
    events::{Event, Timeline},
    launches::Launches,
    lost_launches,
    marker::Marker,
};
use crate::recorder::Recorder;

/// The tracing of a device starts and stops within this time of the CPU's.
const EDGE_NS: i64 = 1_000_000;
/// Up to this share of the launches, the loss is told but the worker still counts as complete.
const MOST_HARMLESS_SHARE: f64 = 0.01;

/// A launch that must have started work.
struct Expected {
    start: HostTime,
    step: StepId,
    is_missing: bool,
}

/// The events must have their steps. With `only_steps`, launches outside them are not sent, and do not matter.
pub(super) fn report(
    timeline: &Timeline,
    launches: &Launches,
    steps: &[Marker],
    only_steps: bool,
    recorder: &mut Recorder,
) {
    let mut links = timeline.events_on(&[LaneKind::Stream]).map(|(_, work)| work.link).peekable();
    let work_names_no_launch = links.peek().is_some() && links.all(|link| link.is_none());
    if work_names_no_launch || launches.calls.is_empty() {
        return;
    }
    let mut expected = expected_launches(timeline, launches);
    // Each entry is a step and a number of its launches.
    let mut missing = lost_launches::find(timeline, launches, steps.len());
    if expected.iter().any(|launch| launch.is_missing) {
        expected.sort_by_key(|launch| launch.start);
        let judged = without_edges(&expected, timeline, launches).iter();
        missing.extend(judged.filter(|launch| launch.is_missing).map(|launch| (launch.step, 1)));
    }
    missing.retain(|&(step, _)| step != StepId::NONE || !only_steps);
    if missing.is_empty() {
        return;
    }
    let numbers: BTreeSet<i64> = missing.iter().filter_map(|(step, _)| Some(steps[step.step()?].number)).collect();
    let count = missing.iter().fold(0, |count: u64, &(_, launches)| count.saturating_add(launches));
    let caveat = TraceCaveat::DeviceEventsLost { launches: count, steps: numbers.into_iter().collect() };
    if count as f64 > MOST_HARMLESS_SHARE * expected.len() as f64 {
        recorder.lose(caveat, count);
    } else {
        recorder.caveat(caveat);
    }
}

fn expected_launches(timeline: &Timeline, launches: &Launches) -> Vec<Expected> {
    let call_of = |event: &Event| timeline.classes[event.class].runtime_call;
    let with_work = || launches.calls.iter().filter(|call| call.has_work);
    let sees_into_graphs = with_work().any(|call| call_of(&timeline.events[call.event]) == Some(Call::LaunchGraph));
    // The runtime's launch holds the driver's, and the kernel may be linked to either.
    let parents_of_work: HashSet<_> = with_work().filter_map(|call| timeline.events[call.event].parent).collect();
    let captures = GraphCaptures::of(timeline);

    let mut expected = Vec::new();
    for call in &launches.calls {
        let event = &timeline.events[call.event];
        let starts_work = match call_of(event) {
            Some(Call::LaunchKernel) => call.has_work || !captures.is_open_at(event.start),
            Some(Call::LaunchGraph) => sees_into_graphs,
            _ => false,
        };
        let is_inner = event.parent.is_some_and(|parent| timeline.events[parent].link.is_some());
        if starts_work && !is_inner {
            let is_missing = !call.has_work && !parents_of_work.contains(&call.event);
            expected.push(Expected { start: event.start, step: event.step, is_missing });
        }
    }
    expected
}

/// The instants at which the recording of a graph begins (true) or ends, in order. Any thread may launch into it.
struct GraphCaptures(Vec<(HostTime, bool)>);

impl GraphCaptures {
    fn of(timeline: &Timeline) -> Self {
        let change = |event: &Event| match timeline.classes[event.class].runtime_call? {
            Call::BeginGraphCapture => Some((event.start, true)),
            Call::EndGraphCapture => Some((event.start, false)),
            _ => None,
        };
        let mut changes: Vec<_> = timeline.events.iter().filter_map(change).collect();
        changes.sort_unstable();
        Self(changes)
    }

    fn is_open_at(&self, instant: HostTime) -> bool {
        match self.0.partition_point(|&(at, _)| at <= instant).checked_sub(1) {
            Some(latest) => self.0[latest].1,
            None => self.0.first().is_some_and(|&(_, begins)| !begins),
        }
    }
}

/// Leaves out the launches at either end whose work may just not have been traced yet, or any more. They stay if the
/// loss goes on inside them.
fn without_edges<'a>(expected: &'a [Expected], timeline: &Timeline, launches: &Launches) -> &'a [Expected] {
    let works = || timeline.events_on(&[LaneKind::Stream]).map(|(_, work)| work);
    let first_start = timeline.events.iter().map(|event| event.start).filter(|start| start.is_known()).min();
    let last_end = timeline.events.iter().map(Event::end).max().unwrap_or_default();
    // The work that was running at the stop is dropped too, so the device may seem to have ended this early.
    let longest_ns = works().map(|work| work.duration_ns).max().unwrap_or(0);
    let stop = last_end - longest_ns.saturating_add(EDGE_NS);
    let running_at_stop = works().filter(|work| work.end() >= stop);
    // Whatever was launched after that work may still have been in its queue.
    let queued_from = running_at_stop.map(|work| launches.instant(work).unwrap_or_default()).fold(stop, HostTime::min);

    let settled = first_start.unwrap_or_default() + EDGE_NS;
    let head = expected.iter().take_while(|it| it.is_missing && it.start < settled).count();
    let tail = expected.partition_point(|it| it.start <= queued_from).max(head);
    let loss_goes_on = |inner: Option<&Expected>| inner.is_some_and(|it| it.is_missing);
    let inner = &expected[head..tail];
    let from = if loss_goes_on(inner.first()) { 0 } else { head };
    let to = if loss_goes_on(inner.last()) { expected.len() } else { tail };
    &expected[from..to]
}
