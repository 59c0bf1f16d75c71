//! The tasks of a cluster with parameter servers: which one each worker is, and on which host each lives.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Host, HostId, StringId, Worker, names};
use fleetprof_vocabulary::{cluster, placement};

use super::folded::Folded;

/// The tasks that the worker's nodes ran on.
pub(super) fn used_by(worker: &Worker) -> BTreeSet<String> {
    let placements: BTreeSet<StringId> = worker.nodes.iter().map(|node| node.placement).collect();
    placements.into_iter().filter_map(|id| placement::task(worker.string(id))).collect()
}

/// Files do not say which task wrote them. A worker is the one task, servers aside, that it alone ran ops on.
/// A worker with no rank gets that of its task. `used` is by worker.
pub(super) fn identify(workers: &mut [Folded], used: &[BTreeSet<String>]) {
    let mut users: BTreeMap<&String, usize> = BTreeMap::new();
    used.iter().flatten().for_each(|task| *users.entry(task).or_default() += 1);
    for (worker, used) in workers.iter_mut().zip(used).filter(|(worker, _)| worker.info.task.is_empty()) {
        let own: Vec<&String> = used.iter().filter(|task| users[task] == 1 && !placement::only_serves(task)).collect();
        if let [task] = own[..] {
            worker.info.task.clone_from(task);
        }
    }
    let has_chief = workers.iter().any(|worker| cluster::is_chief(&worker.info.task));
    for Folded { info, .. } in workers {
        info.rank = info.rank.or_else(|| cluster::rank_of(&info.task, has_chief));
    }
}

/// A task lives where a worker says that it is that task, else where its host says so, else on the host that its
/// address names. `homes` gives each worker's host.
pub(super) fn place(hosts: &mut [Host], homes: &[HostId], workers: &[Folded]) {
    let mut task_homes: BTreeMap<String, HostId> = BTreeMap::new();
    let addresses: BTreeSet<(&String, &String)> = workers.iter().flat_map(|worker| &worker.identity.cluster).collect();
    for (task, address) in addresses {
        let name = names::host_and_port(address).map_or(address.as_str(), |(name, _)| name);
        if let Some(place) = hosts.iter().position(|host| names::same_host(&host.name, name)) {
            task_homes.insert(task.clone(), HostId::at(place));
        }
    }
    for id in HostId::all(hosts.len()) {
        task_homes.extend(hosts[id].tasks.drain(..).map(|task| (task, id)));
    }
    for (worker, &home) in workers.iter().zip(homes).filter(|(worker, _)| !worker.info.task.is_empty()) {
        task_homes.insert(worker.info.task.clone(), home);
    }
    task_homes.into_iter().for_each(|(task, home)| hosts[home].tasks.push(task));
}
