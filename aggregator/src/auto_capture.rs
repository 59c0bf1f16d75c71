//! The task that reviews the jobs, and captures and diagnoses one that has slowed without being asked.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetprof_analysis::{
    QueryError,
    answers::diagnosis::{DiagnosisAnswer, Verdict},
};
use fleetprof_common::{Plan, SessionRequest};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use tokio::{
    task::JoinError,
    time::{Instant, MissedTickBehavior},
};

use crate::{
    Shared,
    session::{self, Handle},
    watch::{Conclusion, Uncaptured},
};

const REVIEW_PERIOD: Duration = Duration::from_millis(500);
const CAPTURED_STEPS: u64 = 8;
/// A capture that is refused, as when a host is in another session, is tried again after this.
const RETRY_AFTER: Duration = Duration::from_secs(5);

struct AutoCapture {
    /// The least time between two captures of one job.
    interval: Duration,
    /// When each job may be captured again, by name.
    not_before: BTreeMap<String, Instant>,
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

/// Keeps the alerts up to date, and never returns. `capture_interval` is the least time between two automatic
/// captures of one job, and None starts none.
pub(crate) async fn review_jobs(shared: Arc<Shared>, capture_interval: Option<Duration>) {
    let mut auto_capture = capture_interval.map(AutoCapture::new);
    let mut ticks = tokio::time::interval(REVIEW_PERIOD);
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let now = Instant::now();
        shared.watch.review(now);
        if let Some(auto_capture) = &mut auto_capture {
            auto_capture.start_due(&shared, now);
        }
    }
}

impl AutoCapture {
    fn new(interval: Duration) -> Self {
        Self { interval, not_before: BTreeMap::new() }
    }

    fn start_due(&mut self, shared: &Arc<Shared>, now: Instant) {
        self.not_before.retain(|_, instant| *instant > now);
        for uncaptured in shared.watch.uncaptured(|job| !self.not_before.contains_key(job)) {
            let started = session::start(shared, request(&uncaptured).into_options());
            let pause = if started.is_ok() { self.interval } else { RETRY_AFTER };
            self.not_before.insert(uncaptured.job.clone(), now + pause);
            match started {
                Ok(session) => drop(tokio::spawn(follow(shared.clone(), uncaptured, session))),
                Err(status) => tracing::info!("no capture for alert {} yet: {}", uncaptured.alert.0, status.message()),
            }
        }
    }
}

fn request(uncaptured: &Uncaptured) -> SessionRequest {
    let hosts = uncaptured.hosts.iter().cloned().collect();
    let plan = Plan { steps: Some(CAPTURED_STEPS), job: Some(uncaptured.job.clone()), hosts, ..Plan::default() };
    SessionRequest { plan, ..SessionRequest::default() }
}

/// Gives the alert the session's id, and then its diagnosis.
async fn follow(shared: Arc<Shared>, uncaptured: Uncaptured, session: Handle) {
    let session_id = session.state.borrow().session_id.clone();
    shared.watch.note_capture(&uncaptured, session_id);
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
