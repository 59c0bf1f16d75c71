//! What is known of the jobs with no session running: each worker's recent steps, and the alerts that they raise.
//! Everything that shows this state reads it through [`Watch`].

mod alerts;
mod job;
mod pace;
mod patrol;
mod stop;
#[cfg(test)]
mod tests;
mod worker;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use alerts::Alerts;
use fleetprof_common::{Hang, lock, names::picks_job};
use fleetprof_proto::v1::{Alert, Heartbeat, StepsRequest, WorkerPace, alert::Kind};
use job::Job;
pub(crate) use patrol::patrol;
use tokio::{sync::broadcast, time::Instant};

pub(crate) struct Watch {
    state: Mutex<State>,
    hang_after: Duration,
}

#[derive(Default)]
struct State {
    /// By name. Workers whose launcher names no job count as one job.
    jobs: BTreeMap<String, Job>,
    /// Each host's latest heartbeat. A worker that it left out has exited.
    heard: BTreeMap<String, Instant>,
    alerts: Alerts,
}

/// How the jobs on some hosts go, for a session that traces them.
#[derive(Debug, PartialEq)]
pub(crate) enum Progress {
    Unremarkable,
    /// It looks like the start of a hang, and it is too early to say.
    Overdue,
    /// No steps run, and nothing shows a fault.
    Stalled,
    Hung(Hang),
}

impl Watch {
    pub(crate) fn new(hang_after: Duration) -> Self {
        Self { state: Mutex::default(), hang_after }
    }

    /// `offset_ns` is the host's clock less ours.
    pub(crate) fn hear(&self, host: &str, heartbeat: Heartbeat, offset_ns: i64, now: Instant) {
        let mut state = lock(&self.state);
        state.heard.insert(host.into(), now);
        for beat in heartbeat.workers {
            state.jobs.entry(beat.job.clone()).or_default().hear(host, beat, offset_ns, now);
        }
    }

    /// Raises, updates and clears alerts.
    fn review(&self, now: Instant) {
        let State { jobs, heard, alerts } = &mut *lock(&self.state);
        jobs.retain(|name, job| job.review(name, heard, self.hang_after, now, alerts));
        heard.retain(|_, heard| now.duration_since(*heard) < Duration::from_secs(3600));
    }

    /// Step times, waits and dropped summaries, by job, rank, host and name. The default request gives every worker
    /// and no history.
    pub(crate) fn paces(&self, request: &StepsRequest) -> Vec<WorkerPace> {
        let (state, now) = (lock(&self.state), Instant::now());
        let jobs = state.jobs.iter().filter(|(name, _)| request.job.as_ref().is_none_or(|job| picks_job(job, name)));
        let workers = jobs.flat_map(|(_, job)| job.workers.values());
        let mut paces: Vec<_> = workers
            .filter(|worker| request.host.is_empty() || request.host == worker.host)
            .map(|worker| worker.pace(request.recent_steps as usize, now))
            .collect();
        paces.sort_by(|a, b| (&a.job, a.rank).cmp(&(&b.job, b.rank)));
        paces
    }

    /// The open alerts and the latest that have cleared, oldest first.
    pub(crate) fn alerts(&self) -> Vec<Alert> {
        lock(&self.state).alerts.all()
    }

    /// The open alerts, and every change from then on.
    pub(crate) fn follow(&self) -> (Vec<Alert>, broadcast::Receiver<Alert>) {
        lock(&self.state).alerts.follow()
    }

    pub(crate) fn runs_on(&self, job: &str, host: &str) -> bool {
        lock(&self.state).jobs.get(job).is_some_and(|job| job.runs_on(host))
    }

    /// The worst of the jobs that have a worker on one of `hosts`, or of the one job that is named.
    pub(crate) fn progress<'a>(&self, job: Option<&str>, hosts: impl Iterator<Item = &'a String> + Clone) -> Progress {
        let state = lock(&self.state);
        let jobs = state.jobs.iter().filter(|(name, _)| job.is_none_or(|job| picks_job(job, name))).map(|(_, job)| job);
        let mut progress = Progress::Unremarkable;
        for job in jobs.filter(|job| hosts.clone().any(|host| job.runs_on(host))) {
            match &job.stop {
                Some(stop) if stop.kind == Kind::Hang => return Progress::Hung(stop.hang.clone()),
                Some(_) if progress == Progress::Unremarkable => progress = Progress::Stalled,
                None if job.workers.values().any(worker::Worker::looks_stuck) => progress = Progress::Overdue,
                _ => {}
            }
        }
        progress
    }

    /// The longest that [`Progress::Overdue`] is worth waiting on.
    pub(crate) fn patience(&self) -> Duration {
        self.hang_after + Duration::from_secs(2)
    }
}

/// `93.4 ms`, `12.0 s`.
fn time(ns: f64) -> String {
    if ns < 1e9 { format!("{:.1} ms", ns / 1e6) } else { format!("{:.1} s", ns / 1e9) }
}

/// The lower one of two in the middle, so that of two workers the quicker is the usual one.
fn median(values: impl IntoIterator<Item = f64>) -> Option<f64> {
    let mut values: Vec<f64> = values.into_iter().collect();
    let middle = values.len().checked_sub(1)? / 2;
    Some(*values.select_nth_unstable_by(middle, f64::total_cmp).1)
}
