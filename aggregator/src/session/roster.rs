//! Which hosts a session is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fleetprof_common::{Plan, names, phrase};
use tonic::Status;

use super::{member::Member, schedule::Schedule};
use crate::fleet::{Agent, Fleet};

#[derive(Default)]
pub(super) struct Roster {
    /// By host name.
    pub(super) members: BTreeMap<String, Member>,
    pub(super) caveats: Vec<String>,
    /// The one job that runs on the hosts, where the options name none.
    pub(super) only_job: Option<String>,
}

fn jobs_of(agent: &Agent) -> impl Iterator<Item = &str> {
    agent.state.workers.iter().map(|worker| worker.job())
}

/// Refuses a session that would mix jobs, or that names a job which is not there. `jobs` has "" for nameless workers.
fn check_jobs(plan: &Plan, jobs: &BTreeSet<&str>) -> Result<(), String> {
    let named: Vec<&str> = jobs.iter().copied().filter(|job| !job.is_empty()).collect();
    let list = phrase::list(&named, 20);
    let picked = named.iter().filter(|job| plan.job.as_ref().is_none_or(|given| names::picks_job(given, job)));
    match &plan.job {
        _ if picked.count() > 1 => Err(format!("these hosts run several jobs. Name one with --job: {list}")),
        Some(job) if !jobs.iter().any(|own| names::picks_job(job, own)) && !may_be_empty(plan) => {
            let known =
                if named.is_empty() { "Start it with `fleetprof run`".into() } else { format!("Use one of {list}") };
            Err(format!("no worker of job '{job}' is attached. {known}, or add --wait if it has yet to start"))
        }
        _ => Ok(()),
    }
}

/// Another aggregator may have a shared session's workers.
fn may_be_empty(plan: &Plan) -> bool {
    plan.wait_for_job || plan.share.is_some()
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

    if chosen.is_empty() && calls.is_empty() {
        return Err(Status::failed_precondition(match phrase::list(connected.iter().map(|agent| agent.key()), 20) {
            known if known.is_empty() => {
                "no agent is connected. Start `fleetprof agent --aggregator ADDR` on each host".into()
            }
            known => format!("no agent is connected as {}. The connected hosts are {known}", phrase::list(named, 20)),
        }));
    }
    let plan = &schedule.plan;
    let jobs: BTreeSet<&str> = chosen.iter().flat_map(|agent| jobs_of(agent)).collect();
    check_jobs(plan, &jobs).map_err(Status::failed_precondition)?;
    // With the hook turned off, the user wants the hosts' counters, which need no worker.
    let wants_steps = plan.host_level > 0 || plan.counts_steps();
    let has_source = !calls.is_empty() || chosen.iter().any(|agent| agent.state.can_give_steps());
    if wants_steps && !has_source && !may_be_empty(plan) {
        return Err(Status::failed_precondition(format!(
            "no worker is attached on {}. Start the job with `fleetprof run`, or the agent with --profiler-service or \
             --watch, or add --wait if the job has yet to start",
            phrase::list(chosen.iter().map(|agent| agent.key()), 8)
        )));
    }
    match plan.job.as_deref() {
        // A job that is still starting may be about to attach on any host.
        Some(job) if jobs.iter().any(|own| names::picks_job(job, own)) && named.is_empty() && !plan.wait_for_job => {
            chosen.retain(|agent| jobs_of(agent).any(|own| names::picks_job(job, own)))
        }
        None if jobs.len() == 1 => roster.only_job = jobs.first().filter(|job| !job.is_empty()).map(|&job| job.into()),
        _ => {}
    }
    let job = plan.job.as_deref().or(roster.only_job.as_deref());
    for agent in &chosen {
        if let Some(claim) = agent.claims.iter().find(|claim| claim.excludes(job)) {
            let id = &claim.session_id;
            return Err(Status::failed_precondition(format!(
                "host {} is in session {id}. Wait for it, or end it with `fleetprof stop {id}`",
                agent.key()
            )));
        }
    }
    roster.members.extend(chosen.into_iter().map(|agent| (agent.key().clone(), Member::new(agent))));
    for (host, address) in calls {
        if let Some(member) = roster.members.get_mut(&host).filter(|member| !member.addresses.contains(address)) {
            member.addresses.push(address.clone());
        }
    }
    Ok(roster)
}
