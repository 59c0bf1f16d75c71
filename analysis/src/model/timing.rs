//! Divides each call into waiting for the other members and transfer.

use fleetprof_common::{
    CollectiveId, CollectiveKind, CommonTime,
    collectives::{CallRef, Collective, Flow},
};

use super::timeline::{Timeline, Timing};

/// A call that ends before the last member's start was held by it all the same, if it is early by no more than one in
/// this many of its nanoseconds: the clocks are a little off.
const CLOCK_ERROR_DIVISOR: i64 = 20;

/// Whether the calls are a round of sends and receives among several peers, in which each waits only for its own.
fn is_round_of_batches(timelines: &[Timeline], members: &[CallRef]) -> bool {
    members.iter().any(|member| {
        let caller = &timelines[member.timeline].caller;
        let call = &caller.calls[member.call];
        let channel = caller.channel_of(member.call);
        let is_batch = channel.kind == CollectiveKind::SendReceive && channel.label.is_empty();
        (is_batch && call.peer.is_none()) || (call.flow.is_one_way() && members.len() > 2)
    })
}

pub(super) fn time_calls(timelines: &mut [Timeline], collectives: &[Collective]) {
    for timeline in timelines.iter_mut() {
        let calls = timeline.caller.calls.iter();
        timeline.timings = calls
            .map(|call| Timing { collective: None, waits_for_all: false, transfer_ns: call.duration_ns() })
            .collect();
    }
    for (id, Collective { members }) in CollectiveId::all(collectives.len()).zip(collectives) {
        let mut starts: Vec<CommonTime> =
            members.iter().map(|it| timelines[it.timeline].call_range(it.call).start).collect();
        starts.sort_unstable();
        let last_start = starts[starts.len() - 1];
        let is_round = is_round_of_batches(timelines, members);
        let is_receive = |it: &&CallRef| timelines[it.timeline].caller.calls[it.call].flow == Flow::Receive;
        let received = members.iter().find(is_receive).map(|it| timelines[it.timeline].call_range(it.call).end);
        for &CallRef { timeline, call } in members {
            let timeline = &mut timelines[timeline];
            let own = timeline.call_range(call);
            let waits_for_all = (matches!(timeline.caller.calls[call].flow, Flow::Together | Flow::Receive)
                && !is_round)
                || last_start - own.end <= own.duration_ns() / CLOCK_ERROR_DIVISOR;
            let awaited =
                if waits_for_all { last_start } else { starts[starts.partition_point(|&it| it <= own.end) - 1] };
            // A send on a CPU stays open until its thread waits for it, which may be long after the data has arrived.
            let done =
                received.filter(|_| !timeline.caller.calls[call].on_device).map_or(own.end, |it| it.min(own.end));
            timeline.timings[call] =
                Timing { collective: Some(id), waits_for_all, transfer_ns: (done - awaited).max(0) };
        }
    }
}
