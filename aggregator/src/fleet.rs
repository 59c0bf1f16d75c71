//! The agents that have dialled in.

use std::{
    net::IpAddr,
    time::{Duration, Instant},
};

use dashmap::{DashMap, Entry};
use fleetprof_proto::v1::{AgentStatus, Hello, HostState, to_agent::Message as Command};
use tokio::sync::mpsc;
use tonic::Status;

use crate::clock::Clock;

/// An agent that has gone is listed, and named in sessions' caveats, for this long.
const REMEMBERED: Duration = Duration::from_secs(600);
/// In a session, its name is kept for it this long, so that a second agent under that name cannot slip in.
const RESERVED: Duration = Duration::from_secs(5);

pub(crate) struct Agent {
    pub(crate) id: String,
    version: String,
    pub(crate) address: Option<IpAddr>,
    /// None while it is not connected.
    commands: Option<mpsc::Sender<Command>>,
    pub(crate) clock: Clock,
    pub(crate) state: HostState,
    pub(crate) last_heard: Instant,
    /// The id of the session that has claimed it.
    pub(crate) session: Option<String>,
}

impl Agent {
    pub(crate) fn is_connected(&self) -> bool {
        self.commands.is_some()
    }

    fn holds_its_name(&self) -> bool {
        self.is_connected() || (self.session.is_some() && self.last_heard.elapsed() < RESERVED)
    }
}

/// By host name. No guard is held across an await.
#[derive(Default)]
pub(crate) struct Fleet(pub(crate) DashMap<String, Agent>);

impl Fleet {
    /// Returns the session that has claimed the host, if one has. A connection of the same agent is replaced.
    pub(crate) fn join(
        &self,
        hello: Hello,
        address: Option<IpAddr>,
        clock: Clock,
        commands: mpsc::Sender<Command>,
        max_hosts: usize,
    ) -> Result<Option<String>, Status> {
        if self.0.len() >= max_hosts && !self.0.contains_key(&hello.host) {
            self.0.retain(|_, agent| agent.is_connected() || agent.session.is_some());
            if self.0.len() >= max_hosts {
                return Err(Status::resource_exhausted(format!(
                    "it has its limit of {max_hosts} hosts. Raise max_hosts, or give some hosts to another aggregator"
                )));
            }
        }
        let entry = self.0.entry(hello.host.clone());
        let mut session = None;
        if let Entry::Occupied(known) = &entry {
            if known.get().holds_its_name() && known.get().id != hello.agent_id {
                return Err(Status::already_exists(format!(
                    "another agent is connected as '{}'; give this one its own --host-name",
                    hello.host
                )));
            }
            session = known.get().session.clone();
        }
        let Hello { agent_id: id, version, state, .. } = hello;
        let (commands, state) = (Some(commands), state.unwrap_or_default());
        entry.insert(Agent {
            id,
            version,
            address,
            commands,
            clock,
            state,
            last_heard: Instant::now(),
            session: session.clone(),
        });
        Ok(session)
    }

    /// Lists an agent that an earlier aggregator knew, and that has yet to dial this one.
    pub(crate) fn expect(&self, host: &str, id: &str) {
        let (version, address, commands, clock, state, session) = Default::default();
        let agent =
            Agent { id: id.into(), version, address, commands, clock, state, last_heard: Instant::now(), session };
        self.0.insert(host.into(), agent);
    }

    /// Does nothing if a newer connection has taken the place of the one that `commands` belongs to.
    pub(crate) fn leave(&self, host: &str, commands: &mpsc::WeakSender<Command>) {
        if let (Some(mut agent), Some(commands)) = (self.0.get_mut(host), commands.upgrade()) {
            agent.commands.take_if(|current| current.same_channel(&commands));
        }
    }

    pub(crate) fn forget_old(&self) {
        self.0.retain(|_, agent| {
            agent.is_connected() || agent.session.is_some() || agent.last_heard.elapsed() < REMEMBERED
        });
    }

    /// A command that cannot be sent now is sent again when the agent reconnects.
    pub(crate) fn command(&self, host: &str, command: Command) {
        if let Some(commands) = self.0.get(host).and_then(|agent| agent.commands.clone()) {
            let _ = commands.try_send(command);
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
