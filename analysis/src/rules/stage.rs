//! A pipeline stage that has more work than the others, on all its workers. No host is to blame.

use fleetprof_common::{TimelineId, phrase::time, stats};

use super::{
    baseline::Baseline,
    finding::{Cause, Finding, Verdict},
    typical::Typical,
};

const ADVICE: &str = "Move layers from that stage to the others.";
/// The least cost that is worth a finding, as a share of the step.
const LEAST_COST: f64 = 0.05;

pub(super) fn finding(baseline: &Baseline) -> Option<Finding> {
    let cohort = baseline.cohort;
    let stages = cohort.roles.len();
    if stages < 2 {
        return None;
    }
    let load_ns = |peers: &Vec<TimelineId>| -> f64 {
        let typical = Typical::over(cohort, peers, cohort.all_steps());
        typical.iter().filter(|(key, _)| key.activity.is_op()).map(|(_, ns)| ns).sum()
    };
    let loads_ns: Vec<f64> = baseline.peers.iter().map(load_ns).collect();
    let even_ns = stats::mean(loads_ns.iter().copied());
    let saving_ns = baseline.saving_ns(|member, step, work| {
        let scale = if work.key.activity.is_op() { even_ns / loads_ns[cohort.role_of(member)].max(1.0) } else { 1.0 };
        baseline.work_ns(member, step, work) * scale
    });
    if saving_ns < LEAST_COST * baseline.fixed_ns {
        return None;
    }

    let heaviest_ns = stats::most(loads_ns.iter().copied());
    let stage = loads_ns.iter().position(|&ns| ns == heaviest_ns)?;
    let members = &cohort.roles[stage];
    let rest_ns = (even_ns * stages as f64 - heaviest_ns) / (stages - 1) as f64;
    let summary = format!(
        "Pipeline stage {} of {stages} ({}) has the most work: {} a step, against {} in the other stages.",
        stage + 1,
        cohort.job.who(members),
        time(heaviest_ns),
        time(rest_ns)
    );
    let finding = Finding::new(Verdict::Imbalance, Cause::Stage, summary, ADVICE).blaming(cohort.job, members);
    let evidence = match finding.workers.len() {
        1 => "The stage has one worker, so a slow host there would look the same.".into(),
        all => format!("All {all} workers of the stage take about as long, so it is the stage and not a host."),
    };
    Some(Finding { saving_ns, evidence: vec![evidence], ..finding })
}
