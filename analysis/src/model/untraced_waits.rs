//! Waits that left no span, such as a barrier outside the traced backend. They show as gaps that begin at different
//! times on several workers and end together, step after step.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{CommonTime, NodeId, TimeRange, TimelineId};

use super::timeline::Timeline;

/// The ends of one wait lie at most this far from each other.
const TOGETHER_NS: i64 = 2_000_000;
/// Its starts lie this many times further apart than its ends, which count as at least the next apart.
const START_SPREAD_FACTOR: i64 = 20;
const LEAST_END_SPREAD_NS: i64 = 200_000;
/// A gap counts as a wait, in all steps, only if it ends with others in this share of them.
const LEAST_SHARE_OF_STEPS: f64 = 0.3;

struct Gap {
    range: TimeRange<CommonTime>,
    timeline: TimelineId,
    next_node: NodeId,
    ops_before: usize,
}

/// `gaps` are in the order of their ends.
fn is_one_wait(gaps: &[Gap], timelines: &[Timeline]) -> bool {
    let starts = || gaps.iter().map(|gap| gap.range.start);
    let start_spread_ns = starts().max().unwrap_or_default() - starts().min().unwrap_or_default();
    let end_spread_ns = gaps[gaps.len() - 1].range.end - gaps[0].range.end;
    // One worker's devices resume together whenever their CPU does.
    let joins_workers = gaps.iter().any(|gap| timelines[gap.timeline].worker != timelines[gaps[0].timeline].worker);
    // A CPU that runs ahead of its device has so many gaps that some end together by chance. Those of one wait also lie
    // at one place in the program.
    let is_by_chance =
        gaps.iter().any(|gap| timelines[gap.timeline].has_cpu_lane() && gap.ops_before != gaps[0].ops_before);
    joins_workers && !is_by_chance && start_spread_ns / START_SPREAD_FACTOR > end_spread_ns.max(LEAST_END_SPREAD_NS)
}

/// Takes such gaps out of the timelines' own work. Returns whether there were any.
pub(super) fn find(timelines: &mut [Timeline]) -> bool {
    let mut by_step = BTreeMap::<i64, Vec<Gap>>::new();
    for (id, timeline) in TimelineId::all(timelines.len()).zip(&*timelines).filter(|(_, it)| it.clock.is_some()) {
        for step in timeline.steps.iter().filter(|step| !step.lacks_device_events) {
            let gaps = step.long_gaps.iter();
            by_step.entry(step.number).or_default().extend(gaps.map(|gap| Gap {
                range: timeline.aligned_range(gap.range),
                timeline: id,
                next_node: gap.next_node,
                ops_before: gap.ops_before,
            }));
        }
    }
    // By timeline, and by the node that follows a gap: the steps in which that gap was a wait.
    let mut waits = vec![BTreeMap::<NodeId, BTreeSet<i64>>::new(); timelines.len()];
    for (number, mut gaps) in by_step {
        gaps.sort_unstable_by_key(|gap| gap.range.end);
        let together = gaps.chunk_by(|a, b| b.range.end - a.range.end <= TOGETHER_NS);
        for gap in together.filter(|gaps| is_one_wait(gaps, timelines)).flatten() {
            waits[gap.timeline].entry(gap.next_node).or_default().insert(number);
        }
    }
    let mut found_any = false;
    for (timeline, mut waits) in timelines.iter_mut().zip(waits) {
        let least_steps = LEAST_SHARE_OF_STEPS * timeline.steps.len() as f64;
        waits.retain(|_, steps| steps.len() > 1 && steps.len() as f64 >= least_steps);
        if !waits.is_empty() {
            timeline.steps.iter_mut().for_each(|step| step.count_as_waits(|node| waits.contains_key(&node)));
            found_any = true;
        }
    }
    found_any
}
