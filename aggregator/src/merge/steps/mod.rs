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

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use by_collectives::SharedCollectives;
use by_time::NumberedSteps;

use crate::Step;

/// One worker's steps, and what is known of its clock.
pub(super) struct Timeline<'a> {
    pub(super) steps: &'a mut [Step],
    /// The worker's clock less the common one, or 0 if that is not known.
    pub(super) clock_offset_ns: i64,
    /// How far off that offset may be.
    pub(super) clock_error_ns: i64,
    /// Whether pings measured the clock, as they do in a live session.
    pub(super) is_pinged: bool,
}

/// One step of one worker, by their indexes.
#[derive(Debug, Clone, Copy)]
pub(super) struct WorkerStep {
    pub(super) worker: usize,
    pub(super) step: usize,
}

impl Timeline<'_> {
    /// The indexes of the steps that the job did not number, in the order of their numbers.
    fn counted(&self) -> Vec<usize> {
        let mut counted: Vec<usize> = (0..self.steps.len()).filter(|&step| !self.steps[step].from_job).collect();
        counted.sort_by_key(|&step| self.steps[step].number);
        counted
    }

    fn counted_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.steps.iter_mut().filter(|step| !step.from_job)
    }

    fn first_count(&self) -> Option<i64> {
        self.steps.iter().filter(|step| !step.from_job).map(|step| step.local_number).min()
    }

    /// A count that starts with the trace, as for files with no number in their names, says nothing of the job's steps.
    fn counts_from_its_trace(&self) -> bool {
        self.first_count() == Some(0)
    }

    /// Files with no number are counted in the order of their names, which need not be the order of their steps.
    fn put_count_in_time_order(&mut self) {
        let mut counted = self.counted();
        if self.counts_from_its_trace() && counted.iter().all(|&step| self.steps[step].start_ns > 0) {
            let numbers: Vec<i64> = counted.iter().map(|&step| self.steps[step].number).collect();
            counted.sort_by_key(|&step| self.steps[step].start_ns);
            counted.into_iter().zip(numbers).for_each(|(step, number)| self.steps[step].number = number);
        }
    }

    /// Steps repeat, so a clock that was found from collectives can be in doubt by whole steps. Numbers that differ from
    /// the worker's own by no more than that doubt prove nothing.
    fn is_within_clock_error(&self, counted: &[usize], numbers: &[i64]) -> bool {
        let mut durations: Vec<i64> = self.steps.iter().map(|step| step.end_ns.saturating_sub(step.start_ns)).collect();
        durations.sort_unstable();
        let usual_step_ns = durations[durations.len() / 2].max(1);
        let steps_in_doubt = (self.clock_error_ns as f64 / usual_step_ns as f64).round() as u64;
        let is_near = |(&step, &number): (&usize, &i64)| self.steps[step].number.abs_diff(number) <= steps_in_doubt;
        !self.is_pinged && counted.iter().zip(numbers).all(is_near)
    }

    /// Beside the job's own numbers, a counted step may land below 0 or on another step of its worker.
    /// It then goes after all other steps.
    fn move_clashes_past(&mut self, highest: i64) {
        let taken: BTreeSet<i64> = self.steps.iter().filter(|step| step.from_job).map(|step| step.number).collect();
        let mut last = self.steps.iter().map(|step| step.number).fold(highest.max(-1), i64::max);
        for step in self.counted_mut().filter(|step| step.number < 0 || taken.contains(&step.number)) {
            last = last.saturating_add(1);
            step.number = last;
        }
    }
}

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
    for (worker, timeline) in timelines.iter().enumerate() {
        numbered.add(timeline, |step| step.from_job);
        collectives.add(worker, timeline, |step| step.from_job);
    }
    // The worker with the most steps has the most in common with the rest, so it goes first.
    let mut by_length: Vec<usize> = (0..timelines.len()).collect();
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
