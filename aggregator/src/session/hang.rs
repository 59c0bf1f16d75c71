//! What a session does about a job whose steps have stopped.

use fleetprof_common::{Hang, Summary, caveat::SessionCaveat};
use tokio::time::Instant;

use super::schedule::Schedule;
use crate::watch::Progress;

/// A session that waits for a step far ahead should outlast a slow checkpoint, which looks like a hang.
const LONG_WAIT_NS: i64 = 60_000_000_000;
/// Tracers that are stopped before they have started cannot say what they found.
const ARMING_NS: i64 = 500_000_000;

/// Whether to stop waiting for steps that will not come. One that runs for a time, or until stopped, goes on.
pub(super) fn ends_session(hang: &Hang, schedule: &Schedule, now_ns: i64) -> bool {
    let plan = &schedule.plan;
    let last_step = hang.workers.iter().filter_map(|worker| worker.last_step).max();
    if plan.start_step > last_step {
        return schedule.deadline_ns.is_some_and(|deadline| deadline - now_ns < LONG_WAIT_NS);
    }
    let is_over = |duration: std::time::Duration| (now_ns - schedule.start_ns) as u128 >= duration.as_nanos();
    now_ns >= schedule.start_ns + ARMING_NS && (plan.counts_steps() || plan.duration.is_some_and(is_over))
}

/// A short session can end before a hang is certain. This gives the time to be sure, one way or the other.
pub(super) async fn await_certainty(progress: impl Fn() -> Progress, until: Instant) {
    while progress() == Progress::Overdue && Instant::now() < until {
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
    }
}

pub(super) fn note(progress: Progress, summary: &mut Summary) {
    match progress {
        Progress::Hung(hang) => {
            summary.caveats.push(SessionCaveat::JobHung.into());
            summary.hang = Some(hang);
        }
        Progress::Stalled => summary.caveats.push(SessionCaveat::JobStalled.into()),
        Progress::Unremarkable | Progress::Overdue => {}
    }
}
