//! Counts since the aggregator started, most of them over the sessions that have ended.

use fleetprof_common::{HostStatus, Summary};
use prometheus_client::metrics::counter::Counter;

#[derive(Default)]
pub(crate) struct Totals {
    pub(crate) complete_sessions: Counter,
    pub(crate) partial_sessions: Counter,
    pub(crate) failed_sessions: Counter,
    pub(crate) events: Counter,
    pub(crate) dropped_events: Counter,
    pub(crate) incomplete_hosts: Counter,
    pub(crate) undelivered_alerts: Counter,
}

impl Totals {
    /// Counts one session. One that failed has no summary.
    pub(crate) fn count(&self, summary: Option<&Summary>) {
        let Some(summary) = summary else {
            self.failed_sessions.inc();
            return;
        };
        let sessions = if summary.is_complete() { &self.complete_sessions } else { &self.partial_sessions };
        sessions.inc();
        for host in &summary.hosts {
            self.events.inc_by(host.events());
            for worker in &host.workers {
                self.dropped_events.inc_by(worker.dropped);
            }
            if host.status != HostStatus::Complete {
                self.incomplete_hosts.inc();
            }
        }
    }
}
