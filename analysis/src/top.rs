//! The `top` answer: the heaviest ops of the whole capture, and how they differ between hosts.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Counts, node, phrase};
use foldhash::HashMap;
use rayon::prelude::*;
use serde_json::{Value, json};

use crate::{QueryError, selection::Selection, table, words};

const NAME_WIDTH: usize = 60;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sums {
    pub(crate) count: u64,
    pub(crate) total_ns: i64,
    pub(crate) self_ns: i64,
}

impl Sums {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        (self.total_ns, self.self_ns) =
            (self.total_ns.saturating_add(other.total_ns), self.self_ns.saturating_add(other.self_ns));
    }
}

pub(crate) struct Top<'a> {
    /// Each op's name, whether it ran on a device, its sums, and those of each host in `hosts`.
    pub(crate) ops: Vec<(&'a str, bool, Sums, Vec<Sums>)>,
    /// Those that recorded anything, each with its number of workers.
    hosts: Vec<(&'a str, usize)>,
    /// Those whose sums are too low, because they lost something.
    lossy: BTreeSet<&'a str>,
    pub(crate) self_ns: i64,
    left_out: usize,
}

impl<'a> Top<'a> {
    /// A `limit` of 0 keeps every op.
    pub(crate) fn measure(selection: &Selection<'a>, limit: usize) -> Result<Self, QueryError> {
        let profile = selection.profile;
        if !profile.is_folder() {
            return Err(QueryError::needs_folder("top"));
        }
        let of_worker = |&index: &usize| {
            let mut sums = vec![[Sums::default(); 2]; profile.workers[index].nodes.len()];
            profile.scan(index, Some(&["node", "counts", "duration_ns", "self_ns"]), None, |spans| {
                for span in spans.rows.iter().filter(|span| matches!(span.counts, Counts::Cpu | Counts::Accelerator)) {
                    let run = Sums { count: 1, total_ns: span.duration_ns, self_ns: span.self_ns };
                    sums[span.node as usize][usize::from(span.counts == Counts::Accelerator)].add(run);
                }
            })?;
            Ok(sums)
        };
        let workers: Vec<usize> =
            selection.workers.iter().copied().filter(|&worker| profile.info(worker).events > 0).collect();
        let mut hosts = BTreeMap::<&str, usize>::new();
        workers.iter().for_each(|&worker| *hosts.entry(&profile.host_of(worker).name).or_default() += 1);
        let hosts: Vec<(&str, usize)> = hosts.into_iter().collect();
        let mut by_op: HashMap<(&str, bool), Vec<Sums>> = HashMap::default();
        for (&worker, sums) in
            workers.iter().zip(workers.par_iter().map(of_worker).collect::<Result<Vec<_>, QueryError>>()?)
        {
            let host = hosts.partition_point(|host| host.0 < profile.host_of(worker).name.as_str());
            let nodes = profile.workers[worker].nodes.iter().zip(sums);
            for (node, sums) in
                nodes.filter(|(node, _)| !node::is_hidden(&node.definition) && selection.includes(worker, node))
            {
                for (on_device, sums) in [false, true].into_iter().zip(sums).filter(|(_, sums)| sums.count > 0) {
                    by_op
                        .entry((&node.definition.name, on_device))
                        .or_insert_with(|| vec![Sums::default(); hosts.len()])[host]
                        .add(sums);
                }
            }
        }
        let whole = |shares: &[Sums]| shares.iter().fold(Sums::default(), |mut all, share| (all.add(*share), all).1);
        let mut ops: Vec<_> =
            by_op.into_iter().map(|((name, on_device), shares)| (name, on_device, whole(&shares), shares)).collect();
        ops.sort_unstable_by_key(|op| (std::cmp::Reverse(op.2.self_ns), op.0, op.1));
        let self_ns = ops.iter().fold(0i64, |sum, op| sum.saturating_add(op.2.self_ns));
        let left_out = ops.drain(if limit == 0 { ops.len() } else { limit.min(ops.len()) }..).count();
        let lossy = workers.iter().filter(|&&worker| profile.info(worker).is_lossy());
        let lossy = lossy.map(|&worker| profile.host_of(worker).name.as_str()).collect();
        Ok(Self { ops, hosts, lossy, self_ns, left_out })
    }

    /// The self time for each worker, on each host that lost nothing.
    pub(crate) fn per_worker(&self, shares: &[Sums]) -> impl Iterator<Item = (i64, &'a str)> {
        let whole = shares.iter().zip(&self.hosts).filter(|(_, host)| !self.lossy.contains(host.0));
        whole.map(|(share, &(host, workers))| (share.self_ns / workers as i64, host))
    }

    /// The most less the least self time for each worker, among the hosts that lost nothing. It takes two.
    pub(crate) fn spread_ns(&self, shares: &[Sums]) -> Option<i64> {
        let each: Vec<i64> = self.per_worker(shares).map(|(ns, _)| ns).collect();
        Some(each.iter().max()? - each.iter().min()?).filter(|_| each.len() > 1)
    }

    pub(crate) fn json(&self) -> Value {
        let ops = self.ops.iter().map(|(name, on_device, all, shares)| {
            let hosts = shares.iter().zip(&self.hosts).map(|(share, (host, _))| {
                let part = share.self_ns as f64 / all.self_ns.max(1) as f64;
                json!({"name": host, "count": share.count, "total_ns": share.total_ns, "self_ns": share.self_ns, "share": part, "lossy": self.lossy.contains(host)})
            });
            let on = if *on_device { "device" } else { "cpu" };
            json!({
                "name": name, "on": on, "count": all.count, "total_ns": all.total_ns, "self_ns": all.self_ns,
                "spread_ns": self.spread_ns(shares), "hosts": hosts.collect::<Vec<_>>(),
            })
        });
        json!({"ops": ops.collect::<Vec<_>>(), "ops_left_out": self.left_out})
    }

    pub(crate) fn text(&self) -> String {
        let time = |ns: i64| format!("{:.3} ms", ns as f64 / 1e6);
        let percent = |part: i64, whole: i64| format!("{:.0}%", 100.0 * part as f64 / whole.max(1) as f64);
        let rows = self.ops.iter().map(|(name, on_device, all, shares)| {
            let short = words::short(name, NAME_WIDTH);
            let mut parts: Vec<(i64, &str)> =
                shares.iter().zip(&self.hosts).map(|(share, host)| (share.self_ns, host.0)).collect();
            parts.sort_by_key(|part| std::cmp::Reverse(part.0));
            let part = |(ns, host): &(i64, &str)| {
                format!(
                    "{host} {}{}",
                    percent(*ns, all.self_ns),
                    if self.lossy.contains(host) { " (lossy)" } else { "" }
                )
            };
            let parts = phrase::list(parts.iter().map(part), 3);
            let on = if *on_device { "device" } else { "cpu" };
            let spread = self.spread_ns(shares).map_or("-".into(), time);
            vec![
                short,
                on.into(),
                all.count.to_string(),
                time(all.self_ns),
                percent(all.self_ns, self.self_ns),
                time(all.total_ns),
                spread,
                parts,
            ]
        });
        let more = if self.left_out > 0 {
            format!("... and {} more; --limit 0 shows all\n", self.left_out)
        } else {
            String::new()
        };
        table::render(&["OP", "ON", "COUNT", "SELF", "OF ALL", "TOTAL", "SPREAD", "HOSTS"], rows) + &more
    }
}
