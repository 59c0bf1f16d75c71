//! tfprof's AcceleratorUtilizationChecker: each GPU's kernel time over its elapsed time, in each node's last step.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, Field, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::Profile;
use rayon::prelude::*;

use super::report::Report;
use crate::{
    merged_graph::{Graph, Member},
    nodes::Nodes,
    profile_pb::key_prefix,
    rounder::{NS_PER_MICRO, Rounder},
};

/// tfprof calls a utilization under this low.
const LOW_UTILIZATION: f64 = 0.5;
const FIELDS: &[Field] = &[Field::Node, Field::Step, Field::Counts, Field::Start, Field::Duration, Field::SelfTime];

/// In microseconds.
#[derive(Clone, Copy)]
struct Usage {
    start: i64,
    end: i64,
    kernels: i64,
}

impl Usage {
    const NONE: Self = Self { start: i64::MAX, end: 0, kernels: 0 };

    fn add(&mut self, other: Self) {
        self.start = self.start.min(other.start);
        self.end = self.end.max(other.end);
        self.kernels = self.kernels.saturating_add(other.kernels);
    }
}

pub(super) fn check(nodes: &Nodes) -> Result<Vec<Report>> {
    let mut reports = Vec::new();
    for (gpu, users) in usage_by_gpu(&nodes.graph)? {
        for &(worker, usage) in users.iter().filter(|(_, usage)| usage.end > usage.start) {
            // Replicas give their GPUs the same names.
            let prefix = if users.len() > 1 { key_prefix(nodes.graph.profile(), worker) } else { String::new() };
            let utilization = usage.kernels as f64 / (usage.end - usage.start) as f64;
            let low = if utilization < LOW_UTILIZATION { "low " } else { "" };
            reports.push(Report::line(format!("device: {prefix}{gpu} {low}utilization: {utilization:.2}")));
        }
    }
    Ok(reports)
}

/// By a GPU's name: each worker that has one of that name, and its use of it.
fn usage_by_gpu<'a>(graph: &Graph<'a>) -> Result<BTreeMap<&'a str, Vec<(WorkerId, Usage)>>> {
    let mut on_gpus: BTreeMap<WorkerId, Vec<Member>> = BTreeMap::new();
    for &member in graph.nodes.iter().flat_map(|node| &node.members) {
        if graph.placement(member).contains("gpu") {
            on_gpus.entry(member.worker).or_default().push(member);
        }
    }
    let measure = |(worker, members): (WorkerId, Vec<Member>)| {
        let by_node = usage_in_last_steps(graph.profile(), worker)?;
        let mut gpus: BTreeMap<&str, Usage> = BTreeMap::new();
        for member in members {
            gpus.entry(graph.placement(member)).or_insert(Usage::NONE).add(by_node[member.node]);
        }
        Ok((worker, gpus))
    };
    let mut by_gpu: BTreeMap<&str, Vec<(WorkerId, Usage)>> = BTreeMap::new();
    for (worker, gpus) in on_gpus.into_par_iter().map(measure).collect::<Result<Vec<_>>>()? {
        for (gpu, usage) in gpus {
            by_gpu.entry(gpu).or_default().push((worker, usage));
        }
    }
    Ok(by_gpu)
}

/// By node: its usage in the last step in which it has a span.
fn usage_in_last_steps(profile: &Profile, id: WorkerId) -> Result<Vec<Usage>> {
    let worker = &profile.workers[id];
    let mut last_steps = vec![i64::MIN; worker.nodes.len()];
    let mut usages = vec![Usage::NONE; worker.nodes.len()];
    let mut rounder = Rounder::new(worker.nodes.len());
    profile.scan(id, Some(FIELDS), None, |spans| {
        for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing) {
            let Some(step) = span.step.step().map(|place| worker.steps[place].number) else { continue };
            if step > last_steps[span.node] {
                last_steps[span.node] = step;
                usages[span.node] = Usage::NONE;
            }
            if step == last_steps[span.node] && span.start.is_known() {
                usages[span.node].add(Usage {
                    start: span.start.unix_ns() / NS_PER_MICRO,
                    end: span.end().unix_ns() / NS_PER_MICRO,
                    kernels: if span.counts == Counts::Accelerator { rounder.micros(span) } else { 0 },
                });
            }
        }
    })?;
    Ok(usages)
}
