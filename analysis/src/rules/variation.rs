//! Work that varies between workers from step to step, so that each step waits for another one. No host is to blame.
//!
//! Workers are evened out within each step. A step that is long on all of them, as one with an evaluation is, stays so.

use std::collections::BTreeSet;

use fleetprof_common::{
    TimelineId,
    phrase::{count, percent, time},
    stats,
};

use super::{
    detector::robust_deviation,
    finding::{Cause, Finding, Verdict},
    fixes::{Fix, Fixes},
};
use crate::model::{Activity, ByActivity, Work};

/// The least cost that is worth a finding, as a share of the step. Times on a shared CPU vary by themselves, so it
/// takes less only where it is kernels that vary.
const LEAST_COST: f64 = 0.22;
const LEAST_COST_OF_KERNELS: f64 = 0.1;
/// Each step's slowest must be this share of a step above the mean.
const LEAST_LEAD: f64 = 0.03;
/// If one worker is the slowest in all steps, the others must differ among themselves by this share of its lead.
const LEAST_SPREAD: f64 = 0.15;

/// What may vary.
struct Subject {
    name: &'static str,
    activities: &'static [Activity],
    cause: Cause,
    advice: &'static str,
}

const COMPUTE: Subject = Subject {
    name: "Compute",
    activities: &[Activity::Compute, Activity::Copy],
    cause: Cause::Workload,
    advice: "Even out the batches across workers, for example by packing sequences or grouping them by length.",
};
const INPUT: Subject = Subject {
    name: "The wait for input",
    activities: &[Activity::Input, Activity::BeforeFirstOp],
    cause: Cause::Workload,
    advice: "Prefetch more batches, so that a slow one is hidden.",
};
const GAPS: Subject = Subject {
    name: "The CPU's time between ops",
    activities: &[Activity::Host, Activity::BetweenOps],
    cause: Cause::Pause,
    advice: "Look for garbage collection or logging that workers do at different steps, and do it on all at once. Check \
             that the hosts have free cores.",
};

/// By timeline, then by step.
type Totals = Vec<Vec<ByActivity<f64>>>;

/// Gives every member its role's mean of these activities in each step, and makes an op's runs equally long.
fn evening<'a>(fixes: &Fixes<'a>, totals: &Totals, activities: Vec<Activity>) -> Fix<'a> {
    let mut scales = totals.clone();
    for (role, peers) in fixes.cohort.roles.iter().zip(&fixes.baseline.peers) {
        for step in fixes.cohort.all_steps() {
            let means = ByActivity::from_fn(|activity| stats::mean(peers.iter().map(|&it| totals[it][step][activity])));
            for &member in role {
                scales[member][step] = ByActivity::from_fn(|it| means[it] / totals[member][step][it].max(1.0));
            }
        }
    }
    Fix::work(move |member, step, work: &Work, ns| match work.key.activity {
        activity if !activities.contains(&activity) => ns,
        Activity::Compute if work.share_of_time > 0.0 => {
            ns * scales[member][step][Activity::Compute] * f64::from(work.share_of_runs / work.share_of_time)
        }
        activity => ns * scales[member][step][activity],
    })
}

/// The member that is furthest above its role's mean. Times are means over the steps.
#[derive(Default)]
struct Lead {
    slowest_ns: f64,
    usual_ns: f64,
    /// The standard deviation within its role.
    spread_ns: f64,
    /// How many different members it is.
    members: usize,
}

impl Lead {
    fn of(fixes: &Fixes, totals: &Totals, subject: &Subject) -> Self {
        let steps = fixes.cohort.numbers.len() as f64;
        let mut lead = Self::default();
        let mut members = BTreeSet::new();
        for step in fixes.cohort.all_steps() {
            let own_ns =
                |member: TimelineId| subject.activities.iter().map(|&it| totals[member][step][it]).sum::<f64>();
            let in_role = |peers: &Vec<TimelineId>| {
                let times_ns: Vec<f64> = peers.iter().map(|&peer| own_ns(peer)).collect();
                let slowest = *peers.iter().max_by(|&&a, &&b| own_ns(a).total_cmp(&own_ns(b)))?;
                let spread_ns = robust_deviation(&times_ns);
                Some((
                    slowest,
                    Self { slowest_ns: own_ns(slowest), usual_ns: stats::mean(times_ns), spread_ns, members: 1 },
                ))
            };
            let roles = fixes.baseline.peers.iter().filter_map(in_role);
            let Some((member, own)) = roles.max_by(|(_, a), (_, b)| a.ns().total_cmp(&b.ns())) else { continue };
            members.insert(member);
            lead.slowest_ns += own.slowest_ns / steps;
            lead.usual_ns += own.usual_ns / steps;
            lead.spread_ns += own.spread_ns / steps;
        }
        Self { members: members.len(), ..lead }
    }

    fn ns(&self) -> f64 {
        self.slowest_ns - self.usual_ns
    }

    /// What one worker alone does in every step is no variation.
    fn is_variation(&self, step_ns: f64) -> bool {
        self.ns() >= LEAST_LEAD * step_ns && (self.members > 1 || self.spread_ns >= LEAST_SPREAD * self.ns())
    }
}

/// Both are shares of the step.
fn is_costly(cost: f64, cost_of_kernels: f64) -> bool {
    cost >= LEAST_COST || cost_of_kernels >= LEAST_COST_OF_KERNELS
}

pub(super) fn finding(fixes: &mut Fixes) -> Option<Finding> {
    let cohort = fixes.cohort;
    let totals = fixes.totals_ns();
    let try_out = |subjects: &[&Subject]| {
        let activities = subjects.iter().flat_map(|subject| subject.activities).copied().collect();
        fixes.try_out(evening(fixes, &totals, activities))
    };
    let trial = try_out(&[&COMPUTE, &INPUT, &GAPS]);
    let saving_ns = trial.saving_ns;
    if saving_ns < LEAST_COST_OF_KERNELS * fixes.step_ns {
        return None;
    }
    let of_compute_ns = try_out(&[&COMPUTE]).saving_ns;
    let on_devices = cohort.members.iter().all(|&member| cohort.job.timelines[member].device.is_some());
    if !is_costly(saving_ns / fixes.step_ns, if on_devices { of_compute_ns / fixes.step_ns } else { 0.0 }) {
        return None;
    }
    let subject = if 2.0 * of_compute_ns >= saving_ns {
        COMPUTE
    } else if 2.0 * try_out(&[&INPUT]).saving_ns >= saving_ns {
        INPUT
    } else {
        GAPS
    };
    let lead = Lead::of(fixes, &totals, &subject);
    if !lead.is_variation(fixes.step_ns) {
        return None;
    }
    fixes.keep(trial);

    let summary = format!(
        "{} varies between workers: each step's slowest takes {}, {} above the mean.",
        subject.name,
        time(lead.slowest_ns),
        percent(lead.ns(), lead.usual_ns)
    );
    let steps = count(cohort.numbers.len(), "step");
    let evidence = match lead.members {
        1 => {
            format!("The others differ by {} too, so in {steps} the slowest does not stand out.", time(lead.spread_ns))
        }
        members => format!("In {steps}, {members} different workers were the slowest."),
    };
    let finding = Finding::new(Verdict::Imbalance, subject.cause, summary, subject.advice);
    Some(Finding { saving_ns, evidence: vec![evidence], ..finding })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kernels_that_vary_count_from_a_lower_cost() {
        assert!(!is_costly(0.21, 0.09));
        assert!(is_costly(0.23, 0.0) && is_costly(0.11, 0.11));
    }

    #[test]
    fn it_takes_a_lead_that_changes_hands_or_peers_that_differ_too() {
        let varies = |slowest_ns, spread_ns, members| {
            Lead { slowest_ns, usual_ns: 50.0, spread_ns, members }.is_variation(100.0)
        };
        assert!(!varies(52.9, 0.0, 2) && varies(53.1, 0.0, 2));
        assert!(!varies(70.0, 2.9, 1) && varies(70.0, 3.1, 1));
    }
}
