//! Why the evidence is too thin for a verdict.

use std::fmt;

use fleetprof_common::{HostStatus, TimelineId, WorkerId, phrase, stats};

use super::baseline::Baseline;
use crate::{model::Cohort, words::Who};

/// With a greater share of its calls unmatched than this, a job's waits are unknown.
const MOST_UNMATCHED: f64 = 0.25;
/// The edges of a capture leave a few calls unmatched in any job.
const NOTABLE_UNMATCHED: f64 = 0.05;
/// A member that works this share of a step longer than its peers is not cleared, even if noise could explain it.
const SUSPICIOUS_EXCESS: f64 = 0.2;
const SHOWN_HOSTS: usize = 4;

#[derive(Debug, Clone)]
pub(crate) enum Doubt {
    NoSteps,
    NoWholeSteps,
    NoCommonSteps,
    NoCollectives,
    UnmatchedCalls { unmatched: usize, all: usize },
    AbsentRanks { present: usize, all: i64 },
    SilentHosts { hosts: Vec<String> },
    MissingEvents { who: Who },
    UnpricedSuspects { who: Who, unmatched: usize, all: usize },
    MaybeNoise { who: Who, excess_ns: f64, steps: usize },
}

impl Doubt {
    /// Why it is not known who waits for whom. The rules run all the same, if there are steps.
    pub(super) fn before_comparing(cohort: &Cohort) -> Option<Self> {
        let job = cohort.job;
        let has_servers = job.timelines.iter().any(|timeline| !timeline.servers.is_empty());
        let calls = job.call_count();
        let unmatched_share = stats::mean(cohort.members.iter().flat_map(|&member| {
            let timings = &job.timelines[member].timings;
            let calls = cohort.steps_of(member).iter().flat_map(|step| step.calls());
            calls.map(|call| f64::from(timings[call].collective.is_none()))
        }));
        Some(match cohort.members.len() {
            0 if job.timelines.iter().any(|timeline| timeline.lacks_device_events()) => Self::NoWholeSteps,
            0 => Self::NoSteps,
            _ if cohort.numbers.is_empty() => Self::NoCommonSteps,
            1 => return None,
            _ if calls.all == 0 && !has_servers => Self::NoCollectives,
            _ if unmatched_share > MOST_UNMATCHED || (calls.all > 0 && calls.unmatched == calls.all) => {
                Self::UnmatchedCalls { unmatched: calls.unmatched, all: calls.all }
            }
            _ => return None,
        })
    }

    /// Why a job in which nothing was found may not be healthy.
    pub(super) fn after_finding_nothing(baseline: &Baseline) -> Option<Self> {
        Self::missing_data(baseline.cohort)
            .or_else(|| Self::unpriced_suspects(baseline))
            .or_else(|| Self::maybe_noise(baseline))
    }

    /// The replay takes an unmatched call for a fixed cost, so it cannot clear a slow member that others may wait for there.
    fn unpriced_suspects(baseline: &Baseline) -> Option<Self> {
        let job = baseline.cohort.job;
        let calls = job.call_count();
        let suspects: Vec<TimelineId> = baseline.suspects.iter().map(|suspect| suspect.member).collect();
        let is_unpriced = !suspects.is_empty() && calls.unmatched as f64 > NOTABLE_UNMATCHED * calls.all as f64;
        is_unpriced.then(|| Self::UnpricedSuspects {
            who: job.who(&suspects),
            unmatched: calls.unmatched,
            all: calls.all,
        })
    }

    fn missing_data(cohort: &Cohort) -> Option<Self> {
        let job = cohort.job;
        let profile = job.profile;
        if let Some(ranks) = job.absent_ranks() {
            return Some(Self::AbsentRanks { present: ranks.present, all: ranks.all });
        }
        let silent =
            profile.summary.hosts.iter().filter(|host| host.events() == 0 && host.status != HostStatus::Complete);
        let hosts: Vec<String> = silent.map(|host| host.name.clone()).collect();
        if !hosts.is_empty() {
            return Some(Self::SilentHosts { hosts });
        }
        let left_out = job.workers_of(cohort.left_out.iter().copied());
        let is_unseen = |worker: &WorkerId| profile.info(*worker).is_lossy() || left_out.binary_search(worker).is_ok();
        let unseen: Vec<WorkerId> = profile.worker_ids().filter(is_unseen).collect();
        (!unseen.is_empty()).then(|| Self::MissingEvents { who: Who::of_workers(profile, &unseen) })
    }

    fn maybe_noise(baseline: &Baseline) -> Option<Self> {
        let cohort = baseline.cohort;
        let own_ns = |member: TimelineId| stats::median(cohort.steps_of(member).iter().map(|step| step.own_work_ns()));
        let excesses = baseline.peers.iter().flat_map(|peers| {
            let usual_ns = stats::median(peers.iter().map(|&peer| own_ns(peer)));
            peers.iter().map(move |&peer| (peer, own_ns(peer) - usual_ns))
        });
        let (member, excess_ns) = excesses.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        (excess_ns > SUSPICIOUS_EXCESS * stats::mean(cohort.durations_ns())).then(|| Self::MaybeNoise {
            who: cohort.job.who(&[member]),
            excess_ns,
            steps: cohort.numbers.len(),
        })
    }
}

impl fmt::Display for Doubt {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let none_found = "No worker that was seen holds the others up, but";
        match self {
            Self::NoSteps => out.write_str("The profile has no timed step."),
            Self::NoWholeSteps => out.write_str("Device events are missing in every step. Capture fewer steps."),
            Self::NoCommonSteps => out.write_str("The workers have no whole step in common. Capture more."),
            Self::NoCollectives => out.write_str(
                "No collective was found, so nothing shows who waits for whom. If the job has some, capture with \
                 --host-tracer-level 2.",
            ),
            Self::UnmatchedCalls { unmatched, all } => {
                write!(
                    out,
                    "{unmatched} of {all} collective calls match none on another worker, so the waits are unknown."
                )
            }
            Self::AbsentRanks { present, all } => {
                write!(out, "{none_found} the profile has only {present} of the job's {all} ranks.")
            }
            Self::SilentHosts { hosts } => {
                write!(out, "{none_found} {} recorded no step.", phrase::list(hosts, SHOWN_HOSTS))
            }
            Self::MissingEvents { who } => write!(out, "{none_found} part of the trace of {who} is missing."),
            Self::UnpricedSuspects { who, unmatched, all } => write!(
                out,
                "There is slow work on {who}, but what it costs is unknown: {unmatched} of {all} collective calls match \
                 none on another worker."
            ),
            Self::MaybeNoise { who, excess_ns, steps } => write!(
                out,
                "{} works {} a step longer than its peers, but in {} that may be noise. Capture more.",
                who.capitalized(),
                phrase::time(*excess_ns),
                phrase::count(steps, "step")
            ),
        }
    }
}
