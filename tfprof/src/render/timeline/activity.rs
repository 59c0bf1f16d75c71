//! What each shown node did in one step. Times are microseconds on the common clock.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, NodeId, StepId, WorkerId};
use fleetprof_files::Result;
use fleetprof_proto::tensorflow::tfprof::ExecProfile;
use foldhash::HashMap;
use prost::Message;

use crate::{merged_graph::Member, nodes::Nodes, rounder::NS_PER_MICRO, views::row::Row};

#[derive(Clone, Copy)]
pub(super) struct Run {
    /// A place in the merged graph.
    pub(super) node: usize,
    pub(super) start: i64,
    pub(super) duration: i64,
}

impl Run {
    pub(super) fn end(&self) -> i64 {
        self.start + self.duration
    }
}

/// What one worker's node did.
#[derive(Default)]
pub(super) struct Activity<'a> {
    /// A place in the merged graph.
    pub(super) node: usize,
    /// The CPU or GPU that the node is filed under.
    pub(super) placement: &'a str,
    /// By the placement of their lane, which may be a stream.
    pub(super) runs: BTreeMap<&'a str, Vec<Run>>,
    /// By time: the bytes that it took, less those that it freed.
    pub(super) allocations: BTreeMap<i64, i64>,
    /// By the end of a run: all that the allocator had in use.
    pub(super) bytes_in_use: BTreeMap<i64, i64>,
    /// For every step, and not only the one shown.
    pub(super) persistent_bytes: BTreeMap<StepId, i64>,
    has_start: bool,
}

/// For each worker, in the order of the rows. Nodes with no time or no placement are left out.
pub(super) fn read<'a>(rows: &[Row], nodes: &Nodes<'a>, step: i64) -> Result<BTreeMap<WorkerId, Vec<Activity<'a>>>> {
    let mut shown: BTreeMap<WorkerId, Vec<(usize, Member)>> = BTreeMap::new();
    for &node in rows.iter().flat_map(|row| &row.nodes) {
        for &member in &nodes.graph.nodes[node].members {
            shown.entry(member.worker).or_default().push((node, member));
        }
    }
    shown.into_iter().map(|(worker, members)| Ok((worker, of_worker(nodes, worker, &members, step)?))).collect()
}

fn of_worker<'a>(nodes: &Nodes<'a>, id: WorkerId, members: &[(usize, Member)], step: i64) -> Result<Vec<Activity<'a>>> {
    let profile = nodes.graph.profile();
    let worker = &profile.workers[id];
    let offsets_ns = profile.clock_offsets(id);
    let places: HashMap<NodeId, usize> = members.iter().map(|(_, member)| member.node).zip(0..).collect();
    let blank = |&(node, member): &(usize, Member)| Activity {
        node,
        placement: nodes.graph.placement(member),
        ..Activity::default()
    };
    let mut activities: Vec<Activity> = members.iter().map(blank).collect();
    profile.scan(id, None, None, |spans| {
        for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing) {
            let Some(own_step) = span.step.step() else { continue };
            let Some(&place) = places.get(&span.node) else { continue };
            let activity = &mut activities[place];
            if span.counts == Counts::Cpu {
                let held = activity.persistent_bytes.entry(span.step).or_default();
                *held = held.saturating_add(span.memory.persistent_bytes);
            }
            if worker.steps[own_step].number != step {
                continue;
            }
            let offset = offsets_ns[span.lane] / NS_PER_MICRO;
            for record in ExecProfile::decode(spans.allocations(span)).unwrap_or_default().allocations {
                let change = activity.allocations.entry(record.alloc_micros.saturating_sub(offset)).or_default();
                *change = change.saturating_add(record.alloc_bytes);
            }
            if !span.start.is_known() {
                continue;
            }
            activity.has_start = true;
            let start = span.start.unix_ns() / NS_PER_MICRO - offset;
            let run = Run { node: activity.node, start, duration: span.duration_ns / NS_PER_MICRO };
            if span.counts != Counts::Presence {
                activity.runs.entry(worker.string(worker.placement(span.lane))).or_default().push(run);
            }
            if span.counts == Counts::Cpu {
                activity.bytes_in_use.insert(run.end(), span.memory.allocator_bytes_in_use);
            }
        }
    })?;
    activities.retain(|activity| activity.has_start && !activity.placement.is_empty());
    Ok(activities)
}
