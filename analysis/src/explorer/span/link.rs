//! What a page needs to go to a span, and to ask about it.

use fleetprof_common::{NodeId, Span, TimelineId};
use serde::Serialize;
use ts_rs::TS;

use crate::{explorer::session::LoadedSession, short_names};

#[derive(Serialize, TS)]
pub(crate) struct SpanLink {
    pub(super) worker: usize,
    pub(super) start_ns: i64,
    pub(super) duration_ns: i64,
    /// It tells apart spans that have the same times.
    pub(super) node: Option<usize>,
    /// What to call the link.
    pub(super) text: String,
}

impl SpanLink {
    pub(in crate::explorer) fn to_node(
        session: &LoadedSession,
        id: TimelineId,
        node: NodeId,
        start_ns: i64,
        duration_ns: i64,
    ) -> Self {
        let name = &session.profile.workers[session.members[id].timeline.worker].nodes[node].definition.name;
        let text = short_names::of_long([name.as_str()]).concat();
        Self { worker: id.index(), start_ns, duration_ns, node: Some(node.index()), text }
    }

    /// To a span of the process of `near`. A kernel of another of its devices is shown with that device.
    pub(super) fn to_span(session: &LoadedSession, near: TimelineId, span: &Span) -> Self {
        let worker = session.members[near].timeline.worker;
        let lane = &session.profile.workers[worker].lanes[span.lane];
        let mut candidates = [near].into_iter().chain(session.members_of(worker));
        let id = candidates.find(|&id| session.members[id].shows_lane(lane)).unwrap_or(near);
        let start = span.start.aligned(session.profile.clock_offsets(worker)[span.lane]);
        Self::to_node(session, id, span.node, session.realigned_ns(&session.members[id], start), span.duration_ns)
    }
}
