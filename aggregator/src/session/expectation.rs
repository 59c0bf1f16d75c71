//! Whether a session can still expect something of its hosts. That ends a vain wait, and extends a useful one.

use std::time::Duration;

use fleetprof_collector::tracers::HAND_OVER_LIMIT;
use fleetprof_proto::v1::Activity;
use tokio::time::Instant;

/// After the last sign of a trace on its way, the host's last message gets this long to follow.
const LAST_MESSAGE_PATIENCE: Duration = Duration::from_millis(1500);
/// A hung job's profiler may never stop, and the user is waiting to hear of the hang.
const HUNG_HAND_OVER_LIMIT: Duration = Duration::from_secs(20);

pub(super) struct Expectation {
    /// The last sign that steps are coming. None while the session waits for its job to start.
    last_progress: Option<Instant>,
    last_hand_over: Option<Instant>,
    events: u64,
}

impl Expectation {
    /// `since` is when the job's steps are first due, if that is known.
    pub(super) fn new(since: Option<Instant>) -> Self {
        Self { last_progress: since, last_hand_over: None, events: 0 }
    }

    /// `activity` is that of the busiest unfinished host, and `events` counts those of all hosts.
    pub(super) fn observe(&mut self, activity: Activity, events: u64, now: Instant) {
        let has_new_events = events > self.events;
        self.events = events;
        if has_new_events || activity != Activity::Waiting {
            self.last_progress = self.last_progress.max(Some(now));
        }
        if has_new_events || activity == Activity::HandingOver {
            self.last_hand_over = Some(now);
        }
    }

    pub(super) fn have_steps_ceased(&self, timeout: Duration, now: Instant) -> bool {
        self.last_progress.is_some_and(|last| now.saturating_duration_since(last) >= timeout)
    }

    /// Whether to wait past `limit`, because a trace is on its way.
    pub(super) fn extends(&self, limit: Instant, job_hangs: bool, now: Instant) -> bool {
        let longest = if job_hangs { HUNG_HAND_OVER_LIMIT } else { HAND_OVER_LIMIT };
        now < limit + longest && self.last_hand_over.is_some_and(|last| now < last + LAST_MESSAGE_PATIENCE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn the_step_timeout_counts_from_the_last_sign_of_a_step() {
        let start = Instant::now();
        let mut expectation = Expectation::new(Some(start));
        expectation.observe(Activity::Stepping, 0, start + 500 * SECOND);
        expectation.observe(Activity::Waiting, 0, start + 550 * SECOND);
        assert!(!expectation.have_steps_ceased(60 * SECOND, start + 559 * SECOND));
        assert!(expectation.have_steps_ceased(60 * SECOND, start + 560 * SECOND));
        assert!(!Expectation::new(None).have_steps_ceased(60 * SECOND, start + 9999 * SECOND));
    }

    #[test]
    fn a_hand_over_extends_a_limit_while_it_lasts_and_not_for_ever() {
        let limit = Instant::now();
        let mut expectation = Expectation::new(None);
        expectation.observe(Activity::Stepping, 0, limit);
        assert!(!expectation.extends(limit, false, limit));
        expectation.observe(Activity::HandingOver, 0, limit + 30 * SECOND);
        assert!(expectation.extends(limit, false, limit + 31 * SECOND));
        assert!(!expectation.extends(limit, false, limit + 32 * SECOND));
        assert!(!expectation.extends(limit, true, limit + 31 * SECOND));
        expectation.observe(Activity::HandingOver, 0, limit + HAND_OVER_LIMIT);
        assert!(!expectation.extends(limit, false, limit + HAND_OVER_LIMIT));
    }
}
