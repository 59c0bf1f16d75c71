//! Who took part in a profile, and what is missing from it.

use std::collections::BTreeMap;

use fleetprof_proto::v1::{TracerState, tracer_state};
use serde::{Deserialize, Serialize};

use crate::{HeldShares, phrase};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// In name order.
    pub hosts: Vec<Host>,
    /// Sentences on the profile as a whole.
    pub caveats: Vec<String>,
    /// Set if the job's steps had stopped when the session ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hang: Option<Hang>,
    /// For each capture that several aggregators took, which of their shares are here. In order of capture.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shares: Vec<HeldShares>,
}

/// A job whose steps stopped.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hang {
    /// The time since any of its workers began a step.
    pub stalled_ns: i64,
    pub workers: Vec<StalledWorker>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct StalledWorker {
    pub host: String,
    pub worker: String,
    pub rank: Option<i64>,
    /// The last step that it began.
    pub last_step: Option<i64>,
    /// It never arrived where the others wait.
    pub blamed: bool,
    /// What it is doing, as a phrase that follows its name: "is stopped by a signal".
    pub reason: String,
    /// The training thread's Python frames, outermost first. Empty if the process gave none.
    pub stack: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Host {
    pub name: String,
    pub status: HostStatus,
    /// Why it has that status. Empty for a host that recorded all it should.
    pub reason: String,
    /// Sentences on what is missing, apart from its workers' own.
    pub losses: Vec<String>,
    /// The host's clock less the aggregator's.
    pub clock_offset_ns: i64,
    /// A bound on the offset's error. None where the offset was not measured.
    pub clock_error_ns: Option<i64>,
    /// The offset comes from collectives, not pings, and is from another host of this profile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub clock_from_collectives: bool,
    /// The TensorFlow tasks that are known to live here.
    pub tasks: Vec<String>,
    pub tracers: Vec<TracerReport>,
    pub workers: Vec<WorkerInfo>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HostStatus {
    Complete,
    Partial,
    #[default]
    Idle,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TracerReport {
    pub name: String,
    pub health: Health,
    pub reason: String,
    /// When it began to trace, by the aggregator's clock.
    pub armed_ns: Option<i64>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    #[default]
    Active,
    Disabled,
    Failed,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerInfo {
    /// The value of the tables' `worker` column.
    pub id: u32,
    pub name: String,
    pub rank: Option<i64>,
    /// How many ranks the job has, where the trace says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<i64>,
    pub job: String,
    pub task: String,
    pub steps: Vec<i64>,
    pub events: u64,
    pub dropped: u64,
    pub losses: Vec<String>,
    pub caveats: Vec<String>,
    /// Some step ran ops on a GPU and has no kernel times.
    pub lacks_kernel_times: bool,
}

impl WorkerInfo {
    /// Whether part of its trace is missing.
    pub fn is_lossy(&self) -> bool {
        self.dropped > 0 || !self.losses.is_empty()
    }
}

impl HostStatus {
    pub fn as_str(self) -> &'static str {
        ["complete", "partial", "idle", "failed"][self as usize]
    }
}

impl Health {
    pub fn as_str(self) -> &'static str {
        ["active", "disabled", "failed"][self as usize]
    }
}

impl From<TracerState> for TracerReport {
    fn from(state: TracerState) -> Self {
        let health = match state.health() {
            tracer_state::Health::Active => Health::Active,
            tracer_state::Health::Disabled => Health::Disabled,
            tracer_state::Health::Failed => Health::Failed,
        };
        Self { name: state.name, health, reason: state.reason, armed_ns: None }
    }
}

impl Host {
    pub fn events(&self) -> u64 {
        self.workers.iter().fold(0, |sum, worker| sum.saturating_add(worker.events))
    }
}

impl Summary {
    pub fn is_complete(&self) -> bool {
        self.hosts.iter().all(|host| host.status == HostStatus::Complete)
    }

    /// What to show with an answer about the hosts that `includes` picks.
    /// Hosts that share a sentence share a line, so a thousand hosts do not make a thousand caveats.
    pub fn caveats_for(&self, includes: impl Fn(&Host) -> bool) -> Vec<String> {
        let mut hosts_by_sentence: BTreeMap<(bool, String), Vec<&str>> = BTreeMap::new();
        for host in self.hosts.iter().filter(|host| includes(host)) {
            let status =
                (host.status != HostStatus::Complete).then(|| format!(" ({}): {}", host.status.as_str(), host.reason));
            let remarks =
                host.workers.iter().flat_map(|worker| &worker.caveats).map(|caveat| (true, format!(": {caveat}")));
            for sentence in status.map(|status| (false, status)).into_iter().chain(remarks) {
                let names = hosts_by_sentence.entry(sentence).or_default();
                if names.last() != Some(&host.name.as_str()) {
                    names.push(&host.name);
                }
            }
        }
        let lines = hosts_by_sentence.into_iter().map(|((_, sentence), names)| phrase::list(names, 5) + &sentence);
        self.shares.iter().filter_map(HeldShares::caveat).chain(lines).chain(self.caveats.iter().cloned()).collect()
    }
}
