//! The text of a Monitor reply.

use fleetprof_common::phrase::{self, printable};
use fleetprof_proto::v1::{Alert, WorkerPace};

use super::{status::alert_lines, table::time};
use crate::answers::monitor::{MonitorAnswer, MonitoredWorker, Spread};

fn as_text(lines: impl Iterator<Item = String>) -> String {
    lines.map(|line| format!("{}\n", printable(&line))).collect()
}

/// A line for each worker of a short trace, and its caveats.
pub fn traced(answer: &MonitorAnswer, with_steps: bool) -> String {
    let workers = answer.workers.iter().map(|worker| traced_line(worker, with_steps));
    as_text(workers.chain(answer.caveats.iter().map(|caveat| format!("caveat: {caveat}"))))
}

fn traced_line(worker: &MonitoredWorker, with_steps: bool) -> String {
    let mut line = match (&worker.device, worker.device_idle_percent) {
        (Some(device), Some(idle)) => format!("{} {} {device}: device idle {idle:.1}%", worker.host, worker.worker),
        _ => format!("{} {}: no device work", worker.host, worker.worker),
    };
    if with_steps {
        let step = Spread::of(worker.step_ns.iter().copied());
        let [mean, least, most] = [step.mean, step.least, step.most].map(phrase::time);
        let input = Spread::of(worker.input_percent.iter().copied()).mean;
        line += &format!(", step time {mean} (from {least} to {most}), input {input:.1}%");
    }
    line
}

/// What the heartbeats say: a line for each worker that has begun a step, and the open alerts.
pub fn live(step_times: &[WorkerPace], alerts: &[Alert]) -> String {
    let workers = step_times.iter().filter_map(|times| {
        let mut line = format!("live: {} {}: step {}", times.host, times.worker, times.last_step?);
        line.extend(times.step_ns.map(|ns| format!(", {} a step", time(ns))));
        line.extend(times.wait_ns.map(|ns| format!(", {} of it waiting", time(ns))));
        Some(line)
    });
    let open_alerts = alerts.iter().filter(|alert| alert.cleared_ns.is_none());
    as_text(workers.chain(open_alerts.flat_map(alert_lines)))
}
