//! The alerts, open and cleared. Each change goes to the log and to those who follow.

use std::collections::{BTreeMap, VecDeque};

use fleetprof_common::{now_ns, phrase::printable};
use fleetprof_proto::v1::{Alert, AlertWorker, alert::Kind};
use tokio::sync::broadcast;

const MAX_CLEARED: usize = 32;
const MAX_UNREAD: usize = 256;

/// What a rule says now.
#[derive(Debug, Clone)]
pub(super) struct Finding {
    pub(super) kind: Kind,
    pub(super) summary: String,
    pub(super) workers: Vec<AlertWorker>,
}

pub(super) struct Alerts {
    open: BTreeMap<u64, Alert>,
    cleared: VecDeque<Alert>,
    last_id: u64,
    changes: broadcast::Sender<Alert>,
}

impl Default for Alerts {
    fn default() -> Self {
        Self {
            open: BTreeMap::new(),
            cleared: VecDeque::new(),
            last_id: 0,
            changes: broadcast::Sender::new(MAX_UNREAD),
        }
    }
}

fn blamed(workers: &[AlertWorker]) -> Vec<(&String, &String)> {
    workers.iter().filter(|it| it.blamed).map(|it| (&it.host, &it.worker)).collect()
}

impl Alerts {
    /// Makes the alert in `slot` say `finding`. New numbers in the same finding are no news.
    pub(super) fn set(&mut self, slot: &mut Option<u64>, job: &str, finding: Option<Finding>) {
        let Some(Finding { kind, summary, workers }) = finding else {
            if let Some(alert) = slot.take().and_then(|id| self.open.remove(&id)) {
                let alert = Alert { cleared_ns: Some(now_ns()), ..alert };
                announce(&self.changes, &alert);
                if self.cleared.len() == MAX_CLEARED {
                    self.cleared.pop_front();
                }
                self.cleared.push_back(alert);
            }
            return;
        };
        let is_new = slot.is_none();
        self.last_id += u64::from(is_new);
        let id = *slot.get_or_insert(self.last_id);
        let raised = || Alert { id, job: job.into(), raised_ns: now_ns(), ..Alert::default() };
        let alert = self.open.entry(id).or_insert_with(raised);
        let is_news = is_new || alert.kind() != kind || blamed(&alert.workers) != blamed(&workers);
        (alert.kind, alert.summary, alert.workers) = (kind.into(), summary, workers);
        if is_news {
            announce(&self.changes, alert);
        }
    }

    pub(super) fn get(&self, id: u64) -> Option<&Alert> {
        self.open.get(&id)
    }

    /// Also for an alert that has cleared meanwhile.
    pub(super) fn amend(&mut self, id: u64, change: impl FnOnce(&mut Alert)) {
        if let Some(alert) = self.open.values_mut().chain(&mut self.cleared).find(|alert| alert.id == id) {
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
    for line in fleetprof_analysis::monitor::alert_lines(alert) {
        let line = printable(&line);
        if alert.cleared_ns.is_some() {
            tracing::info!("{line}");
        } else {
            tracing::warn!("{line}");
        }
    }
    let _ = changes.send(alert.clone());
}
