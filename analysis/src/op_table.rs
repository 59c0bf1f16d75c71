//! Every op's time, summed for each host. `top` and the page of ops both read it.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{Host, HostId, WorkerId};
pub use fleetprof_store::Runs;
use fleetprof_store::{Profile, Selection};
use fleetprof_tfprof::node;
use foldhash::HashMap;
use rayon::prelude::*;
use serde::Serialize;
use ts_rs::TS;

use crate::error::QueryError;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum Processor {
    Cpu,
    Device,
}

impl Processor {
    pub fn name(self) -> &'static str {
        match self {
            Self::Cpu => "cpu",
            Self::Device => "device",
        }
    }
}

/// Every op's sums on every host that recorded anything.
pub(crate) struct OpTable<'a> {
    /// Most self time first.
    pub(crate) ops: Vec<OpSums<'a>>,
    pub(crate) hosts: Vec<RecordingHost<'a>>,
}

pub(crate) struct OpSums<'a> {
    pub(crate) name: &'a str,
    pub(crate) on: Processor,
    pub(crate) runs: Runs,
    /// In the order of the table's hosts.
    pub(crate) by_host: Vec<Runs>,
}

pub(crate) struct RecordingHost<'a> {
    id: HostId,
    pub(crate) name: &'a str,
    workers: i64,
    pub(crate) is_lossy: bool,
    /// Its workers traced more or fewer steps than most do.
    has_other_steps: bool,
}

impl RecordingHost<'_> {
    /// On its mean worker.
    pub(crate) fn mean_self_ns(&self, runs: &Runs) -> i64 {
        runs.self_ns / self.workers
    }

    /// A host that lacks events or steps would look faster than it is.
    pub(crate) fn is_comparable(&self) -> bool {
        !self.is_lossy && !self.has_other_steps
    }
}

/// An op's self time on the mean worker of one host.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, TS)]
pub(crate) struct TimeOnHost<'a> {
    pub(crate) self_ns: i64,
    pub(crate) host: &'a str,
}

/// In the order of their ids.
fn hosts_of<'a>(profile: &'a Profile, workers: &[WorkerId]) -> Vec<RecordingHost<'a>> {
    let step_count = |worker: WorkerId| profile.workers[worker].steps.len();
    let mut step_counts: Vec<usize> = workers.iter().map(|&worker| step_count(worker)).collect();
    step_counts.sort_unstable();
    let usual_steps = step_counts.chunk_by(usize::eq).max_by_key(|same| same.len()).map(|same| same[0]);
    let mut hosts = BTreeMap::new();
    for &worker in workers {
        let id = profile.workers[worker].host;
        let Host { name, losses, .. } = &profile.summary.hosts[id];
        let is_lossy = !losses.is_empty();
        let host = hosts.entry(id).or_insert(RecordingHost { id, name, workers: 0, is_lossy, has_other_steps: false });
        host.workers += 1;
        host.is_lossy |= profile.info(worker).is_lossy();
        host.has_other_steps |= Some(step_count(worker)) != usual_steps;
    }
    hosts.into_values().collect()
}

impl<'a> OpTable<'a> {
    pub(crate) fn read(selection: &Selection<'a>) -> Result<Self, QueryError> {
        let profile = selection.profile;
        if !profile.is_folder() {
            return Err(QueryError::needs_folder("top"));
        }
        let mut workers = selection.workers.clone();
        workers.retain(|&worker| profile.info(worker).events > 0);
        let hosts = hosts_of(profile, &workers);
        let runs: Vec<_> = workers.par_iter().map(|&worker| profile.runs_by_node(worker)).collect::<Result<_, _>>()?;

        let mut ops = HashMap::<(&str, Processor), OpSums>::default();
        for (&worker, runs_by_node) in workers.iter().zip(runs) {
            let host = hosts.partition_point(|host| host.id < profile.workers[worker].host);
            for (node, runs) in profile.workers[worker].nodes.iter().zip(runs_by_node.0) {
                if node::is_hidden(&node.definition) || !selection.includes(worker, node) {
                    continue;
                }
                let name = node.definition.name.as_str();
                for (on, runs) in [(Processor::Cpu, runs.on_cpu), (Processor::Device, runs.on_device)] {
                    if runs.count > 0 {
                        let op = ops.entry((name, on)).or_insert_with(|| OpSums {
                            name,
                            on,
                            runs: Runs::default(),
                            by_host: vec![Runs::default(); hosts.len()],
                        });
                        op.runs.add(runs);
                        op.by_host[host].add(runs);
                    }
                }
            }
        }
        let mut ops: Vec<OpSums> = ops.into_values().collect();
        ops.sort_unstable_by_key(|op| (Reverse(op.runs.self_ns), op.name, op.on));
        Ok(Self { ops, hosts })
    }

    pub(crate) fn self_ns(&self) -> i64 {
        self.ops.iter().fold(0, |sum, op| sum.saturating_add(op.runs.self_ns))
    }

    pub(crate) fn times_on_hosts(&self, op: &OpSums) -> impl Iterator<Item = TimeOnHost<'a>> {
        let whole = self.hosts.iter().zip(&op.by_host).filter(|(host, _)| host.is_comparable());
        whole.map(|(host, runs)| TimeOnHost { self_ns: host.mean_self_ns(runs), host: host.name })
    }

    pub(crate) fn spread_ns(&self, op: &OpSums) -> Option<i64> {
        let least = self.times_on_hosts(op).min()?;
        let most = self.times_on_hosts(op).max()?;
        (least.host != most.host).then_some(most.self_ns - least.self_ns)
    }
}
