//! Parameter servers that hold their workers up.

use std::collections::BTreeMap;

use super::{Cause, Finding, Verdict};
use crate::{
    job::{Class, Job},
    stats::{mean, median},
    words::{percent, time},
};

/// The least part of a step that a slow server takes, beside other servers and alone.
const LEAST_SHARE: f64 = 0.2;
const LEAST_LONE_SHARE: f64 = 0.4;
/// What a sound server may add to a step: its calls' latency, and its bytes at a gigabit's speed.
const USUAL_NS: f64 = 10e6;
const USUAL_BYTES_PER_NS: f64 = 0.1;

/// By the workers' mean step.
#[derive(Default, Clone, Copy)]
struct Load {
    waited: f64,
    transfer: f64,
    bytes: f64,
}

pub(super) fn has_any(job: &Job) -> bool {
    job.workers.iter().any(|worker| worker.servers.len() > 1)
}

/// Workers of a parameter server need not run in step, so each counts with all its steps.
pub(super) fn findings(job: &Job) -> Vec<Finding> {
    let workers: Vec<_> = job.workers.iter().filter(|worker| !worker.steps.is_empty()).collect();
    let mut loads = BTreeMap::<&str, Load>::new();
    for worker in &workers {
        let count = (worker.steps.len() * workers.len()) as f64;
        // The first step may set up the connections.
        let steps = &worker.steps[usize::from(worker.steps.len() > 3)..];
        for (index, (task, bytes)) in worker.servers.iter().enumerate().skip(1) {
            let of = |class| {
                mean(steps.iter().map(|step| step.served.get(&(index as u16, class)).map_or(0.0, |&ns| ns as f64)))
            };
            let load = loads.entry(task).or_default();
            load.waited += of(Class::Server) / workers.len() as f64;
            load.transfer += of(Class::Fetch) / workers.len() as f64;
            load.bytes += *bytes as f64 / count;
        }
    }
    let step_ns = mean(workers.iter().map(|worker| mean(worker.steps.iter().map(|step| step.duration_ns as f64))));
    let finding = |(&task, load): (&&str, &Load)| {
        let others: Vec<Load> = loads.iter().filter(|(other, _)| **other != task).map(|(_, load)| *load).collect();
        let (own, peers) = (load.waited + load.transfer, median(others.iter().map(|it| it.waited + it.transfer)));
        let least = if others.is_empty() { LEAST_LONE_SHARE } else { LEAST_SHARE } * step_ns;
        if own < least.max(3.0 * peers) || own < USUAL_NS + load.transfer.min(load.bytes / USUAL_BYTES_PER_NS) {
            return None;
        }
        let home = job.profile.summary.hosts.iter().find(|host| host.tasks.iter().any(|known| known == task));
        let who = home.map_or(task.into(), |host| format!("{task} on {}", host.name));
        let beside =
            if others.is_empty() { String::new() } else { format!(", against {} for the other servers", time(peers)) };
        let summary = format!(
            "Workers wait {} a step for the parameter server {who}, {} of it{beside}.",
            time(own),
            percent(own, step_ns)
        );
        // A starved server is also slow to send and receive, so it takes little waiting for its ops to clear the link.
        let (verdict, cause) = if load.waited >= 0.25 * own {
            (Verdict::Straggler, Cause::Compute)
        } else {
            (Verdict::Network, Cause::Network)
        };
        let mut evidence = vec![format!(
            "{} goes to its ops or to waiting until they start, and {} to moving {:.2} MB.",
            time(load.waited),
            time(load.transfer),
            load.bytes / 1e6
        )];
        let their_bytes = median(others.iter().map(|it| it.bytes));
        evidence.push(match others.len() {
            0 => "There is no other server to compare it with, so the saving is an upper bound.".into(),
            _ if load.bytes > 3.0 * their_bytes => format!(
                "The others move {:.2} MB each, so its share of the variables may be too large.",
                their_bytes / 1e6
            ),
            _ => "The others move about as much.".into(),
        });
        Some(Finding {
            hosts: vec![home.map_or(task.into(), |host| host.name.clone())],
            saving_ns: own - peers,
            evidence,
            advice: "Check the server's host for other load and its link for errors. Spread large variables over more servers.",
            ..Finding::new(verdict, cause, summary)
        })
    };
    loads.iter().filter_map(finding).collect()
}
