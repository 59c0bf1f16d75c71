//! Which hosts a session is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fleetprof_common::{names, phrase};
use tonic::Status;

use super::{member::Member, schedule::Schedule};
use crate::fleet::{Agent, Fleet};

#[derive(Default)]
pub(super) struct Roster {
    /// By host name.
    pub(super) members: BTreeMap<String, Member>,
    pub(super) caveats: Vec<String>,
}

fn jobs_of(agent: &Agent) -> impl Iterator<Item = &str> {
    agent.state.workers.iter().filter_map(|worker| worker.identity.as_ref()).map(|identity| identity.job.as_str())
}

pub(super) fn choose(fleet: &Fleet, schedule: &Schedule) -> Result<Roster, Status> {
    fleet.forget_old();
    let mut agents: Vec<_> = fleet.0.iter().collect();
    agents.sort_by(|a, b| a.key().cmp(b.key()));
    let (connected, gone): (Vec<_>, Vec<_>) = agents.iter().partition(|agent| agent.is_connected());
    let addressed = schedule.addresses.iter().filter_map(|address| names::host_and_port(address)).map(|(host, _)| host);
    let named: Vec<&str> = addressed.chain(schedule.plan.hosts.iter().map(String::as_str)).collect();

    let (mut roster, mut chosen) = (Roster::default(), Vec::new());
    let mut calls: Vec<(String, &String)> = Vec::new();
    for (index, &name) in named.iter().enumerate() {
        // Port 0 only picks the host.
        let address = schedule.addresses.get(index).filter(|address| !address.ends_with(":0"));
        let ip = name.parse::<IpAddr>().ok();
        let exact = connected.iter().filter(|agent| agent.key() == name).collect::<Vec<_>>();
        let alike = connected
            .iter()
            .filter(|agent| names::same_host(agent.key(), name) || (ip.is_some() && agent.address == ip));
        match if exact.is_empty() { alike.collect() } else { exact } {
            found if found.is_empty() => {
                roster.members.entry(name.into()).or_insert_with(if address.is_some() {
                    Member::direct
                } else {
                    Member::absent
                });
                calls.extend(address.map(|address| (name.into(), address)));
            }
            found => {
                // A process that has the hook is traced through it, and a second profiler would be refused.
                calls.extend(
                    address
                        .filter(|_| found.iter().all(|agent| agent.state.workers.is_empty()))
                        .map(|address| (found[0].key().clone(), address)),
                );
                chosen.extend(found.into_iter().copied());
            }
        }
    }
    if named.is_empty() {
        chosen.clone_from(&connected);
        if !gone.is_empty() {
            let hosts = phrase::list(gone.iter().map(|agent| agent.key()), 5);
            roster
                .caveats
                .push(format!("Not in this session, because their agents had disconnected before it: {hosts}."));
        }
    }

    let jobs: BTreeSet<&str> = chosen.iter().flat_map(|agent| jobs_of(agent)).filter(|job| !job.is_empty()).collect();
    match &schedule.plan.job {
        None if jobs.len() > 1 => {
            return Err(Status::failed_precondition(format!(
                "these hosts run several jobs. Name one with --job: {}",
                phrase::list(jobs, 20)
            )));
        }
        Some(job) if !jobs.is_empty() && !jobs.contains(job.as_str()) => {
            return Err(Status::failed_precondition(format!(
                "no worker of job '{job}' is attached. Use one of {}",
                phrase::list(jobs, 20)
            )));
        }
        Some(job) if !jobs.is_empty() && named.is_empty() => {
            chosen.retain(|agent| jobs_of(agent).any(|own| own == job))
        }
        _ => {}
    }
    if chosen.is_empty() && calls.is_empty() {
        return Err(Status::failed_precondition(match phrase::list(connected.iter().map(|agent| agent.key()), 20) {
            known if known.is_empty() => {
                "no agent is connected. Start `fleetprof agent --aggregator ADDR` on each host".into()
            }
            known => format!("no agent is connected as {}. The connected hosts are {known}", phrase::list(named, 20)),
        }));
    }
    if let Some((host, id)) = chosen.iter().find_map(|agent| Some((agent.key(), agent.session.as_ref()?))) {
        return Err(Status::failed_precondition(format!(
            "host {host} is in session {id}. Wait for it, or end it with `fleetprof stop {id}`"
        )));
    }
    roster.members.extend(chosen.into_iter().map(|agent| (agent.key().clone(), Member::new(agent))));
    for (host, address) in calls {
        if let Some(member) = roster.members.get_mut(&host).filter(|member| !member.addresses.contains(address)) {
            member.addresses.push(address.clone());
        }
    }
    Ok(roster)
}
