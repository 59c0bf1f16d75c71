//! Finds the steps, and gives each event its own. Device work belongs to the step that launched it.

use fleetprof_common::{HostTime, LaneId, LaneKind, StepId, caveat::TraceCaveat};
use fleetprof_vocabulary::xla;
use foldhash::HashMap;

use super::{
    cpu_runs,
    device_runs::{self, Anchors},
    events::Timeline,
    inference,
    launches::Launches,
    marker::{self, Marker, StepHints},
};
use crate::recorder::Recorder;

/// The events must be sorted.
pub(super) fn assign(
    timeline: &mut Timeline,
    launches: &Launches,
    hints: &StepHints,
    recorder: &mut Recorder,
) -> Vec<Marker> {
    let (mut steps, anchors) = match marked(timeline, launches, hints) {
        Some(found) => found,
        None if timeline.events.is_empty() => return Vec::new(),
        None => {
            let (steps, anchors, caveat) = inferred(timeline, launches);
            recorder.caveat(caveat);
            (steps, anchors)
        }
    };
    let calls_of = |program: &str| timeline.compiled_calls(|name| xla::call_runs_program(name, program));
    cpu_runs::follow_work(&timeline.cpu_runs, calls_of, &mut steps);
    let kept = hints.most.map_or(steps.len(), |most| steps.len().min(most as usize));
    let next_start = steps.get(kept).map_or(HostTime::MAX, |next| next.start);
    steps.truncate(kept);
    let mut latest = 0;
    let mut step_at = |instant: HostTime| {
        latest = marker::place_near(&steps, latest, instant).filter(|_| instant < next_start)?;
        Some(latest)
    };

    for event in &mut timeline.events {
        let instant = match timeline.lanes[event.lane].device {
            None => Some(event.start),
            Some(device) => match device_runs::run_at(&anchors, device, event.start) {
                Some(run) => run.of,
                None => launches.instant(event),
            },
        };
        event.step = instant.and_then(&mut step_at).map_or(StepId::NONE, StepId::of_step);
    }
    move_notes_to_their_work(timeline);
    steps
}

/// The steps by the host's markers or by the devices' own, but never by both: they count differently.
fn marked(timeline: &Timeline, launches: &Launches, hints: &StepHints) -> Option<(Vec<Marker>, Anchors)> {
    let is_hinted = !hints.markers.is_empty();
    let mut host = marker::in_order(if is_hinted { &hints.markers } else { &timeline.markers }.clone());
    if is_hinted {
        move_bounds_out_of_calls(&mut host, timeline);
    }
    let device_steps = &timeline.device_steps;
    if !host.is_empty()
        && let Some(anchors) = anchors_in(&host, is_hinted, timeline, launches)
    {
        return Some((host, anchors));
    }
    let steps = device_runs::markers(device_steps, true);
    let anchors = device_runs::by_number(device_steps, &steps);
    (!steps.is_empty()).then_some((steps, anchors))
}

/// A hook that finds steps by the calls of a compiled function learns of each while it is under way, and may have
/// launched its work by then. The step begins with the call.
fn move_bounds_out_of_calls(steps: &mut [Marker], timeline: &Timeline) {
    let calls = timeline.compiled_calls(|_| true);
    let out_of_call = |bound: HostTime| {
        let begun = &calls[..calls.partition_point(|call| call.start <= bound)];
        begun.last().filter(|call| call.contains(&bound)).map_or(bound, |call| call.start)
    };
    for step in steps.iter_mut().filter(|step| !step.from_job) {
        let moved = out_of_call(step.start)..out_of_call(step.end);
        // A marker inside one long call stays there.
        if !moved.is_empty() {
            (step.start, step.end) = (moved.start, moved.end);
        }
    }
}

/// Puts the devices' runs in the host's steps. None if the devices' own steps fit those too badly to be given up.
fn anchors_in(host: &[Marker], is_hinted: bool, timeline: &Timeline, launches: &Launches) -> Option<Anchors> {
    let Timeline { program_runs, device_steps, .. } = timeline;
    if let Some(anchors) = device_runs::by_launch(program_runs, launches) {
        return Some(anchors);
    }
    let fits = |anchors: &Anchors| device_runs::is_one_to_one(anchors, host);
    if device_steps.is_empty() {
        let main = device_runs::as_steps(&device_runs::main_program(program_runs));
        let host_runs_ahead = !fits(&device_runs::by_time(&main, host));
        let in_order = Some(device_runs::by_order(&main, host)).filter(|anchors| host_runs_ahead && fits(anchors));
        return Some(in_order.unwrap_or_else(|| device_runs::by_time(program_runs, host)));
    }
    let ways = [device_runs::by_number, device_runs::by_time, device_runs::by_order];
    let fitting = ways.into_iter().map(|way| way(device_steps, host)).find(fits);
    fitting.or_else(|| is_hinted.then(|| device_runs::by_time(device_steps, host)))
}

fn inferred(timeline: &Timeline, launches: &Launches) -> (Vec<Marker>, Anchors, TraceCaveat) {
    let by_launch = || device_runs::by_launch(&timeline.program_runs, launches).unwrap_or_default();
    let main = device_runs::main_program(&timeline.program_runs);
    if !main.is_empty() {
        let caveat = TraceCaveat::StepsInferred { from: "each run of the device's main program".into() };
        let starts: Option<Vec<HostTime>> = main.iter().map(|run| Some(launches.of(run.link)?.start)).collect();
        let mut bounds = starts.unwrap_or_default();
        bounds.sort_unstable();
        bounds.dedup();
        let most_runs = main.chunk_by(|a, b| a.device == b.device).map(<[_]>::len).max();
        // The launches divide the steps only if each starts one run on all devices.
        if Some(bounds.len()) == most_runs {
            bounds.push(marker::next_start(&bounds));
            return (marker::between(&bounds), by_launch(), caveat);
        }
        let device_steps = device_runs::as_steps(&main);
        let steps = device_runs::markers(&device_steps, false);
        let anchors = device_runs::by_number(&device_steps, &steps);
        return (steps, anchors, caveat);
    }
    match inference::infer(timeline, launches) {
        Some(found) => (marker::between(&found.bounds), by_launch(), TraceCaveat::StepsInferred { from: found.from }),
        None => (marker::between(&[HostTime::UNKNOWN, HostTime::MAX]), by_launch(), TraceCaveat::TakenAsOneStep),
    }
}

/// An annotation's copy on a stream has no link, and would go to the step that the CPU has reached by then.
fn move_notes_to_their_work(timeline: &mut Timeline) {
    let lanes = || LaneId::all(timeline.lanes.len()).zip(&timeline.lanes);
    let streams: HashMap<_, _> = lanes()
        .filter(|(_, lane)| lane.kind == LaneKind::Stream)
        .map(|(id, lane)| ((lane.device, lane.number), id))
        .collect();
    let pairs: Vec<(LaneId, LaneId)> = lanes()
        .filter(|(_, lane)| lane.kind == LaneKind::Notes)
        .filter_map(|(id, lane)| Some((id, *streams.get(&(lane.device, lane.number))?)))
        .collect();
    for (notes, stream) in pairs {
        let works = timeline.places_on(stream);
        for place in timeline.places_on(notes) {
            let note = timeline.events[place];
            let works = &timeline.events[works.clone()];
            let first = works.get(works.partition_point(|work| work.start < note.start));
            if let Some(work) = first.filter(|work| note.link.is_none() && work.start < note.end()) {
                timeline.events[place].step = work.step;
            }
        }
    }
}
