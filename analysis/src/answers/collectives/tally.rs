//! Adds up the calls of all steps, by group, kind and size.

use std::collections::BTreeMap;

use fleetprof_common::{CollectiveKind, Group, TimelineId, collectives::CallRef};
use foldhash::HashMap;

use crate::model::{Attendance, Job};

/// What tells a row's members from those of other groups with the same name.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Members {
    /// The group lists them all.
    Listed,
    /// The ranks of a send, the lower first.
    Pair([i64; 2]),
    /// Those whose calls were matched, rising.
    Seen(Vec<TimelineId>),
}

/// What the calls of a row have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) struct RowKey<'a> {
    pub(super) job: &'a str,
    pub(super) group: &'a Group,
    pub(super) members: Members,
    /// None if the trace does not say.
    pub(super) size: Option<usize>,
    pub(super) kind: CollectiveKind,
    pub(super) element_type: &'a str,
    /// The largest of the members'. 0 if unknown.
    pub(super) bytes: i64,
}

/// One member's calls of a row.
#[derive(Default)]
pub(super) struct Tally {
    pub(super) calls: usize,
    pub(super) duration_ns: f64,
    pub(super) exposed_ns: f64,
    /// The calls that the profile has of every member. The rest of the fields are over these.
    pub(super) whole_calls: usize,
    pub(super) transfer_ns: f64,
    pub(super) wait_ns: f64,
    pub(super) came_last: usize,
}

pub(super) struct RowTally<'a> {
    pub(super) key: RowKey<'a>,
    pub(super) first_call: CallRef,
    pub(super) members: BTreeMap<TimelineId, Tally>,
}

/// What is worked out once for a collective, and holds for each member's call.
#[derive(Clone, Copy)]
struct Filed {
    row: usize,
    /// None unless the profile has every member's call.
    last: Option<TimelineId>,
}

fn members_of(job: &Job, calls: &[CallRef], size: Option<usize>) -> Members {
    let CallRef { timeline, call } = calls[0];
    let caller = &job.timelines[timeline].caller;
    let channel = caller.channel_of(call);
    let is_send = matches!(channel.kind, CollectiveKind::Send | CollectiveKind::SendReceive);
    let peer = match calls {
        [_] => caller.calls[call].peer.map(i64::from),
        [_, other] => job.info(other.timeline).rank,
        _ => None,
    };
    match job.info(timeline).rank.zip(peer) {
        Some((rank, peer)) if is_send && rank != peer => Members::Pair([rank.min(peer), rank.max(peer)]),
        _ if !is_send && size == Some(channel.group.members.len()) => Members::Listed,
        _ => {
            let mut seen: Vec<TimelineId> = calls.iter().map(|call| call.timeline).collect();
            seen.sort_unstable();
            Members::Seen(seen)
        }
    }
}

/// A send and its receive are one collective.
pub(super) fn row_kind(kind: CollectiveKind) -> CollectiveKind {
    match kind {
        CollectiveKind::Send | CollectiveKind::Receive => CollectiveKind::SendReceive,
        kind => kind,
    }
}

/// `calls` has at least one.
fn row_key<'a>(job: &'a Job, attendance: &Attendance, calls: &[CallRef]) -> RowKey<'a> {
    let payload_of = |call: &CallRef| job.timelines[call.timeline].queueing[call.call].payload;
    let largest = calls.iter().max_by_key(|call| payload_of(call).bytes).unwrap_or(&calls[0]);
    let timeline = &job.timelines[largest.timeline];
    let channel = timeline.caller.channel_of(largest.call);
    let payload = payload_of(largest);
    let size = attendance.declared_size(calls[0]);
    RowKey {
        job: &channel.job,
        group: &channel.group,
        members: members_of(job, calls, size),
        size,
        kind: row_kind(channel.kind),
        element_type: job.profile.workers[timeline.worker].string(payload.element_type),
        bytes: payload.bytes,
    }
}

/// In the order of their first calls, timeline by timeline.
pub(super) fn rows<'a>(job: &'a Job) -> Vec<RowTally<'a>> {
    let attendance = Attendance::of(job);
    let mut rows = Vec::<RowTally>::new();
    let mut row_of = HashMap::<RowKey, usize>::default();
    let mut file = |rows: &mut Vec<RowTally<'a>>, calls: &[CallRef], step: i64| {
        let row = *row_of.entry(row_key(job, &attendance, calls)).or_insert_with_key(|key| {
            rows.push(RowTally { key: key.clone(), first_call: calls[0], members: BTreeMap::new() });
            rows.len() - 1
        });
        Filed { row, last: job.last_caller(calls).filter(|_| attendance.is_whole(calls, step)) }
    };
    let mut filed_collectives = vec![None::<Filed>; job.collectives.len()];
    for (id, timeline) in job.timeline_ids().zip(&job.timelines) {
        let exposed_ns = timeline.exposed_by_call_ns();
        for (step, call) in timeline.steps.iter().flat_map(|step| step.calls().map(|call| (step.number, call))) {
            let timing = timeline.timings[call];
            let filed = match timing.collective {
                Some(collective) => *filed_collectives[collective]
                    .get_or_insert_with(|| file(&mut rows, &job.collectives[collective].members, step)),
                None => file(&mut rows, &[CallRef { timeline: id, call }], step),
            };
            let duration_ns = timeline.caller.calls[call].duration_ns() as f64;
            let tally = rows[filed.row].members.entry(id).or_default();
            tally.calls += 1;
            tally.duration_ns += duration_ns;
            tally.exposed_ns += exposed_ns[call] as f64;
            if let Some(last) = filed.last {
                tally.whole_calls += 1;
                tally.transfer_ns += timing.transfer_ns as f64;
                tally.wait_ns += duration_ns - timing.transfer_ns as f64;
                tally.came_last += usize::from(last == id);
            }
        }
    }
    rows
}
