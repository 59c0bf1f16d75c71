//! Says why a stage takes longer: it has more work, its hardware is slow, or it stops between its ops.

use fleetprof_common::{
    TimeRange, TimelineId,
    phrase::{self, percent, time},
};
use fleetprof_files::Result;

use super::loads::{Heavy, Kind, Loads};
use crate::{
    model::Cohort,
    rules::{
        context::Context,
        finding::{Cause, Finding, Verdict},
        load::{Growth, Load},
        side::Side,
    },
};

const MOVE_LAYERS: &str = "Move layers from that stage to the others.";
const CUT_WORK: &str =
    "Give that stage less to do, or use more microbatches and then move layers from it to the others.";
const SWAP_DEVICES: &str = "Run that stage on another device. If it stays slow, move layers from it to the others.";
const CHECK_HARDWARE: &str = "Check the host for throttling and other load, or replace it.";
const CHECK_CODE: &str = "Look at what that stage's code does between its ops, and take it out of the forward and \
                          backward passes.";
const SHOWN_STAGES: usize = 4;
/// Hardware is blamed only if calls and shapes explain less than this share of the excess, and the next share lies in
/// ops that are slower in nearly all their runs.
const MOST_EXPLAINED_SHARE: f64 = 0.1;
const LEAST_STEADY_SHARE: f64 = 0.5;

/// What becomes of a stage's extra work in its price.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Remedy {
    Move,
    Remove,
}

/// The heavy stage, or the heaviest of several.
pub(super) struct Stage<'a> {
    cohort: &'a Cohort<'a>,
    heavy: &'a Heavy,
    /// Those of all heavy stages.
    members: Vec<TimelineId>,
    /// Its time of the kind that is in excess, and the usual stage's.
    own_ns: f64,
    usual_ns: f64,
}

fn does_equal_work_slowly(growth: &Growth, excess_ns: f64) -> bool {
    growth.has_shapes
        && growth.explained_ns < MOST_EXPLAINED_SHARE * excess_ns
        && growth.steady_excess_ns >= LEAST_STEADY_SHARE * excess_ns
}

impl<'a> Stage<'a> {
    pub(super) fn new(cohort: &'a Cohort<'a>, loads: &Loads, heavy: &'a Heavy, kind: Kind) -> Self {
        let members = heavy.roles.iter().flat_map(|&role| cohort.roles[role].iter().copied()).collect();
        let loads_ns = loads.of_kind_ns(kind);
        Self { cohort, heavy, members, own_ns: loads_ns[heavy.heaviest], usual_ns: loads_ns[heavy.usual] }
    }

    /// Its calls and shapes beside the usual stage's, on one member of each.
    pub(super) fn growth(&self) -> Result<Growth> {
        let steps: Vec<usize> = self.cohort.all_steps().collect();
        let read = |role: usize| Load::read(self.cohort, self.cohort.roles[role][0], &steps, Side::Device);
        Ok(read(self.heavy.heaviest)?.growth_over(&[read(self.heavy.usual)?]))
    }

    pub(super) fn is_slow_hardware(&self, growth: &Growth) -> bool {
        let host_of = |&member: &TimelineId| self.cohort.job.host_of(member);
        let is_on_one_host = self.members.iter().all(|member| host_of(member) == host_of(&self.members[0]));
        is_on_one_host && does_equal_work_slowly(growth, self.own_ns - self.usual_ns)
    }

    /// As `Pipeline stage 2 of 3 (rank 1 on node-a)`.
    fn subject(&self) -> String {
        let Cohort { roles, layout, job, .. } = self.cohort;
        let number = |role: usize| layout.stage_of(roles[role][0]).unwrap_or(role) + 1;
        let numbers = phrase::list(self.heavy.roles.iter().map(|&role| number(role).to_string()), SHOWN_STAGES);
        let count = layout.sizes.pipeline.map_or(String::new(), |count| format!(" of {count}"));
        let each = if self.heavy.roles.len() > 1 { "Each of the pipeline stages" } else { "Pipeline stage" };
        format!("{each} {numbers}{count} ({})", job.who(&self.members))
    }

    fn finding(&self, verdict: Verdict, cause: Cause, predicate: &str, advice: &'static str) -> Finding {
        let times = format!("{} a step, against {} in the other stages", time(self.own_ns), time(self.usual_ns));
        let summary = format!("{} {predicate}: {times}.", self.subject());
        Finding::new(verdict, cause, summary, advice).blaming(self.cohort.job, &self.members)
    }

    /// `otherwise_ns` is what the other remedy would save of a step.
    pub(super) fn explain_more_work(&self, growth: &Growth, remedy: Remedy, otherwise_ns: f64) -> Finding {
        let shows_more_work = growth.explained_ns >= MOST_EXPLAINED_SHARE * (self.own_ns - self.usual_ns);
        let mut evidence = Vec::new();
        if shows_more_work {
            evidence.push(format!(
                "It makes {:.0} calls in a step, against {:.0}. With their shapes, that is {} more work.",
                growth.calls,
                growth.peer_calls,
                percent(growth.share, 1.0)
            ));
        }
        let mut advice = if remedy == Remedy::Move { MOVE_LAYERS } else { CUT_WORK };
        match self.cohort.roles[self.heavy.heaviest].len() {
            1 if shows_more_work => {}
            1 => {
                evidence.push(
                    "The stage has one worker, and the trace does not tell more work from a slow device there. A \
                     capture with shapes may."
                        .into(),
                );
                advice = SWAP_DEVICES;
            }
            all => evidence.push(format!("The stage's {all} members take about as long, so it is no single device.")),
        }
        let otherwise = time(otherwise_ns.max(0.0));
        evidence.push(match remedy {
            Remedy::Move => format!("The saving is for even stages. Without the extra work, it would be {otherwise}."),
            Remedy::Remove => format!("The saving is for no extra work. Even stages would save only {otherwise}."),
        });
        Finding { evidence, ..self.finding(Verdict::Imbalance, Cause::Stage, "has the most work", advice) }
    }

    pub(super) fn explain_slow_hardware(&self, growth: &Growth) -> Finding {
        let evidence =
            format!("Its {:.0} calls in a step and their shapes are no more work than theirs.", growth.calls);
        let finding = self.finding(Verdict::Straggler, Cause::Compute, "computes slowly", CHECK_HARDWARE);
        Finding { evidence: vec![evidence], steps: self.cohort.numbers.clone(), ..finding }
    }

    pub(super) fn explain_gaps(&self) -> Result<Finding> {
        let job = self.cohort.job;
        let member = self.cohort.roles[self.heavy.heaviest][0];
        let gaps: Vec<TimeRange> = self.cohort.steps_of(member).iter().map(|step| step.longest_gap).collect();
        let context = Context::during(job.profile, job.timelines[member].worker, &gaps)?;
        let finding = self.finding(Verdict::Imbalance, Cause::Stage, "spends the most time outside any op", CHECK_CODE);
        Ok(context.locate(Finding { evidence: context.sentence("The longest gap").into_iter().collect(), ..finding }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_is_blamed_only_for_equal_shapes_that_are_slow_throughout() {
        let equal = Growth { has_shapes: true, explained_ns: 9.0, steady_excess_ns: 51.0, ..Growth::default() };
        assert!(does_equal_work_slowly(&equal, 100.0));
        assert!(!does_equal_work_slowly(&Growth { explained_ns: 11.0, ..equal.clone() }, 100.0));
        assert!(!does_equal_work_slowly(&Growth { steady_excess_ns: 49.0, ..equal.clone() }, 100.0));
        assert!(!does_equal_work_slowly(&Growth { has_shapes: false, ..equal }, 100.0));
    }
}
