//! Waits that left no span, such as a barrier outside the traced backend. They show as gaps that begin at different
//! times on several workers and end together, step after step. The last to come has no gap, so where only one waits,
//! its gap ends just as a busy partner reaches their next collective.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{
    CommonTime, NodeId, TimeRange, TimelineId,
    collectives::{CallRef, Collective},
};
use fleetprof_store::Profile;

use super::timeline::Timeline;

/// The ends of one wait lie at most this far from each other.
const TOGETHER_NS: i64 = 2_000_000;
/// Its starts lie this many times further apart than its ends, which count as at least the next apart.
const START_SPREAD_FACTOR: i64 = 20;
const LEAST_END_SPREAD_NS: i64 = 200_000;
/// A gap counts as a wait, in all steps, only if it ends with others in this share of them.
const LEAST_SHARE_OF_STEPS: f64 = 0.3;
/// A gap ends with a partner's arrival if the two lie within one in this many of its nanoseconds.
const ARRIVAL_DIVISOR: i64 = 20;
/// A call that held the partner up is among this many that it started last.
const RECENT_CALLS: usize = 8;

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

fn is_near_its_end(gap: TimeRange<CommonTime>, instant: CommonTime) -> bool {
    (instant - gap.end).saturating_abs() <= gap.duration_ns() / ARRIVAL_DIVISOR
}

/// The two members that began last, the later first.
fn last_two(collective: &Collective, timelines: &[Timeline]) -> Vec<CallRef> {
    let mut members = collective.members.clone();
    members.sort_by_key(|it| std::cmp::Reverse(timelines[it.timeline].call_range(it.call).start));
    members.into_iter().take(2).collect()
}

/// The partner that reaches the collective after a gap just as the gap ends, and comes from no other collective.
/// `last_members` is by collective.
fn arriving_partner(gap: &Gap, timelines: &[Timeline], last_members: &[Vec<CallRef>]) -> Option<TimelineId> {
    let own = &timelines[gap.timeline];
    let next = own.caller.calls.partition_point(|call| own.aligned(call.start) < gap.range.end);
    let own_start = own.aligned(own.caller.calls.get(next)?.start);
    let last = last_members[own.timings[next].collective?].iter().find(|it| it.timeline != gap.timeline)?;
    let partner = &timelines[last.timeline];
    let mut before = partner.caller.calls[..last.call.index()].iter().rev().take(RECENT_CALLS);
    // One that has just left a collective may have been waiting there for this very gap.
    let was_held =
        before.any(|call| partner.aligned(call.end) >= gap.range.end - gap.range.duration_ns() / ARRIVAL_DIVISOR);
    let arrive_together = [own_start, partner.call_range(last.call).start].map(|it| is_near_its_end(gap.range, it));
    (arrive_together == [true; 2] && !was_held).then_some(last.timeline)
}

/// Those of a step's gaps that end with the arrival of a partner that had no gap of its own meanwhile.
fn ended_by_partners<'a>(gaps: &'a [Gap], timelines: &[Timeline], last_members: &[Vec<CallRef>]) -> Vec<&'a Gap> {
    let mut by_timeline = BTreeMap::<TimelineId, Vec<TimeRange<CommonTime>>>::new();
    gaps.iter().for_each(|gap| by_timeline.entry(gap.timeline).or_default().push(gap.range));
    let was_busy = |partner: TimelineId, during: TimeRange<CommonTime>| {
        let ranges = by_timeline.get(&partner).map_or(&[][..], Vec::as_slice);
        let meanwhile = ranges.iter().map(|it| (it.end.min(during.end) - it.start.max(during.start)).max(0));
        meanwhile.sum::<i64>() <= during.duration_ns() / ARRIVAL_DIVISOR
    };
    let is_a_wait = |gap: &&Gap| {
        arriving_partner(gap, timelines, last_members).is_some_and(|partner| {
            timelines[partner].worker != timelines[gap.timeline].worker && was_busy(partner, gap.range)
        })
    };
    gaps.iter().filter(is_a_wait).collect()
}

/// Takes such gaps out of the timelines' own work. Returns whether there were any. The calls must have their timings.
pub(super) fn find(timelines: &mut [Timeline], collectives: &[Collective], profile: &Profile) -> bool {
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
    let name_after =
        |gap: &Gap| profile.workers[timelines[gap.timeline].worker].nodes[gap.next_node].definition.name.as_str();
    let last_members: Vec<Vec<CallRef>> = collectives.iter().map(|it| last_two(it, timelines)).collect();
    for (number, mut gaps) in by_step {
        gaps.sort_unstable_by_key(|gap| gap.range.end);
        let together = gaps.chunk_by(|a, b| b.range.end - a.range.end <= TOGETHER_NS);
        let shared: Vec<&Gap> = together.filter(|gaps| is_one_wait(gaps, timelines)).flatten().collect();
        // One gap alone is weak evidence, so it counts only before a span at which others are seen to wait too.
        let waited_at: BTreeSet<&str> = shared.iter().map(|gap| name_after(gap)).collect();
        let lone = ended_by_partners(&gaps, timelines, &last_members);
        for gap in shared.into_iter().chain(lone.into_iter().filter(|gap| waited_at.contains(name_after(gap)))) {
            waits[gap.timeline].entry(gap.next_node).or_default().insert(number);
        }
    }
    let mut found_any = false;
    for (timeline, mut waits) in timelines.iter_mut().zip(waits) {
        let least_steps = LEAST_SHARE_OF_STEPS * timeline.steps.len() as f64;
        // One step cannot repeat a wait. It is taken on trust, except on a CPU lane with its many gaps.
        let once_will_do = timeline.steps.len() == 1 && !timeline.has_cpu_lane();
        waits.retain(|_, steps| (steps.len() > 1 || once_will_do) && steps.len() as f64 >= least_steps);
        if !waits.is_empty() {
            timeline.steps.iter_mut().for_each(|step| step.count_as_waits(|node| waits.contains_key(&node)));
            found_any = true;
        }
    }
    found_any
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_arrival_must_lie_within_a_twentieth_of_the_gap_from_its_end() {
        let at = CommonTime::from_unix_ns;
        let gap = TimeRange { start: at(1000), end: at(3000) };
        assert_eq!([2899, 2900, 3100, 3101].map(|ns| is_near_its_end(gap, at(ns))), [false, true, true, false]);
    }
}
