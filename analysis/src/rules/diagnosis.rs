//! Runs the rules, and draws the verdict.

use fleetprof_common::{Caveat, TimelineId, WorkerId, caveat::JobCaveat, stats};

use super::{
    baseline::Baseline,
    bottlenecks, counters,
    doubt::{Doubt, StepTimes},
    finding::{Cause, Finding, Verdict},
    fixes::Fixes,
    hang, network, server, stage, stragglers, typical, variation,
};
use crate::{
    error::QueryError,
    model::{Cohort, Job, LayoutSizes, Parts},
};

/// Servers are priced without a replay, and their savings may overlap. They take at most this share of the ideal step.
const MOST_SERVER_SHARE: f64 = 0.99;

/// Timelines that should take equally long.
#[derive(Debug, Clone)]
pub(crate) struct Role {
    pub(crate) members: Vec<TimelineId>,
    /// The sound ones among them.
    pub(crate) peers: Vec<TimelineId>,
}

/// A timeline that was compared.
#[derive(Debug, Clone)]
pub(crate) struct Member {
    pub(crate) timeline: TimelineId,
    pub(crate) worker: WorkerId,
    pub(crate) label: String,
    /// Of a pipeline, from 0.
    pub(crate) stage: Option<usize>,
    pub(crate) mean_step: Parts<f64>,
}

#[derive(Debug, Clone)]
pub(crate) struct Diagnosis {
    pub(crate) verdict: Verdict,
    pub(crate) doubt: Option<Doubt>,
    pub(crate) step_ns: f64,
    pub(crate) ideal_step_ns: f64,
    /// The part of a step that lies before the capture's first kernel or after its last.
    pub(crate) edges_ns: f64,
    /// The numbers of the steps that were compared.
    pub(crate) steps: Vec<i64>,
    /// The one that gives the verdict first, and then the largest saving.
    pub(crate) findings: Vec<Finding>,
    /// Empty if no step was compared.
    pub(crate) members: Vec<Member>,
    pub(crate) roles: Vec<Role>,
    pub(crate) layout: LayoutSizes,
    pub(crate) caveats: Vec<Caveat>,
}

fn mean_step_ns(cohort: &Cohort) -> f64 {
    if cohort.numbers.is_empty() {
        stats::median(
            cohort.job.timelines.iter().flat_map(|timeline| &timeline.steps).map(|step| step.duration_ns as f64),
        )
    } else {
        stats::mean(cohort.durations_ns())
    }
}

/// `found` are the findings' verdicts, largest saving first. Where the waits are unknown, a worker that seems slow may
/// only be waiting, so a comparison of workers settles nothing.
fn verdict(found: impl DoubleEndedIterator<Item = Verdict>, knows_waits: bool, has_doubt: bool) -> Verdict {
    match found.rev().max_by_key(|verdict| verdict.precedence()) {
        Some(Verdict::Straggler | Verdict::Network | Verdict::Imbalance) if !knows_waits => Verdict::Unknown,
        Some(verdict) => verdict,
        None if has_doubt => Verdict::Unknown,
        None => Verdict::Healthy,
    }
}

impl Diagnosis {
    pub(crate) fn of(job: &Job) -> Result<Self, QueryError> {
        let cohort = Cohort::choose(job);
        let mut diagnosis = Self::without_findings(&cohort);
        let knows_waits = diagnosis.doubt.is_none();
        if !cohort.numbers.is_empty() {
            diagnosis.run_rules(&cohort)?;
        }
        let servers = server::findings(job);
        let server_saving_ns: f64 = servers.iter().map(|finding| finding.saving_ns).sum();
        diagnosis.ideal_step_ns -= server_saving_ns.min(MOST_SERVER_SHARE * diagnosis.ideal_step_ns);
        diagnosis.findings.extend(servers);
        diagnosis.findings.sort_by(|a, b| b.saving_ns.total_cmp(&a.saving_ns));
        if let Some(hang) = hang::finding(job) {
            // The step in which a worker got stuck looks like one long pause of it.
            diagnosis.findings.retain(|finding| finding.cause != Cause::Pause || finding.ranks != hang.ranks);
            diagnosis.findings.insert(0, hang);
        }

        counters::add_evidence(job, &mut diagnosis.findings)?;
        let found = diagnosis.findings.iter().map(|finding| finding.verdict);
        diagnosis.verdict = verdict(found, knows_waits, diagnosis.doubt.is_some());
        // Readers take the first finding for the verdict's cause, though a bottleneck may cost more than a slow worker.
        if let Some(place) = diagnosis.findings.iter().position(|finding| finding.verdict == diagnosis.verdict) {
            diagnosis.findings[..=place].rotate_right(1);
        }
        Ok(diagnosis)
    }

    /// The finding that gives the verdict.
    pub(crate) fn leading_finding(&self) -> Option<&Finding> {
        self.findings.iter().find(|finding| finding.verdict == self.verdict)
    }

    pub(crate) fn blames_a_stage(&self) -> bool {
        self.leading_finding().is_some_and(|finding| finding.cause == Cause::Stage)
    }

    fn without_findings(cohort: &Cohort) -> Self {
        let job = cohort.job;
        let member = |&timeline: &TimelineId| Member {
            timeline,
            worker: job.timelines[timeline].worker,
            label: job.timelines[timeline].label(job.profile),
            stage: cohort.layout.stage_of(timeline),
            mean_step: cohort.mean_parts(timeline),
        };
        let step_ns = mean_step_ns(cohort);
        Self {
            verdict: Verdict::Unknown,
            doubt: Doubt::before_comparing(cohort),
            step_ns,
            ideal_step_ns: step_ns,
            edges_ns: 0.0,
            steps: cohort.numbers.clone(),
            findings: Vec::new(),
            members: if cohort.numbers.is_empty() { Vec::new() } else { cohort.members.iter().map(member).collect() },
            roles: cohort
                .roles
                .iter()
                .map(|members| Role { members: members.clone(), peers: members.clone() })
                .collect(),
            layout: cohort.layout.sizes,
            caveats: job.caveats().into_iter().chain(cohort.caveats.iter().cloned().map(Caveat::from)).collect(),
        }
    }

    fn run_rules(&mut self, cohort: &Cohort) -> Result<(), QueryError> {
        let baseline = Baseline::of(cohort)?;
        let knows_waits = self.doubt.is_none();
        let mut caveats = Vec::new();
        self.findings = stragglers::findings(&baseline, &mut caveats)?;
        let mut fixes = Fixes::on(&baseline);
        if !cohort.job.collectives.is_empty() {
            self.findings.extend(network::finding(&mut fixes));
            self.findings.extend(stage::finding(&mut fixes)?);
            self.findings.extend(variation::finding(&mut fixes));
        }
        if self.findings.is_empty() && knows_waits {
            self.doubt = Doubt::after_blaming_nobody(&baseline);
        }
        self.findings.extend(bottlenecks::findings(fixes, knows_waits)?);

        let ideal_share = typical::ideal_step_ns(cohort, &baseline.replay) / baseline.measured_ns.max(1.0);
        self.ideal_step_ns *= ideal_share.min(1.0);
        self.edges_ns = bottlenecks::edges_ns(cohort);
        let times = StepTimes {
            measured_ns: self.step_ns,
            replayed_ns: baseline.replay.reproduced_step_ns(),
            ideal_ns: self.ideal_step_ns,
            edges_ns: self.edges_ns,
        };
        if !times.is_reproduced() {
            let replayed_ns = times.replayed_ns as i64;
            caveats.push(JobCaveat::ReplayIsOff { replayed_ns, measured_ns: self.step_ns as i64 });
        }
        if self.findings.is_empty() && self.doubt.is_none() {
            self.doubt = Doubt::of_times(times);
        }
        self.caveats.extend(caveats.into_iter().map(Caveat::from));
        self.roles.iter_mut().zip(baseline.peers).for_each(|(role, peers)| role.peers = peers);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::{Verdict::*, verdict};

    #[test]
    fn precedence_decides_and_then_the_saving() {
        assert_eq!(verdict([Bottleneck, Imbalance].into_iter(), true, false), Imbalance);
        assert_eq!(verdict([Imbalance, Network, Straggler].into_iter(), true, false), Network);
        assert_eq!(verdict([Straggler, Hang].into_iter(), false, true), Hang);
    }

    #[test]
    fn a_doubt_neither_blames_nor_clears_a_worker() {
        assert_eq!(verdict([Straggler].into_iter(), false, true), Unknown);
        assert_eq!(verdict([Unknown, Bottleneck].into_iter(), false, true), Bottleneck);
        assert_eq!(verdict([].into_iter(), true, true), Unknown);
        assert_eq!(verdict([].into_iter(), true, false), Healthy);
    }
}
