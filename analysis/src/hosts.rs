//! The `hosts` answer: who took part, and with what.

use fleetprof_common::{Host, WorkerInfo, phrase};
use serde_json::{Value, json};

use crate::{selection::Selection, table};

fn listed<'a>(selection: &Selection<'a>) -> Vec<(&'a Host, Vec<&'a WorkerInfo>)> {
    let profile = selection.profile;
    let mut workers = vec![Vec::new(); profile.summary.hosts.len()];
    selection.workers.iter().for_each(|&worker| workers[profile.workers[worker].host].push(profile.info(worker)));
    selection.hosts.iter().map(|&host| (&profile.summary.hosts[host], std::mem::take(&mut workers[host]))).collect()
}

pub(crate) fn json(selection: &Selection) -> Value {
    let worker = |worker: &WorkerInfo| json!({"name": worker.name, "rank": worker.rank, "steps": worker.steps, "events": worker.events, "dropped": worker.dropped});
    let hosts = listed(selection).into_iter().map(|(host, workers)| {
        json!({
            "name": host.name, "status": host.status, "reason": host.reason,
            "clock_offset_ns": host.clock_offset_ns, "clock_error_ns": host.clock_error_ns,
            "tasks": host.tasks, "tracers": host.tracers,
            "workers": workers.into_iter().map(worker).collect::<Vec<_>>(),
        })
    });
    json!({"hosts": hosts.collect::<Vec<_>>()})
}

pub(crate) fn text(selection: &Selection) -> String {
    let dash = || "-".to_string();
    let mut rows = Vec::new();
    for (host, workers) in listed(selection) {
        let row = |worker: [String; 5]| {
            let clock = table::clock(host.clock_offset_ns, host.clock_error_ns);
            [host.name.clone(), host.status.as_str().into()].into_iter().chain(worker).chain([clock]).collect()
        };
        if workers.is_empty() {
            rows.push(row(std::array::from_fn(|_| dash())));
        }
        for worker in workers {
            let rank = worker.rank.map_or_else(dash, |rank| rank.to_string());
            let steps = if worker.steps.is_empty() { dash() } else { phrase::ranges(&worker.steps) };
            rows.push(row([worker.name.clone(), rank, steps, worker.events.to_string(), worker.dropped.to_string()]));
        }
    }
    table::render(&["HOST", "STATUS", "WORKER", "RANK", "STEPS", "EVENTS", "DROPPED", "CLOCK"], rows)
}
