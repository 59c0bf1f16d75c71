//! One job's workers, and its two alerts: one on slow steps, and one on steps that have stopped.

use std::{collections::BTreeMap, time::Duration};

use fleetprof_proto::v1::{AlertWorker, WorkerBeat, alert::Kind};
use tokio::time::Instant;

use super::{
    alerts::{self, AlertId, Alerts, Finding},
    hang::{self, Stop},
    slowdown::{self, Check},
    worker::Worker,
};

/// A worker that has gone may be why the others stop, so it is kept until they have stepped this long without it.
const KEPT_AFTER_LEAVING: Duration = Duration::from_secs(5);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WorkerKey {
    host: String,
    name: String,
}

#[derive(Default)]
pub(super) struct Job {
    pub(super) name: String,
    workers: BTreeMap<WorkerKey, Worker>,
    pub(super) stop: Option<Stop>,
    stop_alert: Option<AlertId>,
    /// A slowdown or a straggler.
    pub(super) slow_alert: Option<AlertId>,
    /// Whom the heartbeats blame for it.
    stragglers: Vec<AlertWorker>,
    /// Whom the diagnosis of its capture blames for it.
    pub(super) diagnosed: Vec<AlertWorker>,
}

impl Job {
    pub(super) fn new(name: &str) -> Self {
        Self { name: name.into(), ..Self::default() }
    }

    /// By host and name.
    pub(super) fn workers(&self) -> impl Iterator<Item = &Worker> {
        self.workers.values()
    }

    pub(super) fn record_heartbeat(&mut self, host: &str, heartbeat: WorkerBeat, offset_ns: i64, now: Instant) {
        let key = WorkerKey { host: host.into(), name: heartbeat.name.clone() };
        let worker = self.workers.entry(key).or_insert_with(|| Worker::new(host, now));
        worker.record_heartbeat(heartbeat, offset_ns, now);
    }

    pub(super) fn runs_on(&self, host: &str) -> bool {
        let before_its_workers = WorkerKey { host: host.into(), name: String::new() };
        self.workers.range(before_its_workers..).next().is_some_and(|(first, _)| first.host == host)
    }

    /// Notes who is still there, and forgets those that have left. `last_heartbeats` are by host.
    pub(super) fn update_workers(&mut self, last_heartbeats: &BTreeMap<String, Instant>, now: Instant) {
        for worker in self.workers.values_mut() {
            worker.update_presence(last_heartbeats.get(&worker.host).copied(), now);
        }
        let stalled_ns = self.workers().filter(|worker| worker.runs_steps()).map(Worker::step_age_ns).min();
        let kept_for = Duration::from_nanos(stalled_ns.unwrap_or(0).max(0) as u64) + KEPT_AFTER_LEAVING;
        self.workers.retain(|_, worker| worker.is_present() || now.duration_since(worker.heartbeat_came) < kept_for);
    }

    pub(super) fn check_for_stop(&mut self, hang_after: Duration, alerts: &mut Alerts) {
        self.stop = hang::check(&self.workers().collect::<Vec<_>>(), hang_after);
        self.stop_alert = alerts.set(self.stop_alert, &self.name, self.stop.as_ref().map(Stop::finding));
    }

    pub(super) fn check_step_times(&mut self, now: Instant, alerts: &mut Alerts) {
        let is_running = self.workers().any(Worker::runs_steps);
        let measured = self.workers.values_mut().filter(|worker| worker.is_present() && !worker.history.is_empty());
        let finding = match slowdown::check(measured.collect(), &self.stragglers, now) {
            Check::Inconclusive if is_running => return,
            Check::Inconclusive | Check::Steady => {
                self.stragglers.clear();
                self.diagnosed.clear();
                None
            }
            Check::Found(finding) => {
                self.stragglers.clone_from(&finding.workers);
                Some(self.with_capture(finding, alerts))
            }
        };
        self.slow_alert = alerts.set(self.slow_alert, &self.name, finding);
    }

    /// Adds to a slowdown whom its capture blames, or else how to get a capture.
    fn with_capture(&self, finding: Finding, alerts: &Alerts) -> Finding {
        let has_capture = self.slow_alert.is_some_and(|id| alerts.has_capture(id));
        match finding.kind {
            Kind::Slowdown if !self.diagnosed.is_empty() => {
                let summary = format!("{} A capture blames {}.", finding.summary, alerts::listed(&self.diagnosed));
                Finding { kind: Kind::Straggler, summary, workers: self.diagnosed.clone() }
            }
            Kind::Slowdown if !has_capture => {
                let advice =
                    "Heartbeats cannot tell who is at fault: run `fleetprof capture`, or turn on auto_capture.";
                Finding { summary: format!("{} {advice}", finding.summary), ..finding }
            }
            _ => finding,
        }
    }
}
