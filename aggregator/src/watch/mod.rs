//! What is known of the jobs with no session running: each worker's recent steps, and the alerts that they raise.
//! Everything that shows this state reads it through [`Watch`].

mod activity;
mod alerts;
mod arrivals;
mod capture;
mod collectives;
mod hang;
mod job;
mod sampled;
mod saved;
mod slowdown;
mod straggler;
#[cfg(test)]
mod tests;
mod webhook;
mod window;
mod worker;

use std::{collections::BTreeMap, sync::Mutex, time::Duration};

use alerts::Alerts;
pub(crate) use capture::{Conclusion, Uncaptured};
use fleetprof_common::{Hang, lock, names::picks_job};
use fleetprof_proto::v1::{Alert, Heartbeat, StepsRequest, WorkerPace, alert::Kind};
use job::Job;
use saved::Inherited;
pub(crate) use saved::SavedWatch;
use tokio::{sync::broadcast, time::Instant};
pub(crate) use webhook::Webhook;
use worker::Worker;

/// A host that has sent no heartbeat for this long is forgotten.
const HOST_MEMORY: Duration = Duration::from_secs(3600);
/// How long a worker's state can take to show in an alert: its heartbeat, its agent's, and a review.
const ALERT_DELAY: Duration = Duration::from_secs(2);

pub(crate) struct Watch {
    state: Mutex<State>,
    hang_after: Duration,
}

#[derive(Default)]
struct State {
    /// By name. Workers whose launcher names no job count as one job.
    jobs: BTreeMap<String, Job>,
    /// When each host's latest heartbeat came. A worker that it left out has exited.
    last_heartbeats: BTreeMap<String, Instant>,
    alerts: Alerts,
    inherited: Option<Inherited>,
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

impl State {
    /// The job of this name, or every job.
    fn jobs_named<'a>(&'a self, wanted: Option<&'a str>) -> impl Iterator<Item = &'a Job> {
        self.jobs
            .iter()
            .filter(move |(name, _)| wanted.is_none_or(|wanted| picks_job(wanted, name)))
            .map(|(_, job)| job)
    }
}

impl Watch {
    pub(crate) fn new(hang_after: Duration) -> Self {
        Self { state: Mutex::default(), hang_after }
    }

    /// `offset_ns` is the host's clock less ours.
    pub(crate) fn record_heartbeat(&self, host: &str, heartbeat: Heartbeat, offset_ns: i64, now: Instant) {
        let State { jobs, last_heartbeats, inherited, .. } = &mut *lock(&self.state);
        last_heartbeats.insert(host.into(), now);
        for beat in heartbeat.workers {
            let job = jobs.entry(beat.job.clone()).or_insert_with_key(|name| Job::new(name));
            let saved = || inherited.as_mut()?.take_worker(host, &beat);
            job.worker(host, &beat.name, saved, now).record_heartbeat(beat, offset_ns, now);
        }
    }

    /// Raises, updates and clears alerts.
    pub(crate) fn review(&self, now: Instant) {
        let State { jobs, last_heartbeats, alerts, inherited } = &mut *lock(&self.state);
        for job in jobs.values_mut() {
            job.update_workers(last_heartbeats, now);
            job.check_for_stop(self.hang_after, alerts);
            job.compare_ranks();
            job.check_step_times(now, alerts);
        }
        if inherited.take_if(|inherited| inherited.has_expired(jobs.values(), now)).is_some() {
            alerts.clear_inherited(|name| jobs.get(name).is_some_and(|job| job.workers().any(Worker::runs_steps)));
        }
        jobs.retain(|_, job| job.workers().next().is_some());
        last_heartbeats.retain(|_, when| now.duration_since(*when) < HOST_MEMORY);
    }

    /// Step times, waits and dropped summaries, by job, rank, host and name. The default request gives every worker
    /// and no history.
    pub(crate) fn step_times(&self, request: &StepsRequest) -> Vec<WorkerPace> {
        let state = lock(&self.state);
        let now = Instant::now();
        let mut step_times: Vec<WorkerPace> = (state.jobs_named(request.job.as_deref()).flat_map(Job::workers))
            .filter(|worker| request.host.is_empty() || request.host == worker.host)
            .map(|worker| worker.step_times(request.recent_steps as usize, now))
            .collect();
        step_times.sort_by(|a, b| (&a.job, a.rank).cmp(&(&b.job, b.rank)));
        step_times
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
        let mut progress = Progress::Unremarkable;
        for job in state.jobs_named(job).filter(|job| hosts.clone().any(|host| job.runs_on(host))) {
            match &job.stop {
                Some(stop) if stop.kind == Kind::Hang => return Progress::Hung(stop.hang.clone()),
                Some(stop) if stop.is_expected => {}
                Some(_) if progress == Progress::Unremarkable => progress = Progress::Stalled,
                None if job.workers().any(Worker::looks_stuck) => progress = Progress::Overdue,
                _ => {}
            }
        }
        progress
    }

    /// Whether the workers that hung so run steps again.
    pub(crate) fn has_gone_on(&self, hang: &Hang) -> bool {
        lock(&self.state).jobs.values().any(|job| job.has_gone_on(hang))
    }

    /// The longest that [`Progress::Overdue`] is worth waiting on.
    pub(crate) fn time_to_confirm_hang(&self) -> Duration {
        self.hang_after + ALERT_DELAY
    }
}
