//! Finds the steps, and gives each event its own.

use fleetprof_common::{Counts, Kind, NO_MARKERS};
use foldhash::HashMap;
use serde::Deserialize;

use super::{Event, NONE, Timeline};
use crate::recorder::Recorder;

#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct Marker {
    pub(crate) number: i64,
    pub(crate) from_job: bool,
    pub(crate) start_ns: i64,
    pub(crate) end_ns: i64,
}

/// Each class's runs that are not inside another of the same class, in time order.
fn outermost_runs(timeline: &Timeline) -> Vec<Vec<(i64, i64)>> {
    let mut runs = vec![Vec::<(i64, i64)>::new(); timeline.classes.len()];
    for event in timeline.events.iter().filter(|event| event.start > 0) {
        runs[event.class as usize].push((event.start, event.start.saturating_add(event.duration)));
    }
    for runs in &mut runs {
        runs.sort_unstable_by_key(|&(start, end)| (start, std::cmp::Reverse(end)));
        runs.dedup_by(|later, kept| later.0 < kept.1);
    }
    runs
}

/// The instants at which steps begin and the last one ends, and the words for how they were found.
fn infer(timeline: &Timeline) -> Option<(Vec<i64>, String)> {
    let runs = outermost_runs(timeline);
    let repeated = || {
        timeline
            .classes
            .iter()
            .zip(&runs)
            .filter(|(class, runs)| runs.len() > 1 && !class.is_allocation && class.kind != Kind::Frame)
    };
    let is_optimizer = |name: &str| name.starts_with("Optimizer.step");
    if let Some((class, runs)) = repeated()
        .filter(|(class, _)| is_optimizer(&class.name) && class.counts == Counts::Cpu)
        .max_by_key(|(_, runs)| runs[0].1)
    {
        return Some((runs.iter().map(|run| run.1).collect(), format!("each end of {}", class.name)));
    }
    // Most of the time is in ops that run once a step, so their count is the number of steps.
    let mut weights = std::collections::BTreeMap::<usize, i128>::new();
    for (_, runs) in repeated().filter(|(class, _)| class.counts != Counts::Nothing || class.is_call) {
        *weights.entry(runs.len()).or_default() += runs.iter().map(|run| i128::from(run.1 - run.0)).sum::<i128>();
    }
    let count = weights.into_iter().max_by_key(|&(_, weight)| weight)?.0;
    let fitting = repeated().filter(|(class, runs)| {
        (class.is_call && runs.len() <= count + 1) || (class.counts != Counts::Nothing && runs.len() == count)
    });
    let (class, runs) =
        fitting.min_by_key(|(class, runs)| (!class.is_call, runs.len().abs_diff(count) > 1, runs[0].0))?;
    let (first, last) = (runs[0], runs[runs.len() - 1]);
    let end = last.0.saturating_add((last.0 - first.0) / (runs.len() as i64 - 1)).max(last.1);
    Some((runs.iter().map(|run| run.0).chain([end]).collect(), format!("each start of {}", class.name)))
}

fn find(timeline: &mut Timeline, recorder: &mut Recorder) -> Vec<Marker> {
    let mut markers = std::mem::take(&mut timeline.markers);
    if !markers.is_empty() || timeline.events.is_empty() {
        markers.sort_by_key(|marker| (marker.start_ns, marker.number));
        let mut seen = foldhash::HashSet::default();
        markers.retain(|marker| seen.insert(marker.number));
        return markers;
    }
    let fix = "To be sure of them, mark steps with fleetprof.step() or the framework's own markers.";
    let (bounds, caveat) = match infer(timeline) {
        Some((bounds, how)) => (bounds, format!("{NO_MARKERS}, so steps were inferred from {how}. {fix}")),
        None => {
            (vec![0, i64::MAX], format!("{NO_MARKERS} and nothing repeats, so it was inferred to be one step. {fix}"))
        }
    };
    recorder.caveat(caveat);
    bounds
        .windows(2)
        .zip(0..)
        .map(|(bounds, number)| Marker { number, from_job: false, start_ns: bounds[0], end_ns: bounds[1] })
        .collect()
}

/// A step lasts until the next begins, because ops can outlive their marker. Device work belongs to its launch's step.
pub(super) fn assign(timeline: &mut Timeline, most: Option<u64>, recorder: &mut Recorder) -> Vec<Marker> {
    let mut steps = find(timeline, recorder);
    steps.truncate(most.map_or(usize::MAX, |most| most as usize));
    let end = steps.last().map_or(0, |last| last.end_ns);
    let step_at = |start: i64| {
        if start < end { (steps.partition_point(|step| step.start_ns <= start) as u32).wrapping_sub(1) } else { NONE }
    };
    let Timeline { events, classes, .. } = timeline;
    let on_device = |event: &Event| classes[event.class as usize].counts == Counts::Accelerator;
    let mut launched: HashMap<u32, u32> = events
        .iter()
        .filter(|event| event.link != 0 && on_device(event))
        .map(|event| (event.link, step_at(event.start)))
        .collect();
    for event in events.iter_mut().filter(|event| !on_device(event)) {
        event.step = step_at(event.start);
        if let Some(step) = (event.link != 0).then(|| launched.get_mut(&event.link)).flatten() {
            *step = event.step;
        }
    }
    for event in events.iter_mut().filter(|event| on_device(event)) {
        event.step = launched.get(&event.link).copied().unwrap_or_else(|| step_at(event.start));
    }
    steps
}
