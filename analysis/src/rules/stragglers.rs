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
    detector::{ENOUGH_STEPS, SlowSteps},
    excess::Excess,
    finding::{Finding, Verdict},
    input, pause,
    side::Side,
    slow_cpu,
    suspects::Symptom,
    workload,
};

/// A suspect that costs less than this share of a step has its time hidden behind other work or waits.
const LEAST_COST: f64 = 0.03;
/// Suspects with under this share of the excess of their group's slowest must show a cost of their own.
const SLIGHT_EXCESS: f64 = 0.5;
/// The evidence says so if a fix of one group alone saves less than this share of its price.
const MOSTLY: f64 = 0.9;
/// Below this share, the group is hidden behind the others.
const HIDDEN: f64 = 0.1;

/// What the suspects of one finding share.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Likeness {
    symptom: Symptom,
    is_occasional: bool,
}

fn explain(excess: &Excess, symptom: Symptom) -> Result<Finding> {
    match symptom {
        Symptom::Ops => compute::explain_ops(excess),
        Symptom::ManyGaps => compute::explain_many_gaps(excess),
        Symptom::OneGap => compute::explain_one_gap(excess),
        Symptom::Launches => slow_cpu::explain(excess),
        Symptom::Input => input::explain(excess),
        Symptom::UntracedInput => input::explain_untraced(excess),
        Symptom::Pause => Ok(pause::explain(excess, &excess.context_of_gaps()?)),
        Symptom::MovingPause => Ok(pause::explain_moving(excess, &excess.context_of_gaps()?)),
        Symptom::MoreWork => workload::explain(excess),
    }
}

fn evidence_of_waits(baseline: &Baseline, members: &[TimelineId]) -> Option<String> {
    let cohort = baseline.cohort;
    let wait_ns = |members: &[TimelineId]| stats::mean(members.iter().map(|&member| cohort.mean_parts(member).wait_ns));
    let own_ns = wait_ns(members);
    let others_ns = wait_ns(&baseline.peers[cohort.role_of(*members.first()?)]);
    let share = percent(others_ns, stats::mean(cohort.durations_ns()));
    (others_ns > own_ns)
        .then(|| format!("The others wait {} a step, {share} of it, and this one {}.", time(others_ns), time(own_ns)))
}

/// By suspect: whether it is at one of these places.
fn marked(baseline: &Baseline, places: &[usize]) -> Vec<bool> {
    let mut is_marked = vec![false; baseline.suspects.len()];
    places.iter().for_each(|&place| is_marked[place] = true);
    is_marked
}

/// Two slow workers hide each other, so suspects are priced as if there were no others.
fn cost_ns(baseline: &Baseline, places: &[usize]) -> f64 {
    if places.len() == baseline.suspects.len() {
        return baseline.measured_ns - baseline.fixed_ns;
    }
    let is_ours = marked(baseline, places);
    baseline.step_fixing_ns(|place| !is_ours[place]) - baseline.fixed_ns
}

/// What a fix of these suspects saves while the others stay slow.
fn saving_alone_ns(baseline: &Baseline, places: &[usize]) -> f64 {
    let is_ours = marked(baseline, places);
    baseline.measured_ns - baseline.step_fixing_ns(|place| is_ours[place])
}

/// In few steps, a gap that only fills the time until a slower worker is done may be a wait for it that left no span.
fn may_be_a_wait(baseline: &Baseline, places: &[usize], cost_ns: f64) -> bool {
    baseline.cohort.numbers.len() < ENOUGH_STEPS && saving_alone_ns(baseline, places) < HIDDEN * cost_ns
}

fn evidence_of_others(baseline: &Baseline, places: &[usize], cost_ns: f64) -> Option<String> {
    if places.len() == baseline.suspects.len() {
        return None;
    }
    let alone_ns = saving_alone_ns(baseline, places);
    let alone = time(alone_ns.max(0.0));
    (alone_ns < MOSTLY * cost_ns)
        .then(|| format!("While the other slow workers stay as they are, a fix here saves only {alone} a step."))
}

/// Puts the slowest first, and lets those go that are far behind it and hold nobody up.
fn narrow(baseline: &Baseline, places: &mut Vec<usize>) {
    let excess_ns = |place: usize| baseline.suspects[place].excess_ns;
    places.sort_by(|&a, &b| excess_ns(b).total_cmp(&excess_ns(a)));
    let slow = places.partition_point(|&place| excess_ns(place) >= SLIGHT_EXCESS * excess_ns(places[0])).max(1);
    let is_steady = baseline.suspects[places[0]].steps == SlowSteps::All;
    if is_steady && slow < places.len() && cost_ns(baseline, &places[slow..]) < LEAST_COST * baseline.measured_ns {
        places.truncate(slow);
    }
}

fn add_doubts(baseline: &Baseline, finding: &mut Finding) {
    let cohort = baseline.cohort;
    if finding.timelines.iter().any(|&member| cohort.is_lossy(member)) {
        finding.evidence.push(
            "Some of its events were lost. It is late all the same, but lost ops look like gaps, so the cause is in doubt."
                .into(),
        );
    }
    if finding.verdict == Verdict::Straggler && finding.steps.len() == 1 {
        finding.evidence.push("That was seen in one step. A longer capture shows whether it lasts.".into());
    }
}

pub(super) fn findings(baseline: &Baseline, caveats: &mut Vec<JobCaveat>) -> Result<Vec<Finding>> {
    let mut groups = BTreeMap::<Likeness, Vec<usize>>::new();
    for (place, suspect) in baseline.suspects.iter().enumerate() {
        let likeness = Likeness { symptom: suspect.symptom, is_occasional: suspect.steps != SlowSteps::All };
        groups.entry(likeness).or_default().push(place);
    }
    let mut findings = Vec::new();
    for (Likeness { symptom, .. }, mut places) in groups {
        narrow(baseline, &mut places);
        let excess = Excess::of(baseline.cohort, places.iter().map(|&place| &baseline.suspects[place]).collect());
        let saving_ns = cost_ns(baseline, &places);
        let cost = saving_ns / baseline.measured_ns.max(1.0);
        if symptom == Symptom::MovingPause
            && (!pause::moving_pauses_matter(cost, excess.has_device()) || may_be_a_wait(baseline, &places, saving_ns))
        {
            continue;
        }
        if cost < LEAST_COST {
            // It is usual for a CPU's time to be hidden.
            if excess.suspects[0].side != Side::Cpu {
                caveats.push(JobCaveat::HarmlessStraggler { finding: explain(&excess, symptom)?.summary });
            }
            continue;
        }
        let mut finding = Finding { saving_ns, ..explain(&excess, symptom)? };
        finding.evidence.extend(evidence_of_waits(baseline, &finding.timelines));
        finding.evidence.extend(evidence_of_others(baseline, &places, saving_ns));
        add_doubts(baseline, &mut finding);
        findings.push(finding);
    }
    Ok(findings)
}
