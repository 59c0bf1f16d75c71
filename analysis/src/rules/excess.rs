//! The time of some suspects beside their peers', in the steps in which they are slow.

use std::collections::BTreeSet;

use fleetprof_common::{TimeRange, TimelineId, WorkerId, phrase, stats};
use foldhash::HashMap;

use super::{
    baseline::Baseline,
    finding::{Cause, Finding, Verdict},
    suspects::{SlowSteps, Suspect},
};
use crate::model::{Activity, Cohort, Job, WorkKey};

/// An excess of untraced time is one gap if the longest gap of a step makes up this share of it.
const ONE_GAP_SHARE: f64 = 0.5;

/// Means for one step.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Times {
    pub(super) own_ns: f64,
    pub(super) peers_ns: f64,
}

impl Times {
    pub(super) fn excess_ns(self) -> f64 {
        self.own_ns - self.peers_ns
    }
}

pub(super) struct Excess<'a> {
    cohort: &'a Cohort<'a>,
    /// There is at least one. Either all are slow in every step, or none is.
    suspects: Vec<&'a Suspect>,
    pub(super) by_key: HashMap<WorkKey, Times>,
}

fn slow_steps(cohort: &Cohort, suspect: &Suspect) -> Vec<usize> {
    match &suspect.steps {
        SlowSteps::All => cohort.all_steps().collect(),
        SlowSteps::Only(steps) => steps.clone(),
    }
}

impl<'a> Excess<'a> {
    pub(super) fn of(baseline: &Baseline<'a>, suspects: Vec<&'a Suspect>) -> Self {
        let cohort = baseline.cohort;
        let mut by_key = HashMap::<WorkKey, Times>::default();
        for suspect in &suspects {
            let steps = slow_steps(cohort, suspect);
            let count = (suspects.len() * steps.len()) as f64;
            for step in steps {
                for work in &cohort.step(suspect.member, step).work {
                    by_key.entry(work.key).or_default().own_ns += work.ns / count;
                }
                for (key, ns) in baseline.peers_work(suspect.member, step).iter() {
                    by_key.entry(key).or_default().peers_ns += ns / count;
                }
            }
        }
        Self { cohort, suspects, by_key }
    }

    pub(super) fn job(&self) -> &'a Job<'a> {
        self.cohort.job
    }

    pub(super) fn members(&self) -> Vec<TimelineId> {
        self.suspects.iter().map(|suspect| suspect.member).collect()
    }

    /// The worker whose trace shows the code.
    pub(super) fn first_worker(&self) -> WorkerId {
        self.job().timelines[self.suspects[0].member].worker
    }

    pub(super) fn is_in_every_step(&self) -> bool {
        self.suspects[0].steps == SlowSteps::All
    }

    pub(super) fn times(&self, includes: impl Fn(WorkKey) -> bool) -> Times {
        let mut sum = Times::default();
        for (_, times) in self.by_key.iter().filter(|(key, _)| includes(**key)) {
            sum.own_ns += times.own_ns;
            sum.peers_ns += times.peers_ns;
        }
        sum
    }

    /// `Compute` stands for all ops.
    pub(super) fn times_of(&self, activity: Activity) -> Times {
        self.times(|key| key.activity == activity || (key.activity.is_op() && activity.is_op()))
    }

    /// The activity that adds most. `Compute` stands for all ops.
    pub(super) fn worst_activity(&self) -> Activity {
        let activities = [Activity::BetweenOps, Activity::BeforeFirstOp, Activity::Input, Activity::Compute];
        let excess_ns = |activity: &Activity| self.times_of(*activity).excess_ns();
        activities.into_iter().max_by(|a, b| excess_ns(a).total_cmp(&excess_ns(b))).unwrap_or(Activity::Compute)
    }

    /// The first suspect's longest gap in each of its slow steps.
    pub(super) fn longest_gaps(&self) -> impl Iterator<Item = TimeRange> {
        let first = self.suspects[0];
        slow_steps(self.cohort, first).into_iter().map(move |step| self.cohort.step(first.member, step).longest_gap)
    }

    pub(super) fn is_one_gap(&self, activity: Activity) -> bool {
        stats::median(self.longest_gaps().map(TimeRange::duration_ns)) as f64
            > ONE_GAP_SHARE * self.times_of(activity).excess_ns()
    }

    fn step_numbers(&self) -> Vec<i64> {
        let steps = self.suspects.iter().flat_map(|suspect| slow_steps(self.cohort, suspect));
        steps.map(|step| self.cohort.numbers[step]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// As `in every step` or `in steps 4, 8`.
    pub(super) fn when(&self) -> String {
        match &self.step_numbers()[..] {
            _ if self.is_in_every_step() => "in every step".into(),
            [only] => format!("in step {only}"),
            numbers => format!("in steps {}", phrase::ranges(numbers)),
        }
    }

    /// As `100 ms in every step, against 20.4 ms on the others`.
    pub(super) fn against_peers(&self, times: Times) -> String {
        format!(
            "{} {}, against {} on the others",
            phrase::time(times.own_ns),
            self.when(),
            phrase::time(times.peers_ns)
        )
    }

    /// Blames the suspects. `predicate` is the rest of a sentence on one of them.
    pub(super) fn finding(&self, cause: Cause, predicate: &str, advice: &'static str) -> Finding {
        let members = self.members();
        let each = if self.job().workers_of(members.iter().copied()).len() > 1 { ": each" } else { "" };
        let summary = format!("{}{each} {predicate}.", self.job().who(&members).capitalized());
        let finding = Finding::new(Verdict::Straggler, cause, summary, advice).blaming(self.job(), &members);
        Finding { steps: self.step_numbers(), ..finding }
    }
}
