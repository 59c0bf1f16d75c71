//! One job's workers, and its two alerts: one on its pace, and one on a stop.

use std::{collections::BTreeMap, time::Duration};

use fleetprof_proto::v1::{AlertWorker, WorkerBeat, alert::Kind};
use tokio::time::Instant;

use super::{
    alerts::{Alerts, Finding},
    pace::{self, Verdict},
    stop::{self, Stop},
    worker::Worker,
};

/// A worker that has gone may be why the others stop, so it is kept until they have stepped this long without it.
const OUTLIVED: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Job {
    /// By host and name.
    pub(super) workers: BTreeMap<(String, String), Worker>,
    pub(super) stop: Option<Stop>,
    pub(super) pace_alert: Option<u64>,
    /// Whom the diagnosis of a capture blamed for the rise of the open pace alert.
    pub(super) diagnosed: Vec<AlertWorker>,
    stragglers: Vec<AlertWorker>,
    stop_alert: Option<u64>,
}

impl Job {
    pub(super) fn hear(&mut self, host: &str, beat: WorkerBeat, offset_ns: i64, now: Instant) {
        let worker = self.workers.entry((host.into(), beat.name.clone())).or_insert_with(|| Worker::new(host, now));
        worker.hear(beat, offset_ns, now);
    }

    pub(super) fn runs_on(&self, host: &str) -> bool {
        self.workers.range((host.to_string(), String::new())..).next().is_some_and(|((first, _), _)| first == host)
    }

    /// False once nothing of the job is left.
    pub(super) fn review(
        &mut self,
        name: &str,
        heard: &BTreeMap<String, Instant>,
        hang_after: Duration,
        now: Instant,
        alerts: &mut Alerts,
    ) -> bool {
        self.workers.values_mut().for_each(|worker| worker.review(heard.get(&worker.host).copied(), now));
        let stepping = self.workers.values().filter(|worker| worker.is_present() && worker.beat.step.is_some());
        let quiet = stepping.map(|worker| Duration::from_nanos(worker.quiet_ns().max(0) as u64)).min();
        self.workers.retain(|_, worker| {
            let gone = now.duration_since(worker.heard);
            worker.is_present() || gone < quiet.unwrap_or_default() + OUTLIVED
        });

        self.stop = stop::judge(&self.workers.values().collect::<Vec<_>>(), hang_after);
        alerts.set(&mut self.stop_alert, name, self.stop.as_ref().map(Stop::finding));

        let present = self.workers.values_mut().filter(|worker| worker.is_present() && !worker.history.is_empty());
        let finding = match pace::judge(present.collect(), &self.stragglers, now) {
            Verdict::Unchanged if quiet.is_some() => return true,
            Verdict::Unchanged | Verdict::Steady => None,
            Verdict::Found(finding) => Some(finding),
        };
        self.stragglers = finding.iter().flat_map(|finding| finding.workers.clone()).collect();
        if finding.is_none() {
            self.diagnosed.clear();
        }
        let has_capture = self.pace_alert.and_then(|id| alerts.get(id)).is_some_and(|it| !it.session_id.is_empty());
        let finding = finding.map(|finding| match finding.kind {
            Kind::Slowdown if !self.diagnosed.is_empty() => {
                let summary = format!("{} A capture blames {}.", finding.summary, pace::listed(&self.diagnosed));
                Finding { kind: Kind::Straggler, summary, workers: self.diagnosed.clone() }
            }
            Kind::Slowdown if !has_capture => {
                let advice =
                    "Heartbeats cannot tell who is at fault: run `fleetprof capture`, or turn on auto_capture.";
                Finding { summary: format!("{} {advice}", finding.summary), ..finding }
            }
            _ => finding,
        });
        alerts.set(&mut self.pace_alert, name, finding);
        !self.workers.is_empty()
    }
}
