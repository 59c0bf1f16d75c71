//! One job's workers, and its two alerts: one on slow steps, and one on steps that have stopped.

use std::{collections::BTreeMap, time::Duration};

use fleetprof_analysis::Upstream;
use fleetprof_common::{Hang, TimelineId};
use fleetprof_proto::v1::{AlertWorker, SavedWorker, alert::Kind};
use tokio::time::Instant;

use super::{
    alerts::{self, AlertId, Alerts, Finding},
    arrivals,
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

    /// Adds it if it is new. `saved` then gives what an earlier aggregator knew of it.
    pub(super) fn worker(
        &mut self,
        host: &str,
        name: &str,
        saved: impl FnOnce() -> Option<SavedWorker>,
        now: Instant,
    ) -> &mut Worker {
        self.workers.entry(WorkerKey { host: host.into(), name: name.into() }).or_insert_with(|| {
            let mut worker = Worker::new(host, now);
            saved().inspect(|saved| worker.restore(saved, now));
            worker
        })
    }

    /// Whether it runs steps again, after it stood still with its workers in these steps.
    pub(super) fn has_gone_on(&self, hang: &Hang) -> bool {
        let mut stalled = hang.workers.iter().filter_map(|stalled| {
            let key = WorkerKey { host: stalled.host.clone(), name: stalled.worker.clone() };
            Some((stalled, self.workers.get(&key)?))
        });
        let hangs = self.stop.as_ref().is_some_and(|stop| stop.kind == Kind::Hang);
        !hangs && stalled.any(|(stalled, worker)| worker.heartbeat.step != stalled.last_step)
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
        let stop = hang::check(&self.workers().collect::<Vec<_>>(), hang_after);
        let earlier = std::mem::replace(&mut self.stop, stop);
        let has_gone_on = self.stop.is_none() && earlier.is_some_and(|earlier| self.has_gone_on(&earlier.hang));
        if let Some(id) = self.stop_alert.take_if(|_| has_gone_on) {
            alerts.clear_as_pause(id);
        }
        self.stop_alert = alerts.set(self.stop_alert, &self.name, self.stop.as_ref().map(Stop::finding));
    }

    /// Tells the workers' roles apart, and compares their arrivals.
    pub(super) fn compare_ranks(&mut self) {
        let mut ranks: Vec<&mut Worker> = self
            .workers
            .values_mut()
            .filter(|worker| worker.is_present() && worker.sampled.last_step.is_some())
            .collect();
        let places = ranks.iter().zip(TimelineId::all(ranks.len()));
        let by_rank: BTreeMap<i64, TimelineId> =
            places.filter_map(|(worker, place)| Some((worker.heartbeat.rank?, place))).collect();
        let upstream = |worker: &&mut Worker| {
            Some(match worker.heartbeat.stage?.upstream_rank {
                None => Upstream::Nothing,
                Some(rank) => by_rank.get(&rank).map_or(Upstream::Unknown, |&place| Upstream::Timeline(place)),
            })
        };
        let roles = fleetprof_analysis::roles(&ranks.iter().map(upstream).collect::<Vec<_>>());
        ranks.iter_mut().zip(roles).for_each(|(worker, role)| worker.role = role);
        arrivals::compare(&mut ranks);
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
