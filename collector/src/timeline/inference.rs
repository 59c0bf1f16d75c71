//! Steps for a trace that marks none: from the optimizer's steps, or else from a top-level call or range that repeats.
//! Ops, kernels and runtime calls never divide steps, since layers repeat them too.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{Counts, HostTime, Kind, LaneKind};
use fleetprof_vocabulary::StepSign;

use super::{
    class::{Class, ClassId},
    events::{Event, Timeline},
    launches::Launches,
    marker,
};

/// A range is a layer if work that does not repeat with it takes this share of all work after its last run.
const MOST_NEW_WORK_AFTER: f64 = 0.25;

pub(super) struct Inferred {
    /// The instants at which the steps begin, and the one at which the last ends.
    pub(super) bounds: Vec<HostTime>,
    /// As "each start of train_step".
    pub(super) from: String,
}

#[derive(Debug, Clone, Copy)]
struct Run {
    start: HostTime,
    end: HostTime,
}

/// The runs of each class in time order, without those inside another of the same class.
struct Runs(Vec<Vec<Run>>);

impl Runs {
    fn of<'a>(timeline: &Timeline, events: impl Iterator<Item = &'a Event>) -> Self {
        let mut by_class = vec![Vec::new(); timeline.classes.len()];
        for event in events.filter(|event| event.start.is_known()) {
            by_class[event.class].push(Run { start: event.start, end: event.end() });
        }
        for runs in &mut by_class {
            runs.sort_unstable_by_key(|run| (run.start, Reverse(run.end)));
            runs.dedup_by(|later, kept| later.start < kept.end);
        }
        Self(by_class)
    }

    fn with_classes<'a>(&'a self, timeline: &'a Timeline) -> impl Iterator<Item = (&'a Class, &'a [Run])> {
        timeline.classes.iter().zip(self.0.iter().map(Vec::as_slice)).filter(|(_, runs)| !runs.is_empty())
    }
}

fn total_ns(runs: &[Run]) -> i64 {
    runs.iter().fold(0, |total, run| total.saturating_add(run.end - run.start))
}

/// The events must be sorted. None if the capture is best taken as one step.
pub(super) fn infer(timeline: &Timeline, launches: &Launches) -> Option<Inferred> {
    let has_sign = |event: &&Event, sign| timeline.classes[event.class].step_sign == Some(sign);
    let on_threads = || timeline.events_on(&[LaneKind::Thread]).map(|(_, event)| event);
    let optimizers = Runs::of(timeline, on_threads().filter(|event| has_sign(event, StepSign::Optimizer)));
    // Of several optimizers, the one that comes last in a step ends it.
    let last = optimizers.with_classes(timeline).max_by_key(|(_, runs)| (runs.len() > 1, runs[0].end));
    let Some((class, runs)) = last else { return from_top_level(timeline, launches) };

    let mut backward: Vec<HostTime> =
        on_threads().filter(|event| has_sign(event, StepSign::Backward)).map(|event| event.start).collect();
    backward.sort_unstable();
    let passes_before = |instant: HostTime| backward.partition_point(|&start| start < instant);
    // DeepSpeed calls the optimizer once for each group of parameters.
    let is_same_step = |a: &Run, b: &Run| !backward.is_empty() && passes_before(a.end) == passes_before(b.end);
    let bounds: Vec<HostTime> = runs.chunk_by(is_same_step).map(|runs| runs[runs.len() - 1].end).collect();
    (bounds.len() > 1).then(|| Inferred { bounds, from: format!("each end of {}", class.name) })
}

fn from_top_level(timeline: &Timeline, launches: &Launches) -> Option<Inferred> {
    let top_level = Runs::of(timeline, top_level_events(timeline));
    let mut candidates: Vec<(&Class, &[Run])> =
        top_level.with_classes(timeline).filter(|(_, runs)| runs.len() > 1).collect();
    if candidates.is_empty() {
        return None;
    }
    let usual = usual_count(timeline);
    // What runs more often than the ops do is not once for each step. A capture may cut the last step short.
    candidates.retain(|(_, runs)| usual.is_none_or(|usual| runs.len() <= usual + 1));
    let (class, runs) = candidates.into_iter().min_by_key(|(class, runs)| {
        let is_off = usual.is_some_and(|usual| runs.len().abs_diff(usual) > 1);
        let weight = if is_off { total_ns(runs) } else { 0 };
        (class.step_sign != Some(StepSign::Call), is_off, Reverse(weight), runs[0].start)
    })?;
    if class.step_sign == Some(StepSign::Range) && is_layer(timeline, launches, runs) {
        return None;
    }
    let mut bounds: Vec<HostTime> = runs.iter().map(|run| run.start).collect();
    bounds.push(marker::next_start(&bounds).max(runs[runs.len() - 1].end));
    Some(Inferred { bounds, from: format!("each start of {}", class.name) })
}

/// The calls, waits for a batch and named ranges that lie in no op and in no other of those. Python's frames and the
/// runtime's own ranges are around everything, and do not count.
fn top_level_events(timeline: &Timeline) -> impl Iterator<Item = &Event> {
    let mut covered = None;
    timeline.events_on(&[LaneKind::Thread]).map(|(_, event)| event).filter(move |event| {
        let class = &timeline.classes[event.class];
        if class.step_sign.is_none() && class.counts == Counts::Nothing {
            return false;
        }
        let is_inside = covered.is_some_and(|(lane, end)| lane == event.lane && event.start < end);
        if !is_inside {
            covered = Some((event.lane, event.end()));
        }
        // A job may wrap its whole loop in one range, and what it asks of its loader is still a batch.
        match class.step_sign {
            Some(StepSign::Batch) => true,
            Some(StepSign::Call | StepSign::Range) => !is_inside,
            _ => false,
        }
    })
}

/// The number of runs whose classes take the most time together. A step runs most ops once or more.
fn usual_count(timeline: &Timeline) -> Option<usize> {
    let is_counted = |class: &Class| class.counts != Counts::Nothing || class.step_sign.is_some();
    let runs = Runs::of(timeline, timeline.events.iter().filter(|event| is_counted(&timeline.classes[event.class])));
    let mut weights = BTreeMap::<usize, i128>::new();
    for (_, runs) in runs.with_classes(timeline).filter(|(_, runs)| runs.len() > 1) {
        *weights.entry(runs.len()).or_default() += i128::from(total_ns(runs));
    }
    weights.into_iter().max_by_key(|&(_, weight)| weight).map(|(count, _)| count)
}

/// A loop repeats all of its work. Layers come after work that they do not repeat, such as an embedding, and before
/// more of it, such as a loss or a whole backward pass.
fn is_layer(timeline: &Timeline, launches: &Launches, runs: &[Run]) -> bool {
    let repeats = runs[0].start..runs[runs.len() - 1].start;
    let work = || {
        let is_work = |class: ClassId| matches!(timeline.classes[class].kind, Kind::Op | Kind::Kernel);
        let events = timeline.events.iter().filter(move |event| is_work(event.class));
        events.filter_map(|event| Some((event, launches.instant(event)?)))
    };
    let mut is_repeated = vec![false; timeline.classes.len()];
    for (event, instant) in work() {
        is_repeated[event.class] |= repeats.contains(&instant);
    }
    let mut has_new_work_before = false;
    let mut new_after_ns = 0.0;
    let mut all_ns = 0.0;
    for (event, instant) in work() {
        all_ns += event.self_ns as f64;
        if !is_repeated[event.class] && instant < repeats.start {
            has_new_work_before = true;
        } else if !is_repeated[event.class] {
            new_after_ns += event.self_ns as f64;
        }
    }
    new_after_ns > 0.0 && (has_new_work_before || new_after_ns > MOST_NEW_WORK_AFTER * all_ns)
}
