//! The alerts, open and cleared. Each change goes to the log and to those who follow.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use fleetprof_analysis::render::status::alert_lines;
use fleetprof_common::{
    now_ns,
    phrase::{self, printable},
};
use fleetprof_proto::v1::{Alert, AlertWorker, alert::Kind};
use tokio::sync::broadcast;

const MAX_CLEARED: usize = 32;
/// A follower that falls further behind than this loses the oldest changes.
const MAX_UNREAD: usize = 256;
/// A summary names this many further workers, and counts the rest.
pub(super) const NAMED_WORKERS: usize = 4;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct AlertId(pub(crate) u64);

/// What a rule says now.
#[derive(Debug, Clone)]
pub(super) struct Finding {
    pub(super) kind: Kind,
    pub(super) summary: String,
    pub(super) workers: Vec<AlertWorker>,
}

pub(super) struct Alerts {
    open: BTreeMap<AlertId, Alert>,
    cleared: VecDeque<Alert>,
    /// The open ones of an earlier aggregator that no rule has raised again.
    inherited: BTreeSet<AlertId>,
    raised: u64,
    changes: broadcast::Sender<Alert>,
}

impl Default for Alerts {
    fn default() -> Self {
        Self {
            open: BTreeMap::new(),
            cleared: VecDeque::new(),
            inherited: BTreeSet::new(),
            raised: 0,
            changes: broadcast::Sender::new(MAX_UNREAD),
        }
    }
}

/// `w1 on node-a, w2 on node-b`.
pub(super) fn listed(workers: &[AlertWorker]) -> String {
    phrase::list(workers.iter().map(|worker| format!("{} on {}", worker.worker, worker.host)), NAMED_WORKERS)
}

fn blame_the_same(a: &[AlertWorker], b: &[AlertWorker]) -> bool {
    fn blamed(workers: &[AlertWorker]) -> impl Iterator<Item = (&String, &String)> {
        workers.iter().filter(|worker| worker.blamed).map(|worker| (&worker.host, &worker.worker))
    }
    blamed(a).eq(blamed(b))
}

/// A job has at most one open alert on steps that have stopped, and one on slow steps.
fn is_stop(kind: Kind) -> bool {
    matches!(kind, Kind::Stall | Kind::Hang)
}

impl Alerts {
    /// `saved` are an earlier aggregator's, oldest first.
    pub(super) fn restore(&mut self, saved: Vec<Alert>) {
        for alert in saved {
            self.raised = self.raised.max(alert.id);
            if alert.cleared_ns.is_some() {
                self.keep_cleared(alert);
            } else {
                self.inherited.insert(AlertId(alert.id));
                self.open.insert(AlertId(alert.id), alert);
            }
        }
    }

    /// Once the rules have had their time to raise them again. `runs_steps` is asked with a job's name.
    pub(super) fn clear_inherited(&mut self, runs_steps: impl Fn(&str) -> bool) {
        for id in std::mem::take(&mut self.inherited) {
            match self.open.get(&id) {
                Some(alert) if is_stop(alert.kind()) && runs_steps(&alert.job) => self.clear_as_pause(id),
                _ => self.clear(id),
            }
        }
    }

    fn adopt(&mut self, job: &str, kind: Kind) -> Option<AlertId> {
        let is_it = |alert: &Alert| alert.job == job && is_stop(alert.kind()) == is_stop(kind);
        let id = *self.inherited.iter().find(|id| self.open.get(id).is_some_and(is_it))?;
        self.inherited.take(&id)
    }

    /// Brings one rule's alert on one job in line with what the rule says now. `open` is the alert that it has so far,
    /// and the result the one that it has afterwards.
    pub(super) fn set(&mut self, open: Option<AlertId>, job: &str, finding: Option<Finding>) -> Option<AlertId> {
        let open = open.or_else(|| self.adopt(job, finding.as_ref()?.kind));
        match (open, finding) {
            (None, None) => None,
            (None, Some(finding)) => Some(self.raise(job, finding)),
            (Some(id), Some(finding)) => {
                self.update(id, finding);
                Some(id)
            }
            (Some(id), None) => {
                self.clear(id);
                None
            }
        }
    }

    fn raise(&mut self, job: &str, Finding { kind, summary, workers }: Finding) -> AlertId {
        self.raised += 1;
        let id = AlertId(self.raised);
        let job = job.into();
        let alert =
            Alert { id: id.0, kind: kind.into(), job, raised_ns: now_ns(), summary, workers, ..Alert::default() };
        announce(&self.changes, &alert);
        self.open.insert(id, alert);
        id
    }

    /// New numbers in the same finding are not announced.
    fn update(&mut self, id: AlertId, finding: Finding) {
        let Some(alert) = self.open.get_mut(&id) else { return };
        let is_news = alert.kind() != finding.kind || !blame_the_same(&alert.workers, &finding.workers);
        alert.set_kind(finding.kind);
        alert.summary = finding.summary;
        alert.workers = finding.workers;
        if is_news {
            announce(&self.changes, alert);
        }
    }

    /// For a job that has gone on. Whatever it looked like, it did not hang.
    pub(super) fn clear_as_pause(&mut self, id: AlertId) {
        if let Some(alert) = self.open.get_mut(&id) {
            alert.set_kind(Kind::Stall);
            alert.summary = format!("The job has gone on. Until then: {}", alert.summary);
            alert.workers.iter_mut().for_each(|worker| worker.blamed = false);
        }
        self.clear(id);
    }

    fn clear(&mut self, id: AlertId) {
        let Some(mut alert) = self.open.remove(&id) else { return };
        alert.cleared_ns = Some(now_ns());
        announce(&self.changes, &alert);
        self.keep_cleared(alert);
    }

    fn keep_cleared(&mut self, alert: Alert) {
        if self.cleared.len() == MAX_CLEARED {
            self.cleared.pop_front();
        }
        self.cleared.push_back(alert);
    }

    pub(super) fn has_capture(&self, id: AlertId) -> bool {
        self.open.get(&id).is_some_and(|alert| !alert.session_id.is_empty())
    }

    /// Also for an alert that has cleared meanwhile.
    pub(super) fn amend(&mut self, id: AlertId, change: impl FnOnce(&mut Alert)) {
        if let Some(alert) = self.open.values_mut().chain(&mut self.cleared).find(|alert| alert.id == id.0) {
            change(alert);
            announce(&self.changes, alert);
        }
    }

    pub(super) fn all(&self) -> Vec<Alert> {
        let mut all: Vec<Alert> = self.cleared.iter().chain(self.open.values()).cloned().collect();
        all.sort_by_key(|alert| alert.id);
        all
    }

    pub(super) fn follow(&self) -> (Vec<Alert>, broadcast::Receiver<Alert>) {
        (self.open.values().cloned().collect(), self.changes.subscribe())
    }
}

fn announce(changes: &broadcast::Sender<Alert>, alert: &Alert) {
    for line in alert_lines(alert) {
        let line = printable(&line);
        if alert.cleared_ns.is_some() {
            tracing::info!("{line}");
        } else {
            tracing::warn!("{line}");
        }
    }
    let _ = changes.send(alert.clone());
}
