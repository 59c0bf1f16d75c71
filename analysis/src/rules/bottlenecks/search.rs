//! What the bottleneck rules share: each member's time by activity, and the bar that a saving must pass.

use fleetprof_common::{Field, Kind, OpId, Span, TimelineId, phrase, stats};
use fleetprof_files::Result;
use foldhash::HashMap;

use crate::{
    model::{Activity, ByActivity, Cohort},
    rules::{
        context::Context,
        finding::{Cause, Finding, Verdict},
        fixes::{Fix, Fixes},
    },
    short_names,
};

/// A cause is a bottleneck if its fix saves this share of the step. Every job loses a few percent to each of them.
const LEAST_SAVING: f64 = 0.1;
/// A member has a cause if it spends this share of the worst member's time on it.
const LEAST_SHARE_OF_WORST: f64 = 1.0 / 3.0;
const SHOWN_OPS: usize = 3;

/// The CPU's ops, and the time around them.
pub(super) const CPU_WORK: &[Activity] = &[Activity::Host, Activity::BeforeFirstOp, Activity::BetweenOps];
pub(super) const DEVICE_WORK: &[Activity] = &[Activity::Compute, Activity::Copy];

pub(super) struct Search<'a> {
    pub(super) cohort: &'a Cohort<'a>,
    pub(super) fixes: Fixes<'a>,
    /// The mean step, as it was measured.
    pub(super) step_ns: f64,
    /// By timeline, then by step: with the faults of single workers fixed, and less what was found since.
    times_ns: Vec<Vec<ByActivity<f64>>>,
}

pub(super) struct OpTime {
    pub(super) op: OpId,
    /// In one step.
    pub(super) ns: f64,
}

fn is_bottleneck(saving_ns: f64, step_ns: f64) -> bool {
    saving_ns > 0.0 && saving_ns >= LEAST_SAVING * step_ns
}

/// The fix after which these activities take no time.
pub(super) fn without<'a>(activities: &'static [Activity]) -> Fix<'a> {
    Fix::work(move |_, _, work, ns| if activities.contains(&work.key.activity) { 0.0 } else { ns })
}

pub(super) fn bottleneck(cause: Cause, saving_ns: f64, summary: String, advice: impl Into<String>) -> Finding {
    Finding { saving_ns, ..Finding::new(Verdict::Bottleneck, cause, summary, advice) }
}

impl<'a> Search<'a> {
    pub(super) fn new(fixes: Fixes<'a>) -> Self {
        let cohort = fixes.cohort;
        let times_ns = fixes.totals_ns();
        Self { cohort, fixes, step_ns: stats::mean(cohort.durations_ns()), times_ns }
    }

    pub(super) fn is_bottleneck(&self, saving_ns: f64) -> bool {
        is_bottleneck(saving_ns, self.step_ns)
    }

    pub(super) fn by_step_ns(&self, member: TimelineId, activities: &[Activity]) -> Vec<f64> {
        self.times_ns[member].iter().map(|times| activities.iter().map(|&activity| times[activity]).sum()).collect()
    }

    pub(super) fn mean_ns(&self, member: TimelineId, activities: &[Activity]) -> f64 {
        stats::mean(self.by_step_ns(member, activities))
    }

    /// Whether the activities take long enough to be worth a replay. At worst, each step waits for the slowest member
    /// of every stage in turn.
    pub(super) fn may_be_bottleneck(&self, activities: &[Activity]) -> bool {
        let time_ns = |member: TimelineId, step: usize| -> f64 {
            activities.iter().map(|&activity| self.times_ns[member][step][activity]).sum()
        };
        let worst_ns = |role: &Vec<TimelineId>| {
            stats::mean(self.cohort.all_steps().map(|step| stats::most(role.iter().map(|&it| time_ns(it, step)))))
        };
        self.is_bottleneck(self.cohort.roles.iter().map(worst_ns).sum())
    }

    /// What the fixes save together, if that makes a bottleneck. They are then kept.
    pub(super) fn price(&mut self, fixes: Vec<Fix<'a>>) -> Option<f64> {
        let trial = self.fixes.try_together(fixes);
        let saving_ns = Some(trial.saving_ns).filter(|&ns| self.is_bottleneck(ns))?;
        self.fixes.keep(trial);
        Some(saving_ns)
    }

    /// The same for a step without these activities.
    pub(super) fn price_without(&mut self, activities: &'static [Activity]) -> Option<f64> {
        if self.may_be_bottleneck(activities) { self.price(vec![without(activities)]) } else { None }
    }

    /// Hides an activity that has its finding from the figures of later rules.
    pub(super) fn forget(&mut self, activity: Activity) {
        self.times_ns.iter_mut().flatten().for_each(|times| times[activity] = 0.0);
    }

    /// The member that spends most time on the activities.
    pub(super) fn worst(&self, activities: &[Activity]) -> TimelineId {
        let times = self.cohort.members.iter().rev().map(|&member| (self.mean_ns(member, activities), member));
        times.max_by(|(a, _), (b, _)| a.total_cmp(b)).map(|(_, member)| member).unwrap_or_default()
    }

    /// The members that spend a notable time on the activities.
    pub(super) fn affected(&self, activities: &[Activity]) -> Vec<TimelineId> {
        let least_ns = LEAST_SHARE_OF_WORST * self.mean_ns(self.worst(activities), activities);
        self.cohort.members.iter().copied().filter(|&member| self.mean_ns(member, activities) >= least_ns).collect()
    }

    /// Some members as the subject of a sentence, in the singular.
    pub(super) fn subject(&self, members: &[TimelineId]) -> String {
        let job = self.cohort.job;
        let is_one_worker = job.workers_of(members.iter().copied()).len() == 1;
        match (members.len() == self.cohort.members.len(), is_one_worker) {
            (true, true) => "The worker".into(),
            (true, false) => "Every worker".into(),
            (false, true) => job.who(members).capitalized(),
            (false, false) => format!("Each of {}", job.who(members)),
        }
    }

    /// Names the members in the finding, unless they are all that there are.
    pub(super) fn naming(&self, finding: Finding, members: &[TimelineId]) -> Finding {
        if members.len() < self.cohort.members.len() { finding.blaming(self.cohort.job, members) } else { finding }
    }

    /// A member's ops of one activity, longest first.
    pub(super) fn heaviest_ops(&self, member: TimelineId, activity: Activity) -> Vec<OpTime> {
        let steps = self.cohort.steps_of(member);
        let mut times_ns = HashMap::<OpId, f64>::default();
        for work in steps.iter().flat_map(|step| step.work.iter()).filter(|work| work.key.activity == activity) {
            *times_ns.entry(work.key.op).or_default() += work.ns / steps.len() as f64;
        }
        let mut ops: Vec<OpTime> = times_ns.into_iter().map(|(op, ns)| OpTime { op, ns }).collect();
        ops.sort_by(|a, b| b.ns.total_cmp(&a.ns).then(a.op.cmp(&b.op)));
        ops.truncate(SHOWN_OPS);
        ops
    }

    /// As `aten::mm (3.10 ms), aten::add (1.20 ms)`.
    pub(super) fn listed(&self, ops: &[OpTime]) -> String {
        let names = short_names::of_all(ops.iter().map(|it| self.cohort.job.op_names[it.op]));
        phrase::list(names.iter().zip(ops).map(|(name, it)| format!("{name} ({})", phrase::time(it.ns))), SHOWN_OPS)
    }

    /// Adds the longest span of a kind on a member's worker to a finding: its name, and where it is in the user's code.
    pub(super) fn locate_longest(&self, finding: Finding, member: TimelineId, kind: Kind) -> Result<Finding> {
        let profile = self.cohort.job.profile;
        let worker = self.cohort.job.timelines[member].worker;
        let mut longest: Option<Span> = None;
        profile.scan(worker, Some(&[Field::Node, Field::Kind, Field::Start, Field::Duration]), None, |spans| {
            let of_kind = spans.rows.iter().filter(|span| span.kind == kind && span.start.is_known());
            longest = of_kind.copied().chain(longest).max_by_key(|span| span.duration_ns);
        })?;
        let Some(span) = longest else { return Ok(finding) };
        let name = &profile.workers[worker].nodes[span.node].definition.name;
        let context = Context::at(profile, worker, span.start + span.duration_ns / 2)?;
        let mut finding = Finding { op: Some(name.clone()), ..context.locate(finding) };
        let took = phrase::time(span.duration_ns as f64);
        finding.evidence.push(format!("The longest call is {}, with {took}.", short_names::of(name)));
        Ok(finding)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bottleneck_costs_a_tenth_of_the_step() {
        assert!(!is_bottleneck(99.0, 1000.0));
        assert!(is_bottleneck(101.0, 1000.0));
        assert!(!is_bottleneck(0.0, 0.0));
    }
}
