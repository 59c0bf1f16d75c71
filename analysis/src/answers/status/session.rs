//! One session, and the list of them.

use std::fmt;

use fleetprof_common::{
    Caveat,
    caveat::{self, AnswerCaveat},
};
use fleetprof_proto::v1::{SessionState, session_state::Phase};
use serde::Serialize;
use ts_rs::TS;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
pub enum SessionPhase {
    Waiting,
    Tracing,
    Draining,
    Merging,
    /// Stored, with all that every host traced.
    Complete,
    /// Stored, and something is missing.
    Partial,
    Failed,
}

impl SessionPhase {
    pub fn of(session: &SessionState) -> Self {
        match session.phase() {
            Phase::Waiting => Self::Waiting,
            Phase::Tracing => Self::Tracing,
            Phase::Draining => Self::Draining,
            Phase::Merging => Self::Merging,
            Phase::Stored if session.complete => Self::Complete,
            Phase::Stored => Self::Partial,
            Phase::Failed => Self::Failed,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Waiting => "waiting",
            Self::Tracing => "tracing",
            Self::Draining => "draining",
            Self::Merging => "merging",
            Self::Complete => "complete",
            Self::Partial => "partial",
            Self::Failed => "failed",
        }
    }
}

impl fmt::Display for SessionPhase {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self.name())
    }
}

#[derive(Debug, Clone, Serialize, TS)]
pub struct Session {
    pub session_id: String,
    pub state: SessionPhase,
    pub created_ns: i64,
    pub start_ns: i64,
    pub path: String,
    /// Empty unless it failed, or cannot write its journal.
    pub error: String,
    pub hosts: Vec<SessionHost>,
    /// As the aggregator worded them.
    pub caveats: Vec<String>,
}

#[derive(Debug, Clone, Serialize, TS)]
pub struct SessionHost {
    pub name: String,
    pub status: String,
    pub reason: String,
    pub events: u64,
}

impl Session {
    pub fn events(&self) -> u64 {
        self.hosts.iter().fold(0, |sum, host| sum.saturating_add(host.events))
    }
}

impl From<&SessionState> for Session {
    fn from(session: &SessionState) -> Self {
        let hosts = session.hosts.iter().map(|host| SessionHost {
            name: host.name.clone(),
            status: host.status.clone(),
            reason: host.reason.clone(),
            events: host.events,
        });
        Self {
            session_id: session.session_id.clone(),
            state: SessionPhase::of(session),
            created_ns: session.created_ns,
            start_ns: session.start_ns,
            path: session.path.clone(),
            error: session.error.clone(),
            hosts: hosts.collect(),
            caveats: session.caveats.clone(),
        }
    }
}

#[derive(Debug, Serialize, TS)]
pub struct SessionList {
    /// Oldest first.
    pub sessions: Vec<Session>,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub caveats: Vec<Caveat>,
}

impl SessionList {
    pub fn new(sessions: &[SessionState]) -> Self {
        let failures = sessions.iter().filter(|session| !session.error.is_empty()).map(|session| {
            AnswerCaveat::SessionFailed { session: session.session_id.clone(), error: session.error.clone() }.into()
        });
        Self { sessions: sessions.iter().map(Session::from).collect(), caveats: failures.collect() }
    }
}
