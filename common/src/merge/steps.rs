//! One numbering of steps for all workers.

use std::collections::{BTreeMap, BTreeSet};

use crate::Step;

/// One worker's steps, and its host's clock offset.
pub(super) struct Timeline<'a> {
    pub(super) steps: &'a mut [Step],
    /// None where it was not measured.
    pub(super) clock_offset_ns: Option<i64>,
    /// By step: when its last collective ended, by its own clock. Empty unless every worker has some.
    pub(super) meetings: Vec<Option<i64>>,
}

/// One step of the whole job.
struct Slot {
    start: i64,
    end: i64,
    fixed: Option<i64>,
    /// (timeline, step) pairs. The first is the one that made the slot.
    members: Vec<(usize, usize)>,
}

/// Sets `number` in every step that a profiler counted; the job's own numbers stay.
/// Returns whether some step now has another number than its worker gave it.
///
/// Steps of different workers are the same step when they overlap most in time. Where the clocks put two workers'
/// whole captures apart, time says nothing, and their steps pair up in order.
pub(super) fn match_steps(timelines: &mut [Timeline]) -> bool {
    if timelines.iter().all(|timeline| timeline.steps.iter().all(|step| step.from_job)) {
        return false;
    }
    // Profilers that all counted up to the same steps agree, and that is better evidence than unmeasured clocks.
    let numbers = |timeline: &Timeline| timeline.steps.iter().map(|step| step.local_number).collect::<BTreeSet<_>>();
    let first = numbers(&timelines[0]);
    if first.first() > Some(&0)
        && timelines.iter().any(|timeline| timeline.clock_offset_ns.is_none())
        && timelines.iter().all(|timeline| numbers(timeline) == first)
    {
        return false;
    }
    let mut slots: Vec<Slot> = Vec::new();
    let mut slot_of_number = BTreeMap::new();
    let reaches: Vec<_> = timelines.iter().map(reaches).collect();
    for (t, timeline) in timelines.iter().enumerate() {
        for (s, step) in timeline.steps.iter().enumerate().filter(|(_, step)| step.from_job) {
            let slot = *slot_of_number.entry(step.number).or_insert_with(|| {
                slots.push(Slot {
                    start: reaches[t][s].0,
                    end: reaches[t][s].1,
                    fixed: Some(step.number),
                    members: Vec::new(),
                });
                slots.len() - 1
            });
            slots[slot].members.push((t, s));
        }
    }
    // The worker with the most steps goes first, so that its numbers are the ones kept.
    let mut order: Vec<usize> = (0..timelines.len()).collect();
    order.sort_by_key(|&t| std::cmp::Reverse(timelines[t].steps.len()));
    for t in order {
        slots.sort_by_key(|slot| slot.start);
        place(&mut slots, t, timelines[t].steps, &reaches[t]);
    }
    slots.sort_by_key(|slot| slot.start);
    let numbers = number(&slots, timelines);
    for (slot, number) in slots.iter().zip(numbers) {
        slot.members.iter().for_each(|&(t, s)| timelines[t].steps[s].number = number);
    }
    timelines.iter().flat_map(|timeline| timeline.steps.iter()).any(|step| step.number != step.local_number)
}

/// Each step's time on the common clock, stretched to the next step's start. Asynchronous workers may never run at
/// the same instant, and would otherwise never match.
fn reaches(timeline: &Timeline) -> Vec<(i64, i64)> {
    let mut starts: Vec<i64> = timeline.steps.iter().map(|step| step.start_ns).collect();
    starts.sort_unstable();
    let mut periods: Vec<i64> = starts.windows(2).map(|pair| pair[1] - pair[0]).collect();
    periods.sort_unstable();
    let period = periods.get(periods.len().saturating_sub(1) / 2).copied().unwrap_or(0);
    let reach = |step: &Step| {
        let next = starts.get(starts.partition_point(|&start| start <= step.start_ns)).copied();
        let end = step.start_ns.saturating_add(period).min(next.unwrap_or(i64::MAX)).max(step.end_ns);
        let start = step.start_ns.saturating_sub(timeline.clock_offset_ns.unwrap_or(0));
        (start, end.saturating_sub(timeline.clock_offset_ns.unwrap_or(0)).max(start.saturating_add(1)))
    };
    let mut reaches: Vec<(i64, i64)> = timeline.steps.iter().map(reach).collect();
    // A slow worker may begin each step most of a step after the rest, but its collectives end with theirs.
    let shifts = reaches.iter().zip(&timeline.meetings).map(|(&(start, end), meeting)| {
        Some(
            meeting.as_ref()?.saturating_sub(timeline.clock_offset_ns.unwrap_or(0)).saturating_sub(start.midpoint(end)),
        )
    });
    let shifts: Vec<Option<i64>> = shifts.collect();
    let mut shift = shifts.iter().flatten().next().copied().unwrap_or(0);
    for ((start, end), own) in reaches.iter_mut().zip(shifts) {
        shift = own.unwrap_or(shift);
        (*start, *end) = (start.saturating_add(shift), end.saturating_add(shift));
    }
    reaches
}

/// Gives each counted step of timeline `t` a slot. `slots` is in time order.
fn place(slots: &mut Vec<Slot>, t: usize, steps: &[Step], reaches: &[(i64, i64)]) {
    let mut counted: Vec<usize> = (0..steps.len()).filter(|&s| !steps[s].from_job).collect();
    counted.sort_by_key(|&s| (reaches[s].0, steps[s].local_number));
    let mut taken: Vec<bool> = slots.iter().map(|slot| slot.members.iter().any(|member| member.0 == t)).collect();
    let longest = slots.iter().map(|slot| slot.end.saturating_sub(slot.start)).max().unwrap_or(0);
    let mut pairs = Vec::new();
    for &s in &counted {
        let (start, end) = reaches[s];
        let first = slots.partition_point(|slot| slot.start <= start.saturating_sub(longest));
        for (index, slot) in slots.iter().enumerate().skip(first).take_while(|(_, slot)| slot.start < end) {
            let overlap = end.min(slot.end).saturating_sub(start.max(slot.start));
            if overlap > 0 {
                pairs.push((-overlap, s, index));
            }
        }
    }
    pairs.sort_unstable();
    if pairs.is_empty() {
        pairs.extend(counted.iter().zip(0..slots.len()).map(|(&s, index)| (0, s, index)));
    }
    let mut placed = vec![false; steps.len()];
    for (_, s, index) in pairs {
        if !placed[s] && !taken[index] {
            (placed[s], taken[index]) = (true, true);
            slots[index].members.push((t, s));
        }
    }
    let alone = counted.into_iter().filter(|&s| !placed[s]);
    slots.extend(alone.map(|s| Slot { start: reaches[s].0, end: reaches[s].1, fixed: None, members: vec![(t, s)] }));
}

/// Distinct numbers that rise with time, and keep to the leading worker's count where they can.
fn number(slots: &[Slot], timelines: &[Timeline]) -> Vec<i64> {
    let mut used: BTreeSet<i64> = slots.iter().filter_map(|slot| slot.fixed).collect();
    let leader =
        slots.iter().map(|slot| slot.members[0].0).max_by_key(|&t| (timelines[t].steps.len(), std::cmp::Reverse(t)));
    let all_counted = used.is_empty();
    let wish = |slot: &Slot| {
        let (t, s) = slot.members[0];
        slot.fixed.or((all_counted && Some(t) == leader).then(|| timelines[t].steps[s].local_number))
    };
    let wishes: Vec<Option<i64>> = slots.iter().map(wish).collect();
    let first =
        wishes.iter().enumerate().find_map(|(before, wish)| wish.map(|wish| wish.saturating_sub(before as i64)));
    let mut next = first.unwrap_or(0).max(0);
    let assign = |(slot, wish): (&Slot, Option<i64>)| {
        let number = slot.fixed.unwrap_or_else(|| {
            let number = wish.unwrap_or(next).max(next);
            (number..i64::MAX).find(|&number| used.insert(number)).unwrap_or(i64::MAX)
        });
        next = number.saturating_add(1);
        number
    };
    slots.iter().zip(wishes).map(assign).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PERIOD: i64 = 1_000_000;

    fn step(local_number: i64, from_job: bool, start_ns: i64, length: i64) -> Step {
        Step { number: local_number, local_number, from_job, start_ns, end_ns: start_ns + length, events: 1 }
    }

    fn matched(workers: &mut [(Vec<Step>, i64)]) -> Vec<Vec<i64>> {
        match_steps(
            &mut workers
                .iter_mut()
                .map(|(steps, offset)| Timeline { steps, clock_offset_ns: Some(*offset), meetings: Vec::new() })
                .collect::<Vec<_>>(),
        );
        workers.iter().map(|(steps, _)| steps.iter().map(|step| step.number).collect()).collect()
    }

    proptest! {
        /// Each worker saw its own stretch of one synchronous job, counted from its own number, by its own clock.
        #[test]
        fn true_steps_get_equal_numbers(shapes in prop::collection::vec((0..4i64, 5..12i64, 0..500i64, -3_000i64..3_000, 0..PERIOD / 5), 1..6)) {
            let truth = |(first, end, ..): &(i64, i64, i64, i64, i64)| *first..*end;
            let mut workers: Vec<_> = shapes.iter().map(|shape| {
                let (first, _, base, skew, lag) = *shape;
                let start = |true_step| 10_000 * PERIOD + (true_step + skew) * PERIOD + lag;
                (truth(shape).map(|s| step(base + s - first, false, start(s), PERIOD / 2)).collect(), skew * PERIOD)
            }).collect();
            let numbers = matched(&mut workers);
            let shift = numbers[0][0] - shapes[0].0;
            for (shape, numbers) in shapes.iter().zip(&numbers) {
                prop_assert_eq!(numbers, &truth(shape).map(|s| s + shift).collect::<Vec<_>>());
                prop_assert!(numbers[0] >= 0);
            }
        }
    }

    #[test]
    fn the_jobs_numbers_stay_and_counted_steps_join_them() {
        let job = (0..3).map(|s| step(100 + 10 * s, true, PERIOD * (s + 1), 900)).collect();
        let counted = (1..4).map(|s| step(s, false, PERIOD * (s + 1) + 50, 900)).collect();
        assert_eq!(matched(&mut [(job, 0), (counted, 0)]), [[100, 110, 120], [110, 120, 121]]);
    }

    #[test]
    fn captures_that_never_overlap_pair_up_in_order() {
        let at = |origin: i64| (0..3).map(|s| step(s, false, origin + s * PERIOD, 900)).collect();
        assert_eq!(matched(&mut [(at(PERIOD), 0), (at(900 * PERIOD), 0)]), [[0, 1, 2], [0, 1, 2]]);
    }
}
