//! Kernels and workers in the words of an answer.

use std::{collections::BTreeSet, fmt};

use fleetprof_common::{DeviceId, WorkerId, phrase};
use fleetprof_store::Profile;

const SHOWN_HOSTS: usize = 4;
const SHOWN_DEVICES: usize = 4;

/// A kernel's name can fill a screen.
pub(crate) fn short(name: &str, bytes: usize) -> String {
    if name.len() > bytes { format!("{}...", &name[..name.floor_char_boundary(bytes - 3)]) } else { name.into() }
}

/// As `gpu:1`.
pub(crate) fn device(profile: &Profile, worker: WorkerId, device: DeviceId) -> Option<String> {
    profile.workers[worker].devices.get(device.index()).map(|device| device.name())
}

pub(crate) fn workers(profile: &Profile, workers: &[WorkerId]) -> String {
    Who::of_workers(profile, workers).to_string()
}

/// Some workers. It shows as `rank 3 on node-b`, `ranks 4-7 on node-c`, or where there are no ranks `node-b`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Who {
    /// These two are in order, and without repeats.
    pub(crate) hosts: Vec<String>,
    pub(crate) ranks: Vec<i64>,
    /// The name of one worker that has no rank, on a host that has others.
    name: Option<String>,
    devices: Vec<String>,
}

impl Who {
    /// Takes each worker's host and rank.
    pub(crate) fn new<'a>(workers: impl IntoIterator<Item = (&'a str, Option<i64>)>) -> Self {
        let (hosts, ranks): (BTreeSet<&str>, BTreeSet<Option<i64>>) = workers.into_iter().unzip();
        Self {
            hosts: hosts.into_iter().map(Into::into).collect(),
            ranks: ranks.into_iter().flatten().collect(),
            ..Self::default()
        }
    }

    pub(crate) fn of_workers(profile: &Profile, workers: &[WorkerId]) -> Self {
        let mut who = Self::new(workers.iter().map(|&id| (profile.host_of(id).name.as_str(), profile.info(id).rank)));
        if let [only] = *workers
            && who.ranks.is_empty()
            && profile.host_of(only).workers.len() > 1
        {
            who.name = Some(profile.info(only).name.clone());
        }
        who
    }

    pub(crate) fn with_devices(self, devices: impl IntoIterator<Item = String>) -> Self {
        Self { devices: devices.into_iter().collect(), ..self }
    }

    /// As the start of a sentence. A host's name keeps its case.
    pub(crate) fn capitalized(&self) -> String {
        self.text("Rank", "Worker")
    }

    fn text(&self, rank_word: &str, worker_word: &str) -> String {
        let hosts = phrase::list(&self.hosts, SHOWN_HOSTS);
        let workers = match (&self.name, &self.ranks[..]) {
            (Some(name), _) => format!("{worker_word} {name} on {hosts}"),
            (None, []) => hosts,
            // A trace that names no host is filed under its rank.
            (None, [rank]) if hosts == format!("rank{rank}") => format!("{rank_word} {rank}"),
            (None, [rank]) => format!("{rank_word} {rank} on {hosts}"),
            (None, ranks) => format!("{rank_word}s {} on {hosts}", phrase::ranges(ranks)),
        };
        if self.devices.is_empty() {
            workers
        } else {
            format!("{workers} ({})", phrase::list(&self.devices, SHOWN_DEVICES))
        }
    }
}

impl fmt::Display for Who {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text("rank", "worker"))
    }
}

/// A module's path in a sentence. That of a module in a list begins with a number, which says nothing alone.
pub(crate) fn module(path: &str, most_bytes: usize) -> String {
    let noun = if path.starts_with(|first: char| first.is_ascii_digit()) { "module " } else { "" };
    format!("{noun}{}", short(path, most_bytes))
}
