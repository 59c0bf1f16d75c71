//! `status`: the connected hosts, their workers' step times, and the open sessions and alerts.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{
    Caveat, Health, TracerReport,
    caveat::{self, AnswerCaveat},
};
use fleetprof_proto::v1::{AgentStatus, Status, WorkerPace};
use serde::Serialize;
use ts_rs::TS;

use super::{alert::Alert, session::Session};

#[derive(Debug, Serialize, TS)]
pub struct FleetStatus {
    pub hosts: Vec<LiveHost>,
    pub sessions: Vec<Session>,
    pub alerts: Vec<Alert>,
    pub cleared_alerts: Vec<Alert>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
    /// For the text, which lists workers by job and rank, and also those that have left their agent.
    #[serde(skip)]
    pub(crate) step_times: Vec<WorkerPace>,
}

#[derive(Debug, Serialize, TS)]
pub struct LiveHost {
    pub name: String,
    pub connected: bool,
    pub version: String,
    pub clock_offset_ns: i64,
    pub clock_error_ns: i64,
    pub workers: Vec<LiveWorker>,
    pub tracers: Vec<LiveTracer>,
}

#[derive(Debug, Serialize, TS)]
pub struct LiveWorker {
    pub name: String,
    pub rank: Option<i64>,
    pub job: String,
    pub task: String,
    pub last_step: Option<i64>,
    pub last_step_age_ns: Option<i64>,
    pub step_ns: Option<i64>,
    pub wait_ns: Option<i64>,
    pub dropped_steps: u64,
    /// Oldest first.
    pub recent_step_ns: Vec<i64>,
}

#[derive(Debug, Serialize, TS)]
pub struct LiveTracer {
    pub name: String,
    #[ts(type = "string")]
    pub health: Health,
    pub reason: String,
}

/// By host and worker.
type StepTimes<'a> = BTreeMap<(&'a str, &'a str), &'a WorkerPace>;

impl FleetStatus {
    /// `grpc_address` is the aggregator's, which agents dial.
    pub fn new(status: &Status, grpc_address: &str) -> Self {
        let stepping = status.paces.iter().filter(|times| times.last_step.is_some());
        let step_times: StepTimes = stepping.map(|times| ((&*times.host, &*times.worker), times)).collect();
        let (cleared_alerts, alerts) = status.alerts.iter().map(Alert::from).partition(|it| it.cleared_ns.is_some());

        let mut caveats = Vec::new();
        if !status.agents.iter().any(|agent| agent.connected) {
            caveats.push(AnswerCaveat::NoAgent { aggregator: grpc_address.into() }.into());
        }
        let workers = without_steps(status, &step_times);
        if !workers.is_empty() {
            caveats.push(AnswerCaveat::NoStepsFound { workers }.into());
        }
        let dropped_steps = status.paces.iter().fold(0, |sum: u64, times| sum.saturating_add(times.dropped_steps));
        if dropped_steps > 0 {
            caveats.push(AnswerCaveat::StepSummariesDropped { steps: dropped_steps }.into());
        }
        Self {
            hosts: status.agents.iter().map(|agent| LiveHost::new(agent, &step_times)).collect(),
            sessions: status.open_sessions.iter().map(Session::from).collect(),
            alerts,
            cleared_alerts,
            caveats,
            step_times: status.paces.clone(),
        }
    }
}

/// The workers that send heartbeats, should run steps, and have shown none.
fn without_steps(status: &Status, stepping: &StepTimes) -> Vec<String> {
    let beating: BTreeSet<(&str, &str)> = status.paces.iter().map(|pace| (&*pace.host, &*pace.worker)).collect();
    let mut names = Vec::new();
    for agent in &status.agents {
        for worker in agent.state.iter().flat_map(|state| &state.workers) {
            let key = (&*agent.host, &*worker.name);
            if !worker.only_serves && beating.contains(&key) && !stepping.contains_key(&key) {
                names.push(format!("{} on {}", worker.name, agent.host));
            }
        }
    }
    names
}

impl LiveHost {
    fn new(agent: &AgentStatus, step_times: &StepTimes) -> Self {
        let state = agent.state.clone().unwrap_or_default();
        let workers = state.workers.into_iter().map(|worker| {
            let times = step_times.get(&(&*agent.host, &*worker.name)).copied();
            let identity = worker.identity.unwrap_or_default();
            let recent = times.iter().flat_map(|times| &times.recent_steps);
            LiveWorker {
                name: worker.name.clone(),
                rank: identity.rank,
                job: identity.job,
                task: identity.task,
                last_step: times.and_then(|times| times.last_step),
                last_step_age_ns: times.map(|times| times.last_step_age_ns),
                step_ns: times.and_then(|times| times.step_ns),
                wait_ns: times.and_then(|times| times.wait_ns),
                dropped_steps: times.map_or(0, |times| times.dropped_steps),
                recent_step_ns: recent.map(|steps| steps.duration_ns / i64::from(steps.count.max(1))).collect(),
            }
        });
        let tracers = state.tracers.into_iter().map(|tracer| {
            let TracerReport { name, health, reason, .. } = tracer.into();
            LiveTracer { name, health, reason }
        });
        Self {
            name: agent.host.clone(),
            connected: agent.connected,
            version: agent.version.clone(),
            clock_offset_ns: agent.clock_offset_ns,
            clock_error_ns: agent.clock_error_ns,
            workers: workers.collect(),
            tracers: tracers.collect(),
        }
    }
}
