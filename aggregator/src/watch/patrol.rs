//! The task that reviews the jobs, and captures and diagnoses one that has slowed.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use fleetprof_analysis::Query;
use fleetprof_common::{Plan, Profile, lock};
use fleetprof_proto::{
    tensorflow::RemoteProfilerSessionManagerOptions,
    v1::{AlertWorker, session_state::Phase},
};
use serde::Deserialize;
use tokio::time::{Instant, MissedTickBehavior};

use super::{State, Watch};
use crate::{
    Shared,
    session::{self, Handle},
};

const PERIOD: Duration = Duration::from_millis(500);
const STEPS: u64 = 8;
/// A capture that is refused, as when a host is in another session, is tried again after this.
const RETRY: Duration = Duration::from_secs(5);

/// An open pace alert that has had no capture.
pub(super) struct Wanted {
    alert: u64,
    job: String,
    hosts: BTreeSet<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Diagnosis {
    verdict: String,
    summary: String,
    findings: Vec<Culprits>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Culprits {
    cause: String,
    hosts: Vec<String>,
    ranks: Vec<i64>,
}

/// Never returns. `interval` is the least time between two captures of one job, and None starts none.
pub(crate) async fn patrol(shared: Arc<Shared>, interval: Option<Duration>) {
    let (mut ticks, mut barred) = (tokio::time::interval(PERIOD), BTreeMap::<String, Instant>::new());
    ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let now = Instant::now();
        shared.watch.review(now);
        let Some(interval) = interval else { continue };
        barred.retain(|_, until| *until > now);
        for wanted in shared.watch.wanted(|job| !barred.contains_key(job)) {
            let started = session::start(&shared, options(&wanted));
            barred.insert(wanted.job.clone(), now + if started.is_ok() { interval } else { RETRY });
            match started {
                Ok(session) => drop(tokio::spawn(diagnose(shared.clone(), wanted, session))),
                Err(status) => tracing::info!("no capture for alert {} yet: {}", wanted.alert, status.message()),
            }
        }
    }
}

fn options(wanted: &Wanted) -> RemoteProfilerSessionManagerOptions {
    let plan = Plan {
        steps: Some(STEPS),
        job: Some(wanted.job.clone()),
        hosts: wanted.hosts.iter().cloned().collect(),
        host_level: 2,
        device_level: 1,
        ..Plan::default()
    };
    plan.into_request(0, None)
}

async fn diagnose(shared: Arc<Shared>, wanted: Wanted, session: Handle) {
    let id = session.state.borrow().session_id.clone();
    lock(&shared.watch.state).alerts.amend(wanted.alert, |alert| alert.session_id = id);
    let state = session.outcome().await;
    let ask = move || -> Result<Diagnosis, Box<dyn std::error::Error + Send + Sync>> {
        if state.phase() != Phase::Stored {
            return Err(state.error.into());
        }
        let answer = Query::parse("diagnose", [("format", "json")])?.answer(&Profile::open(state.path.as_ref())?)?;
        Ok(serde_json::from_slice(&answer.bytes)?)
    };
    let diagnosis = tokio::task::spawn_blocking(ask).await.unwrap_or_else(|error| Err(error.into()));
    let failed = |error| Diagnosis {
        verdict: "unknown".into(),
        summary: format!("The capture cannot be diagnosed: {error}."),
        findings: Vec::new(),
    };
    shared.watch.conclude(&wanted, diagnosis.unwrap_or_else(failed));
}

impl Watch {
    pub(super) fn wanted(&self, may_capture: impl Fn(&str) -> bool) -> Vec<Wanted> {
        let state = lock(&self.state);
        let jobs = state.jobs.iter().filter(|(name, job)| job.stop.is_none() && may_capture(name));
        let wanted = jobs.filter_map(|(name, job)| {
            let alert = state.alerts.get(job.pace_alert?).filter(|alert| alert.session_id.is_empty())?;
            let present = job.workers.values().filter(|worker| worker.is_present());
            let hosts: BTreeSet<String> = present.map(|worker| worker.host.clone()).collect();
            (!hosts.is_empty()).then(|| Wanted { alert: alert.id, job: name.clone(), hosts })
        });
        wanted.collect()
    }

    pub(super) fn conclude(&self, wanted: &Wanted, Diagnosis { verdict, summary, findings }: Diagnosis) {
        let State { jobs, alerts, .. } = &mut *lock(&self.state);
        if let Some(job) = jobs.get_mut(&wanted.job).filter(|job| job.pace_alert == Some(wanted.alert))
            && let Some(found) = findings.first().filter(|_| verdict == "straggler")
        {
            let is_named = |host: &String, rank: Option<i64>| {
                found.hosts.contains(host) && rank.is_none_or(|rank| found.ranks.contains(&rank))
            };
            let named = job.workers.values().filter(|worker| is_named(&worker.host, worker.beat.rank));
            job.diagnosed = named
                .map(|worker| AlertWorker {
                    host: worker.host.clone(),
                    worker: worker.beat.name.clone(),
                    rank: worker.beat.rank,
                    last_step: worker.beat.step,
                    blamed: true,
                    reason: format!("is slow by the diagnosis of a capture, whose cause is {}", found.cause),
                    stack: Vec::new(),
                })
                .collect();
        }
        alerts.amend(wanted.alert, |alert| (alert.verdict, alert.diagnosis) = (verdict, summary));
    }
}
