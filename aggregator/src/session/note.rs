//! What a session journals of itself, so that the next aggregator can take it up.

use std::collections::BTreeMap;

use fleetprof_common::{Caveat, Hang, caveat};
use fleetprof_store::Manifest;
use serde::{Deserialize, Serialize};

use super::member::Enrolment;

#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// Always the first entry.
    Opened(Opening),
    Stopped(Stop),
    /// It takes nothing more. This is the manifest as it is before the merge.
    Closed(Box<Manifest>),
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Opening {
    /// That of the records which follow.
    pub(super) protocol: u32,
    /// The encoded `RemoteProfilerSessionManagerOptions`, and when they were given.
    pub(super) options: Vec<u8>,
    pub(super) given_ns: i64,
    pub(super) hosts: BTreeMap<String, Enrolment>,
    #[serde(with = "caveat::stored")]
    pub(super) caveats: Vec<Caveat>,
    /// The one job that ran on the hosts, where the options name none. A job that starts later is kept out.
    pub(super) only_job: Option<String>,
    /// Only its caller would stop it, and a restart loses the caller.
    pub(super) needs_caller: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Stop {
    /// The hosts have not had the steps that were asked for.
    pub(super) cut_short: bool,
    /// The session ends after a short wait.
    pub(super) drains: bool,
    pub(super) hang: Option<Hang>,
    /// The next step was overdue for longer than the session's step timeout.
    pub(super) steps_ceased: bool,
}

impl Note {
    pub(super) fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).unwrap_or_default()
    }

    pub(super) fn decode(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }
}
