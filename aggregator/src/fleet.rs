//! The agents that have dialled in.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use dashmap::{DashMap, Entry};
use fleetprof_common::names::picks_job;
use fleetprof_proto::{
    tensorflow::ProfileOptions,
    v1::{AgentStatus, Hello, HostState, StartTracing, to_agent::Message as Command},
};
use tokio::sync::mpsc;
use tonic::Status;

use crate::clock::Clock;

/// An agent that has gone is listed, and named in sessions' caveats, for this long.
const REMEMBERED: Duration = Duration::from_secs(600);
/// In a session, its name is kept for it this long, so that a second agent under that name cannot slip in.
const RESERVED: Duration = Duration::from_secs(5);
/// Agents answer a ping every second.
const SILENT_AFTER: Duration = Duration::from_millis(2500);

pub(crate) struct Agent {
    pub(crate) id: String,
    version: String,
    pub(crate) address: Option<IpAddr>,
    /// None while it is not connected.
    commands: Option<mpsc::Sender<Command>>,
    pub(crate) clock: Clock,
    pub(crate) state: HostState,
    pub(crate) last_heard: Instant,
    pub(crate) claims: Vec<Claim>,
}

/// An open session's hold on a host.
#[derive(Clone)]
pub(crate) struct Claim {
    pub(crate) session_id: String,
    pub(crate) token: String,
    /// None if the session traces every worker of the host.
    pub(crate) job: Option<String>,
}

impl Claim {
    /// A worker has one profiler, so two sessions can share a host only if they trace different jobs.
    pub(crate) fn excludes(&self, job: Option<&str>) -> bool {
        self.job
            .as_deref()
            .zip(job)
            .is_none_or(|(claimed, wanted)| picks_job(claimed, wanted) || picks_job(wanted, claimed))
    }
}

impl Agent {
    pub(crate) fn is_connected(&self) -> bool {
        self.commands.is_some()
    }

    fn is_in_session(&self) -> bool {
        !self.claims.is_empty()
    }

    /// False once it has missed its pings.
    pub(crate) fn answers(&self) -> bool {
        self.is_connected() && self.last_heard.elapsed() <= SILENT_AFTER
    }

    fn holds_its_name(&self) -> bool {
        self.is_connected() || (self.is_in_session() && self.last_heard.elapsed() < RESERVED)
    }
}

/// By host name. No guard is held across an await.
#[derive(Default)]
pub(crate) struct Fleet(pub(crate) DashMap<String, Agent>);

impl Fleet {
    /// Returns the claims of sessions on the host. A connection of the same agent is replaced.
    pub(crate) fn join(
        &self,
        hello: Hello,
        address: Option<IpAddr>,
        clock: Clock,
        commands: mpsc::Sender<Command>,
        max_hosts: usize,
    ) -> Result<Vec<Claim>, Status> {
        if self.0.len() >= max_hosts && !self.0.contains_key(&hello.host) {
            self.0.retain(|_, agent| agent.is_connected() || agent.is_in_session());
            if self.0.len() >= max_hosts {
                return Err(Status::resource_exhausted(format!(
                    "it has its limit of {max_hosts} hosts. Raise max_hosts, or give some hosts to another aggregator"
                )));
            }
        }
        let entry = self.0.entry(hello.host.clone());
        let mut claims = Vec::new();
        if let Entry::Occupied(known) = &entry {
            if known.get().holds_its_name() && known.get().id != hello.agent_id {
                return Err(Status::already_exists(format!(
                    "another agent is connected as '{}'; give this one its own --host-name",
                    hello.host
                )));
            }
            claims.clone_from(&known.get().claims);
        }
        let Hello { agent_id: id, version, state, .. } = hello;
        entry.insert(Agent {
            id,
            version,
            address,
            commands: Some(commands),
            clock,
            state: state.unwrap_or_default(),
            last_heard: Instant::now(),
            claims: claims.clone(),
        });
        Ok(claims)
    }

    /// Lists an agent that an earlier aggregator knew, and that has yet to dial this one.
    pub(crate) fn expect(&self, host: &str, id: &str) {
        self.0.entry(host.into()).or_insert_with(|| Agent {
            id: id.into(),
            version: String::new(),
            address: None,
            commands: None,
            clock: Clock::default(),
            state: HostState::default(),
            last_heard: Instant::now(),
            claims: Vec::new(),
        });
    }

    /// Does nothing if a newer connection has taken the place of the one that `commands` belongs to.
    pub(crate) fn leave(&self, host: &str, commands: &mpsc::WeakSender<Command>) {
        if let (Some(mut agent), Some(commands)) = (self.0.get_mut(host), commands.upgrade()) {
            agent.commands.take_if(|current| current.same_channel(&commands));
        }
    }

    pub(crate) fn forget_old(&self) {
        self.0.retain(|_, agent| {
            agent.is_connected() || agent.is_in_session() || agent.last_heard.elapsed() < REMEMBERED
        });
    }

    /// A command that cannot be sent now is sent again when the agent reconnects.
    pub(crate) fn command(&self, host: &str, command: Command) {
        if let Some(commands) = self.0.get(host).and_then(|agent| agent.commands.clone()) {
            let _ = commands.try_send(command);
        }
    }

    /// The command is queued while the host's claims are locked, so that it lists every session started before it.
    pub(crate) fn start_tracing(&self, host: &str, token: &str, options: ProfileOptions) {
        let Some(agent) = self.0.get(host) else { return };
        let tokens = agent.claims.iter().map(|claim| claim.token.clone());
        let concurrent_sessions = tokens.filter(|other| other != token).collect();
        let start = StartTracing { session: token.into(), options: Some(options), concurrent_sessions };
        if let Some(commands) = &agent.commands {
            let _ = commands.try_send(Command::Start(start));
        }
    }

    pub(crate) fn statuses(&self) -> Vec<AgentStatus> {
        self.forget_old();
        let statuses = self.0.iter().map(|agent| AgentStatus {
            host: agent.key().clone(),
            version: agent.version.clone(),
            connected: agent.is_connected(),
            clock_offset_ns: agent.clock.offset().ns,
            clock_error_ns: agent.clock.offset().error_ns,
            state: Some(agent.state.clone()),
        });
        let mut statuses: Vec<_> = statuses.collect();
        statuses.sort_by(|a, b| a.host.cmp(&b.host));
        statuses
    }
}
