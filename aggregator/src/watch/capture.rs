//! Which alerts want a capture, and what its diagnosis adds to them.

use std::collections::BTreeSet;

use fleetprof_analysis::answers::diagnosis::{Cause, DiagnosisAnswer, Verdict};
use fleetprof_common::lock;

use super::{State, Watch, alerts::AlertId, job::Job, worker::Worker};

/// An open alert on slow steps that has had no capture.
pub(crate) struct Uncaptured {
    pub(crate) alert: AlertId,
    pub(crate) job: String,
    pub(crate) hosts: BTreeSet<String>,
}

/// What an alert keeps of a diagnosis.
pub(crate) struct Conclusion {
    pub(crate) verdict: Verdict,
    pub(crate) summary: String,
    pub(crate) stragglers: Option<Stragglers>,
}

pub(crate) struct Stragglers {
    pub(crate) cause: Cause,
    pub(crate) hosts: Vec<String>,
    pub(crate) ranks: Vec<i64>,
}

impl From<DiagnosisAnswer> for Conclusion {
    fn from(diagnosis: DiagnosisAnswer) -> Self {
        let largest = diagnosis.leading_finding().filter(|found| found.verdict == Verdict::Straggler).cloned();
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
    pub(crate) fn uncaptured(&self, may_capture: impl Fn(&str) -> bool) -> Vec<Uncaptured> {
        let state = lock(&self.state);
        let of_job = |job: &Job| {
            let alert = job.slow_alert.filter(|alert| !state.alerts.has_capture(*alert))?;
            let present = job.workers().filter(|worker| worker.is_present());
            let hosts: BTreeSet<String> = present.map(|worker| worker.host.clone()).collect();
            (!hosts.is_empty()).then(|| Uncaptured { alert, job: job.name.clone(), hosts })
        };
        state.jobs.values().filter(|job| job.stop.is_none() && may_capture(&job.name)).filter_map(of_job).collect()
    }

    pub(crate) fn note_capture(&self, captured: &Uncaptured, session_id: String) {
        lock(&self.state).alerts.amend(captured.alert, |alert| alert.session_id = session_id);
    }

    pub(crate) fn conclude(&self, captured: &Uncaptured, conclusion: Conclusion) {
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
