//! Faults of the job's shape, for which no host is to blame: a heavy pipeline stage, and work that varies by step.

use super::{
    Cause, Finding, Verdict,
    cohort::Cohort,
    replay::{Scenario, replay},
    stragglers::Stragglers,
    typical::{self, Typical},
};
use crate::{
    job::{Class, Work},
    stats::{mean, most},
    words::{self, percent, time},
};

/// The least cost that is worth a finding, as a part of the step. Times on a shared CPU vary by themselves.
const LEAST_STAGE_COST: f64 = 0.05;
const LEAST_KERNEL_VARIATION_COST: f64 = 0.1;
const LEAST_VARIATION_COST: f64 = 0.22;

/// Both are priced with the stragglers fixed, which is when a step takes `mended`.
pub(super) fn findings(cohort: &Cohort, stragglers: &Stragglers, mended: f64) -> Vec<Finding> {
    let mut role_of = vec![0; cohort.members.len()];
    cohort.roles.iter().enumerate().for_each(|(role, members)| members.iter().for_each(|&it| role_of[it] = role));
    let rules = Rules { cohort, stragglers, mended, role_of };
    rules.stage().into_iter().chain(rules.workload()).collect()
}

struct Rules<'a> {
    cohort: &'a Cohort<'a>,
    stragglers: &'a Stragglers<'a>,
    mended: f64,
    role_of: Vec<usize>,
}

impl Rules<'_> {
    fn saving(&self, work: &(dyn Fn(usize, usize, &Work) -> f64 + Sync)) -> f64 {
        self.mended - replay(self.cohort, Scenario { work, ..Scenario::default() })
    }

    fn stage(&self) -> Option<Finding> {
        let (cohort, steps) = (self.cohort, 0..self.cohort.numbers.len());
        let peers = Some(&self.stragglers.peers).filter(|peers| peers.len() > 1)?;
        let loads: Vec<f64> =
            peers.iter().map(|peers| Typical::over(cohort, peers, steps.clone()).total(Class::is_op)).collect();
        let (even, heaviest) = (mean(loads.iter().copied()), most(loads.iter().copied()));
        let saving_ns = self.saving(&|member, step, work| {
            let scale = if work.key.class.is_op() { even / loads[self.role_of[member]].max(1.0) } else { 1.0 };
            self.stragglers.fixed(member, step, work) * scale
        });
        let stage =
            loads.iter().position(|&load| load == heaviest).filter(|_| saving_ns >= LEAST_STAGE_COST * self.mended)?;
        let workers: Vec<usize> = cohort.roles[stage].iter().map(|&member| cohort.worker(member)).collect();
        let rest = (even * loads.len() as f64 - heaviest) / (loads.len() - 1) as f64;
        let (who, stages) = (words::workers(cohort.job.profile, &workers), loads.len());
        let summary = format!(
            "Pipeline stage {} of {stages} ({who}) has the most work: {} a step, against {} in the other stages.",
            stage + 1,
            time(heaviest),
            time(rest)
        );
        let evidence = vec![match workers.len() {
            1 => "The stage has one worker, so a slow host there would look the same.".into(),
            all => format!("All {all} workers of the stage take about as long, so it is the stage and not a host."),
        }];
        let finding = Finding::new(Verdict::Imbalance, Cause::Stage, summary).blaming(cohort.job.profile, &workers);
        Some(Finding { saving_ns, evidence, ..finding })
    }

    fn workload(&self) -> Option<Finding> {
        let cohort = self.cohort;
        let means: Vec<Typical> =
            self.stragglers.peers.iter().map(|peers| Typical::where_present(cohort, peers)).collect();
        let medians = typical::medians(cohort);
        let evening = |includes: fn(Class) -> bool| {
            self.saving(&|member, step, work| match includes(work.key.class) {
                true if work.key.class.is_op() => means[self.role_of[member]].evenly(work),
                true => medians[member][work.key.class as usize] * f64::from(work.of_time),
                false => self.stragglers.fixed(member, step, work),
            })
        };
        let saving_ns = Some(evening(|_| true)).filter(|&ns| ns >= LEAST_KERNEL_VARIATION_COST * self.mended)?;
        let (ops, input) =
            (evening(|class| class == Class::Compute), evening(|class| matches!(class, Class::Input | Class::Lead)));
        let on_devices = cohort.members.iter().all(|&at| cohort.job.workers[at].device.is_some());
        if saving_ns < LEAST_VARIATION_COST * self.mended
            && !(on_devices && ops >= LEAST_KERNEL_VARIATION_COST * self.mended)
        {
            return None;
        }
        let (what, advice) = match () {
            () if 2.0 * ops >= saving_ns => ("Compute", Cause::Workload.advice()),
            () if 2.0 * input >= saving_ns => {
                ("The wait for input", "Prefetch more batches, so that a slow one is hidden.")
            }
            () => (
                "The time between ops",
                "Look for garbage collection or logging that workers do at different steps, and do it on all at once. Check that the hosts have free cores.",
            ),
        };
        let steps = 0..cohort.numbers.len();
        let peers = || self.stragglers.peers.iter().flatten().copied();
        let slowest = |step| peers().max_by(|&a, &b| cohort.own_ns(a, step).total_cmp(&cohort.own_ns(b, step)));
        let mut slowest: Vec<usize> = steps.clone().filter_map(slowest).collect();
        let longest = mean(slowest.iter().zip(0..).map(|(&member, step)| cohort.own_ns(member, step)));
        let usual = mean(peers().flat_map(|member| steps.clone().map(move |step| cohort.own_ns(member, step))));
        slowest.sort_unstable();
        slowest.dedup();
        let summary = format!(
            "{what} varies between workers from step to step: each step's slowest works {}, {} above the mean.",
            time(longest),
            percent(longest - usual, usual)
        );
        let evidence = vec![format!("In {} steps, {} different workers were the slowest.", steps.len(), slowest.len())];
        let finding =
            Finding { saving_ns, evidence, advice, ..Finding::new(Verdict::Imbalance, Cause::Workload, summary) };
        // What one worker does in every step is no variation.
        (slowest.len() > 1).then_some(finding)
    }
}
