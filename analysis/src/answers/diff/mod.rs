//! `diff`: what changed in step time between two profiles, by part, op and host, and whether noise explains it.

mod change;
mod side;
mod summary;

use std::{cmp::Reverse, collections::BTreeSet};

pub use change::{Change, HostChange, OpChange};
use fleetprof_common::{
    Caveat,
    caveat::{self, AnswerCaveat},
};
use fleetprof_store::Selection;
use serde::Serialize;
use side::{Figure, Side, Times};
pub use summary::DiffVerdict;
use ts_rs::TS;

use crate::{error::QueryError, model::Part};

#[derive(Debug, Serialize, TS)]
pub struct DiffAnswer {
    pub verdict: DiffVerdict,
    pub summary: String,
    pub step: Change,
    pub parts: Vec<Change>,
    /// Significant changes first, and then by size. So are the hosts.
    pub ops: Vec<OpChange>,
    pub hosts: Vec<HostChange>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
}

/// The same workers in both profiles: all of them, or those of one host.
struct Comparison<'t, 'a> {
    before: &'t Times<'a>,
    after: &'t Times<'a>,
    /// The whole job's earlier step, which sets the least change that counts.
    step_ns: f64,
}

impl<'a> Comparison<'_, 'a> {
    fn change(&self, name: &str, figure: Figure<'a>) -> Change {
        Change::new(name, self.before.estimate(figure), self.after.estimate(figure), self.step_ns)
    }

    fn parts(&self) -> Vec<Change> {
        Part::ALL.into_iter().map(|part| self.change(part.name(), Figure::Part(part))).collect()
    }
}

impl DiffAnswer {
    /// A `limit` of 0 keeps every op.
    pub(crate) fn new<'a>(before: &Selection<'a>, after: &Selection<'a>, limit: usize) -> Result<Self, QueryError> {
        let before = Side::read(before)?;
        let after = Side::read(after)?;
        let step_ns = before.job.estimate(Figure::Step).mean_ns;
        let job = Comparison { before: &before.job, after: &after.job, step_ns };
        let in_both = before.hosts.iter().filter_map(|(&name, times)| {
            Some((name, Comparison { before: times, after: after.hosts.get(name)?, step_ns }))
        });
        let shared_hosts: Vec<(&str, Comparison)> = in_both.collect();

        let op_names: BTreeSet<&str> = before.job.op_names().chain(after.job.op_names()).collect();
        let op_change = |name| {
            let on_hosts = shared_hosts.iter().map(|(host, times)| times.change(host, Figure::Op(name)));
            OpChange { mean: job.change(name, Figure::Op(name)), host: on_hosts.max_by_key(Change::importance) }
        };
        let mut ops: Vec<OpChange> = op_names.into_iter().map(op_change).collect();
        ops.sort_by_key(|op| Reverse(op.importance()));
        if limit > 0 {
            ops.truncate(limit);
        }

        let mut hosts: Vec<HostChange> = shared_hosts
            .iter()
            .map(|(host, times)| HostChange { own_work: times.change(host, Figure::OwnWork), parts: times.parts() })
            .collect();
        hosts.sort_by_key(|host| Reverse(host.own_work.importance()));

        let earlier = caveats_of(&before, &after).map(AnswerCaveat::Before);
        let later = caveats_of(&after, &before).map(AnswerCaveat::After);
        let step = job.change("step", Figure::Step);
        let parts = job.parts();
        Ok(Self {
            verdict: DiffVerdict::of(&step),
            summary: summary::summary(&step, &parts, &hosts, &ops),
            caveats: earlier.chain(later).map(Caveat::from).collect(),
            step,
            parts,
            ops,
            hosts,
        })
    }
}

fn caveats_of(side: &Side, other: &Side) -> impl Iterator<Item = Box<Caveat>> + use<> {
    let mut caveats = side.caveats.clone();
    let only_here = side.hosts.keys().filter(|&&name| !other.hosts.contains_key(name));
    let hosts: Vec<String> = only_here.map(|&name| name.into()).collect();
    if !hosts.is_empty() {
        caveats.push(AnswerCaveat::HostsOnlyHere { hosts }.into());
    }
    caveats.into_iter().map(Box::new)
}
