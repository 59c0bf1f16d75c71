//! The timelines and steps that can be compared.
//!
//! Where a function takes a `step`, that is a place among the cohort's steps.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
};

use fleetprof_common::{StepId, TimelineId, caveat::JobCaveat, stats};
use foldhash::HashMap;
use rayon::prelude::*;

use super::{activity::Activity, job::Job, layout::Layout, parts::Parts, step::TimedStep};

/// It takes this many steps to tell a fault from noise.
pub(crate) const LEAST_STEPS: usize = 3;
/// A timeline is compared if it has half as many whole steps as this quantile of the timelines, or plenty anyway.
const USUAL_QUANTILE: f64 = 0.75;
const PLENTY_OF_STEPS: usize = 2 * LEAST_STEPS + 1;
/// The first step lacks its input if the others spend this share of a step before their first span.
const LEAST_INPUT_SHARE: f64 = 0.02;
/// It is a warm-up if it is this many times as long as usual, and exceeds that by the next times what any other does.
const WARM_UP_FACTOR: f64 = 1.15;
const WARM_UP_EXCESS_FACTOR: f64 = 2.0;
/// It is none if this share of its excess has a cause that the job has at other times too.
const LEAST_EXPLAINED_SHARE: f64 = 0.5;

pub(crate) struct Cohort<'a> {
    pub(crate) job: &'a Job<'a>,
    /// Rising.
    pub(crate) members: Vec<TimelineId>,
    /// By step.
    pub(crate) numbers: Vec<i64>,
    /// By timeline, then by step. Empty for a timeline that is no member.
    steps: Vec<Vec<&'a TimedStep>>,
    pub(crate) layout: Layout,
    /// Members that should take equally long: all of them, or in a pipeline those of each stage in turn.
    pub(crate) roles: Vec<Vec<TimelineId>>,
    /// By timeline: a place in `roles`.
    role_of: Vec<usize>,
    /// Those that lack too many steps.
    pub(crate) left_out: Vec<TimelineId>,
    pub(crate) caveats: Vec<JobCaveat>,
}

impl<'a> Cohort<'a> {
    pub(crate) fn choose(job: &'a Job<'a>) -> Self {
        let whole_steps = |id: TimelineId| job.timelines[id].steps.iter().filter(|step| !step.lacks_device_events);
        let usual = stats::quantile(job.participants().map(|id| whole_steps(id).count() as f64), USUAL_QUANTILE);
        let (members, left_out): (Vec<_>, Vec<_>) = job.participants().partition(|&id| {
            let count = whole_steps(id).count();
            count > 0 && (2.0 * count as f64 >= usual || count >= PLENTY_OF_STEPS)
        });

        // For each number, the step of each member up to the first that has none.
        let mut by_number = BTreeMap::<i64, Vec<&TimedStep>>::new();
        for (place, &member) in members.iter().enumerate() {
            for step in whole_steps(member) {
                let steps = by_number.entry(step.number).or_default();
                if steps.len() == place {
                    steps.push(step);
                }
            }
        }
        by_number.retain(|_, steps| steps.len() == members.len());
        let mut steps = vec![Vec::new(); job.timelines.len()];
        for (place, &member) in members.iter().enumerate() {
            steps[member] = by_number.values().map(|steps| steps[place]).collect();
        }

        let layout = Layout::of(job);
        let roles = layout.roles(&members);
        let mut role_of = vec![0; job.timelines.len()];
        for (role, members) in roles.iter().enumerate() {
            members.iter().for_each(|&member| role_of[member] = role);
        }
        let mut caveats = Vec::new();
        if !left_out.is_empty() {
            caveats.push(JobCaveat::TooFewSteps { who: job.who(&left_out).to_string() });
        }
        let numbers = by_number.into_keys().collect();
        let mut cohort = Self { job, members, numbers, steps, layout, roles, role_of, left_out, caveats };
        cohort.drop_broken_steps();
        cohort.drop_first_step();
        cohort
    }

    pub(crate) fn all_steps(&self) -> Range<usize> {
        0..self.numbers.len()
    }

    pub(crate) fn step(&self, member: TimelineId, step: usize) -> &'a TimedStep {
        self.steps[member][step]
    }

    pub(crate) fn steps_of(&self, member: TimelineId) -> &[&'a TimedStep] {
        &self.steps[member]
    }

    pub(crate) fn role_of(&self, member: TimelineId) -> usize {
        self.role_of[member]
    }

    pub(crate) fn mean_parts(&self, member: TimelineId) -> Parts<f64> {
        Parts::mean(self.steps[member].iter().map(|step| step.parts))
    }

    /// A value for each timeline and each of its steps, worked out in parallel. `of` also gets the step's place.
    pub(crate) fn by_step<T: Send>(&self, of: impl Fn(TimelineId, usize, &TimedStep) -> T + Sync) -> Vec<Vec<T>> {
        let of_timeline = |(timeline, steps): (usize, &Vec<&TimedStep>)| {
            steps.iter().enumerate().map(|(place, step)| of(TimelineId::at(timeline), place, step)).collect()
        };
        self.steps.par_iter().enumerate().map(of_timeline).collect()
    }

    pub(crate) fn is_lossy(&self, member: TimelineId) -> bool {
        self.job.info(member).is_lossy()
    }

    /// Each step's duration, as a mean over the members.
    pub(crate) fn durations_ns(&self) -> Vec<f64> {
        let of = |step| stats::mean(self.members.iter().map(|&member| self.step(member, step).duration_ns as f64));
        self.all_steps().map(of).collect()
    }

    /// Returns its number.
    fn remove(&mut self, step: usize) -> i64 {
        for &member in &self.members {
            self.steps[member].remove(step);
        }
        self.numbers.remove(step)
    }

    /// Where the capture's edge or a loss took a collective, a member's wait would look like its own work.
    fn drop_broken_steps(&mut self) {
        let mut broken = BTreeSet::new();
        for &member in &self.members {
            // Calls count for the step that launched them. A receive may start while the step before still runs.
            let timeline = &self.job.timelines[member];
            let mut matched = HashMap::<StepId, i64>::default();
            for (call, timing) in timeline.caller.calls.iter().zip(&timeline.timings) {
                *matched.entry(call.step).or_default() += i64::from(timing.collective.is_some());
            }
            let counts: Vec<i64> =
                self.steps[member].iter().map(|step| matched.get(&step.id).copied().unwrap_or(0)).collect();
            let usual = stats::median(counts.iter().copied());
            let is_doubtful = |step: usize| step == 0 || step + 1 == counts.len() || self.is_lossy(member);
            broken.extend(self.all_steps().filter(|&step| is_doubtful(step) && counts[step] < usual));
        }
        let mut steps: Vec<i64> = broken.into_iter().rev().map(|step| self.remove(step)).collect();
        steps.reverse();
        if !steps.is_empty() {
            self.caveats.push(JobCaveat::StepsLackCollectives { steps });
        }
    }

    /// How much longer than usual the first step stands still for causes that are no start-up: a checkpoint, and input
    /// or compiling that a later step has about as much of. Later steps may hide their input behind the device's work.
    fn recurring_excess_ns(&self) -> f64 {
        let of_member = |member: TimelineId, activity: Activity| {
            let Some((first, rest)) = self.steps[member].split_first() else { return 0.0 };
            let spent_ns = |step: &TimedStep| step.work.totals_ns()[activity];
            let most_later_ns = stats::most(rest.iter().map(|step| spent_ns(step)));
            let recurs = activity == Activity::Checkpoint || spent_ns(first) <= WARM_UP_EXCESS_FACTOR * most_later_ns;
            let usual_ns = stats::median(rest.iter().map(|step| step.totals_ns[activity]));
            if recurs { (first.totals_ns[activity] - usual_ns).max(0) as f64 } else { 0.0 }
        };
        let causes = [Activity::Input, Activity::Compile, Activity::Checkpoint];
        stats::most(self.members.iter().map(|&member| causes.map(|cause| of_member(member, cause)).iter().sum()))
    }

    /// The first step may lack the input that came before it, or hold a warm-up or a late start.
    fn drop_first_step(&mut self) {
        let durations = self.durations_ns();
        let Some((&first_ns, rest)) = durations.split_first().filter(|(_, rest)| rest.len() >= LEAST_STEPS) else {
            return;
        };
        let usual_ns = stats::median(rest.iter().copied());
        let longest_ns = stats::most(rest.iter().copied());
        let lacks_input = self.members.iter().any(|&member| {
            let steps = &self.steps[member];
            let input_ns = stats::median(steps.iter().filter_map(|step| step.before_first_span_ns));
            steps[0].before_first_span_ns.is_none() && input_ns as f64 > LEAST_INPUT_SHARE * usual_ns
        });
        let is_warm_up = first_ns > WARM_UP_FACTOR * usual_ns
            && first_ns - usual_ns > WARM_UP_EXCESS_FACTOR * (longest_ns - usual_ns)
            && self.recurring_excess_ns() < LEAST_EXPLAINED_SHARE * (first_ns - usual_ns);
        if is_warm_up {
            let step = self.remove(0);
            self.caveats.push(JobCaveat::LongFirstStep {
                step,
                duration_ns: first_ns as i64,
                usual_ns: usual_ns as i64,
            });
        } else if lacks_input {
            self.remove(0);
        }
    }
}
