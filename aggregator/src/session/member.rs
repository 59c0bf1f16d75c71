//! One host's part in a session.

use std::collections::BTreeMap;

use fleetprof_collector::tracers::Activities;
use fleetprof_common::{
    Caveat, Host, TracerReport,
    caveat::{Delay, SessionCaveat, SessionEnding},
    names::picks_job,
};
use fleetprof_proto::v1::{Activity, Finished, HostProgress, TracerState, delivery::Content};
use serde::{Deserialize, Serialize};

use crate::{clock::Offset, fleet::Agent};

/// A tracer that starts later than this has missed enough of the session to say so.
const LATE_NS: i64 = 250_000_000;

pub(super) struct Member {
    /// Empty for a host that was named but has no agent.
    pub(super) agent_id: String,
    /// As measured when the session was made.
    pub(super) offset: Offset,
    pub(super) told_to_stop: bool,
    /// The `service_addresses` on this host that are to be called: by its agent, or from here if it has none.
    pub(super) addresses: Vec<String>,
    /// By tracer, by the aggregator's clock.
    armed: BTreeMap<String, i64>,
    /// The latest attempt that the host's agents have made, and how many records of it have arrived.
    attempt: u32,
    records: u64,
    events: u64,
    finished: Option<Finished>,
    /// It was stopped before it had the steps asked for.
    pub(super) cut_short: bool,
    /// Those of the aggregator's own calls, for a host that has no agent.
    pub(super) direct_activities: Activities,
}

/// What is known of a member when its session is made.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Enrolment {
    agent_id: String,
    offset: Offset,
    addresses: Vec<String>,
    is_absent: bool,
}

impl From<Member> for Enrolment {
    fn from(Member { agent_id, offset, addresses, finished, .. }: Member) -> Self {
        Self { agent_id, offset, addresses, is_absent: finished.is_some() }
    }
}

impl From<Enrolment> for Member {
    fn from(Enrolment { agent_id, offset, addresses, is_absent }: Enrolment) -> Self {
        Self { agent_id, offset, addresses, ..if is_absent { Self::absent() } else { Self::direct() } }
    }
}

impl Member {
    pub(super) fn new(agent: &Agent) -> Self {
        Self { agent_id: agent.id.clone(), offset: agent.clock.offset(), finished: None, ..Self::absent() }
    }

    pub(super) fn absent() -> Self {
        let losses = vec![SessionCaveat::NoAgent.into()];
        Self {
            agent_id: String::new(),
            offset: Offset::default(),
            told_to_stop: false,
            addresses: Vec::new(),
            armed: BTreeMap::new(),
            attempt: 0,
            records: 0,
            events: 0,
            finished: Some(Finished { losses, ..Finished::default() }),
            cut_short: false,
            direct_activities: Activities::default(),
        }
    }

    pub(super) fn direct() -> Self {
        Self { finished: None, ..Self::absent() }
    }

    pub(super) fn is_direct(&self) -> bool {
        self.agent_id.is_empty() && !self.addresses.is_empty()
    }

    pub(super) fn is_finished(&self) -> bool {
        self.finished.is_some()
    }

    pub(super) fn events(&self) -> u64 {
        self.events
    }

    /// What it is doing in the session of that token. An agent that has gone quiet is doing nothing.
    pub(super) fn activity(&self, agent: Option<&Agent>, token: &str) -> Activity {
        if self.is_direct() {
            return self.direct_activities.busiest();
        }
        let work = agent.filter(|agent| agent.answers()).and_then(|agent| agent.state.work_on(token));
        work.map_or(Activity::Waiting, |work| work.activity())
    }

    pub(super) fn armed_tracers(&self) -> usize {
        self.armed.len()
    }

    /// Takes in a delivery that is no repeat.
    pub(super) fn take(&mut self, content: Content) {
        match content {
            Content::Record(record) => {
                self.begin_attempt(record.attempt);
                self.records += u64::from(record.attempt == self.attempt);
                self.events = self.events.saturating_add(record.spans);
            }
            Content::Armed(armed) => {
                self.armed.entry(armed.tracer).or_insert(armed.time_ns.saturating_sub(self.offset.ns));
            }
            Content::Finished(finished) => {
                self.begin_attempt(finished.attempt);
                self.finished.get_or_insert(finished);
            }
        }
    }

    fn begin_attempt(&mut self, attempt: u32) {
        if attempt > self.attempt {
            self.attempt = attempt;
            self.records = 0;
        }
    }

    pub(super) fn progress(&self, name: &str, agent: Option<&Agent>) -> HostProgress {
        let status = match agent {
            _ if self.is_finished() => "finished",
            _ if self.is_direct() => {
                if self.armed.is_empty() {
                    "waiting"
                } else {
                    "tracing"
                }
            }
            Some(agent) if agent.is_connected() && self.armed.is_empty() => "waiting",
            Some(agent) if agent.is_connected() => "tracing",
            _ => "unreachable",
        };
        HostProgress { name: name.into(), status: status.into(), reason: String::new(), events: self.events }
    }

    /// Says so if it has fewer records than its agent counted.
    pub(super) fn shortfall(&self) -> Option<Caveat> {
        let records = self.finished.as_ref()?.records.saturating_sub(self.records);
        (records > 0).then(|| SessionCaveat::RecordsNeverArrived { records }.into())
    }

    /// How long after the session's start its last tracer began, if that is long enough to matter.
    pub(super) fn late_ns(&self, start_ns: i64) -> Option<i64> {
        let late_ns = self.armed.values().max()?.saturating_sub(start_ns);
        (late_ns > LATE_NS).then_some(late_ns)
    }

    /// What the merge should know of this host.
    pub(super) fn into_host(mut self, name: String, agent: Option<&Agent>, token: &str, ending: SessionEnding) -> Host {
        let shortfall = self.shortfall();
        let finished = self.finished.take().unwrap_or_else(|| Finished {
            losses: vec![SessionCaveat::Unfinished { delay: self.delay(agent, token), ending }.into()],
            tracers: agent.map(|agent| agent.state.tracers.clone()).unwrap_or_default(),
            ..Finished::default()
        });
        let mut losses: Vec<Caveat> = finished.losses.into_iter().map(Caveat::from).chain(shortfall).collect();
        if self.cut_short && self.events > 0 {
            losses.push(SessionCaveat::LacksSteps { ending }.into());
        }
        let mut idle_reasons: Vec<Caveat> = finished.idle_reasons.into_iter().map(Caveat::from).collect();
        if idle_reasons.is_empty() {
            idle_reasons.push(SessionCaveat::NoStepTracer.into());
        }
        let report =
            |tracer: TracerState| TracerReport { armed_ns: self.armed.get(&tracer.name).copied(), ..tracer.into() };
        Host {
            name,
            idle_reasons,
            losses,
            clock_offset_ns: self.offset.ns,
            clock_error_ns: (!self.agent_id.is_empty()).then_some(self.offset.error_ns),
            tracers: finished.tracers.into_iter().map(report).collect(),
            ..Host::default()
        }
    }

    /// Why it has not finished.
    fn delay(&self, agent: Option<&Agent>, token: &str) -> Delay {
        if self.is_direct() {
            return Delay::ServiceSilent;
        }
        let Some(agent) = agent.filter(|agent| agent.is_connected()) else { return Delay::Disconnected };
        if !agent.answers() {
            return Delay::Silent;
        }
        match agent.state.work_on(token).filter(|work| !work.unfinished_tracers.is_empty()) {
            Some(work) => Delay::Tracing { tracers: work.unfinished_tracers.clone() },
            None => Delay::Sending,
        }
    }
}

/// Whether nothing on the host can end a session of `job` by counting steps: it only serves, or runs nothing of it.
pub(super) fn is_bystander(agent: &Agent, job: Option<&str>) -> bool {
    let mut workers = agent.state.workers.iter().filter(|worker| job.is_none_or(|job| picks_job(job, worker.job())));
    !agent.state.watches_folder_or_service() && workers.all(|worker| worker.only_serves)
}
