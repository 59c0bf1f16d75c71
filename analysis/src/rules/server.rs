//! A parameter server that holds its workers up, by its ops or by its link.

use std::collections::BTreeMap;

use fleetprof_common::{
    phrase::{percent, time},
    stats,
};

use super::finding::{Cause, Finding, Verdict};
use crate::model::{Job, LEAST_STEPS, Timeline};

const ADVICE: &str =
    "Check the server's host for other load and its link for errors. Spread large variables over more servers.";
/// The least share of a step that a slow server takes, beside other servers and alone.
const LEAST_SHARE: f64 = 0.2;
const LEAST_LONE_SHARE: f64 = 0.4;
/// A server's time or bytes stand out if they are this many times the others'.
const OUTLIER_FACTOR: f64 = 3.0;
/// What a sound server may add to a step: its calls' latency, and its bytes at a gigabit's speed.
const USUAL_LATENCY_NS: f64 = 10e6;
const USUAL_BYTES_PER_NS: f64 = 0.1;
/// A starved server is also slow to send and receive, so this small a share of waiting for its ops clears the link.
const LEAST_WAIT_SHARE: f64 = 0.25;

/// What a server takes of the workers' mean step.
#[derive(Default, Clone, Copy)]
struct Load {
    wait_ns: f64,
    transfer_ns: f64,
    bytes: f64,
}

impl Load {
    fn total_ns(&self) -> f64 {
        self.wait_ns + self.transfer_ns
    }
}

/// By task.
fn loads<'a>(timelines: &[&'a Timeline]) -> BTreeMap<&'a str, Load> {
    let count = timelines.len() as f64;
    let mut loads = BTreeMap::<&str, Load>::new();
    for timeline in timelines {
        // The first step may set up the connections.
        let steps = &timeline.steps[usize::from(timeline.steps.len() > LEAST_STEPS)..];
        for server in &timeline.servers {
            let times = || steps.iter().map(|step| step.server_times.get(&server.id).copied().unwrap_or_default());
            let load = loads.entry(&server.task).or_default();
            load.wait_ns += stats::mean(times().map(|time| time.wait_ns as f64)) / count;
            load.transfer_ns += stats::mean(times().map(|time| time.transfer_ns as f64)) / count;
            load.bytes += server.bytes as f64 / timeline.steps.len() as f64 / count;
        }
    }
    loads
}

fn evidence(load: Load, others: &[Load]) -> Vec<String> {
    let their_bytes = stats::median(others.iter().map(|other| other.bytes));
    let split = format!(
        "{} goes to its ops or to waiting until they start, and {} to moving {:.2} MB.",
        time(load.wait_ns),
        time(load.transfer_ns),
        load.bytes / 1e6
    );
    let comparison = if others.is_empty() {
        "There is no other server to compare it with, so the saving is an upper bound.".into()
    } else if load.bytes > OUTLIER_FACTOR * their_bytes {
        format!("The others move {:.2} MB each, so its share of the variables may be too large.", their_bytes / 1e6)
    } else {
        "The others move about as much.".into()
    };
    vec![split, comparison]
}

fn judge(job: &Job, task: &str, load: Load, others: &[Load], step_ns: f64) -> Option<Finding> {
    let own_ns = load.total_ns();
    let others_ns = stats::median(others.iter().map(Load::total_ns));
    let least_ns = if others.is_empty() { LEAST_LONE_SHARE } else { LEAST_SHARE } * step_ns;
    let usual_ns = USUAL_LATENCY_NS + load.transfer_ns.min(load.bytes / USUAL_BYTES_PER_NS);
    if own_ns < least_ns.max(OUTLIER_FACTOR * others_ns).max(usual_ns) {
        return None;
    }
    let home = job.profile.summary.hosts.iter().find(|host| host.tasks.iter().any(|known| known == task));
    let who = home.map_or(task.into(), |host| format!("{task} on {}", host.name));
    let beside =
        if others.is_empty() { String::new() } else { format!(", against {} for the other servers", time(others_ns)) };
    let summary = format!(
        "Workers wait {} a step for the parameter server {who}, {} of it{beside}.",
        time(own_ns),
        percent(own_ns, step_ns)
    );
    let mut evidence = evidence(load, others);
    let finding = if load.wait_ns >= LEAST_WAIT_SHARE * own_ns {
        Finding::new(Verdict::Straggler, Cause::Compute, summary, ADVICE)
    } else {
        evidence
            .push("A server that is short of CPU also sends slowly, so it may be the host and not its link.".into());
        Finding::new(Verdict::Network, Cause::Network, summary, ADVICE)
    };
    let hosts = vec![home.map_or(task.into(), |host| host.name.clone())];
    Some(Finding { hosts, saving_ns: own_ns - others_ns, evidence, ..finding })
}

/// Workers of a parameter server need not run in step, so each counts with all its steps.
pub(super) fn findings(job: &Job) -> Vec<Finding> {
    if job.timelines.iter().all(|timeline| timeline.steps.len() < LEAST_STEPS) {
        return Vec::new();
    }
    let timelines: Vec<&Timeline> = job.timelines.iter().filter(|timeline| !timeline.steps.is_empty()).collect();
    let mean_step_ns = |timeline: &&Timeline| stats::mean(timeline.steps.iter().map(|step| step.duration_ns as f64));
    let step_ns = stats::mean(timelines.iter().map(mean_step_ns));
    let loads = loads(&timelines);
    let findings = loads.iter().filter_map(|(task, &load)| {
        let others: Vec<Load> = loads.iter().filter(|(other, _)| *other != task).map(|(_, &load)| load).collect();
        judge(job, task, load, &others, step_ns)
    });
    findings.collect()
}
