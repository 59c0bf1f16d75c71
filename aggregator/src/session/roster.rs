//! Which hosts a session is for.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use fleetprof_common::{Caveat, Plan, caveat::SessionCaveat, names, phrase};

use super::{member::Member, schedule::Schedule};
use crate::fleet::{Agent, Fleet};

const SHOWN_NAMES: usize = 20;

/// Why the connected hosts cannot take a session.
#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("no agent is connected. Start `fleetprof agent --aggregator ADDR` on each host")]
    NoAgent,
    #[error(
        "no agent is connected as {}. The connected hosts are {}",
        phrase::list(named, SHOWN_NAMES),
        phrase::list(connected, SHOWN_NAMES)
    )]
    UnknownHosts { named: Vec<String>, connected: Vec<String> },
    #[error("these hosts run several jobs. Name one with --job: {}", phrase::list(jobs, SHOWN_NAMES))]
    SeveralJobs { jobs: Vec<String> },
    #[error("no worker of job '{job}' is attached. {}, or add --wait if it has yet to start", offer(jobs))]
    UnknownJob { job: String, jobs: Vec<String> },
    #[error(
        "no worker is attached on {}. Start the job with `fleetprof run`, or the agent with --profiler-service or \
         --watch, or add --wait if the job has yet to start",
        phrase::list(hosts, 8)
    )]
    NoWorker { hosts: Vec<String> },
    #[error("host {host} is in session {session}. Wait for it, or end it with `fleetprof stop {session}`")]
    Busy { host: String, session: String },
}

impl Refusal {
    /// For the capture form and other HTTP clients, which have fields where the command line has flags.
    pub(crate) fn without_flags(&self) -> String {
        match self {
            Self::SeveralJobs { jobs } => {
                format!("these hosts run several jobs. Give one as the job: {}", phrase::list(jobs, SHOWN_NAMES))
            }
            Self::UnknownJob { job, jobs } => {
                format!("no worker of job '{job}' is attached. {}, or choose to wait for the job", offer(jobs))
            }
            Self::NoWorker { hosts } => format!(
                "no worker is attached on {}. Start the job with `fleetprof run`, or choose to wait for the job",
                phrase::list(hosts, SHOWN_NAMES)
            ),
            Self::Busy { host, session } => format!("host {host} is in session {session}. Wait for it, or stop it"),
            Self::NoAgent => "no host is connected. Start `fleetprof agent` or `fleetprof run` on each one".into(),
            Self::UnknownHosts { .. } => self.to_string(),
        }
    }
}

fn offer(jobs: &[String]) -> String {
    if jobs.is_empty() {
        "Start it with `fleetprof run`".into()
    } else {
        format!("Use one of {}", phrase::list(jobs, SHOWN_NAMES))
    }
}

#[derive(Default)]
pub(super) struct Roster {
    /// By host name.
    pub(super) members: BTreeMap<String, Member>,
    pub(super) caveats: Vec<Caveat>,
    /// The one job that runs on the hosts, where the options name none.
    pub(super) only_job: Option<String>,
}

fn jobs_of(agent: &Agent) -> impl Iterator<Item = &str> {
    agent.state.workers.iter().map(|worker| worker.job())
}

/// Refuses a session that would mix jobs, or that names a job which is not there. `jobs` has "" for nameless workers.
pub fn check_jobs(plan: &Plan, jobs: &BTreeSet<&str>) -> Result<(), Refusal> {
    let named: Vec<String> = jobs.iter().filter(|job| !job.is_empty()).map(|&job| job.into()).collect();
    let picked = named.iter().filter(|job| plan.job.as_ref().is_none_or(|given| names::picks_job(given, job))).count();
    match &plan.job {
        _ if picked > 1 => Err(Refusal::SeveralJobs { jobs: named }),
        Some(job) if !jobs.iter().any(|own| names::picks_job(job, own)) && !may_be_empty(plan) => {
            Err(Refusal::UnknownJob { job: job.clone(), jobs: named })
        }
        _ => Ok(()),
    }
}

/// Another aggregator may have a shared session's workers.
fn may_be_empty(plan: &Plan) -> bool {
    plan.wait_for_job || plan.share.is_some()
}

pub(super) fn choose(fleet: &Fleet, schedule: &Schedule) -> Result<Roster, Refusal> {
    fleet.forget_old();
    let mut agents: Vec<_> = fleet.0.iter().collect();
    agents.sort_by(|a, b| a.key().cmp(b.key()));
    let (connected, gone): (Vec<_>, Vec<_>) = agents.iter().partition(|agent| agent.is_connected());
    let addressed = schedule.addresses.iter().filter_map(|address| names::host_and_port(address)).map(|(host, _)| host);
    let named: Vec<&str> = addressed.chain(schedule.plan.hosts.iter().map(String::as_str)).collect();

    let mut roster = Roster::default();
    let mut chosen = Vec::new();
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
            let hosts = gone.iter().map(|agent| agent.key().clone()).collect();
            roster.caveats.push(SessionCaveat::DisconnectedBefore { hosts }.into());
        }
    }

    if chosen.is_empty() && calls.is_empty() {
        if connected.is_empty() {
            return Err(Refusal::NoAgent);
        }
        return Err(Refusal::UnknownHosts {
            named: named.into_iter().map(String::from).collect(),
            connected: connected.iter().map(|agent| agent.key().clone()).collect(),
        });
    }
    let plan = &schedule.plan;
    let jobs: BTreeSet<&str> = chosen.iter().flat_map(|agent| jobs_of(agent)).collect();
    check_jobs(plan, &jobs)?;
    // With the hook turned off, the user wants the hosts' counters, which need no worker.
    let wants_steps = plan.host_level > 0 || plan.counts_steps();
    let has_source = !calls.is_empty() || chosen.iter().any(|agent| agent.state.can_give_steps());
    if wants_steps && !has_source && !may_be_empty(plan) {
        return Err(Refusal::NoWorker { hosts: chosen.iter().map(|agent| agent.key().clone()).collect() });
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
            return Err(Refusal::Busy { host: agent.key().clone(), session: claim.session_id.clone() });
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
