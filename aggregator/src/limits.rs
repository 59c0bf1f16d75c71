//! What peers may ask of the aggregator. docs/recovery.md lists the limits.

use fleetprof_collector::DialList;
use fleetprof_common::{Record, names};
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{Delivery, Heartbeat, Hello, HostState, delivery::Content},
};
use prost::Message;

use crate::Settings;

/// A watched folder's worker is named by its path.
const MAX_NAME_BYTES: usize = 4096;
const MAX_HOST_BYTES: usize = 253;
const MAX_TRACERS: usize = 64;
/// For all of an agent's messages but records, and for a session's options.
const MAX_CONTROL_BYTES: usize = 4 << 20;

pub(crate) struct Limits {
    pub(crate) hosts: usize,
    pub(crate) workers_per_host: usize,
    pub(crate) open_sessions: usize,
    pub(crate) dial: DialList,
}

/// The error is a noun phrase that names what passed which limit.
fn at_most(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count <= limit { Ok(()) } else { Err(format!("{count} {what}, and the limit is {limit}")) }
}

fn short<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    names.into_iter().try_for_each(|name| at_most(name.len(), MAX_NAME_BYTES, "bytes in a name"))
}

fn small(message: &impl Message) -> Result<(), String> {
    at_most(message.encoded_len(), MAX_CONTROL_BYTES, "bytes in one message")
}

impl Limits {
    /// `is_exposed` tells whether any of its ports is beyond loopback.
    pub(crate) fn new(settings: &Settings, is_exposed: bool) -> Result<Self, String> {
        let dial = match &settings.dial_allow {
            Some(list) => list.parse()?,
            None if is_exposed => DialList::loopback(),
            None => DialList::default(),
        };
        Ok(Self {
            hosts: settings.max_hosts.get(),
            workers_per_host: settings.max_workers_per_host.get(),
            open_sessions: settings.max_open_sessions.get(),
            dial,
        })
    }

    pub(crate) fn workers(&self, count: usize) -> Result<(), String> {
        at_most(count, self.workers_per_host, "workers").map_err(|fault| fault + " (max_workers_per_host)")
    }

    pub(crate) fn hello(&self, hello: &Hello) -> Result<(), String> {
        short([&hello.agent_id, &hello.version])?;
        hello.state.iter().try_for_each(|state| self.state(state))
    }

    pub(crate) fn state(&self, state: &HostState) -> Result<(), String> {
        self.workers(state.workers.len())?;
        at_most(state.tracers.len(), MAX_TRACERS, "tracers")?;
        state.sessions.iter().try_for_each(|work| at_most(work.unfinished_tracers.len(), MAX_TRACERS, "tracers"))?;
        let identities = state.workers.iter().flat_map(|worker| &worker.identity);
        short(identities.flat_map(|identity| [&identity.job, &identity.task]))?;
        short(state.workers.iter().map(|worker| &worker.name)).and_then(|()| small(state))
    }

    pub(crate) fn heartbeat(&self, heartbeat: &Heartbeat) -> Result<(), String> {
        self.workers(heartbeat.workers.len())?;
        short(heartbeat.workers.iter().flat_map(|beat| [&beat.name, &beat.job])).and_then(|()| small(heartbeat))
    }

    /// `armed` is how many of the host's tracers have begun.
    pub(crate) fn delivery(&self, delivery: &Delivery, armed: usize) -> Result<(), String> {
        match &delivery.content {
            Some(Content::Record(sent)) => short([&sent.worker]).and_then(|()| Record::check_size(&sent.record)),
            Some(Content::Armed(tracer)) => short([&tracer.tracer]).and(at_most(armed + 1, MAX_TRACERS, "tracers")),
            Some(Content::Finished(finished)) => {
                at_most(finished.tracers.len(), MAX_TRACERS, "tracers").and_then(|()| small(finished))
            }
            None => Ok(()),
        }
    }

    /// `hosts` are those that the options name apart from their addresses.
    pub(crate) fn options(
        &self,
        options: &RemoteProfilerSessionManagerOptions,
        hosts: &[String],
    ) -> Result<(), String> {
        let addresses = &options.service_addresses;
        at_most(addresses.len() + hosts.len(), self.hosts, "hosts and addresses").map_err(|it| it + " (max_hosts)")?;
        let addressed = addresses.iter().filter_map(|address| names::host_and_port(address)).map(|(host, _)| host);
        let mut named = addressed.chain(hosts.iter().map(String::as_str));
        named.try_for_each(|host| at_most(host.len(), MAX_HOST_BYTES, "bytes in a host's name"))?;
        small(options)
    }
}
