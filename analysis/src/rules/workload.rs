//! Work that varies between workers from step to step, so that each step waits for another one. No host is to blame.

use std::collections::BTreeSet;

use fleetprof_common::{
    TimelineId,
    phrase::{percent, time},
    stats,
};

use super::{
    baseline::Baseline,
    finding::{Cause, Finding, Verdict},
    typical::{self, Typical},
};
use crate::model::Activity;

/// The least cost that is worth a finding, as a share of the step. Times on a shared CPU vary by themselves, so it
/// takes less only where it is kernels that vary.
const LEAST_COST: f64 = 0.22;
const LEAST_COST_OF_KERNELS: f64 = 0.1;

const COMPUTE_ADVICE: &str =
    "Even out the batches across workers, for example by packing sequences or grouping them by length.";
const INPUT_ADVICE: &str = "Prefetch more batches, so that a slow one is hidden.";
const GAP_ADVICE: &str = "Look for garbage collection or logging that workers do at different steps, and do it on all at \
                          once. Check that the hosts have free cores.";

pub(super) fn finding(baseline: &Baseline) -> Option<Finding> {
    let cohort = baseline.cohort;
    let means: Vec<Typical> = baseline.peers.iter().map(|peers| Typical::where_present(cohort, peers)).collect();
    let medians = typical::median_activities(cohort);
    let saving_by_evening_ns = |is_evened: fn(Activity) -> bool| {
        baseline.saving_ns(|member, step, work| match work.key.activity {
            activity if !is_evened(activity) => baseline.work_ns(member, step, work),
            activity if activity.is_op() => means[cohort.role_of(member)].evened_ns(work),
            activity => medians[cohort.role_of(member)][activity] * f64::from(work.share_of_time),
        })
    };
    let saving_ns = saving_by_evening_ns(|_| true);
    if saving_ns < LEAST_COST_OF_KERNELS * baseline.fixed_ns {
        return None;
    }
    let of_compute_ns = saving_by_evening_ns(|activity| activity == Activity::Compute);
    let on_devices = cohort.members.iter().all(|&member| cohort.job.timelines[member].device.is_some());
    let kernels_vary = on_devices && of_compute_ns >= LEAST_COST_OF_KERNELS * baseline.fixed_ns;
    if saving_ns < LEAST_COST * baseline.fixed_ns && !kernels_vary {
        return None;
    }

    let peers = || baseline.peers.iter().flatten().copied();
    let own_ns = |member: TimelineId, step: usize| cohort.step(member, step).own_work_ns();
    let slowest_in = |step| peers().max_by(|&a, &b| own_ns(a, step).total_cmp(&own_ns(b, step)));
    let slowest: Vec<TimelineId> = cohort.all_steps().filter_map(slowest_in).collect();
    let different = slowest.iter().collect::<BTreeSet<_>>().len();
    // What one worker does in every step is no variation.
    if different < 2 {
        return None;
    }

    let is_input = |activity| matches!(activity, Activity::Input | Activity::BeforeFirstOp);
    let (subject, advice) = if 2.0 * of_compute_ns >= saving_ns {
        ("Compute", COMPUTE_ADVICE)
    } else if 2.0 * saving_by_evening_ns(is_input) >= saving_ns {
        ("The wait for input", INPUT_ADVICE)
    } else {
        ("The time between ops", GAP_ADVICE)
    };
    let longest_ns = stats::mean(slowest.iter().enumerate().map(|(step, &member)| own_ns(member, step)));
    let usual_ns = stats::mean(peers().flat_map(|member| cohort.steps_of(member)).map(|step| step.own_work_ns()));
    let summary = format!(
        "{subject} varies between workers from step to step: each step's slowest works {}, {} above the mean.",
        time(longest_ns),
        percent(longest_ns - usual_ns, usual_ns)
    );
    let evidence = vec![format!("In {} steps, {different} different workers were the slowest.", slowest.len())];
    Some(Finding { saving_ns, evidence, ..Finding::new(Verdict::Imbalance, Cause::Workload, summary, advice) })
}
