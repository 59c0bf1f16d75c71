//! Who took part in a profile, and what is missing from it.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_proto::v1::{TracerState, tracer_state};
use serde::{Deserialize, Serialize};

use crate::{
    Caveat, HeldShares, HostStatus, Share,
    caveat::{self, HookCaveat, MergeCaveat, SessionCaveat},
    collectives::Clock,
    named::named_enum,
};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// In name order.
    pub hosts: Vec<Host>,
    /// On the profile as a whole.
    #[serde(with = "caveat::stored")]
    pub caveats: Vec<Caveat>,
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
    /// What the ranks' counts of collectives say, where they blame nobody.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<String>,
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
    /// Why it has no events although nothing went wrong.
    #[serde(with = "caveat::stored")]
    pub idle_reasons: Vec<Caveat>,
    /// What is missing, apart from its workers' own losses.
    #[serde(with = "caveat::stored")]
    pub losses: Vec<Caveat>,
    /// The host's clock less the aggregator's.
    pub clock_offset_ns: i64,
    /// A bound on the offset's error. None where the offset was not measured.
    pub clock_error_ns: Option<i64>,
    /// The offset comes from collectives, not pings, and is from another host of this profile.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub clock_from_collectives: bool,
    /// The cluster tasks that are known to live here.
    pub tasks: Vec<String>,
    pub tracers: Vec<TracerReport>,
    pub workers: Vec<WorkerInfo>,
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

named_enum! {
    Health {
        #[default]
        Active = "active",
        Disabled = "disabled",
        Failed = "failed",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerInfo {
    /// The value of the tables' `worker` column. It is given before workers are put in order, so it is no `WorkerId`.
    #[serde(rename = "id")]
    pub table_key: u32,
    pub name: String,
    pub rank: Option<i64>,
    /// How many ranks the job has, where the trace says.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub world_size: Option<i64>,
    pub job: String,
    pub task: String,
    /// Empty where they are unknown.
    pub command: Vec<String>,
    pub framework: String,
    pub framework_version: String,
    pub steps: Vec<i64>,
    pub events: u64,
    pub dropped: u64,
    #[serde(with = "caveat::stored")]
    pub losses: Vec<Caveat>,
    #[serde(with = "caveat::stored")]
    pub caveats: Vec<Caveat>,
    /// Some step ran ops on a GPU and has no kernel times.
    pub lacks_kernel_times: bool,
}

impl WorkerInfo {
    /// Whether part of its trace is missing.
    pub fn is_lossy(&self) -> bool {
        self.dropped > 0 || !self.losses.is_empty()
    }

    pub fn has_inferred_steps(&self) -> bool {
        self.caveats.iter().any(|caveat| match caveat {
            Caveat::Trace(caveat) => caveat.means_inferred_steps(),
            _ => matches!(caveat, Caveat::Hook(HookCaveat::StepsFromCalls { .. })),
        })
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

    /// Its clock, if pings measured it.
    pub fn pinged_clock(&self) -> Option<Clock> {
        let error_ns = self.clock_error_ns.filter(|_| !self.clock_from_collectives)?;
        Some(Clock { offset_ns: self.clock_offset_ns, error_ns })
    }

    /// All that it or its workers lack, each once.
    pub fn all_losses(&self) -> Vec<Caveat> {
        let mut losses = self.losses.clone();
        for worker in &self.workers {
            losses.extend(worker.losses.iter().cloned());
            if worker.dropped > 0 {
                let has_cause = !worker.losses.is_empty();
                losses.push(
                    MergeCaveat::EventsLost { worker: worker.name.clone(), events: worker.dropped, has_cause }.into(),
                );
            }
        }
        let mut seen = BTreeSet::new();
        losses.retain(|loss| seen.insert(loss.clone()));
        losses
    }

    /// Why it has its status. Empty for a host that recorded all it should.
    pub fn reasons(&self) -> Vec<Caveat> {
        match self.status {
            HostStatus::Partial | HostStatus::Failed => self.all_losses(),
            HostStatus::Complete | HostStatus::Idle => self.idle_reasons.clone(),
        }
    }
}

impl Summary {
    pub fn is_complete(&self) -> bool {
        self.hosts.iter().all(|host| host.status == HostStatus::Complete)
    }

    /// What to show with an answer about the hosts that `includes` picks.
    /// Hosts that share a caveat share a line, so a thousand hosts do not make a thousand caveats.
    pub fn caveats_for(&self, includes: impl Fn(&Host) -> bool) -> Vec<Caveat> {
        let mut incomplete: BTreeMap<(HostStatus, Vec<Caveat>), Vec<String>> = BTreeMap::new();
        let mut remarks: BTreeMap<&Caveat, Vec<String>> = BTreeMap::new();
        for host in self.hosts.iter().filter(|host| includes(host)) {
            if host.status != HostStatus::Complete {
                incomplete.entry((host.status, host.reasons())).or_default().push(host.name.clone());
            }
            let own: BTreeSet<&Caveat> = host.workers.iter().flat_map(|worker| &worker.caveats).collect();
            own.into_iter().for_each(|caveat| remarks.entry(caveat).or_default().push(host.name.clone()));
        }
        let mut caveats: Vec<Caveat> = self.shares.iter().filter_map(HeldShares::caveat).collect();
        caveats.extend(incomplete.into_iter().map(|((status, reasons), hosts)| Caveat::Incomplete {
            hosts,
            status,
            reasons,
        }));
        caveats.extend(remarks.into_iter().map(|(caveat, hosts)| Caveat::on_hosts(hosts, caveat.clone())));
        caveats.extend(self.caveats.iter().cloned());
        caveats
    }

    /// What looked like a hang was a pause.
    pub fn note_that_job_went_on(&mut self) {
        self.hang = None;
        self.caveats.retain(|caveat| *caveat != SessionCaveat::JobHung.into());
        self.caveats.push(SessionCaveat::JobWentOn.into());
    }

    /// Says that it is only this share, and puts its hosts on the first aggregator's clock.
    pub fn mark_as(&mut self, share: &Share) {
        self.shares =
            vec![HeldShares { capture: share.capture.clone(), count: share.count, held: [share.number].into() }];
        for host in &mut self.hosts {
            if let Some(error_ns) = &mut host.clock_error_ns {
                *error_ns = error_ns.saturating_add(share.clock_error_ns);
                host.clock_offset_ns = host.clock_offset_ns.saturating_add(share.clock_offset_ns);
            }
            for armed_ns in host.tracers.iter_mut().filter_map(|tracer| tracer.armed_ns.as_mut()) {
                *armed_ns = armed_ns.saturating_sub(share.clock_offset_ns);
            }
        }
    }

    /// The result does not depend on the order in which profiles are added.
    pub fn join_shares(&mut self, added: &Summary) {
        for shares in &added.shares {
            match self.shares.binary_search_by_key(&&shares.capture, |known| &known.capture) {
                Ok(place) => self.shares[place].held.extend(&shares.held),
                Err(place) => self.shares.insert(place, shares.clone()),
            }
        }
    }
}
