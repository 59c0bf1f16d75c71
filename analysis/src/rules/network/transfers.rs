//! The transfer times of the collectives, sorted so that like can be compared with like.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{CollectiveId, CollectiveKind, CommonTime, HostId, TimelineId, collectives::CallRef, stats};
use foldhash::HashMap;

use crate::model::{Attendance, Cohort, Job, bus_bytes};

/// Bandwidth grows with the size of a message, so sizes are compared only within this factor of each other.
const LIKE_SIZE_FACTOR: f64 = 1.25;

/// One collective, from its last member's arrival on.
pub(super) struct Transfer<'a> {
    pub(super) collective: CollectiveId,
    /// A place among the cohort's steps.
    pub(super) step: usize,
    pub(super) ns: f64,
    pub(super) end: CommonTime,
    /// None if the trace has no size.
    pub(super) bus_bytes: Option<f64>,
    pub(super) signature: Signature<'a>,
}

/// Collectives that share this should be equally fast.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Signature<'a> {
    kind: CollectiveKind,
    label: &'a str,
    pub(super) on_device: bool,
    pub(super) size: Size<'a>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Size<'a> {
    /// The least of the sizes that are like it.
    Bytes(i64),
    Shapes(&'a str),
    /// With no size in the trace, a call is known by its place among its group's in the step.
    Nth {
        place: usize,
        of: usize,
    },
}

/// Where a member stands in the job's program. Sibling groups have equal sets of these.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Position {
    role: usize,
    /// How many other groups the member used first.
    earlier_groups: usize,
}

/// The transfers of one set of members, in the order of their steps.
pub(super) struct GroupTransfers<'a> {
    /// Rising.
    pub(super) members: Vec<TimelineId>,
    pub(super) hosts: BTreeSet<HostId>,
    pub(super) positions: BTreeSet<Position>,
    pub(super) transfers: Vec<Transfer<'a>>,
}

impl Transfer<'_> {
    /// What it moved, in a unit that is the same for all transfers of its signature.
    pub(super) fn amount(&self) -> f64 {
        self.bus_bytes.unwrap_or(1.0)
    }

    /// The inverse of its bandwidth.
    pub(super) fn ns_per_amount(&self) -> f64 {
        self.ns / self.amount()
    }
}

impl<'a> GroupTransfers<'a> {
    pub(super) fn crosses_hosts(&self) -> bool {
        self.hosts.len() > 1
    }

    pub(super) fn by_signature(&self) -> BTreeMap<Signature<'a>, Vec<&Transfer<'a>>> {
        let mut series = BTreeMap::<Signature, Vec<&Transfer>>::new();
        self.transfers.iter().for_each(|transfer| series.entry(transfer.signature).or_default().push(transfer));
        series
    }
}

/// None where a member left before the last one came, as a buffered send does: the data then moved at another time.
fn transfer<'a>(job: &'a Job, collective: CollectiveId, step: usize) -> Option<Transfer<'a>> {
    let calls = &job.collectives[collective].members;
    let timings = calls.iter().map(|it| job.timelines[it.timeline].timings[it.call]);
    if !timings.clone().all(|timing| timing.waits_for_all) {
        return None;
    }
    let payload_of = |it: &CallRef| job.timelines[it.timeline].queueing[it.call].payload;
    let largest = calls.iter().max_by_key(|it| payload_of(it).bytes)?;
    let timeline = &job.timelines[largest.timeline];
    let call = timeline.caller.calls[largest.call];
    let channel = timeline.caller.channel_of(largest.call);
    // A batch of sends and receives that names no peer may have waited for any number of others.
    if channel.kind == CollectiveKind::SendReceive && call.peer.is_none() && channel.label.is_empty() {
        return None;
    }
    let payload = payload_of(largest);
    let bus_bytes = bus_bytes(channel.kind, payload.bytes, calls.len());
    let size = match (bus_bytes, job.profile.workers[timeline.worker].string(payload.shapes)) {
        (Some(_), _) => Size::Bytes(payload.bytes),
        (None, "") => Size::Nth { place: 0, of: 0 },
        (None, shapes) => Size::Shapes(shapes),
    };
    let times_ns = timings.map(|timing| timing.transfer_ns as f64);
    Some(Transfer {
        collective,
        step,
        ns: if call.flow.is_one_way() { stats::most(times_ns) } else { stats::median(times_ns) },
        end: timeline.aligned(call.end),
        bus_bytes,
        signature: Signature { kind: channel.kind, label: &channel.label, on_device: call.on_device, size },
    })
}

/// Gives like sizes one signature.
fn round_sizes(groups: &mut [GroupTransfers]) {
    let transfers = groups.iter_mut().flat_map(|group| &mut group.transfers);
    let mut sizes: Vec<&mut i64> = transfers
        .filter_map(|transfer| match &mut transfer.signature.size {
            Size::Bytes(bytes) => Some(bytes),
            Size::Shapes(_) | Size::Nth { .. } => None,
        })
        .collect();
    sizes.sort_unstable();
    let mut least = 0;
    for bytes in sizes {
        if *bytes as f64 > LIKE_SIZE_FACTOR * least as f64 {
            least = *bytes;
        }
        *bytes = least;
    }
}

fn number_unsized_calls(group: &mut GroupTransfers) {
    for in_step in group.transfers.chunk_by_mut(|a, b| a.step == b.step) {
        let sizes = in_step.iter_mut().map(|transfer| &mut transfer.signature.size);
        let unknown: Vec<&mut Size> = sizes.filter(|size| matches!(size, Size::Nth { .. })).collect();
        let of = unknown.len();
        for (place, size) in unknown.into_iter().enumerate() {
            *size = Size::Nth { place, of };
        }
    }
}

/// The collectives that the profile has of every member. A CPU's inside one host are left out: they use no link, and
/// are as slow as the CPU is busy.
pub(super) fn by_group<'a>(cohort: &Cohort<'a>) -> Vec<GroupTransfers<'a>> {
    let job = cohort.job;
    let attendance = Attendance::of(job);
    let mut groups = Vec::<GroupTransfers>::new();
    let mut place_of = HashMap::<Vec<TimelineId>, usize>::default();
    let mut group_of = vec![None::<usize>; job.collectives.len()];
    for &member in &cohort.members {
        let mut used_groups = BTreeSet::new();
        let calls = cohort.all_steps().flat_map(|step| cohort.step(member, step).calls().map(move |call| (step, call)));
        for (step, call) in calls {
            let Some(collective) = job.timelines[member].timings[call].collective else { continue };
            let place = *group_of[collective].get_or_insert_with(|| {
                let calls = &job.collectives[collective].members;
                let mut members: Vec<TimelineId> = calls.iter().map(|call| call.timeline).collect();
                members.sort_unstable();
                let place = *place_of.entry(members).or_insert_with_key(|members| {
                    groups.push(GroupTransfers {
                        members: members.clone(),
                        hosts: members.iter().map(|&member| job.host_of(member)).collect(),
                        positions: BTreeSet::new(),
                        transfers: Vec::new(),
                    });
                    groups.len() - 1
                });
                let group = &mut groups[place];
                if attendance.is_whole(calls, cohort.numbers[step]) {
                    let uses_a_link = |it: &Transfer| it.signature.on_device || group.hosts.len() > 1;
                    group.transfers.extend(transfer(job, collective, step).filter(uses_a_link));
                }
                place
            });
            let earlier_groups = used_groups.len();
            if used_groups.insert(place) {
                groups[place].positions.insert(Position { role: cohort.role_of(member), earlier_groups });
            }
        }
    }
    groups.retain(|group| !group.transfers.is_empty());
    for group in &mut groups {
        group.transfers.sort_by_key(|transfer| transfer.step);
        number_unsized_calls(group);
    }
    round_sizes(&mut groups);
    groups
}
