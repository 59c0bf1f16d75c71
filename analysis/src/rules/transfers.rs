//! The transfer times of the collectives that cross hosts, sorted so that like can be compared with like.

use std::collections::BTreeMap;

use fleetprof_common::{CollectiveId, CollectiveKind, TimelineId, collectives::CallRef, stats};

use crate::model::{Cohort, Job};

/// One collective, from its last member's arrival on.
pub(super) struct Transfer {
    pub(super) collective: CollectiveId,
    /// A place among the cohort's steps.
    pub(super) step: usize,
    pub(super) ns: f64,
    pub(super) bytes: Option<f64>,
    pub(super) on_device: bool,
}

/// Collectives that share this should take equally long.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Signature<'a> {
    kind: CollectiveKind,
    label: &'a str,
    bytes: i64,
    shapes: &'a str,
    members: usize,
}

impl Signature<'_> {
    pub(super) fn has_size(&self) -> bool {
        self.bytes != 0 || !self.shapes.is_empty()
    }
}

/// By signature, and then by the rising members of each group.
pub(super) type Transfers<'a> = BTreeMap<Signature<'a>, BTreeMap<Vec<TimelineId>, Vec<Transfer>>>;

/// The median over the members, and for a send the longer side's.
fn transfer_ns(job: &Job, members: &[CallRef], is_one_way: bool) -> f64 {
    let timings = members.iter().map(|member| job.timelines[member.timeline].timings[member.call]);
    let times = timings.filter(|timing| timing.waits_for_all).map(|timing| timing.transfer_ns as f64);
    if is_one_way { stats::most(times) } else { stats::median(times) }
}

pub(super) fn between_hosts<'a>(cohort: &Cohort<'a>) -> Transfers<'a> {
    let job = cohort.job;
    let mut transfers = Transfers::new();
    let mut is_listed = vec![false; job.collectives.len()];
    for &member in &cohort.members {
        let timeline = &job.timelines[member];
        let calls = cohort.all_steps().flat_map(|step| cohort.step(member, step).calls().map(move |call| (step, call)));
        for (step, id) in calls {
            let Some(collective) = timeline.timings[id].collective.filter(|&it| !is_listed[it]) else { continue };
            is_listed[collective] = true;
            let members = &job.collectives[collective].members;
            if members.iter().all(|other| job.host_of(other.timeline) == job.host_of(member)) {
                continue;
            }
            let call = timeline.caller.calls[id];
            let channel = timeline.caller.channel_of(id);
            let payload = timeline.queueing[id].payload;
            let signature = Signature {
                kind: channel.kind,
                label: &channel.label,
                bytes: payload.bytes,
                shapes: job.profile.workers[timeline.worker].string(payload.shapes),
                members: members.len(),
            };
            let mut group: Vec<TimelineId> = members.iter().map(|member| member.timeline).collect();
            group.sort_unstable();
            transfers.entry(signature).or_default().entry(group).or_default().push(Transfer {
                collective,
                step,
                ns: transfer_ns(job, members, call.flow.is_one_way()),
                bytes: (payload.bytes > 0).then_some(payload.bytes as f64),
                on_device: call.on_device,
            });
        }
    }
    transfers
}
