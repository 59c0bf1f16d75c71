//! Calls on the common clock.

use super::{
    call::{Call, CallRef, Caller, Flow},
    channels::Series,
    offset::Clock,
};
use crate::CommonTime;

/// What clocks and tracers may add to the true distance of two instants.
pub(super) const SLACK_NS: i64 = 200_000;

#[derive(Clone, Copy)]
pub(super) struct Placed<'a> {
    pub(super) id: CallRef,
    pub(super) caller: &'a Caller,
    pub(super) call: &'a Call,
    pub(super) start: CommonTime,
    pub(super) end: CommonTime,
    /// How far its times may be off.
    pub(super) slack_ns: i64,
}

/// `clocks` is by timeline. One that has none is taken at its word.
pub(super) fn place<'a>(series: &Series<'a>, clocks: &[Option<Clock>]) -> Vec<Placed<'a>> {
    let clock = clocks[series.timeline].unwrap_or_default();
    let calls = series.ids.iter().zip(series.calls()).map(|(&id, call)| Placed {
        id: CallRef { timeline: series.timeline, call: id },
        caller: series.caller,
        call,
        start: call.start.aligned(clock.offset_ns),
        end: call.end.aligned(clock.offset_ns),
        slack_ns: SLACK_NS.saturating_add(clock.error_ns),
    });
    calls.collect()
}

/// Whether these calls can be one collective: none that must wait for the others ended before they had all begun.
pub(super) fn is_possible(members: &[Placed]) -> bool {
    if let [a, b] = members
        && a.call.flow.is_one_way()
        && a.call.flow == b.call.flow
    {
        return false;
    }
    let last_start = members.iter().map(|member| member.start - member.slack_ns).max().unwrap_or_default();
    let may_leave_early = |member: &Placed| matches!(member.call.flow, Flow::Rooted | Flow::Send);
    members.iter().all(|member| may_leave_early(member) || member.end + member.slack_ns >= last_start)
}
