//! Why the evidence is too thin for a verdict.

use std::fmt;

use fleetprof_common::{HostStatus, TimelineId, WorkerId, phrase, stats};

use super::baseline::Baseline;
use crate::{
    model::{Activity, Cohort},
    words::Who,
};

/// With a greater share of its calls unmatched than this, a job's waits are unknown.
const MOST_UNMATCHED: f64 = 0.25;
/// The edges of a capture leave a few calls unmatched in any job.
const NOTABLE_UNMATCHED: f64 = 0.05;
/// Noise alone makes workers wait for up to this share of a step.
const NOTABLE_WAIT: f64 = 0.2;
/// A member that works this share of a step longer than its peers is not cleared, even if noise could explain it.
const SUSPICIOUS_EXCESS: f64 = 0.2;
/// A replay with nothing changed should give the measured step within this share.
const MOST_REPLAY_ERROR: f64 = 0.02;
/// Noise alone makes a step up to this many times as long as the ideal one, on CPUs that are shared.
const MOST_SLOWDOWN: f64 = 1.25;
/// A capture shows too little of the job if more than this share of it lies before its first kernel or after its last.
const MOST_EDGE_SHARE: f64 = 0.5;
const SHOWN_HOSTS: usize = 4;

/// The mean step, in the ways that it is known.
#[derive(Clone, Copy)]
pub(super) struct StepTimes {
    pub(super) measured_ns: f64,
    /// With nothing changed.
    pub(super) replayed_ns: f64,
    pub(super) ideal_ns: f64,
    /// The part that lies before the capture's first kernel or after its last.
    pub(super) edges_ns: f64,
}

impl StepTimes {
    pub(super) fn is_reproduced(self) -> bool {
        (self.replayed_ns - self.measured_ns).abs() <= MOST_REPLAY_ERROR * self.measured_ns
    }
}

/// The first is a share of the calls, and the second of the step.
fn hides_a_cause(unmatched_share: f64, wait_share: f64) -> bool {
    unmatched_share > NOTABLE_UNMATCHED && wait_share > NOTABLE_WAIT
}

fn is_plainly_slow(excess_ns: f64, step_ns: f64) -> bool {
    excess_ns > SUSPICIOUS_EXCESS * step_ns
}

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
    HiddenSuspect { who: Who, excess_ns: f64 },
    MostlyEdges,
    ReplayIsOff,
    Slowdown { measured_ns: f64, ideal_ns: f64 },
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

    /// Why a job in which no worker was blamed may still have a slow one.
    pub(super) fn after_blaming_nobody(baseline: &Baseline) -> Option<Self> {
        Self::missing_data(baseline.cohort)
            .or_else(|| Self::unpriced_suspects(baseline))
            .or_else(|| Self::hidden_suspect(baseline))
            .or_else(|| Self::maybe_noise(baseline))
            .or_else(|| Self::unexplained_waits(baseline))
    }

    /// Unmatched calls cut the chain of waits, so the replay cannot say what a long wait in the others is for.
    fn unexplained_waits(baseline: &Baseline) -> Option<Self> {
        let cohort = baseline.cohort;
        let calls = cohort.job.call_count();
        let wait_ns = stats::mean(cohort.members.iter().map(|&member| cohort.mean_parts(member).wait_ns));
        hides_a_cause(calls.unmatched as f64 / calls.all.max(1) as f64, wait_ns / baseline.measured_ns.max(1.0))
            .then_some(Self::UnmatchedCalls { unmatched: calls.unmatched, all: calls.all })
    }

    /// Why a job in which nothing at all was found may not be healthy.
    pub(super) fn of_times(times: StepTimes) -> Option<Self> {
        let StepTimes { measured_ns, ideal_ns, edges_ns, .. } = times;
        if edges_ns > MOST_EDGE_SHARE * measured_ns {
            Some(Self::MostlyEdges)
        } else if !times.is_reproduced() {
            Some(Self::ReplayIsOff)
        } else {
            (measured_ns > MOST_SLOWDOWN * ideal_ns).then_some(Self::Slowdown { measured_ns, ideal_ns })
        }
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

    pub(super) fn missing_data(cohort: &Cohort) -> Option<Self> {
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
        let (member, excess_ns) = baseline.largest_doubtful_excess()?;
        is_plainly_slow(excess_ns, baseline.measured_ns).then(|| Self::MaybeNoise {
            who: cohort.job.who(&[member]),
            excess_ns,
            steps: cohort.numbers.len(),
        })
    }

    /// A suspect whose fix saves nothing in the replay. A slow CPU may be hidden by its device, but slow kernels only by
    /// a wait, and a wait that the model has mistaken would hide them too.
    fn hidden_suspect(baseline: &Baseline) -> Option<Self> {
        let cohort = baseline.cohort;
        let excess_ns = |member: TimelineId| {
            let has_cpu_lane = cohort.job.timelines[member].has_cpu_lane();
            stats::mean(cohort.all_steps().map(|step| {
                let work = cohort.step(member, step).work.iter();
                let visible = work.filter(|work| !has_cpu_lane || work.key.activity == Activity::Compute);
                visible.map(|work| work.ns - baseline.work_ns(member, step, &work)).sum()
            }))
        };
        let excesses = baseline.suspects.iter().map(|suspect| (suspect.member, excess_ns(suspect.member)));
        let (member, excess_ns) = excesses.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
        is_plainly_slow(excess_ns, baseline.measured_ns)
            .then(|| Self::HiddenSuspect { who: cohort.job.who(&[member]), excess_ns })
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
            Self::HiddenSuspect { who, excess_ns } => write!(
                out,
                "{} works {} a step longer than its peers, though a replay without that is no faster.",
                who.capitalized(),
                phrase::time(*excess_ns)
            ),
            Self::MostlyEdges => out.write_str(
                "Most of the capture lies before its first kernel or after its last. Capture more steps, after the warm-up.",
            ),
            Self::ReplayIsOff => {
                out.write_str("No cause was found, but the replay does not reproduce the step, so it may have missed one.")
            }
            Self::Slowdown { measured_ns, ideal_ns } => write!(
                out,
                "With even work a step would take {} instead of {}, but no one cause explains that. `steps --each-step` \
                 shows which steps are long.",
                phrase::time(*ideal_ns),
                phrase::time(*measured_ns)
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

#[cfg(test)]
mod tests {
    use super::*;

    const SOUND: StepTimes = StepTimes { measured_ns: 1000.0, replayed_ns: 1000.0, ideal_ns: 1000.0, edges_ns: 0.0 };

    #[test]
    fn a_replay_that_is_two_percent_off_clears_no_job() {
        for replayed_ns in [981.0, 1019.0] {
            assert!(Doubt::of_times(StepTimes { replayed_ns, ..SOUND }).is_none());
        }
        for replayed_ns in [979.0, 1021.0] {
            assert!(matches!(Doubt::of_times(StepTimes { replayed_ns, ..SOUND }), Some(Doubt::ReplayIsOff)));
        }
    }

    #[test]
    fn a_step_that_is_a_quarter_above_the_ideal_is_not_healthy() {
        assert!(Doubt::of_times(StepTimes { ideal_ns: 801.0, ..SOUND }).is_none());
        assert!(matches!(Doubt::of_times(StepTimes { ideal_ns: 799.0, ..SOUND }), Some(Doubt::Slowdown { .. })));
    }

    #[test]
    fn a_capture_that_is_mostly_edges_clears_no_job() {
        assert!(Doubt::of_times(StepTimes { edges_ns: 499.0, ..SOUND }).is_none());
        assert!(matches!(Doubt::of_times(StepTimes { edges_ns: 501.0, ..SOUND }), Some(Doubt::MostlyEdges)));
    }

    #[test]
    fn long_waits_beside_unmatched_calls_clear_no_job() {
        assert!(!hides_a_cause(0.049, 0.5) && !hides_a_cause(0.2, 0.199));
        assert!(hides_a_cause(0.051, 0.201));
    }

    #[test]
    fn a_member_is_plainly_slow_from_a_fifth_of_the_step() {
        assert!(!is_plainly_slow(199.0, 1000.0));
        assert!(is_plainly_slow(201.0, 1000.0));
    }
}
