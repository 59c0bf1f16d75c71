//! `hosts`: who took part, and with what.

use fleetprof_common::{Caveat, Device, HostId, HostStatus, TracerReport, WorkerId, caveat};
use fleetprof_store::{Profile, Selection};
use serde::{Serialize, Serializer};

#[derive(Debug, Serialize)]
pub struct HostsAnswer {
    pub hosts: Vec<ListedHost>,
    #[serde(serialize_with = "caveat::as_sentences")]
    pub caveats: Vec<Caveat>,
}

#[derive(Debug, Serialize)]
pub struct ListedHost {
    pub name: String,
    pub status: HostStatus,
    /// Why it has that status. Empty for a host that recorded all it should.
    #[serde(serialize_with = "as_paragraph")]
    pub reason: Vec<Caveat>,
    pub clock_offset_ns: i64,
    /// None where the clock was not measured.
    pub clock_error_ns: Option<i64>,
    pub tasks: Vec<String>,
    pub tracers: Vec<TracerReport>,
    pub workers: Vec<ListedWorker>,
}

/// What the trace does not say is None.
#[derive(Debug, Serialize)]
pub struct ListedWorker {
    pub name: String,
    pub rank: Option<i64>,
    pub steps: Vec<i64>,
    pub events: u64,
    pub dropped: u64,
    pub devices: Vec<ListedDevice>,
    pub command: Option<Vec<String>>,
    pub framework: Option<String>,
    pub framework_version: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct ListedDevice {
    /// As `gpu:0`.
    pub name: String,
    #[serde(flatten)]
    pub properties: Device,
}

pub(crate) fn as_paragraph<S: Serializer>(reasons: &[Caveat], serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&caveat::paragraph(reasons))
}

impl HostsAnswer {
    pub(crate) fn new(selection: &Selection) -> Self {
        let profile = selection.profile;
        let mut workers_by_host = vec![Vec::new(); profile.summary.hosts.len()];
        for &worker in &selection.workers {
            workers_by_host[profile.workers[worker].host].push(worker);
        }
        let hosts = selection.hosts.iter().map(|&host| ListedHost::new(profile, host, &workers_by_host[host]));
        Self { hosts: hosts.collect(), caveats: selection.caveats.clone() }
    }
}

impl ListedHost {
    fn new(profile: &Profile, id: HostId, workers: &[WorkerId]) -> Self {
        let host = &profile.summary.hosts[id];
        Self {
            name: host.name.clone(),
            status: host.status,
            reason: host.reasons(),
            clock_offset_ns: host.clock_offset_ns,
            clock_error_ns: host.clock_error_ns,
            tasks: host.tasks.clone(),
            tracers: host.tracers.clone(),
            workers: workers.iter().map(|&worker| ListedWorker::new(profile, worker)).collect(),
        }
    }
}

impl ListedWorker {
    fn new(profile: &Profile, id: WorkerId) -> Self {
        let info = profile.info(id);
        let known = |text: &String| (!text.is_empty()).then(|| text.clone());
        let mut devices = profile.workers[id].devices.clone();
        devices.sort_by_key(|device| (device.kind, device.index));
        Self {
            name: info.name.clone(),
            rank: info.rank,
            steps: info.steps.clone(),
            events: info.events,
            dropped: info.dropped,
            devices: devices
                .into_iter()
                .map(|device| ListedDevice { name: device.name(), properties: device })
                .collect(),
            command: (!info.command.is_empty()).then(|| info.command.clone()),
            framework: known(&info.framework),
            framework_version: known(&info.framework_version),
        }
    }
}
