//! The `diagnose` answer: which worker is slow, why, and what a fix would save. docs/diagnosis.md has the method.

mod cohort;
mod context;
mod counters;
mod finding;
mod hang;
mod network;
mod replay;
mod report;
mod servers;
mod shape;
mod stragglers;
mod suspects;
mod typical;

use cohort::{Cohort, LEAST_STEPS};
use counters::Counters;
pub(crate) use finding::{Cause, Finding, Verdict};
use fleetprof_common::{HostStatus, phrase};
use replay::{Scenario, replay};
use stragglers::Stragglers;
use typical::Typical;

use crate::{
    QueryError,
    job::{Class, Job},
    stats::{mean, median},
    words,
};

/// With more of its calls unmatched than this, a job's waits are unknown.
const MOST_UNMATCHED: f64 = 0.25;
const HEAVIEST_OPS: usize = 3;

#[derive(Debug, Clone)]
pub(crate) struct Diagnosis {
    pub(crate) verdict: Verdict,
    /// What cannot be told, and why.
    doubt: Option<String>,
    step_ns: f64,
    ideal_step_ns: f64,
    /// The steps that were compared.
    steps: Vec<i64>,
    /// Largest saving first.
    pub(crate) findings: Vec<Finding>,
    /// Each compared worker's index in the profile, and its mean step by part.
    pub(crate) workers: Vec<(usize, [f64; 5])>,
    /// Each role's workers, and the sound ones among them, by their place in the job.
    pub(crate) roles: Vec<(Vec<usize>, Vec<usize>)>,
    /// Each with its time in a worker's step.
    heaviest_ops: Vec<(String, f64)>,
    pub(crate) caveats: Vec<String>,
}

/// Why workers cannot be compared at all.
fn obstacle(cohort: &Cohort) -> Option<String> {
    let (job, steps) = (cohort.job, cohort.numbers.len());
    let ((alone, calls), has_servers) = (job.unmatched(), servers::has_any(job));
    let (mut met, mut all) = (0.0, 0.0);
    for (member, &at) in cohort.members.iter().enumerate() {
        for call in (0..steps).flat_map(|step| cohort.calls(member, step)) {
            (met, all) = (met + f64::from(job.timings[at][call].meeting.is_some()), all + 1.0);
        }
    }
    Some(match cohort.members.len() {
        0 => "The profile has no timed step.".into(),
        1 if !has_servers => "Only one worker has steps here, so there is none to compare it with.".into(),
        _ if calls == 0 && !has_servers => "No collective was found, so nothing shows who waits for whom. If the job has some, capture with --host-tracer-level 2.".into(),
        _ if met < (1.0 - MOST_UNMATCHED) * all || (calls > 0 && alone == calls) => {
            format!("{alone} of {calls} collective calls match none on another worker, so the waits are unknown.")
        }
        _ if steps < LEAST_STEPS => {
            format!("The workers have {} in common, and it takes {LEAST_STEPS} to tell a fault from noise. Capture more.", phrase::count(steps, "whole step"))
        }
        _ => return None,
    })
}

/// Why a job in which nothing was found may not be healthy.
fn blind_spot(cohort: &Cohort) -> Option<String> {
    let (job, profile) = (cohort.job, cohort.job.profile);
    let silent = profile.summary.hosts.iter().filter(|host| host.events() == 0 && host.status != HostStatus::Complete);
    let silent: Vec<&str> = silent.map(|host| &*host.name).collect();
    let lossy = (0..profile.workers.len()).filter(|&it| profile.info(it).is_lossy());
    let unseen: Vec<usize> = lossy.chain(cohort.left_out.iter().copied()).collect();
    let gap = match job.absent_ranks() {
        Some((here, all)) => format!("the profile has only {here} of the job's {all} ranks"),
        None if !silent.is_empty() => format!("{} recorded no step", phrase::list(silent, 4)),
        None if !unseen.is_empty() => format!("part of the trace of {} is missing", words::workers(profile, &unseen)),
        None => return None,
    };
    Some(format!("No worker that was seen holds the others up, but {gap}."))
}

impl Diagnosis {
    pub(crate) fn blames_a_stage(&self) -> bool {
        self.findings.first().is_some_and(|finding| finding.cause == Cause::Stage)
    }

    pub(crate) fn of(job: &Job) -> Result<Self, QueryError> {
        let cohort = Cohort::choose(job);
        let (all, steps): (Vec<usize>, _) = ((0..cohort.members.len()).collect(), cohort.numbers.len());
        let every_step = job.workers.iter().flat_map(|it| &it.steps).map(|step| step.duration_ns as f64);
        let step_ns = if steps > 0 { mean(cohort.durations()) } else { median(every_step) };
        let (mut doubt, mut findings, mut ideal_step_ns) = (obstacle(&cohort), Vec::new(), step_ns);
        let mut caveats = [job.caveats(), cohort.caveats.clone()].concat();
        let mut peers = cohort.roles.clone();
        if doubt.is_none() {
            let (stragglers, measured) = (Stragglers::find(&cohort), replay(&cohort, Scenario::default()));
            let work = |member, step, work: &_| stragglers.fixed(member, step, work);
            let mended = replay(&cohort, Scenario { work: &work, ..Scenario::default() });
            findings = stragglers.findings(measured, mended, &mut caveats)?;
            if !job.meetings.is_empty() {
                findings.extend(shape::findings(&cohort, &stragglers, mended));
                findings.extend(network::finding(&cohort, &stragglers, mended));
            }
            peers.clone_from(&stragglers.peers);
            ideal_step_ns *= (typical::ideal(&cohort) / measured.max(1.0)).min(1.0);
            doubt = blind_spot(&cohort).or_else(|| stragglers.near_miss()).filter(|_| findings.is_empty());
        }
        if job.workers.iter().any(|worker| worker.steps.len() >= LEAST_STEPS) {
            let servers = servers::findings(job);
            ideal_step_ns -= servers.iter().map(|finding| finding.saving_ns).sum::<f64>().min(0.99 * ideal_step_ns);
            findings.extend(servers);
        }
        findings.sort_by(|a, b| b.saving_ns.total_cmp(&a.saving_ns));
        findings.splice(..0, hang::finding(job));

        let samples = job.profile.counters()?;
        let counters = Counters::new(&samples);
        for finding in findings.iter_mut().filter(|finding| finding.verdict != Verdict::Imbalance) {
            finding.evidence.extend(finding.hosts.iter().take(3).flat_map(|host| counters.evidence(host)));
        }
        let mut ops: Vec<_> = Typical::over(&cohort, &all, 0..steps)
            .0
            .into_iter()
            .filter(|(key, _)| key.class == Class::Compute)
            .collect();
        ops.sort_by(|a, b| b.1.total_cmp(&a.1).then(a.0.op.cmp(&b.0.op)));
        let places = |members: &Vec<usize>| members.iter().map(|&member| cohort.members[member]).collect();
        Ok(Self {
            roles: cohort.roles.iter().map(places).zip(peers.iter().map(places)).collect(),
            verdict: findings
                .first()
                .map_or(if doubt.is_some() { Verdict::Unknown } else { Verdict::Healthy }, |it| it.verdict),
            doubt,
            step_ns,
            ideal_step_ns,
            findings,
            workers: all
                .iter()
                .filter(|_| steps > 0)
                .map(|&member| (cohort.worker(member), cohort.mean_parts(member)))
                .collect(),
            heaviest_ops: ops
                .iter()
                .take(HEAVIEST_OPS)
                .map(|(key, ns)| (job.ops[key.op as usize].into(), *ns))
                .collect(),
            caveats,
            steps: cohort.numbers,
        })
    }
}
