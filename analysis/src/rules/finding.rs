//! What a rule yields.

use std::fmt;

use fleetprof_common::{TimelineId, WorkerId};
use serde::{Deserialize, Serialize};
use ts_rs::TS;

use crate::{model::Job, words::Who};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Hang,
    Straggler,
    Network,
    /// Work is spread unevenly, and the hardware is sound.
    Imbalance,
    /// All workers alike lose much of a step to one cause.
    Bottleneck,
    Healthy,
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Input,
    Compute,
    Pause,
    Stage,
    Workload,
    Network,
    Hang,
    Launch,
    Sync,
    Communication,
    Bubble,
    Compile,
    Checkpoint,
}

impl Verdict {
    /// Of several findings, the one with the highest precedence gives the job's verdict.
    pub(super) fn precedence(self) -> u8 {
        match self {
            Self::Hang => 4,
            Self::Straggler | Self::Network => 3,
            Self::Imbalance => 2,
            Self::Bottleneck => 1,
            Self::Healthy | Self::Unknown => 0,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Hang => "hang",
            Self::Straggler => "straggler",
            Self::Network => "network",
            Self::Imbalance => "imbalance",
            Self::Bottleneck => "bottleneck",
            Self::Healthy => "healthy",
            Self::Unknown => "unknown",
        }
    }
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Input => "input",
            Self::Compute => "compute",
            Self::Pause => "pause",
            Self::Stage => "stage",
            Self::Workload => "workload",
            Self::Network => "network",
            Self::Hang => "hang",
            Self::Launch => "launch",
            Self::Sync => "sync",
            Self::Communication => "communication",
            Self::Bubble => "bubble",
            Self::Compile => "compile",
            Self::Checkpoint => "checkpoint",
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Finding {
    /// The job's verdict, if no other finding takes precedence.
    pub(crate) verdict: Verdict,
    pub(crate) cause: Cause,
    /// What is blamed. A host may be blamed without a worker, as a parameter server's is.
    pub(crate) timelines: Vec<TimelineId>,
    pub(crate) workers: Vec<WorkerId>,
    pub(crate) hosts: Vec<String>,
    pub(crate) ranks: Vec<i64>,
    pub(crate) devices: Vec<String>,
    pub(crate) op: Option<String>,
    /// Where in the user's code: a module's path, and a `file:line`.
    pub(crate) module: Option<String>,
    pub(crate) source: Option<String>,
    pub(crate) steps: Vec<i64>,
    /// For each step.
    pub(crate) saving_ns: f64,
    pub(crate) summary: String,
    pub(crate) evidence: Vec<String>,
    pub(crate) advice: String,
}

impl Finding {
    pub(super) fn new(verdict: Verdict, cause: Cause, summary: String, advice: impl Into<String>) -> Self {
        Self {
            verdict,
            cause,
            timelines: Vec::new(),
            workers: Vec::new(),
            hosts: Vec::new(),
            ranks: Vec::new(),
            devices: Vec::new(),
            op: None,
            module: None,
            source: None,
            steps: Vec::new(),
            saving_ns: 0.0,
            summary,
            evidence: Vec::new(),
            advice: advice.into(),
        }
    }

    pub(super) fn blaming(self, job: &Job, timelines: &[TimelineId]) -> Self {
        let workers = job.workers_of(timelines.iter().copied());
        let Who { hosts, ranks, .. } = Who::of_workers(job.profile, &workers);
        Self { timelines: timelines.into(), workers, hosts, ranks, devices: job.device_names(timelines), ..self }
    }
}
