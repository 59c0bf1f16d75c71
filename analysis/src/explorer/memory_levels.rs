//! How much memory one process held over the capture, and where that peaked.

use std::cmp::Reverse;

use fleetprof_common::{Field, NodeId, TimelineId, Usage};
use serde::Serialize;
use ts_rs::TS;

use super::session::{LoadedSession, Member};
use crate::{error::QueryError, words};

/// The capture is cut into this many slots, and each keeps its highest level.
const SLOTS: i64 = 600;

/// For a whole process, under the id of its first device.
#[derive(Serialize, TS)]
pub(super) struct WorkerMemory {
    id: usize,
    label: String,
    source: MemorySource,
    /// Each is a time and the bytes in use.
    points: Vec<(i64, i64)>,
    pub(super) peak_bytes: i64,
    /// The start and the end of the span or the step that first reached the peak.
    peak_between_ns: (i64, i64),
    peak_op: Option<String>,
    /// The size of its device's memory.
    capacity_bytes: Option<u64>,
}

/// The best one that the trace has.
#[derive(Clone, Copy, PartialEq, Serialize, TS)]
#[serde(rename_all = "snake_case")]
enum MemorySource {
    /// The allocator's level in each span that allocates or releases.
    Allocations,
    /// Each step's peak on the fullest device.
    DevicePeaks,
    /// Each step's peak of the process's resident set.
    ProcessPeaks,
}

/// The most bytes that were in use during an op or a step.
#[derive(Clone, Copy)]
struct Level {
    start_ns: i64,
    end_ns: i64,
    bytes: i64,
    op: Option<NodeId>,
}

impl Level {
    /// Of two that are equally high, the earlier counts.
    fn height(&self) -> (i64, Reverse<i64>) {
        (self.bytes, Reverse(self.end_ns))
    }
}

fn of_allocations(session: &LoadedSession, member: &Member) -> Result<Vec<Level>, QueryError> {
    let worker = member.timeline.worker;
    let offsets_ns = session.profile.clock_offsets(worker);
    let slot_ns = session.duration_ns / SLOTS + 1;
    let mut slots = vec![None::<Level>; SLOTS as usize];
    let fields = [Field::Node, Field::Lane, Field::Start, Field::Duration, Field::AllocatorBytesInUse];
    session.profile.scan(worker, Some(&fields), None, |spans| {
        for span in spans.rows.iter().filter(|span| span.memory.allocator_bytes_in_use > 0 && span.start.is_known()) {
            let start_ns = session.realigned_ns(member, span.start.aligned(offsets_ns[span.lane]));
            let end_ns = start_ns.saturating_add(span.duration_ns);
            let level = Level { start_ns, end_ns, bytes: span.memory.allocator_bytes_in_use, op: Some(span.node) };
            let slot = &mut slots[(end_ns / slot_ns).clamp(0, SLOTS - 1) as usize];
            *slot = slot.iter().copied().chain([level]).max_by_key(Level::height);
        }
    })?;
    Ok(slots.into_iter().flatten().collect())
}

fn of_steps(session: &LoadedSession, member: &Member, peak_of: fn(Usage) -> Option<i64>) -> Vec<Level> {
    let levels = member.timeline.steps.iter().filter_map(|step| {
        let start_ns = session.instant_ns(member, step.start);
        let end_ns = start_ns.saturating_add(step.duration_ns);
        Some(Level { start_ns, end_ns, bytes: peak_of(step.usage)?, op: None })
    });
    levels.collect()
}

impl WorkerMemory {
    /// None if the trace says nothing of its memory.
    pub(super) fn read(session: &LoadedSession, id: TimelineId) -> Result<Option<Self>, QueryError> {
        let member = &session.members[id];
        let worker = &session.profile.workers[member.timeline.worker];
        let sources = [
            (MemorySource::Allocations, of_allocations(session, member)?),
            (MemorySource::DevicePeaks, of_steps(session, member, |usage| usage.peak_device_memory_bytes)),
            (MemorySource::ProcessPeaks, of_steps(session, member, |usage| usage.peak_process_memory_bytes)),
        ];
        Ok(sources.into_iter().find_map(|(source, levels)| {
            let peak = levels.iter().copied().max_by_key(Level::height)?;
            let points = match source {
                MemorySource::Allocations => levels.iter().map(|level| (level.end_ns, level.bytes)).collect(),
                _ => levels.iter().flat_map(|it| [(it.start_ns, it.bytes), (it.end_ns, it.bytes)]).collect(),
            };
            let capacity_bytes = worker.devices.iter().filter_map(|device| device.memory_bytes).max();
            Some(Self {
                id: id.index(),
                label: words::workers(&session.profile, &[member.timeline.worker]),
                source,
                points,
                peak_bytes: peak.bytes,
                peak_between_ns: (peak.start_ns, peak.end_ns),
                peak_op: peak.op.map(|op| worker.nodes[op].definition.name.clone()),
                capacity_bytes: capacity_bytes.filter(|_| source != MemorySource::ProcessPeaks),
            })
        }))
    }
}
