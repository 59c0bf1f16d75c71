//! The time of some suspects beside their peers', in the steps in which they are slow.

use std::collections::BTreeSet;

use fleetprof_common::{TimeRange, TimelineId, WorkerId, phrase};
use fleetprof_files::Result;
use foldhash::HashMap;

use super::{
    context::Context,
    detector::SlowSteps,
    finding::{Cause, Finding, Verdict},
    suspects::Suspect,
};
use crate::{
    model::{Activity, Cohort, Job, WorkKey},
    short_names,
};

/// One op is named if all others together add less than this share of what it does.
const NEGLIGIBLE_REST: f64 = 0.25;
/// It is also named if they add less than this many times as much, and slow down by less than the next share of its rate.
const MOST_REST: f64 = 3.0;
const SIMILAR_SLOWDOWN: f64 = 0.5;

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

    fn stands_out_from(self, rest: Self) -> bool {
        let rest_is_as_slow = rest.excess_ns() * self.peers_ns > SIMILAR_SLOWDOWN * self.excess_ns() * rest.peers_ns;
        rest.excess_ns() < NEGLIGIBLE_REST * self.excess_ns()
            || (!rest_is_as_slow && rest.excess_ns() < MOST_REST * self.excess_ns())
    }
}

pub(super) struct Excess<'a> {
    pub(super) cohort: &'a Cohort<'a>,
    /// There is at least one, and the slowest is first. Either all are slow in every step, or none is.
    pub(super) suspects: Vec<&'a Suspect>,
    by_key: HashMap<WorkKey, Times>,
}

impl<'a> Excess<'a> {
    pub(super) fn of(cohort: &'a Cohort<'a>, suspects: Vec<&'a Suspect>) -> Self {
        let mut by_key = HashMap::<WorkKey, Times>::default();
        for suspect in &suspects {
            let steps = suspect.slow_steps(cohort);
            let count = (suspects.len() * steps.len()) as f64;
            for step in steps {
                for work in cohort.step(suspect.member, step).work.iter() {
                    by_key.entry(work.key).or_default().own_ns += work.ns / count;
                }
                for (key, ns) in suspect.peers.work[step].iter() {
                    by_key.entry(key).or_default().peers_ns += ns / count;
                }
            }
        }
        Self { cohort, suspects, by_key }
    }

    pub(super) fn job(&self) -> &'a Job<'a> {
        self.cohort.job
    }

    /// Rising.
    pub(super) fn members(&self) -> Vec<TimelineId> {
        self.suspects.iter().map(|suspect| suspect.member).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// The worker whose trace shows the code.
    pub(super) fn first_worker(&self) -> WorkerId {
        self.job().timelines[self.suspects[0].member].worker
    }

    pub(super) fn has_device(&self) -> bool {
        self.job().timelines[self.suspects[0].member].device.is_some()
    }

    pub(super) fn is_in_every_step(&self) -> bool {
        self.suspects[0].steps == SlowSteps::All
    }

    fn times(&self, includes: impl Fn(WorkKey) -> bool) -> Times {
        let mut sum = Times::default();
        for (_, times) in self.by_key.iter().filter(|(key, _)| includes(**key)) {
            sum.own_ns += times.own_ns;
            sum.peers_ns += times.peers_ns;
        }
        sum
    }

    pub(super) fn times_of(&self, activities: &[Activity]) -> Times {
        self.times(|key| activities.contains(&key.activity))
    }

    /// The kernels, or the ops if there is no device.
    pub(super) fn computing(&self) -> &'static [Activity] {
        use Activity::*;
        if self.has_device() { &[Compute, Copy] } else { &[Compute, Copy, Host] }
    }

    /// The op among these activities that adds most, unless the rest of them have slowed down about as much.
    pub(super) fn worst_op(&self, activities: &[Activity]) -> Option<(&'a str, Times)> {
        let is_named = |key: &WorkKey| key.activity.is_op() || key.activity == Activity::Sync;
        let ops = self.by_key.iter().filter(|(key, _)| is_named(key) && activities.contains(&key.activity));
        let (&key, &worst) =
            ops.max_by(|(a_key, a), (b_key, b)| a.excess_ns().total_cmp(&b.excess_ns()).then(b_key.op.cmp(&a_key.op)))?;
        let rest = self.times(|other| activities.contains(&other.activity) && other != key);
        (worst.excess_ns() > 0.0 && worst.stands_out_from(rest)).then(|| (self.job().op_names[key.op], worst))
    }

    /// Names the op on the finding, and says where it is in the code.
    pub(super) fn at_op(&self, name: &str, mut finding: Finding) -> Result<Finding> {
        let context = Context::of_op(self.job().profile, self.first_worker(), name)?;
        finding.evidence.extend(context.sentence(&short_names::of(name)));
        Ok(context.locate(Finding { op: Some(name.into()), ..finding }))
    }

    /// The code around the first suspect's longest gap in each of its slow steps.
    pub(super) fn context_of_gaps(&self) -> Result<Context> {
        let first = self.suspects[0];
        let steps = first.slow_steps(self.cohort).into_iter();
        let gaps: Vec<TimeRange> = steps.map(|step| self.cohort.step(first.member, step).longest_gap).collect();
        Context::during(self.job().profile, self.first_worker(), &gaps)
    }

    pub(super) fn step_numbers(&self) -> Vec<i64> {
        let steps = self.suspects.iter().flat_map(|suspect| suspect.slow_steps(self.cohort));
        steps.map(|step| self.cohort.numbers[step]).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// As `in every step` or `in steps 4, 8`.
    pub(super) fn when(&self) -> String {
        match &self.step_numbers()[..] {
            [only] => format!("in step {only}"),
            _ if self.is_in_every_step() => "in every step".into(),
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

    /// Blames the suspects as stragglers. `predicate` is the rest of a sentence on one of them.
    pub(super) fn finding(&self, cause: Cause, predicate: &str, advice: &'static str) -> Finding {
        let members = self.members();
        let each = if self.job().workers_of(members.iter().copied()).len() > 1 { ": each" } else { "" };
        let summary = format!("{}{each} {predicate}.", self.job().who(&members).capitalized());
        let finding = Finding::new(Verdict::Straggler, cause, summary, advice).blaming(self.job(), &members);
        Finding { steps: self.step_numbers(), ..finding }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_op_is_named_unless_the_others_slow_down_half_as_much() {
        let doubled = Times { own_ns: 200.0, peers_ns: 100.0 };
        let beside =
            |peers_ns: f64, excess_ns: f64| doubled.stands_out_from(Times { own_ns: peers_ns + excess_ns, peers_ns });
        assert!(beside(100.0, 49.0) && !beside(100.0, 51.0));
        assert!(beside(10.0, 24.0) && !beside(10.0, 26.0));
        assert!(beside(9000.0, 299.0) && !beside(9000.0, 301.0));
    }
}
