//! What a rule yields.

use fleetprof_common::Profile;

use crate::words;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    Healthy,
    Straggler,
    Imbalance,
    Network,
    Hang,
    Unknown,
}

impl Verdict {
    pub(crate) fn name(self) -> &'static str {
        ["healthy", "straggler", "imbalance", "network", "hang", "unknown"][self as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cause {
    Input,
    Compute,
    Pause,
    Stage,
    Workload,
    Network,
    Hang,
}

impl Cause {
    pub(crate) fn name(self) -> &'static str {
        ["input", "compute", "pause", "stage", "workload", "network", "hang"][self as usize]
    }

    pub(super) fn advice(self) -> &'static str {
        match self {
            Self::Input => {
                "Check that worker's storage, data shard and free cores. Give its loader more workers, or prefetch."
            }
            Self::Compute => {
                "Compare the op's shapes there with the others'. If they are equal, check the host for throttling and other load, or replace it."
            }
            Self::Pause => {
                "Look for garbage collection, logging or checkpoints that only this worker does. A capture with --python-tracer-level 1 shows the code."
            }
            Self::Stage => "Move layers from that stage to the others.",
            Self::Workload => {
                "Even out the batches across workers, for example by packing sequences or grouping them by length."
            }
            Self::Network => {
                "Check the links for errors, a low negotiated speed and other traffic, and run the backend's own bandwidth test."
            }
            Self::Hang => {
                "Look at what that worker is doing, such as a blocked read, a lock, or a branch that skips a collective. Then restart the job."
            }
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    /// The job's verdict, if this is its largest finding.
    pub(crate) verdict: Verdict,
    pub(crate) cause: Cause,
    /// By their index in the profile.
    pub(crate) workers: Vec<usize>,
    pub(crate) hosts: Vec<String>,
    pub(crate) ranks: Vec<i64>,
    pub(crate) op: Option<String>,
    pub(crate) steps: Vec<i64>,
    /// For each step.
    pub(crate) saving_ns: f64,
    pub(crate) summary: String,
    pub(crate) evidence: Vec<String>,
    pub(crate) advice: &'static str,
}

impl Finding {
    pub(super) fn new(verdict: Verdict, cause: Cause, summary: String) -> Self {
        let (workers, hosts, ranks, steps, evidence) = Default::default();
        Self {
            verdict,
            cause,
            workers,
            hosts,
            ranks,
            op: None,
            steps,
            saving_ns: 0.0,
            summary,
            evidence,
            advice: cause.advice(),
        }
    }

    pub(super) fn blaming(self, profile: &Profile, workers: &[usize]) -> Self {
        let (hosts, ranks) = words::hosts_and_ranks(profile, workers);
        Self { workers: workers.into(), hosts, ranks, ..self }
    }
}
