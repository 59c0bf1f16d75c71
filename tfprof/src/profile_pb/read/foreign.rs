//! Works out our added fields for a `ProfileProto` that tfprof saved, so that one reader serves both.
//!
//! Such a file is one host's, unless its keys name hosts as ours do. That happens when tfprof saves our file again.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Caveat, Counts, Host, HostStatus, Summary, WorkerId, WorkerInfo, caveat::ViewCaveat};
use fleetprof_proto::{
    tensorflow::tfprof::{ProfileNode, ProfileProto},
    v1::{self, NodeShare, ProfileShares, WorkerStep},
};
use foldhash::HashMap;
use prost::Message;
use rayon::prelude::*;

use super::{
    damage::Damage,
    definer::Definer,
    layout::Shares,
    raw::{RawExec, RawNode, RawProfile},
};
use crate::profile_pb::keys::Key;

/// Every host lists every node, so memory grows with their product and not with the file.
const MAX_HOST_NODES: usize = 1 << 24;

/// By key: how one node uses it.
type KeyUses<'a> = BTreeMap<&'a str, KeyUse>;

struct KeyUse {
    /// What its first record counts as.
    counts: Counts,
    steps: Vec<i64>,
}

/// The hosts of a file. Each has one worker.
struct Hosts<'a> {
    /// In the order of their workers.
    names: Vec<&'a str>,
    workers: HashMap<&'a str, WorkerId>,
    /// The host of keys that name none.
    default: &'a str,
}

pub(super) fn shares(raw: &RawProfile, default_host: &str) -> Result<Shares, Damage> {
    let saved = ProfileProto::decode(&raw.rest[..])?;
    let uses = raw.nodes.par_iter().map(key_uses).collect::<Result<Vec<_>, _>>()?;
    let keys: BTreeSet<&str> = uses.iter().flat_map(|uses| uses.keys().copied()).collect();
    let hosts = Hosts::named_by(&keys, default_host);
    if hosts.names.len() * raw.nodes.len() > MAX_HOST_NODES {
        return Err(Damage::TooManyHostNodes {
            hosts: hosts.names.len(),
            nodes: raw.nodes.len(),
            limit: MAX_HOST_NODES,
        });
    }

    let mut of_profile = ProfileShares::default();
    for key in keys {
        let (worker, placement) = hosts.owner(key);
        of_profile.lanes.push(v1::Lane { key: key.into(), worker: worker.0, device: placement.into() });
    }
    let mut summary = Summary::default();
    for ((name, steps), worker) in hosts.names.iter().zip(steps_by_worker(&hosts, raw, &saved, &uses)).zip(0..) {
        let stored =
            |&step: &i64| WorkerStep { worker, step, local_step: step, from_job: true, ..WorkerStep::default() };
        of_profile.steps.extend(steps.iter().map(stored));
        let steps = steps.into_iter().collect();
        let workers = vec![WorkerInfo { table_key: worker, name: name.to_string(), steps, ..WorkerInfo::default() }];
        summary.hosts.push(Host { name: name.to_string(), status: HostStatus::Complete, workers, ..Host::default() });
    }

    let decoded =
        raw.nodes.par_iter().map(|node| ProfileNode::decode(&node.rest[..])).collect::<Result<Vec<_>, _>>()?;
    let mut definer = Definer::new(&raw.nodes, &decoded, &saved.id_to_string);
    let mut placement_ids: HashMap<&str, u32> = HashMap::default();
    let mut of_nodes = Vec::new();
    for ((raw_node, node), uses) in raw.nodes.iter().zip(&decoded).zip(&uses) {
        let mut share = NodeShare { definition: Some(definer.define(raw_node, node)?), ..NodeShare::default() };
        for (placement, worker) in placements_by_worker(&hosts, node, uses).into_iter().zip(0..) {
            share.workers.push(worker);
            share.devices.push(*placement_ids.entry(placement).or_insert_with(|| {
                of_profile.devices.push(placement.into());
                of_profile.devices.len() as u32 - 1
            }));
        }
        of_nodes.push(vec![share]);
    }

    let mut caveats = definer.caveats();
    if saved.miss_accelerator_stream {
        caveats.push(ViewCaveat::NoAcceleratorStream);
    }
    if hosts.names.len() > 1 {
        caveats.push(ViewCaveat::NodesHaveNoHost);
    }
    summary.caveats = caveats.into_iter().map(Caveat::from).collect();
    of_profile.frames = definer.frames;
    Ok(Shares { summary, of_profile, of_nodes })
}

fn key_uses<'a>(node: &RawNode<'a>) -> Result<KeyUses<'a>, Damage> {
    let mut uses = KeyUses::new();
    let mut exec = RawExec::default();
    for stored in &node.execs {
        exec.split(stored.bytes)?;
        let with_times = exec.times.iter().map(|times| (times.key, times.counts));
        let listed = exec.devices.iter().map(|&key| (key, Counts::Presence));
        for (key, counts) in with_times.chain(listed) {
            let key = str::from_utf8(key).map_err(|_| Damage::KeyIsNotText)?;
            uses.entry(key).or_insert(KeyUse { counts, steps: Vec::new() }).steps.push(stored.step);
        }
    }
    Ok(uses)
}

impl<'a> Hosts<'a> {
    fn named_by(keys: &BTreeSet<&'a str>, default: &'a str) -> Self {
        let distinct: BTreeSet<&str> = keys.iter().map(|key| Key::parse(key).map_or(default, |key| key.host)).collect();
        let mut names = if distinct.is_empty() { vec![default] } else { Vec::from_iter(distinct) };
        // Workers sort as their keys do, and in a key a slash follows the host.
        names.sort_by_cached_key(|host| format!("{host}/"));
        let workers = names.iter().copied().zip(WorkerId::all(names.len())).collect();
        Self { names, workers, default }
    }

    /// The worker and the placement that a key of the file stands for.
    fn owner<'k>(&self, key: &'k str) -> (WorkerId, &'k str) {
        match Key::parse(key) {
            Some(Key { host, placement }) => (self.workers[host], placement),
            None => (self.workers[self.default], key),
        }
    }
}

fn steps_by_worker(hosts: &Hosts, raw: &RawProfile, saved: &ProfileProto, uses: &[KeyUses]) -> Vec<BTreeSet<i64>> {
    let mut steps = vec![BTreeSet::new(); hosts.names.len()];
    for (key, used) in uses.iter().flatten() {
        let (worker, _) = hosts.owner(key);
        steps[worker].extend(used.steps.iter().copied());
    }
    // A step that shows no sign of a host is the first host's.
    let of_nodes = raw.nodes.iter().flat_map(|node| &node.execs).map(|exec| exec.step);
    let mut ownerless: BTreeSet<i64> = saved.steps.iter().copied().chain(of_nodes).collect();
    for step in steps.iter().flatten() {
        ownerless.remove(step);
    }
    steps[0].extend(ownerless);
    steps
}

/// A node has one `canonical_device`. With several hosts, each one's is the key of its CPU times.
fn placements_by_worker<'n>(hosts: &Hosts, node: &'n ProfileNode, uses: &KeyUses<'n>) -> Vec<&'n str> {
    if hosts.names.len() == 1 {
        return vec![&node.canonical_device];
    }
    let mut placements = vec![""; hosts.names.len()];
    for (key, _) in uses.iter().filter(|(_, used)| used.counts == Counts::Cpu) {
        let (worker, placement) = hosts.owner(key);
        placements[worker] = placement;
    }
    placements
}
