//! Which workers and nodes a query is about.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Node, Profile, device, merge::Graph, phrase};

use crate::QueryError;

/// A name in either list may be several, joined by commas.
#[derive(Debug, Default, Clone)]
pub(crate) struct Filter {
    /// Recorded by.
    pub(crate) hosts: Vec<String>,
    /// Ran on.
    pub(crate) on: Vec<String>,
    pub(crate) ranks: Vec<i64>,
}

pub(crate) struct Selection<'a> {
    pub(crate) profile: &'a Profile,
    /// Indexes of the hosts that the query names, or of all.
    pub(crate) hosts: Vec<usize>,
    /// Indexes of the workers that have something to add.
    pub(crate) workers: Vec<usize>,
    /// By worker, then by a device's string id: whether what ran there is included. None includes every node.
    devices: Vec<Option<Vec<bool>>>,
    pub(crate) caveats: Vec<String>,
}

/// Splits lists of names, and checks each against those `known`.
fn names<'n>(
    given: &'n [String],
    known: &BTreeSet<&str>,
    unknown: impl Fn(&str) -> String,
) -> Result<BTreeSet<&'n str>, QueryError> {
    let split = given
        .iter()
        .flat_map(|name| if known.contains(name.as_str()) { vec![name.as_str()] } else { name.split(',').collect() });
    split
        .map(|name| if known.contains(name) { Ok(name) } else { Err(QueryError::NotInProfile(unknown(name))) })
        .collect()
}

impl<'a> Selection<'a> {
    pub(crate) fn new(profile: &'a Profile, filter: &Filter) -> Result<Self, QueryError> {
        let all = &profile.summary.hosts;
        let homes: BTreeMap<&str, &str> =
            all.iter().flat_map(|host| host.tasks.iter().map(|task| (&**task, &*host.name))).collect();
        let tasks_of = |worker: usize| {
            profile.workers[worker]
                .strings
                .iter()
                .map(|text| device::is_canonical(text).then(|| device::task(text)).flatten())
        };
        let tasks: Vec<Vec<Option<String>>> =
            (0..profile.workers.len()).map(|worker| tasks_of(worker).collect()).collect();
        let host_names: BTreeSet<&str> = all.iter().map(|host| &*host.name).collect();
        let places: BTreeSet<&str> =
            tasks.iter().flatten().flatten().map(|task| &**task).chain(host_names.iter().copied()).collect();

        let hosts = names(&filter.hosts, &host_names, |name| {
            let hint = if places.contains(name) {
                format!(". For the ops that ran on that task, use --on {name}")
            } else {
                String::new()
            };
            format!("this profile has no host '{name}'. Its hosts are {}{hint}", phrase::list(&host_names, 50))
        })?;
        let on = names(&filter.on, &places, |name| {
            format!("nothing in this profile ran on '{name}'. Use one of {}", phrase::list(&places, 50))
        })?;
        let ranks: BTreeSet<i64> = (0..profile.workers.len()).filter_map(|worker| profile.info(worker).rank).collect();
        if let Some(rank) = filter.ranks.iter().find(|rank| !ranks.contains(rank)) {
            let known = match ranks.into_iter().collect::<Vec<_>>() {
                ranks if ranks.is_empty() => "Its workers have no ranks: use --host".into(),
                ranks => format!("Its ranks are {}", phrase::ranges(&ranks)),
            };
            return Err(QueryError::NotInProfile(format!("this profile has no rank {rank}. {known}")));
        }

        let servers = all.iter().filter(|host| hosts.contains(&*host.name) && host.events() == 0);
        let servers: BTreeSet<&str> = servers
            .filter(|host| host.tasks.iter().any(|task| places.contains(&**task)))
            .map(|host| &*host.name)
            .collect();
        let mut selection =
            Self { profile, hosts: Vec::new(), workers: Vec::new(), devices: Vec::new(), caveats: Vec::new() };
        let mut involved = BTreeSet::new();
        for (worker, tasks) in tasks.iter().enumerate() {
            let recorder = &*profile.host_of(worker).name;
            let in_ranks =
                filter.ranks.is_empty() || profile.info(worker).rank.is_some_and(|rank| filter.ranks.contains(&rank));
            let recorded = hosts.is_empty() || hosts.contains(recorder);
            let includes = |(task, text): (&Option<String>, &String)| {
                let place = task.as_deref().map_or(recorder, |task| homes.get(task).copied().unwrap_or(task));
                let ran_there =
                    on.is_empty() || on.contains(place) || task.as_deref().is_some_and(|task| on.contains(task));
                (text.is_empty() || device::is_canonical(text)) && ran_there && (recorded || servers.contains(place))
            };
            let devices = (!recorded || !on.is_empty())
                .then(|| tasks.iter().zip(&profile.workers[worker].strings).map(includes).collect::<Vec<_>>());
            if in_ranks && devices.as_ref().is_none_or(|devices| devices.contains(&true)) {
                selection.workers.push(worker);
                involved.insert(recorder);
            }
            // With every device included, so is what ran on none of them, such as a kernel.
            let is_whole = |devices: &Vec<bool>| {
                devices
                    .iter()
                    .zip(&profile.workers[worker].strings)
                    .all(|(included, text)| *included || !(text.is_empty() || device::is_canonical(text)))
            };
            selection.devices.push(devices.filter(|devices| !is_whole(devices)));
        }
        let named = |name: &str| {
            (hosts.is_empty() || hosts.contains(name)) && (filter.ranks.is_empty() || involved.contains(name))
        };
        selection.hosts = (0..all.len()).filter(|&host| named(&all[host].name)).collect();
        selection.caveats = profile.summary.caveats_for(|host| named(&host.name) || involved.contains(&*host.name));
        if !servers.is_empty() {
            let servers = phrase::list(servers, 5);
            selection.caveats.insert(
                0,
                format!("{servers} only serves, so these are the ops that ran on it, as the workers recorded them."),
            );
        }
        Ok(selection)
    }

    pub(crate) fn includes_worker(&self, worker: usize) -> bool {
        self.workers.binary_search(&worker).is_ok()
    }

    pub(crate) fn includes_device(&self, worker: usize, device: u32) -> bool {
        self.devices[worker].as_ref().is_none_or(|devices| devices[device as usize])
    }

    pub(crate) fn includes(&self, worker: usize, node: &Node) -> bool {
        // A node of the graph with no device never ran, and so ran on no host.
        self.devices[worker]
            .as_ref()
            .is_none_or(|devices| devices[node.device as usize] && (node.device != 0 || node.definition.op.is_empty()))
    }

    pub(crate) fn graph(&self) -> Graph<'a> {
        Graph::new(self.profile, &self.workers, |worker, node| self.includes(worker, node))
    }

    /// Also says where a total over several workers rests on fewer of them than it seems to.
    pub(crate) fn check_step(&mut self, step: Option<i64>) -> Result<(), QueryError> {
        let profile = self.profile;
        let all = profile.step_numbers(0..profile.workers.len());
        if let Some(step) = step.filter(|step| !all.contains(step)) {
            let known = if all.is_empty() {
                "It has no steps: leave out -step".into()
            } else {
                format!("Its steps are {}", phrase::ranges(&all))
            };
            return Err(QueryError::NotInProfile(format!("this profile has no step {step}. {known}")));
        }
        let wanted = step.map_or_else(|| profile.step_numbers(self.workers.iter().copied()), |step| vec![step]);
        let lacks = |&worker: &usize| {
            let has = &profile.info(worker).steps;
            !has.is_empty() && wanted.iter().any(|step| has.binary_search(step).is_err())
        };
        let mut lacking: Vec<&str> =
            self.workers.iter().copied().filter(lacks).map(|worker| &*profile.host_of(worker).name).collect();
        lacking.dedup();
        if !lacking.is_empty() {
            let hosts = phrase::list(lacking, 5);
            self.caveats.push(match step {
            Some(step) => format!("{hosts}: Step {step} was not traced there."),
            None => format!("{hosts}: Some steps were not traced there, which lowers the averages. Use -step or --host to compare like with like."),
        });
        }
        Ok(())
    }
}
