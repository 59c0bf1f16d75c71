//! Which workers and nodes a query is about.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Caveat, HostId, LaneId, Node, StringId, Worker, WorkerId, caveat::ViewCaveat, phrase};
use fleetprof_vocabulary::placement;

use crate::profile::Profile;

/// How many of the valid names an error lists.
const SHOWN_NAMES: usize = 50;

/// An empty list keeps everything. A name in either list of names may be several, joined by commas.
#[derive(Debug, Default, Clone)]
pub struct Filter {
    /// The hosts that recorded a span.
    pub hosts: Vec<String>,
    /// The hosts or cluster tasks where it ran. A worker also records the ops of its parameter servers.
    pub on: Vec<String>,
    pub ranks: Vec<i64>,
}

/// A query names something that the profile lacks.
#[derive(Debug, thiserror::Error)]
pub enum SelectionError {
    #[error("this profile has no host '{name}'. Its hosts are {}", phrase::list(known, SHOWN_NAMES))]
    NoHost { name: String, known: Vec<String> },
    #[error(
        "this profile has no host '{name}'. Its hosts are {}. For the ops that ran on that task, use --on {name}",
        phrase::list(known, SHOWN_NAMES)
    )]
    TaskGivenAsHost { name: String, known: Vec<String> },
    #[error("nothing in this profile ran on '{name}'. Use one of {}", phrase::list(known, SHOWN_NAMES))]
    NoPlace { name: String, known: Vec<String> },
    #[error("this profile has no rank {rank}. Its ranks are {}", phrase::ranges(known))]
    NoRank { rank: i64, known: Vec<i64> },
    #[error("this profile has no rank {rank}. Its workers have no ranks: use --host")]
    NoRanksAtAll { rank: i64 },
    #[error("this profile has no step {step}. Its steps are {}", phrase::ranges(known))]
    NoStep { step: i64, known: Vec<i64> },
    #[error("this profile has no step {step}. It has no steps: leave out -step")]
    NoStepsAtAll { step: i64 },
}

/// The part of a profile that a [`Filter`] keeps.
#[derive(Debug, Clone)]
pub struct Selection<'a> {
    pub profile: &'a Profile,
    /// The hosts that the filter names, or all.
    pub hosts: Vec<HostId>,
    /// The workers that have something to add, rising.
    pub workers: Vec<WorkerId>,
    /// By worker, then by a placement's string id: whether what ran there is kept. None keeps all of that worker.
    placements: Vec<Option<Vec<bool>>>,
    /// What to show with any answer about this part.
    pub caveats: Vec<Caveat>,
}

impl<'a> Selection<'a> {
    pub fn all(profile: &'a Profile) -> Self {
        Self {
            profile,
            hosts: HostId::all(profile.summary.hosts.len()).collect(),
            workers: profile.worker_ids().collect(),
            placements: vec![None; profile.workers.len()],
            caveats: profile.summary.caveats_for(|_| true),
        }
    }

    pub fn new(profile: &'a Profile, filter: &Filter) -> Result<Self, SelectionError> {
        if filter.hosts.is_empty() && filter.on.is_empty() && filter.ranks.is_empty() {
            return Ok(Self::all(profile));
        }
        let wanted = Wanted::check(profile, filter)?;
        let mut workers = Vec::new();
        let mut placements = Vec::new();
        let mut recorders = BTreeSet::new();
        for id in profile.worker_ids() {
            let worker = &profile.workers[id];
            let recorder = profile.host_of(id).name.as_str();
            let kept = wanted.placements_of(worker, recorder);
            let has_rank =
                filter.ranks.is_empty() || profile.info(id).rank.is_some_and(|rank| filter.ranks.contains(&rank));
            if has_rank && kept.as_ref().is_none_or(|kept| kept.contains(&true)) {
                workers.push(id);
                recorders.insert(recorder);
            }
            // With every placement kept, so is what ran on none of them, such as a kernel.
            placements.push(kept.filter(|kept| !keeps_every_placement(worker, kept)));
        }

        let is_named = |host: &str| wanted.records(host) && (filter.ranks.is_empty() || recorders.contains(host));
        let all_hosts = &profile.summary.hosts;
        let hosts = HostId::all(all_hosts.len()).filter(|&host| is_named(&all_hosts[host].name)).collect();
        let mut caveats = profile.summary.caveats_for(|host| is_named(&host.name) || recorders.contains(&*host.name));
        if !wanted.servers.is_empty() {
            caveats.insert(0, ViewCaveat::OnlyServes { hosts: owned(&wanted.servers) }.into());
        }
        Ok(Self { profile, hosts, workers, placements, caveats })
    }

    pub fn includes_worker(&self, worker: WorkerId) -> bool {
        self.workers.binary_search(&worker).is_ok()
    }

    pub fn includes_lane(&self, worker: WorkerId, lane: LaneId) -> bool {
        self.placements[worker].as_ref().is_none_or(|kept| kept[self.profile.workers[worker].placement(lane)])
    }

    pub fn includes(&self, worker: WorkerId, node: &Node) -> bool {
        let Some(kept) = &self.placements[worker] else { return true };
        // A node of the graph with no placement never ran, and so ran on no host.
        let never_ran = node.placement == StringId::EMPTY && !node.definition.op.is_empty();
        kept[node.placement] && !never_ran
    }

    /// Refuses a step that no worker has. Adds a caveat if some selected workers lack the step, or with None lack any
    /// of the steps, since a total then rests on fewer workers than it seems to.
    pub fn check_step(&mut self, step: Option<i64>) -> Result<(), SelectionError> {
        let profile = self.profile;
        let wanted = match step {
            None => profile.step_numbers(self.workers.iter().copied()),
            Some(step) => match profile.step_numbers(profile.worker_ids()) {
                known if known.is_empty() => return Err(SelectionError::NoStepsAtAll { step }),
                known if !known.contains(&step) => return Err(SelectionError::NoStep { step, known }),
                _ => vec![step],
            },
        };
        let lacks_one = |&worker: &WorkerId| {
            let own = &profile.info(worker).steps;
            !own.is_empty() && wanted.iter().any(|step| own.binary_search(step).is_err())
        };
        let lacking = self.workers.iter().copied().filter(lacks_one);
        let mut hosts: Vec<&str> = lacking.map(|worker| profile.host_of(worker).name.as_str()).collect();
        hosts.dedup();
        if !hosts.is_empty() {
            let caveat = step.map_or(ViewCaveat::SomeStepsNotTraced, |step| ViewCaveat::StepNotTraced { step });
            self.caveats.push(Caveat::on_hosts(hosts, caveat));
        }
        Ok(())
    }
}

/// A filter whose names were split and found in the profile.
struct Wanted<'a> {
    hosts: BTreeSet<&'a str>,
    on: BTreeSet<&'a str>,
    /// Those of `hosts` that recorded nothing, but whose ops the workers recorded.
    servers: BTreeSet<&'a str>,
    host_of_task: BTreeMap<&'a str, &'a str>,
}

impl<'a> Wanted<'a> {
    fn check(profile: &'a Profile, filter: &'a Filter) -> Result<Self, SelectionError> {
        let all_hosts = &profile.summary.hosts;
        let host_names: BTreeSet<&str> = all_hosts.iter().map(|host| host.name.as_str()).collect();
        let strings = profile.workers.iter().flat_map(|worker| &worker.strings);
        let tasks: BTreeSet<String> =
            strings.filter(|text| placement::is_canonical(text)).filter_map(|text| placement::task(text)).collect();
        let places: BTreeSet<&str> = tasks.iter().map(String::as_str).chain(host_names.iter().copied()).collect();

        let hosts = split_names(&filter.hosts, &host_names).map_err(|name| match places.contains(name) {
            true => SelectionError::TaskGivenAsHost { name: name.into(), known: owned(&host_names) },
            false => SelectionError::NoHost { name: name.into(), known: owned(&host_names) },
        })?;
        let on = split_names(&filter.on, &places)
            .map_err(|name| SelectionError::NoPlace { name: name.into(), known: owned(&places) })?;
        check_ranks(profile, &filter.ranks)?;

        let mut servers = BTreeSet::new();
        let mut host_of_task = BTreeMap::new();
        for host in all_hosts {
            host_of_task.extend(host.tasks.iter().map(|task| (task.as_str(), host.name.as_str())));
            let ran_ops = host.tasks.iter().any(|task| places.contains(task.as_str()));
            if hosts.contains(host.name.as_str()) && host.events() == 0 && ran_ops {
                servers.insert(host.name.as_str());
            }
        }
        Ok(Self { hosts, on, servers, host_of_task })
    }

    /// Whether what this host recorded is wanted.
    fn records(&self, host: &str) -> bool {
        self.hosts.is_empty() || self.hosts.contains(host)
    }

    /// By string id: whether it is a placement whose ops are wanted. None if the filter keeps all of the worker.
    fn placements_of(&self, worker: &Worker, recorder: &str) -> Option<Vec<bool>> {
        if self.records(recorder) && self.on.is_empty() {
            return None;
        }
        let is_wanted = |text: &str| {
            let task = placement::task(text);
            let task = task.as_deref();
            let place = task.map_or(recorder, |task| self.host_of_task.get(task).copied().unwrap_or(task));
            let ran_there =
                self.on.is_empty() || self.on.contains(place) || task.is_some_and(|task| self.on.contains(task));
            ran_there && (self.records(recorder) || self.servers.contains(place))
        };
        Some(worker.strings.iter().map(|text| places_nodes(text) && is_wanted(text)).collect())
    }
}

/// Whether the string can be a node's placement.
fn places_nodes(text: &str) -> bool {
    text.is_empty() || placement::is_canonical(text)
}

fn keeps_every_placement(worker: &Worker, kept: &[bool]) -> bool {
    worker.strings.iter().zip(kept).all(|(text, &is_kept)| is_kept || !places_nodes(text))
}

/// Splits each entry at its commas, unless it is a known name as it stands. The error is the first unknown name.
fn split_names<'n>(given: &'n [String], known: &BTreeSet<&str>) -> Result<BTreeSet<&'n str>, &'n str> {
    let mut names = BTreeSet::new();
    for entry in given {
        let parts = if known.contains(entry.as_str()) { vec![entry.as_str()] } else { entry.split(',').collect() };
        if let Some(unknown) = parts.iter().find(|part| !known.contains(**part)) {
            return Err(unknown);
        }
        names.extend(parts);
    }
    Ok(names)
}

fn check_ranks(profile: &Profile, given: &[i64]) -> Result<(), SelectionError> {
    let known: BTreeSet<i64> = profile.worker_ids().filter_map(|worker| profile.info(worker).rank).collect();
    match given.iter().find(|rank| !known.contains(rank)) {
        None => Ok(()),
        Some(&rank) if known.is_empty() => Err(SelectionError::NoRanksAtAll { rank }),
        Some(&rank) => Err(SelectionError::NoRank { rank, known: known.into_iter().collect() }),
    }
}

fn owned(names: &BTreeSet<&str>) -> Vec<String> {
    names.iter().map(|name| name.to_string()).collect()
}
