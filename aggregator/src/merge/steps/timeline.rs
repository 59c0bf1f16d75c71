//! One worker's steps, while they get their common numbers.

use std::collections::BTreeSet;

use fleetprof_common::{Step, WorkerId, stats};

/// One worker's steps, and what is known of its clock.
pub(in crate::merge) struct Timeline<'a> {
    pub(in crate::merge) steps: &'a mut [Step],
    /// The worker's clock less the common one, or 0 if that is not known.
    pub(in crate::merge) clock_offset_ns: i64,
    /// How far off that offset may be.
    pub(in crate::merge) clock_error_ns: i64,
    /// Whether pings measured the clock, as they do in a live session.
    pub(in crate::merge) is_pinged: bool,
}

/// One step of one worker, by its place in that worker's steps.
#[derive(Debug, Clone, Copy)]
pub(in crate::merge) struct WorkerStep {
    pub(in crate::merge) worker: WorkerId,
    pub(in crate::merge) step: usize,
}

impl Timeline<'_> {
    /// The indexes of the steps that the job did not number, in the order of their numbers.
    pub(super) fn counted(&self) -> Vec<usize> {
        let mut counted: Vec<usize> = (0..self.steps.len()).filter(|&step| !self.steps[step].from_job).collect();
        counted.sort_by_key(|&step| self.steps[step].number);
        counted
    }

    pub(super) fn counted_mut(&mut self) -> impl Iterator<Item = &mut Step> {
        self.steps.iter_mut().filter(|step| !step.from_job)
    }

    pub(super) fn first_count(&self) -> Option<i64> {
        self.steps.iter().filter(|step| !step.from_job).map(|step| step.local_number).min()
    }

    /// A count that starts with the trace, as for files with no number in their names, says nothing of the job's steps.
    pub(super) fn counts_from_its_trace(&self) -> bool {
        self.first_count() == Some(0)
    }

    /// Files with no number are counted in the order of their names, which need not be the order of their steps.
    pub(super) fn put_count_in_time_order(&mut self) {
        let mut counted = self.counted();
        if self.counts_from_its_trace() && counted.iter().all(|&step| self.steps[step].start.is_known()) {
            let numbers: Vec<i64> = counted.iter().map(|&step| self.steps[step].number).collect();
            counted.sort_by_key(|&step| self.steps[step].start);
            counted.into_iter().zip(numbers).for_each(|(step, number)| self.steps[step].number = number);
        }
    }

    /// Steps repeat, so a clock that was found from collectives can be in doubt by whole steps. Numbers that differ from
    /// the worker's own by no more than that doubt prove nothing.
    pub(super) fn is_within_clock_error(&self, counted: &[usize], numbers: &[i64]) -> bool {
        let usual_step_ns = stats::median(self.steps.iter().map(|step| step.end - step.start)).max(1);
        let steps_in_doubt = (self.clock_error_ns as f64 / usual_step_ns as f64).round() as u64;
        let is_near = |(&step, &number): (&usize, &i64)| self.steps[step].number.abs_diff(number) <= steps_in_doubt;
        !self.is_pinged && counted.iter().zip(numbers).all(is_near)
    }

    /// Beside the job's own numbers, a counted step may land below 0 or on another step of its worker.
    /// It then goes after all other steps.
    pub(super) fn move_clashes_past(&mut self, highest: i64) {
        let taken: BTreeSet<i64> = self.steps.iter().filter(|step| step.from_job).map(|step| step.number).collect();
        let mut last = self.steps.iter().map(|step| step.number).fold(highest.max(-1), i64::max);
        for step in self.counted_mut().filter(|step| step.number < 0 || taken.contains(&step.number)) {
            last = last.saturating_add(1);
            step.number = last;
        }
    }
}
