//! Where in the timeline a finding shows best.

use fleetprof_common::TimelineId;
use serde::Serialize;
use ts_rs::TS;

use super::session::LoadedSession;
use crate::{
    model::{Part, TimedStep},
    rules::{Cause, Finding},
};

/// One step of one worker.
#[derive(Clone, Serialize, TS)]
pub(crate) struct Place {
    pub(super) worker: usize,
    step: i64,
    pub(super) start_ns: i64,
    pub(super) end_ns: i64,
    /// The start and the end of the longest stretch in which the finding's time is lost.
    mark: Option<(i64, i64)>,
}

/// The part of a step that grows with a cause.
fn part_of(cause: Cause) -> Option<Part> {
    match cause {
        Cause::Compute | Cause::Stage | Cause::Workload => Some(Part::Compute),
        Cause::Input => Some(Part::Input),
        Cause::Network | Cause::Communication => Some(Part::Transfer),
        Cause::Bubble => Some(Part::Wait),
        Cause::Pause | Cause::Launch | Cause::Sync | Cause::Compile | Cause::Checkpoint => Some(Part::Idle),
        Cause::Hang => None,
    }
}

impl Place {
    pub(super) fn of_step(session: &LoadedSession, id: TimelineId, step: &TimedStep) -> Self {
        let start_ns = session.instant_ns(&session.members[id], step.start);
        let end_ns = start_ns.saturating_add(step.duration_ns);
        Self { worker: id.index(), step: step.number, start_ns, end_ns, mark: None }
    }

    /// The step that has most of the finding's part, among its workers and steps. For a hang, it is the last one.
    /// `selected` is rising.
    pub(super) fn of_finding(session: &LoadedSession, finding: &Finding, selected: &[TimelineId]) -> Option<Self> {
        let mut ids = finding.timelines.clone();
        ids.retain(|id| selected.binary_search(id).is_ok());
        let ids = if ids.is_empty() { selected } else { &ids };
        let steps_of = |&id: &TimelineId| session.members[id].timeline.steps.iter().map(move |step| (id, step));
        let Some(part) = part_of(finding.cause) else {
            let (id, step) = ids.iter().flat_map(steps_of).max_by_key(|(_, step)| step.number)?;
            return Some(Self::of_step(session, id, step));
        };

        let numbers = if finding.steps.is_empty() { &session.diagnosis.steps } else { &finding.steps };
        let candidates = ids.iter().flat_map(steps_of);
        let (id, step) = candidates.max_by_key(|(_, step)| (numbers.contains(&step.number), step.parts[part]))?;
        let place = Self::of_step(session, id, step);
        let bands = session.members[id].bands.iter().filter(|band| band.kind == part);
        let inside = bands.map(|band| (band.start_ns.max(place.start_ns), band.end_ns.min(place.end_ns)));
        let longest = inside.filter(|(start_ns, end_ns)| start_ns < end_ns).max_by_key(|(start, end)| end - start);
        // Slow compute has no one stretch. The page points to the finding's op there.
        Some(Self { mark: longest.filter(|_| part != Part::Compute), ..place })
    }
}
