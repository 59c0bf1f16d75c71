//! Which job a session is of, so that a page still says so after it has been handed on.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::WorkerInfo;
use fleetprof_store::Profile;
use serde::Serialize;
use ts_rs::TS;

/// Of all workers, whatever the filter. Each list is sorted and has no repeats. What no trace says is left out.
#[derive(Serialize, TS)]
pub(crate) struct JobIdentity {
    names: Vec<String>,
    commands: Vec<String>,
    /// Each with its version.
    frameworks: Vec<String>,
    /// Each model, and how many there are of it.
    devices: Vec<(String, usize)>,
    hosts: usize,
    processes: usize,
    /// The ranks of the whole job, also those that have no trace here.
    world_size: Option<i64>,
}

impl JobIdentity {
    pub(super) fn of(profile: &Profile) -> Self {
        let workers = || profile.worker_ids().map(|worker| profile.info(worker));
        let distinct = |text_of: fn(&WorkerInfo) -> String| {
            let texts: BTreeSet<String> = workers().map(text_of).filter(|text| !text.is_empty()).collect();
            texts.into_iter().collect()
        };
        let mut devices = BTreeMap::<String, usize>::new();
        for device in profile.workers.iter().flat_map(|worker| &worker.devices) {
            *devices.entry(device.model.clone().unwrap_or_else(|| device.kind.name().to_uppercase())).or_default() += 1;
        }
        Self {
            names: distinct(|worker| worker.job.clone()),
            commands: distinct(|worker| worker.command.join(" ")),
            frameworks: distinct(|worker| format!("{} {}", worker.framework, worker.framework_version).trim().into()),
            devices: devices.into_iter().collect(),
            hosts: profile.summary.hosts.len(),
            processes: profile.workers.len(),
            world_size: workers().filter_map(|worker| worker.world_size).max(),
        }
    }
}
