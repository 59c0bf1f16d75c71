//! Folded workers become one profile: hosts get a status, tasks a host, and steps a common number.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    Catalog, Folded, clocks,
    steps::{Timeline, match_steps},
};
use crate::{Host, HostStatus, Profile, Summary, Worker, device, names, phrase, profile::Events};

/// How the caveat on changed step numbers begins. Stored profiles hold these words.
const RENUMBERED: &str = "The workers counted their steps differently";

/// `summary` says what is known of each host from outside its records: its clock, its losses, and in `reason` why it
/// may be idle. A host that only a worker names is added. The result does not depend on the order of either.
pub fn reduce(mut summary: Summary, mut folded: Vec<Folded>, catalog: &Catalog) -> Profile {
    // The slash puts hosts in the order of profile.pb's keys, which start with "/host:<name>/".
    let mut hosts: BTreeMap<String, Host> =
        summary.hosts.into_iter().map(|host| (format!("{}/", host.name), host)).collect();
    for worker in &folded {
        hosts
            .entry(format!("{}/", worker.host))
            .or_insert_with(|| Host { name: worker.host.clone(), ..Host::default() });
    }
    summary.hosts = hosts.into_values().collect();
    let host_index: BTreeMap<String, usize> = summary.hosts.iter().map(|host| host.name.clone()).zip(0..).collect();

    // The nameless worker is the host itself, which sends only counters.
    for host_itself in folded.extract_if(.., |worker| worker.info.name.is_empty()) {
        summary.hosts[host_index[&host_itself.host]].losses.extend(host_itself.info.losses);
    }
    folded.sort_by_cached_key(|worker| (host_index[&worker.host], worker.identity.rank, worker.info.name.clone()));
    let used_tasks: Vec<BTreeSet<String>> = folded.iter().map(|folded| tasks_used(&folded.worker)).collect();
    name_tasks(&mut folded, &used_tasks);
    place_tasks(&mut summary.hosts, &host_index, &folded);

    let homes: Vec<usize> = folded.iter().map(|folded| host_index[&folded.host]).collect();
    let alignment = clocks::set(&mut summary.hosts, &homes, &mut folded);
    let mut timelines: Vec<Timeline> = (folded.iter_mut().enumerate())
        .map(|(worker, folded)| Timeline {
            steps: &mut folded.worker.steps,
            clock_offset_ns: alignment.offset_ns(worker),
            clock_error_ns: alignment.error_ns(worker),
            is_pinged: summary.hosts[homes[worker]].pinged_clock().is_some(),
        })
        .collect();
    // The steps of a stored profile are matched anew, so what its own merge said of them no longer holds.
    summary.caveats.retain(|caveat| !caveat.starts_with(RENUMBERED));
    if match_steps(&mut timelines, || alignment.steps_of_collectives()) {
        summary.caveats.push(format!(
            "{RENUMBERED}, so steps were matched by time and by shared collectives. \
             Call fleetprof.step(N) in the job, or end each file's name with its step, to use the job's numbers."
        ));
    }
    summary.caveats = summary.caveats.drain(..).collect::<BTreeSet<_>>().into_iter().collect();

    let mut workers = Vec::new();
    for Folded { host, mut info, files, mut worker, .. } in folded {
        let listed = &mut summary.hosts[host_index[&host]].workers;
        (worker.host, worker.place) = (host_index[&host], listed.len());
        let (xspace, events): (Vec<_>, Vec<_>) = files.into_iter().partition(|file| file.xspace_of.is_some());
        (worker.xspace, worker.events) = (xspace.into_iter().next(), events.into_iter().map(Events::File).collect());
        info.steps = worker.steps.iter().map(|step| step.number).collect::<BTreeSet<_>>().into_iter().collect();
        listed.push(info);
        workers.push(worker);
    }
    let used_tasks: BTreeSet<&String> = used_tasks.iter().flatten().collect();
    summary.hosts.iter_mut().for_each(|host| judge(host, &used_tasks));
    Profile { summary, workers, frames: catalog.frames(), ..Profile::default() }
}

fn tasks_used(worker: &Worker) -> BTreeSet<String> {
    let devices: BTreeSet<u32> = worker.nodes.iter().map(|node| node.device).collect();
    devices.into_iter().filter_map(|id| device::task(worker.string(id))).collect()
}

/// Files do not say which task wrote them. A worker is the one task, servers aside, that it alone ran ops on.
fn name_tasks(folded: &mut [Folded], used: &[BTreeSet<String>]) {
    let mut users: BTreeMap<&String, usize> = BTreeMap::new();
    used.iter().flatten().for_each(|task| *users.entry(task).or_default() += 1);
    for (worker, used) in folded.iter_mut().zip(used) {
        let own: Vec<&String> = used.iter().filter(|task| users[task] == 1 && !device::only_serves(task)).collect();
        if let ([task], "") = (&own[..], &*worker.identity.task) {
            worker.identity.task = task.to_string();
        }
    }
    // A chief comes before the workers, as in TensorFlow's own numbering.
    let leads = |task: &str| task == "chief-0" || task == "master-0";
    let chiefs = i64::from(folded.iter().any(|worker| leads(&worker.identity.task)));
    for Folded { identity, info, .. } in folded {
        let index = identity.task.strip_prefix("worker-").and_then(|index| index.parse::<i32>().ok());
        let by_task = if leads(&identity.task) { Some(0) } else { index.map(|index| i64::from(index) + chiefs) };
        (info.rank, info.job, info.task) = (identity.rank.or(by_task), identity.job.clone(), identity.task.clone());
        info.world_size = identity.world_size;
    }
}

/// A task lives where a worker says that it is that task, or else on the host that its address names.
fn place_tasks(hosts: &mut [Host], host_index: &BTreeMap<String, usize>, folded: &[Folded]) {
    let mut homes: BTreeMap<String, usize> = BTreeMap::new();
    let addresses: BTreeSet<(&String, &String)> = folded.iter().flat_map(|worker| &worker.identity.cluster).collect();
    for (task, address) in addresses {
        let name = names::host_and_port(address).map_or(address.as_str(), |(name, _)| name);
        homes.extend(hosts.iter().position(|host| names::same_host(&host.name, name)).map(|host| (task.clone(), host)));
    }
    for (index, host) in hosts.iter_mut().enumerate() {
        homes.extend(host.tasks.drain(..).map(|task| (task, index)));
    }
    let named = folded.iter().filter(|worker| !worker.info.task.is_empty());
    homes.extend(named.map(|worker| (worker.info.task.clone(), host_index[&worker.host])));
    homes.into_iter().for_each(|(task, host)| hosts[host].tasks.push(task));
}

fn judge(host: &mut Host, used_tasks: &BTreeSet<&String>) {
    let recorded = host.events() > 0;
    let mut losses = host.losses.clone();
    for worker in &host.workers {
        losses.extend(worker.losses.iter().cloned());
        if worker.dropped > 0 && worker.losses.is_empty() {
            losses.push(format!("Worker {} lost {}.", worker.name, phrase::count(worker.dropped, "event")));
        } else if worker.dropped > 0 {
            losses.push(format!("In all, worker {} lost {}.", worker.name, phrase::count(worker.dropped, "event")));
        } else if recorded && worker.events == 0 && worker.losses.is_empty() && !device::only_serves(&worker.task) {
            losses.push(format!("Worker {} recorded no step.", worker.name));
        }
    }
    let mut seen = std::collections::BTreeSet::new();
    losses.retain(|loss| seen.insert(loss.clone()));
    let served: Vec<&String> = host.tasks.iter().filter(|task| used_tasks.contains(task)).collect();
    (host.status, host.reason) = match (recorded, losses.len()) {
        (true, 0) => (HostStatus::Complete, String::new()),
        (false, 0) if !served.is_empty() => (
            HostStatus::Complete,
            format!("It only serves, as {}: the workers recorded its ops.", phrase::list(served, 4)),
        ),
        (false, 0) if host.reason.is_empty() => {
            (HostStatus::Idle, "It has no step. Add its RunMetadata to get times.".into())
        }
        (false, 0) => (HostStatus::Idle, std::mem::take(&mut host.reason)),
        (_, count) => {
            losses.truncate(4);
            losses.extend((count > 4).then(|| format!("manifest.json lists {} more.", count - 4)));
            (if recorded { HostStatus::Partial } else { HostStatus::Failed }, losses.join(" "))
        }
    };
}
