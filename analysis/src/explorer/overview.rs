//! A session's first page: the diagnosis, the workers, and where to look first.

use fleetprof_common::{Caveat, HostStatus, TimelineId, caveat};
use fleetprof_store::Selection;
use serde::Serialize;
use ts_rs::TS;

use super::{
    heat::{self, Heat},
    identity::JobIdentity,
    place::Place,
    session::{JobWorker, LoadedSession},
};
use crate::{
    answers::{
        diagnosis::{DiagnosisAnswer, HeavyOp, is_selected},
        hosts::as_paragraph,
    },
    render, short_names,
};

#[derive(Serialize, TS)]
pub(crate) struct Overview {
    pub(crate) diagnosis: DiagnosisAnswer,
    /// In the order in which to make them.
    pub(super) fixes: Vec<Fix>,
    job: JobIdentity,
    /// The layout and the MFU, in the words of `diagnose`.
    facts: Vec<String>,
    /// For the diagnosis's `heaviest_ops`.
    short_op_names: Vec<String>,
    /// All of them, whatever the filter.
    hosts: Vec<HostState>,
    workers: Vec<JobWorker>,
    /// For each of `workers`: its own time less its peers', in the mean step.
    excess_ns: Vec<Option<i64>>,
    /// The id of the first worker that is blamed.
    pub(super) culprit: Option<usize>,
    /// The id of a typical worker that is not.
    pub(super) peer: Option<usize>,
    /// A step worth looking at.
    pub(super) focus: Option<Place>,
    /// The start of the capture, as Unix time. All other instants count from it.
    origin_ns: i64,
    end_ns: i64,
    heat: Heat,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    pub(crate) caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct HostState {
    name: String,
    #[ts(type = "string")]
    status: HostStatus,
    #[serde(serialize_with = "as_paragraph")]
    #[ts(type = "string")]
    reason: Vec<Caveat>,
}

#[derive(Serialize, TS)]
pub(super) struct Fix {
    /// A place among the diagnosis's findings.
    finding: usize,
    pub(super) place: Option<Place>,
}

struct Culprit<'a> {
    id: TimelineId,
    slow_steps: &'a [i64],
}

pub(super) fn answer(session: &LoadedSession, selection: &Selection) -> Overview {
    let ids = session.selected(selection);
    let culprit = session.diagnosis.findings.iter().find_map(|finding| {
        let id = ids.iter().copied().find(|id| finding.timelines.contains(id))?;
        Some(Culprit { id, slow_steps: &finding.steps })
    });
    let peer = typical_peer(session, &ids, culprit.as_ref());
    let focus = match &culprit {
        Some(culprit) => middle_step(session, culprit.id, culprit.slow_steps),
        None => peer.and_then(|peer| middle_step(session, peer, &[])),
    };
    let hosts = session.profile.summary.hosts.iter();
    let hosts = hosts.map(|host| HostState { name: host.name.clone(), status: host.status, reason: host.reasons() });
    let timelines: Vec<_> = session.members.iter().map(|member| &member.timeline).collect();
    let heaviest_ops = HeavyOp::heaviest(&session.diagnosis, &timelines, &session.op_names, selection);
    let diagnosis = DiagnosisAnswer::new(&session.diagnosis, session.utilization.clone(), heaviest_ops, selection);
    let findings: Vec<_> = session.diagnosis.findings.iter().filter(|it| is_selected(it, selection)).collect();
    let fix = |finding: usize| Fix { finding, place: Place::of_finding(session, findings[finding], &ids) };
    let own_times = heat::own_times(session, &ids);
    Overview {
        caveats: diagnosis.caveats.clone(),
        fixes: diagnosis.ranking().into_iter().map(fix).collect(),
        job: JobIdentity::of(&session.profile),
        facts: render::diagnosis::facts(&diagnosis),
        short_op_names: short_names::of_long(diagnosis.heaviest_ops.iter().map(|op| op.name.as_str())),
        excess_ns: ids.iter().zip(&own_times).map(|(&id, times)| heat::mean_excess_ns(session, id, times)).collect(),
        diagnosis,
        hosts: hosts.collect(),
        workers: ids.iter().map(|&id| session.describe(id)).collect(),
        culprit: culprit.map(|culprit| culprit.id.index()),
        peer: peer.map(TimelineId::index),
        focus,
        origin_ns: session.origin.unix_ns(),
        end_ns: session.duration_ns,
        heat: Heat::of(session, &ids, own_times),
    }
}

/// The one with the median own time among those that are not blamed, and of the culprit's role if it has any.
fn typical_peer(session: &LoadedSession, ids: &[TimelineId], culprit: Option<&Culprit>) -> Option<TimelineId> {
    let mut sound: Vec<TimelineId> = ids.iter().copied().filter(|&id| !session.is_blamed(id)).collect();
    let has_steps = |id: &TimelineId| !session.members[*id].timeline.steps.is_empty();
    if sound.iter().any(has_steps) {
        sound.retain(has_steps);
    }
    let has_same_role = |id: &TimelineId| culprit.is_none_or(|culprit| session.members[culprit.id].peers.contains(id));
    if sound.iter().any(has_same_role) {
        sound.retain(has_same_role);
    }
    sound.sort_by_cached_key(|&id| session.members[id].mean_parts.own_ns());
    sound.get(sound.len().saturating_sub(1) / 2).copied()
}

/// The middle one of `preferred`, or else of all the member's steps.
fn middle_step(session: &LoadedSession, id: TimelineId, preferred: &[i64]) -> Option<Place> {
    let member = &session.members[id];
    let steps = &member.timeline.steps;
    let preferred = preferred.get(preferred.len() / 2).and_then(|&number| member.step_numbered(number));
    let step = preferred.or(steps.get(steps.len() / 2))?;
    Some(Place::of_step(session, id, step))
}
