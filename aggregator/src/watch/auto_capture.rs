//! Capturing and diagnosing a job that has slowed, without being asked.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fleetprof_analysis::{
    QueryError,
    answers::diagnosis::{Cause, DiagnosisAnswer, Verdict},
};
use fleetprof_common::{Plan, SessionRequest, lock};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use tokio::{task::JoinError, time::Instant};

use super::{State, Watch, alerts::AlertId, job::Job, worker::Worker};
use crate::{
    Shared,
    session::{self, Handle},
};

const CAPTURED_STEPS: u64 = 8;
/// A capture that is refused, as when a host is in another session, is tried again after this.
const RETRY_AFTER: Duration = Duration::from_secs(5);

pub(super) struct AutoCapture {
    /// The least time between two captures of one job.
    interval: Duration,
    /// When each job may be captured again, by name.
    not_before: BTreeMap<String, Instant>,
}

/// An open alert on slow steps that has had no capture.
pub(super) struct Uncaptured {
    alert: AlertId,
    job: String,
    hosts: BTreeSet<String>,
}

/// What an alert keeps of a diagnosis.
pub(super) struct Conclusion {
    pub(super) verdict: Verdict,
    pub(super) summary: String,
    pub(super) stragglers: Option<Stragglers>,
}

pub(super) struct Stragglers {
    pub(super) cause: Cause,
    pub(super) hosts: Vec<String>,
    pub(super) ranks: Vec<i64>,
}

#[derive(Debug, thiserror::Error)]
enum NoDiagnosis {
    #[error("{error}")]
    SessionFailed { error: String },
    #[error(transparent)]
    Unreadable(#[from] fleetprof_files::Error),
    #[error(transparent)]
    Query(#[from] QueryError),
    #[error(transparent)]
    Panicked(#[from] JoinError),
}

impl AutoCapture {
    pub(super) fn new(interval: Duration) -> Self {
        Self { interval, not_before: BTreeMap::new() }
    }

    pub(super) fn start_due(&mut self, shared: &Arc<Shared>, now: Instant) {
        self.not_before.retain(|_, instant| *instant > now);
        for uncaptured in shared.watch.uncaptured(|job| !self.not_before.contains_key(job)) {
            let started = session::start(shared, uncaptured.request().into_options());
            let pause = if started.is_ok() { self.interval } else { RETRY_AFTER };
            self.not_before.insert(uncaptured.job.clone(), now + pause);
            match started {
                Ok(session) => drop(tokio::spawn(follow(shared.clone(), uncaptured, session))),
                Err(status) => tracing::info!("no capture for alert {} yet: {}", uncaptured.alert.0, status.message()),
            }
        }
    }
}

impl Uncaptured {
    fn request(&self) -> SessionRequest {
        let hosts = self.hosts.iter().cloned().collect();
        let plan = Plan { steps: Some(CAPTURED_STEPS), job: Some(self.job.clone()), hosts, ..Plan::default() };
        SessionRequest { plan, ..SessionRequest::default() }
    }
}

/// Gives the alert the session's id, and then its diagnosis.
async fn follow(shared: Arc<Shared>, uncaptured: Uncaptured, session: Handle) {
    let session_id = session.state.borrow().session_id.clone();
    lock(&shared.watch.state).alerts.amend(uncaptured.alert, |alert| alert.session_id = session_id);
    let conclusion = match diagnose(session.outcome().await).await {
        Ok(diagnosis) => Conclusion::from(diagnosis),
        Err(error) => Conclusion {
            verdict: Verdict::Unknown,
            summary: format!("The capture cannot be diagnosed: {error}."),
            stragglers: None,
        },
    };
    shared.watch.conclude(&uncaptured, conclusion);
}

async fn diagnose(session: SessionState) -> Result<DiagnosisAnswer, NoDiagnosis> {
    if session.phase() != Phase::Stored {
        return Err(NoDiagnosis::SessionFailed { error: session.error });
    }
    let diagnose = move || Ok(fleetprof_analysis::diagnose(&fleetprof_tfprof::open(session.path.as_ref())?)?);
    tokio::task::spawn_blocking(diagnose).await?
}

impl From<DiagnosisAnswer> for Conclusion {
    fn from(diagnosis: DiagnosisAnswer) -> Self {
        let largest = diagnosis.findings.into_iter().next().filter(|_| diagnosis.verdict == Verdict::Straggler);
        let stragglers = largest.map(|found| Stragglers { cause: found.cause, hosts: found.hosts, ranks: found.ranks });
        Self { verdict: diagnosis.verdict, summary: diagnosis.summary, stragglers }
    }
}

impl Stragglers {
    fn include(&self, worker: &Worker) -> bool {
        self.hosts.contains(&worker.host) && worker.heartbeat.rank.is_none_or(|rank| self.ranks.contains(&rank))
    }
}

impl Watch {
    /// `may_capture` is asked with each job's name. A job that has stopped has no steps to capture.
    pub(super) fn uncaptured(&self, may_capture: impl Fn(&str) -> bool) -> Vec<Uncaptured> {
        let state = lock(&self.state);
        let of_job = |job: &Job| {
            let alert = job.slow_alert.filter(|alert| !state.alerts.has_capture(*alert))?;
            let present = job.workers().filter(|worker| worker.is_present());
            let hosts: BTreeSet<String> = present.map(|worker| worker.host.clone()).collect();
            (!hosts.is_empty()).then(|| Uncaptured { alert, job: job.name.clone(), hosts })
        };
        state.jobs.values().filter(|job| job.stop.is_none() && may_capture(&job.name)).filter_map(of_job).collect()
    }

    pub(super) fn conclude(&self, captured: &Uncaptured, conclusion: Conclusion) {
        let State { jobs, alerts, .. } = &mut *lock(&self.state);
        let still_slow = jobs.get_mut(&captured.job).filter(|job| job.slow_alert == Some(captured.alert));
        if let (Some(job), Some(stragglers)) = (still_slow, &conclusion.stragglers) {
            let reason = format!("is slow by the diagnosis of a capture, whose cause is {}", stragglers.cause);
            let named = job.workers().filter(|worker| stragglers.include(worker));
            job.diagnosed = named.map(|worker| worker.blamed_for(reason.clone())).collect();
        }
        alerts.amend(captured.alert, |alert| {
            alert.verdict = conclusion.verdict.to_string();
            alert.diagnosis = conclusion.summary;
        });
    }
}
