//! One numbering of steps for all workers.
//!
//! A number that the job gave is never changed. A number that a profiler or a hook counted is kept too, unless the
//! evidence shows that the worker began to count at another step than the rest. Its whole count then moves by one
//! offset. Steps are not matched one by one in time, because a pause moves a step far from its partners.

mod by_collectives;
mod by_time;
mod partners;
#[cfg(test)]
mod tests;
mod timeline;

use std::{cmp::Reverse, collections::BTreeMap};

use by_collectives::SharedCollectives;
use by_time::NumberedSteps;
use fleetprof_common::{Step, WorkerId};
pub(super) use timeline::{Timeline, WorkerStep};

/// Sets `number` in every counted step, and returns whether some step now has another number than its worker gave it.
/// `collectives` gives the steps that took part in each collective. It is costly, and called only if there is doubt.
pub(super) fn match_steps(timelines: &mut [Timeline], collectives: impl FnOnce() -> Vec<Vec<WorkerStep>>) -> bool {
    if all_steps(timelines).all(|step| step.from_job) {
        return false;
    }
    timelines.iter_mut().for_each(Timeline::put_count_in_time_order);
    let has_job_numbers = all_steps(timelines).any(|step| step.from_job);
    if has_job_numbers || !by_time::equal_numbers_coincide(timelines) {
        place_workers(timelines, SharedCollectives::new(collectives(), timelines.len()), has_job_numbers);
    }
    if !has_job_numbers {
        keep_the_majoritys_count(timelines);
    }
    all_steps(timelines).any(|step| step.number != step.local_number)
}

fn all_steps<'a>(timelines: &'a [Timeline]) -> impl Iterator<Item = &'a Step> {
    timelines.iter().flat_map(|timeline| timeline.steps.iter())
}

/// Fits each worker's count to the steps that have their numbers already.
fn place_workers(timelines: &mut [Timeline], mut collectives: SharedCollectives, has_job_numbers: bool) {
    let mut numbered = NumberedSteps::new(has_job_numbers);
    for (worker, timeline) in WorkerId::all(timelines.len()).zip(timelines.iter()) {
        numbered.add(timeline, |step| step.from_job);
        collectives.add(worker, timeline, |step| step.from_job);
    }
    // The worker with the most steps has the most in common with the rest, so it goes first.
    let mut by_length: Vec<WorkerId> = WorkerId::all(timelines.len()).collect();
    by_length.sort_by_key(|&worker| Reverse(timelines[worker].steps.len()));
    let mut by_length = by_length.into_iter();
    let mut is_placed = vec![false; timelines.len()];
    while let Some(worker) = collectives.next_reached_worker().or_else(|| by_length.next()) {
        if std::mem::replace(&mut is_placed[worker], true) {
            continue;
        }
        let timeline = &mut timelines[worker];
        let counted = timeline.counted();
        if counted.is_empty() {
            continue;
        }
        let numbers = collectives.numbers_for(worker, timeline).unwrap_or_else(|| numbered.numbers_for(timeline));
        if !timeline.is_within_clock_error(&counted, &numbers) {
            counted.into_iter().zip(numbers).for_each(|(step, number)| timeline.steps[step].number = number);
        }
        if has_job_numbers {
            timeline.move_clashes_past(numbered.highest());
        }
        numbered.add(timeline, |step| !step.from_job);
        collectives.add(worker, timeline, |step| !step.from_job);
    }
}

/// Moves all numbers together, so that as many steps as possible keep their own and none is below 0.
fn keep_the_majoritys_count(timelines: &mut [Timeline]) {
    let mut steps_by_offset = BTreeMap::<i64, usize>::new();
    for step in all_steps(timelines) {
        *steps_by_offset.entry(step.local_number.saturating_sub(step.number)).or_default() += 1;
    }
    let usual = steps_by_offset.into_iter().max_by_key(|&(offset, steps)| (steps, Reverse(offset.unsigned_abs())));
    let lowest = all_steps(timelines).map(|step| step.number).min().unwrap_or(0);
    let offset = usual.map_or(0, |(offset, _)| offset).max(lowest.saturating_neg());
    for step in timelines.iter_mut().flat_map(Timeline::counted_mut) {
        step.number = step.number.saturating_add(offset);
    }
}
