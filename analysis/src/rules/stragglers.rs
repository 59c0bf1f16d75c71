//! Groups the suspects that are slow in the same way, has each group's cause explained, and prices it.

use std::collections::BTreeMap;

use fleetprof_common::{
    TimelineId,
    caveat::JobCaveat,
    phrase::{percent, time},
    stats,
};
use fleetprof_files::Result;

use super::{
    baseline::Baseline,
    compute,
    context::Context,
    excess::Excess,
    finding::Finding,
    input, pause,
    suspects::{SlowSteps, Suspect},
};
use crate::model::Activity;

/// A suspect that costs less than this share of a step has its time hidden behind other waits.
const LEAST_COST: f64 = 0.03;
/// The evidence says so if a fix of one group alone saves less than this share of its price.
const MOSTLY: f64 = 0.9;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Symptom {
    activity: Activity,
    is_occasional: bool,
}

fn explain(excess: &Excess, activity: Activity) -> Result<Finding> {
    if activity.is_op() {
        return compute::explain_ops(excess);
    }
    let longest_gap = excess.longest_gaps().max_by_key(|gap| gap.duration_ns()).filter(|_| activity != Activity::Input);
    let context = match longest_gap {
        Some(gap) => Context::at(excess.job().profile, excess.first_worker(), gap.middle())?,
        None => Context::default(),
    };
    let mut finding = input::explain(excess, activity)
        .or_else(|| compute::explain_gaps(excess, activity, &context))
        .unwrap_or_else(|| pause::explain(excess, activity));
    finding.evidence.extend(context.sentence("The gap"));
    Ok(finding)
}

fn evidence_of_waits(baseline: &Baseline, members: &[TimelineId]) -> Option<String> {
    let cohort = baseline.cohort;
    let wait_ns = |members: &[TimelineId]| stats::mean(members.iter().map(|&member| cohort.mean_parts(member).wait_ns));
    let own_ns = wait_ns(members);
    let others_ns = wait_ns(&baseline.peers[cohort.role_of(members[0])]);
    let share = percent(others_ns, stats::mean(cohort.durations_ns()));
    (others_ns > own_ns)
        .then(|| format!("The others wait {} a step, {share} of it, and this one {}.", time(others_ns), time(own_ns)))
}

/// Two slow workers hide each other, so each is priced as if it were the only one.
fn price_among_others(baseline: &Baseline, finding: &mut Finding) {
    let mut is_ours = vec![false; baseline.cohort.job.timelines.len()];
    finding.timelines.iter().for_each(|&member| is_ours[member] = true);
    finding.saving_ns = baseline.step_fixing_ns(|member| !is_ours[member]) - baseline.fixed_ns;
    let alone_ns = baseline.measured_ns - baseline.step_fixing_ns(|member| is_ours[member]);
    if alone_ns < MOSTLY * finding.saving_ns {
        let alone = time(alone_ns.max(0.0));
        finding
            .evidence
            .push(format!("While the other slow workers stay as they are, a fix here saves only {alone} a step."));
    }
}

pub(super) fn findings(baseline: &Baseline, caveats: &mut Vec<JobCaveat>) -> Result<Vec<Finding>> {
    let mut groups = BTreeMap::<Symptom, Vec<&Suspect>>::new();
    for suspect in &baseline.suspects {
        let activity = Excess::of(baseline, vec![suspect]).worst_activity();
        groups.entry(Symptom { activity, is_occasional: suspect.steps != SlowSteps::All }).or_default().push(suspect);
    }
    let has_several = groups.len() > 1;
    let mut findings = Vec::new();
    for (symptom, suspects) in groups {
        let mut finding = explain(&Excess::of(baseline, suspects), symptom.activity)?;
        finding.evidence.extend(evidence_of_waits(baseline, &finding.timelines));
        if finding.timelines.iter().any(|&member| baseline.cohort.is_lossy(member)) {
            finding.evidence.push(
                "Some of its events were lost. It is late all the same, but lost ops look like gaps, so the cause is in doubt."
                    .into(),
            );
        }
        if has_several {
            price_among_others(baseline, &mut finding);
        } else {
            finding.saving_ns = baseline.measured_ns - baseline.fixed_ns;
        }
        if finding.saving_ns >= LEAST_COST * baseline.measured_ns {
            findings.push(finding);
        } else {
            caveats.push(JobCaveat::HarmlessStraggler { finding: finding.summary });
        }
    }
    Ok(findings)
}
