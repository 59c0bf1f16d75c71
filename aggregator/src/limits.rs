//! What peers may ask of the aggregator. docs/limits.md lists the limits.

use fleetprof_collector::DialList;
use fleetprof_common::{OversizedRecord, Record, names};
use fleetprof_files::BadSettings;
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{Delivery, Heartbeat, Hello, HostState, delivery::Content},
};
use prost::Message;

use crate::settings::Settings;

/// A watched folder's worker is named by its path.
const NAME_BYTES: Limit = Limit::fixed(4096, "bytes in a name");
/// The longest name that DNS allows.
const HOST_NAME_BYTES: Limit = Limit::fixed(253, "bytes in a host's name");
const TRACERS: Limit = Limit::fixed(64, "tracers");
/// For all of an agent's messages but records, and for a session's options.
const MESSAGE_BYTES: Limit = Limit::fixed(4 << 20, "bytes in one message");

#[derive(Debug, Clone, Copy)]
pub(crate) struct Limit {
    most: usize,
    /// What is counted, in the plural.
    unit: &'static str,
    /// The setting that raises it, if there is one.
    setting: Option<&'static str>,
}

/// It reads as a noun phrase, to follow "the agent sent" or "the options have".
#[derive(Debug, thiserror::Error)]
pub(crate) enum OverLimit {
    #[error(
        "{count} {}, and the limit is {}{}",
        limit.unit, limit.most, limit.setting.map(|name| format!(" ({name})")).unwrap_or_default()
    )]
    Count { count: usize, limit: Limit },
    #[error(transparent)]
    Record(#[from] OversizedRecord),
}

impl Limit {
    const fn fixed(most: usize, unit: &'static str) -> Self {
        Self { most, unit, setting: None }
    }

    fn check(self, count: usize) -> Result<(), OverLimit> {
        if count <= self.most { Ok(()) } else { Err(OverLimit::Count { count, limit: self }) }
    }
}

fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), OverLimit> {
    names.into_iter().try_for_each(|name| NAME_BYTES.check(name.len()))
}

pub(crate) struct Limits {
    pub(crate) hosts: usize,
    workers_per_host: usize,
    pub(crate) open_sessions: usize,
    pub(crate) dial: DialList,
}

impl Limits {
    /// `is_exposed` tells whether any of the aggregator's ports is beyond loopback.
    pub(crate) fn new(settings: &Settings, is_exposed: bool) -> Result<Self, BadSettings> {
        let dial = match &settings.dial_allow {
            Some(list) => list.parse().map_err(BadSettings::of)?,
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

    pub(crate) fn workers(&self, count: usize) -> Result<(), OverLimit> {
        Limit { most: self.workers_per_host, unit: "workers", setting: Some("max_workers_per_host") }.check(count)
    }

    pub(crate) fn hello(&self, hello: &Hello) -> Result<(), OverLimit> {
        check_names([&hello.agent_id, &hello.version])?;
        hello.state.iter().try_for_each(|state| self.state(state))
    }

    pub(crate) fn state(&self, state: &HostState) -> Result<(), OverLimit> {
        self.workers(state.workers.len())?;
        TRACERS.check(state.tracers.len())?;
        state.sessions.iter().try_for_each(|session| TRACERS.check(session.unfinished_tracers.len()))?;
        let identities = state.workers.iter().flat_map(|worker| &worker.identity);
        check_names(identities.flat_map(|identity| [&identity.job, &identity.task]))?;
        check_names(state.workers.iter().map(|worker| &worker.name))?;
        MESSAGE_BYTES.check(state.encoded_len())
    }

    pub(crate) fn heartbeat(&self, heartbeat: &Heartbeat) -> Result<(), OverLimit> {
        self.workers(heartbeat.workers.len())?;
        check_names(heartbeat.workers.iter().flat_map(|worker| [&worker.name, &worker.job]))?;
        MESSAGE_BYTES.check(heartbeat.encoded_len())
    }

    /// `armed_tracers` is how many of the host's tracers have begun.
    pub(crate) fn delivery(&self, delivery: &Delivery, armed_tracers: usize) -> Result<(), OverLimit> {
        match &delivery.content {
            Some(Content::Record(sent)) => {
                check_names([&sent.worker])?;
                Ok(Record::check_size(&sent.record)?)
            }
            Some(Content::Armed(armed)) => {
                check_names([&armed.tracer])?;
                TRACERS.check(armed_tracers + 1)
            }
            Some(Content::Finished(finished)) => {
                TRACERS.check(finished.tracers.len())?;
                MESSAGE_BYTES.check(finished.encoded_len())
            }
            None => Ok(()),
        }
    }

    /// `hosts` are those that the options name apart from their addresses.
    pub(crate) fn options(
        &self,
        options: &RemoteProfilerSessionManagerOptions,
        hosts: &[String],
    ) -> Result<(), OverLimit> {
        let addresses = &options.service_addresses;
        let all_hosts = Limit { most: self.hosts, unit: "hosts and addresses", setting: Some("max_hosts") };
        all_hosts.check(addresses.len() + hosts.len())?;
        let addressed = addresses.iter().filter_map(|address| names::host_and_port(address)).map(|(host, _)| host);
        for host in addressed.chain(hosts.iter().map(String::as_str)) {
            HOST_NAME_BYTES.check(host.len())?;
        }
        MESSAGE_BYTES.check(options.encoded_len())
    }
}
