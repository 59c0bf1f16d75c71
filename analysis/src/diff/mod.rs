//! `diff`: what changed in step time between two profiles, by part, op and host, and whether noise explains it.

mod change;
mod report;
mod side;

use change::Change;
use fleetprof_common::{Profile, phrase};
use side::{Series, Side, Times};

use crate::{QueryError, job::Parts, selection::Filter};

const LEAST_STEPS: usize = 3;

pub(crate) struct Diff {
    step: Change,
    parts: Vec<Change>,
    /// Each as a mean over all workers, and on the host where it changed most.
    ops: Vec<(Change, Option<Change>)>,
    /// Each host's own work, which is its step less transfer and wait, and its parts.
    hosts: Vec<(Change, Vec<Change>)>,
    pub(crate) caveats: Vec<String>,
}

impl Diff {
    /// A `limit` of 0 keeps every op.
    pub(crate) fn of(before: &Profile, after: &Profile, filter: &Filter, limit: usize) -> Result<Self, QueryError> {
        let (before, after) = (Side::read(before, filter)?, Side::read(after, filter)?);
        let step_ns = before.all.estimate(Some(&before.all.step)).0;
        let change = |name: &str, times: [&Times; 2], series: &dyn for<'t> Fn(&'t Times) -> Option<&'t Series>| {
            let [before, after] = times.map(|times| times.estimate(series(times)));
            Change::new(name, before, after, step_ns)
        };
        let parts = |times: [&Times; 2]| -> Vec<Change> {
            Parts::NAMES.iter().zip(0..).map(|(name, part)| change(name, times, &|it| Some(&it.parts[part]))).collect()
        };
        let all = [&before.all, &after.all];
        let shared: Vec<_> =
            before.hosts.iter().filter_map(|(name, times)| Some((*name, [times, after.hosts.get(name)?]))).collect();
        let by_size = |a: &Change, b: &Change| a.is_real().cmp(&b.is_real()).then(a.size().total_cmp(&b.size()));

        let names: std::collections::BTreeSet<&str> = all.iter().flat_map(|times| times.ops.keys().copied()).collect();
        let op = |name: &str| {
            let on_hosts = shared.iter().map(|&(host, times)| change(host, times, &|it| it.ops.get(name)));
            (change(name, all, &|it| it.ops.get(name)), on_hosts.max_by(by_size))
        };
        let mut ops: Vec<_> = names.into_iter().map(op).collect();
        let largest =
            |op: &'_ (Change, Option<Change>)| op.1.iter().chain([&op.0]).max_by(|a, b| by_size(a, b)).cloned();
        ops.sort_by_cached_key(|op| largest(op).map(|it| std::cmp::Reverse((it.is_real(), it.size() as i64))));
        ops.truncate(if limit == 0 { usize::MAX } else { limit });

        let host = |&(name, times): &(&str, [&Times; 2])| {
            let [before, after] = times.map(|times| {
                let mut own = Series::default();
                [0, 1, 4]
                    .iter()
                    .flat_map(|&part| &times.parts[part].0)
                    .for_each(|(step, ns)| *own.0.entry(*step).or_default() += ns);
                times.estimate(Some(&own))
            });
            (Change::new(name, before, after, step_ns), parts(times))
        };
        let mut hosts: Vec<_> = shared.iter().map(host).collect();
        hosts.sort_by(|a, b| by_size(&b.0, &a.0));

        let mut caveats = Vec::new();
        for (label, side, other) in [("Before", &before, &after), ("After", &after, &before)] {
            caveats.extend(side.caveats.iter().map(|caveat| format!("{label}: {caveat}")));
            let own: Vec<_> = side.hosts.keys().filter(|name| !other.hosts.contains_key(*name)).collect();
            caveats.extend((!own.is_empty()).then(|| {
                format!("{label}: {} is only in this profile, and counts only in the means.", phrase::list(own, 5))
            }));
        }
        Ok(Self { step: change("step", all, &|it| Some(&it.step)), parts: parts(all), ops, hosts, caveats })
    }
}
