//! How busy each worker's GPUs are: kernel time over elapsed time, in each node's last step.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, Rounder};
use rayon::prelude::*;

use crate::{QueryError, tfprof::Nodes};

#[derive(Clone, Copy)]
struct Use {
    step: i64,
    start: i64,
    end: i64,
    kernel_micros: i64,
}

const UNUSED: Use = Use { step: i64::MIN, start: i64::MAX, end: 0, kernel_micros: 0 };

pub(super) fn check(nodes: &Nodes) -> Result<Vec<String>, QueryError> {
    let (graph, profile) = (&nodes.graph, nodes.graph.profile());
    let mut on_gpus: BTreeMap<usize, Vec<(usize, &str)>> = BTreeMap::new();
    for &member in
        graph.nodes.iter().flat_map(|node| &node.members).filter(|&&member| graph.device(member).contains("gpu"))
    {
        on_gpus.entry(member.worker as usize).or_default().push((member.node as usize, graph.device(member)));
    }
    let measure = |(index, members): (usize, Vec<(usize, &str)>)| {
        let worker = &profile.workers[index];
        let (mut last, mut rounder) = (vec![UNUSED; worker.nodes.len()], Rounder::new(worker.nodes.len()));
        profile.scan(
            index,
            Some(&["node", "step_id", "counts", "start_ns", "duration_ns", "self_ns"]),
            None,
            |spans| {
                for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing && span.step_id > 0) {
                    let (node, step) = (&mut last[span.node as usize], worker.steps[span.step_id as usize - 1].number);
                    if step > node.step {
                        *node = Use { step, ..UNUSED };
                    }
                    if step == node.step && span.start_ns > 0 {
                        (node.start, node.end) =
                            (node.start.min(span.start_ns / 1000), node.end.max(span.end_ns() / 1000));
                        node.kernel_micros += if span.counts == Counts::Accelerator { rounder.micros(span) } else { 0 };
                    }
                }
            },
        )?;
        let mut devices: BTreeMap<(String, usize), Use> = BTreeMap::new();
        for (node, device) in members {
            let (all, own) = (devices.entry((device.into(), index)).or_insert(UNUSED), last[node]);
            *all = Use {
                start: all.start.min(own.start),
                end: all.end.max(own.end),
                kernel_micros: all.kernel_micros + own.kernel_micros,
                ..UNUSED
            };
        }
        Ok(devices)
    };
    let devices = on_gpus.into_par_iter().map(measure).collect::<Result<Vec<_>, QueryError>>()?;
    let devices: BTreeMap<(String, usize), Use> = devices.into_iter().flatten().collect();
    let report = |((device, worker), used): (&(String, usize), &Use)| {
        let shared_name = devices.range((device.clone(), 0)..=(device.clone(), usize::MAX)).nth(1).is_some();
        let prefix = if shared_name { profile.key_prefix(*worker) } else { String::new() };
        let utilization = used.kernel_micros as f64 / (used.end - used.start) as f64;
        format!("device: {prefix}{device} {}utilization: {utilization:.2}", if utilization < 0.5 { "low " } else { "" })
    };
    Ok(devices.iter().filter(|(_, used)| used.end > used.start).map(report).collect())
}
