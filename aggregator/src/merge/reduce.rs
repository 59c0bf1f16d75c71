//! Folded workers become one profile: hosts get a status, tasks a host, and steps a common number.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use fleetprof_common::{Caveat, Host, HostId, HostStatus, Summary, WorkerId, caveat::MergeCaveat};
use fleetprof_store::{Events, Profile};
use fleetprof_vocabulary::placement;

use super::{
    catalog::Catalog,
    clocks,
    folded::Folded,
    steps::{self, Timeline},
    tasks,
};

/// `summary` says what is known of each host from outside its records: its clock, its losses, and why it may be idle.
/// A host that only a worker names is added. The result does not depend on the order of either.
pub(super) fn reduce(folder: &Path, mut summary: Summary, mut folded: Vec<Folded>, catalog: &Catalog) -> Profile {
    summary.hosts = all_hosts(summary.hosts, &folded);
    let names = summary.hosts.iter().map(|host| host.name.clone());
    let host_ids: BTreeMap<String, HostId> = names.zip(HostId::all(summary.hosts.len())).collect();
    for host_itself in folded.extract_if(.., |worker| worker.is_host_itself()) {
        summary.hosts[host_ids[&host_itself.host]].losses.extend(host_itself.info.losses);
    }
    folded.sort_by_cached_key(|worker| (host_ids[&worker.host], worker.info.rank, worker.info.name.clone()));
    let homes: Vec<HostId> = folded.iter().map(|worker| host_ids[&worker.host]).collect();

    let used_tasks: Vec<BTreeSet<String>> = folded.iter().map(|folded| tasks::used_by(&folded.worker)).collect();
    tasks::identify(&mut folded, &used_tasks);
    tasks::place(&mut summary.hosts, &homes, &folded);

    // The steps of a stored profile are matched anew, so what its own merge said of them no longer holds.
    let renumbered = Caveat::from(MergeCaveat::StepsRenumbered);
    summary.caveats.retain(|caveat| *caveat != renumbered);
    if align_clocks_and_steps(&mut summary.hosts, &homes, &mut folded) {
        summary.caveats.push(renumbered);
    }
    summary.caveats.sort_unstable();
    summary.caveats.dedup();

    let mut workers = Vec::new();
    let mut events = Vec::new();
    for (Folded { mut info, mut worker, files, sums, .. }, home) in folded.into_iter().zip(homes) {
        let listed = &mut summary.hosts[home].workers;
        worker.host = home;
        worker.place = listed.len();
        info.steps = worker.steps.iter().map(|step| step.number).collect::<BTreeSet<_>>().into_iter().collect();
        listed.push(info);
        workers.push(worker);
        events.push(sums.map_or(Events::Files(files), Events::Summed));
    }
    let used_tasks: BTreeSet<String> = used_tasks.into_iter().flatten().collect();
    summary.hosts.iter_mut().for_each(|host| set_status(host, &used_tasks));
    Profile::new(folder, summary, workers, catalog.frames(), events)
}

/// In the order of profile.pb's keys, which start with "/host:<name>/".
fn all_hosts(known: Vec<Host>, workers: &[Folded]) -> Vec<Host> {
    let key = |name: &str| format!("{name}/");
    let mut hosts: BTreeMap<String, Host> = known.into_iter().map(|host| (key(&host.name), host)).collect();
    for worker in workers {
        hosts.entry(key(&worker.host)).or_insert_with(|| Host { name: worker.host.clone(), ..Host::default() });
    }
    hosts.into_values().collect()
}

/// Returns whether some step now has another number than its worker gave it.
fn align_clocks_and_steps(hosts: &mut [Host], homes: &[HostId], folded: &mut [Folded]) -> bool {
    let alignment = clocks::set(hosts, homes, folded);
    let mut timelines = Vec::new();
    for (id, folded) in WorkerId::all(homes.len()).zip(folded) {
        let clock = alignment.clock(id);
        timelines.push(Timeline {
            steps: &mut folded.worker.steps,
            clock_offset_ns: clock.map_or(0, |clock| clock.offset_ns),
            clock_error_ns: clock.map_or(0, |clock| clock.error_ns),
            is_pinged: hosts[homes[id]].pinged_clock().is_some(),
        });
    }
    steps::match_steps(&mut timelines, || alignment.steps_of_collectives())
}

fn set_status(host: &mut Host, used_tasks: &BTreeSet<String>) {
    let has_events = host.events() > 0;
    for worker in host.workers.iter().filter(|_| has_events) {
        if worker.events == 0 && !worker.is_lossy() && !placement::only_serves(&worker.task) {
            host.losses.push(MergeCaveat::RecordedNoStep { worker: worker.name.clone() }.into());
        }
    }
    let has_losses = !host.all_losses().is_empty();
    let served: Vec<String> = host.tasks.iter().filter(|task| used_tasks.contains(*task)).cloned().collect();
    let idle_reasons = std::mem::take(&mut host.idle_reasons);
    host.status = match (has_events, has_losses) {
        (true, false) => HostStatus::Complete,
        (true, true) => HostStatus::Partial,
        (false, true) => HostStatus::Failed,
        (false, false) if !served.is_empty() => {
            host.idle_reasons.push(MergeCaveat::OnlyServes { tasks: served }.into());
            HostStatus::Complete
        }
        (false, false) => {
            host.idle_reasons = if idle_reasons.is_empty() { vec![MergeCaveat::NoStep.into()] } else { idle_reasons };
            HostStatus::Idle
        }
    };
}
