//! The other calls of the collective that a span is.

use std::cmp::Reverse;

use fleetprof_common::{
    CollectiveKind, Span, TimelineId,
    collectives::{Call, CallRef},
    phrase,
};
use serde::Serialize;
use ts_rs::TS;

use super::link::SpanLink;
use crate::explorer::session::LoadedSession;

const MOST_MEMBERS: usize = 64;

#[derive(Serialize, TS)]
pub(super) struct SpanCollective {
    kind: &'static str,
    /// Empty where the trace does not say.
    group: String,
    description: String,
    /// As the trace lists them.
    ranks: String,
    pub(super) bytes: Option<i64>,
    dtype: String,
    /// The calls that the profile has. The one that began last is first.
    members: Vec<CollectiveMember>,
    members_left_out: usize,
}

#[derive(Serialize, TS)]
struct CollectiveMember {
    call: SpanLink,
    /// For the last of these members to come.
    wait_ns: i64,
}

impl CollectiveMember {
    fn new(session: &LoadedSession, CallRef { timeline: id, call }: CallRef) -> Self {
        let member = &session.members[id];
        let own = member.timeline.caller.calls[call];
        let duration_ns = own.duration_ns();
        let start_ns = session.instant_ns(member, own.start);
        Self {
            call: SpanLink { worker: id.index(), start_ns, duration_ns, node: None, text: member.label.clone() },
            wait_ns: (duration_ns - member.timeline.timings[call].transfer_ns).max(0),
        }
    }
}

impl SpanCollective {
    /// None if the span is no call of a collective.
    pub(super) fn of(session: &LoadedSession, id: TimelineId, span: &Span) -> Option<Self> {
        let timeline = &session.members[id].timeline;
        let caller = &timeline.caller;
        let is_the_span = |own: &Call| own.lane == span.lane && own.start == span.start;
        let call = caller.call_ids().find(|&call| is_the_span(&caller.calls[call]))?;
        let alone = [CallRef { timeline: id, call }];
        let calls = timeline.timings[call].collective.map_or(&alone[..], |it| &session.collectives[it].members);
        let mut members: Vec<_> = calls.iter().map(|&call| CollectiveMember::new(session, call)).collect();
        members.sort_by_key(|member| Reverse(member.call.start_ns));
        members.truncate(MOST_MEMBERS);
        let channel = caller.channel_of(call);
        let payload = timeline.queueing[call].payload;
        let stored_kind = if span.call.kind == CollectiveKind::Unknown { channel.kind } else { span.call.kind };
        Some(Self {
            kind: stored_kind.name(),
            group: channel.group.name.clone(),
            description: channel.group.description.clone(),
            ranks: phrase::ranges(&channel.group.members),
            bytes: (payload.bytes > 0).then_some(payload.bytes),
            dtype: session.profile.workers[timeline.worker].string(payload.element_type).into(),
            members_left_out: calls.len() - members.len(),
            members,
        })
    }
}
