//! One worker's spans, grouped by node. They are stored in the order of time, and a `ProfileProto` lists them by node.
//!
//! All workers' runs are in memory at once, so each is packed as a few varints: a third of its size in the file.

use std::ops::Range;

use fleetprof_common::{Counts, Field, Memory, NodeId, StringId, Worker, WorkerId};
use fleetprof_files::Result;
use fleetprof_proto::{
    v1,
    wire::{put_bytes, put_int, put_nested, put_varint, read_varint},
};
use fleetprof_store::Profile;

use crate::{
    merged_graph::Member,
    profile_pb::{
        keys::key_prefix,
        schema::{exec_memory, map_entry},
    },
    rounder::{NS_PER_MICRO, Rounder},
};

const FIELDS: &[Field] = &[
    Field::Node,
    Field::Step,
    Field::Counts,
    Field::Lane,
    Field::Start,
    Field::Duration,
    Field::SelfTime,
    Field::RequestedBytes,
    Field::PeakBytes,
    Field::ResidualBytes,
    Field::OutputBytes,
    Field::TempBytes,
    Field::PersistentBytes,
    Field::AllocatorBytesInUse,
    Field::Details,
];

/// Room for a worker's runs is reserved by its steps' counts, which a damaged file may overstate.
const MOST_RESERVED_RUNS: usize = 1 << 20;
const USUAL_PACKED_BYTES: usize = 32;
/// Packed in place of a start that is unknown.
const NO_START: u64 = 1 << 63;
/// A run's key and its [`Counts`] share one varint, of which the latter takes this many low bits.
const COUNTS_BITS: u32 = 2;
/// A packed run's two byte strings are protobuf fields of this number, so each starts with one byte of tag.
const PACKED_BYTES: u32 = 1;

/// One span, as tfprof counts it. Times are microseconds on the common clock.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    pub(super) worker: WorkerId,
    /// A place in its worker's keys. Unused if it counts only as presence.
    pub(super) key: u32,
    pub(super) counts: Counts,
    /// 0 if it is unknown.
    pub(super) start: i64,
    pub(super) duration: i64,
    /// An encoded `ExecMemory` without its time.
    pub(super) memory: &'a [u8],
    /// An encoded `ExecProfile` that has only `allocations`.
    pub(super) allocations: &'a [u8],
}

/// The key that one placement of one worker has in `cpu_execs` or `accelerator_execs`.
pub(super) struct RunKey {
    pub(super) owner: v1::Lane,
    /// As the first field of a map's entry.
    pub(super) encoded: Vec<u8>,
}

pub(super) struct WorkerRuns {
    /// Node after node, and step after step within each.
    packed: Vec<u8>,
    /// Where each node's runs start in `packed`, and where the last one's end.
    offsets: Vec<usize>,
    /// Packed starts are relative to this, which makes them short.
    origin_micros: i64,
    /// In the order of their first use.
    pub(super) keys: Vec<RunKey>,
}

/// What is decided once for all spans of a lane.
struct LaneFacts {
    placement: StringId,
    is_cpu: bool,
    /// The origin, by the clock of the lane's host.
    origin_micros: i64,
}

/// The owner and the size of one packed run.
struct Packed {
    node: NodeId,
    bytes: u32,
}

/// Runs of one step that were recorded one after the other.
struct Stretch {
    step: usize,
    runs: Range<usize>,
    first_byte: usize,
}

/// The runs of one node on one worker that have not been unpacked yet.
pub(super) struct PackedRuns<'a> {
    worker: WorkerId,
    origin_micros: i64,
    rest: &'a [u8],
}

impl WorkerRuns {
    /// `kept` lists the numbers of the steps to write, rising.
    pub(super) fn gather(profile: &Profile, id: WorkerId, kept: &[i64]) -> Result<Self> {
        let worker = &profile.workers[id];
        let own_steps = worker.steps.iter().map(|step| kept.binary_search(&step.number).ok());
        // By step id: its place in `kept`.
        let step_places: Vec<Option<usize>> = [None].into_iter().chain(own_steps).collect();
        let wanted_steps: Vec<bool> = step_places.iter().map(Option::is_some).collect();
        let first_start = worker.steps.iter().map(|step| step.start).filter(|start| start.is_known()).min();
        let origin = first_start.unwrap_or_default().aligned(profile.host_of(id).clock_offset_ns);
        let origin_micros = origin.unix_ns() / NS_PER_MICRO - 1;
        let lanes = lane_facts(worker, &profile.clock_offsets(id), origin_micros);

        let mut keys = Vec::new();
        let mut key_of_placement: Vec<Option<u32>> = vec![None; worker.strings.len()];
        let mut rounder = Rounder::new(worker.nodes.len());
        let kept_steps = worker.steps.iter().filter(|step| kept.binary_search(&step.number).is_ok());
        let events =
            kept_steps.fold(0usize, |sum, step| sum.saturating_add(step.events as usize)).min(MOST_RESERVED_RUNS);
        let mut in_time_order = Vec::with_capacity(events * USUAL_PACKED_BYTES);
        let mut sizes = Vec::with_capacity(events);
        let mut stretches: Vec<Stretch> = Vec::new();
        profile.scan(id, Some(FIELDS), Some(&wanted_steps), |spans| {
            for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing) {
                let Some(step) = step_places[span.step] else { continue };
                let lane = &lanes[span.lane];
                let mut key = 0;
                let mut duration = span.duration_ns / NS_PER_MICRO;
                if span.counts != Counts::Presence {
                    key = *key_of_placement[lane.placement].get_or_insert_with(|| {
                        keys.push(RunKey::new(profile, id, lane.placement));
                        keys.len() as u32 - 1
                    });
                    duration = rounder.micros(span);
                }
                let start = match span.start.is_known() {
                    true => (span.start.unix_ns() / NS_PER_MICRO - lane.origin_micros) as u64,
                    false => NO_START,
                };
                let out = &mut in_time_order;
                let length_before = out.len();
                match stretches.last_mut().filter(|stretch| stretch.step == step) {
                    Some(stretch) => stretch.runs.end += 1,
                    None => {
                        stretches.push(Stretch { step, runs: sizes.len()..sizes.len() + 1, first_byte: length_before })
                    }
                }
                put_varint(out, step as u64);
                put_varint(out, u64::from(key) << COUNTS_BITS | span.counts as u64);
                put_varint(out, start);
                put_varint(out, duration as u64);
                put_nested(out, PACKED_BYTES, |out| put_memory(out, &span.memory, lane.is_cpu, spans.outputs(span)));
                put_bytes(out, PACKED_BYTES, spans.allocations(span));
                sizes.push(Packed { node: span.node, bytes: (out.len() - length_before) as u32 });
            }
        })?;
        stretches.sort_by_key(|stretch| stretch.step);
        let (packed, offsets) = sort_by_node(&in_time_order, &sizes, &stretches, worker.nodes.len());
        Ok(Self { packed, offsets, origin_micros, keys })
    }

    pub(super) fn of_member(&self, Member { worker, node }: Member) -> PackedRuns<'_> {
        let rest = &self.packed[self.offsets[node.index()]..self.offsets[node.index() + 1]];
        PackedRuns { worker, origin_micros: self.origin_micros, rest }
    }
}

impl<'a> PackedRuns<'a> {
    pub(super) fn bytes(&self) -> usize {
        self.rest.len()
    }

    /// A place in the list of kept steps.
    #[inline]
    pub(super) fn next_step(&self) -> Option<usize> {
        let mut ahead = self.rest;
        (!ahead.is_empty()).then(|| take_number(&mut ahead) as usize)
    }

    /// Unpacks the next runs as long as they are of this step, in the order of their recording.
    #[inline]
    pub(super) fn take_step(&mut self, step: usize, runs: &mut Vec<Run<'a>>) {
        while self.next_step() == Some(step) {
            let rest = &mut self.rest;
            take_number(rest);
            let key_and_counts = take_number(rest);
            let start = take_number(rest);
            let duration = take_number(rest);
            let memory = take_bytes(rest);
            let allocations = take_bytes(rest);
            runs.push(Run {
                worker: self.worker,
                key: (key_and_counts >> COUNTS_BITS) as u32,
                counts: Counts::from_number((key_and_counts % (1 << COUNTS_BITS)) as i64),
                start: if start == NO_START { 0 } else { self.origin_micros.wrapping_add(start as i64) },
                duration: duration as i64,
                memory,
                allocations,
            });
        }
    }
}

impl RunKey {
    fn new(profile: &Profile, worker: WorkerId, placement: StringId) -> Self {
        let placement = profile.workers[worker].string(placement);
        let key = key_prefix(profile, worker) + placement;
        let mut encoded = Vec::new();
        put_bytes(&mut encoded, map_entry::KEY, key.as_bytes());
        Self { owner: v1::Lane { key, worker: worker.0, device: placement.into() }, encoded }
    }
}

fn lane_facts(worker: &Worker, clock_offsets_ns: &[i64], origin_micros: i64) -> Vec<LaneFacts> {
    let lanes = worker.lanes.iter().zip(clock_offsets_ns);
    let facts = lanes.map(|(lane, offset_ns)| LaneFacts {
        placement: lane.placement,
        is_cpu: worker.string(lane.placement).contains("cpu"),
        origin_micros: origin_micros + offset_ns / NS_PER_MICRO,
    });
    facts.collect()
}

/// A counting sort, which keeps each node's runs in the stretches' order. Returns the bytes and the nodes' offsets.
fn sort_by_node(unsorted: &[u8], sizes: &[Packed], stretches: &[Stretch], node_count: usize) -> (Vec<u8>, Vec<usize>) {
    let mut offsets = vec![0; node_count + 1];
    for run in sizes {
        offsets[run.node.index() + 1] += run.bytes as usize;
    }
    for node in 0..node_count {
        offsets[node + 1] += offsets[node];
    }
    let mut sorted = vec![0; unsorted.len()];
    let mut next_free = offsets.clone();
    for stretch in stretches {
        let mut unread = &unsorted[stretch.first_byte..];
        for run in &sizes[stretch.runs.clone()] {
            let (bytes, rest) = unread.split_at(run.bytes as usize);
            sorted[next_free[run.node]..][..bytes.len()].copy_from_slice(bytes);
            next_free[run.node] += bytes.len();
            unread = rest;
        }
    }
    (sorted, offsets)
}

#[inline]
fn put_memory(out: &mut Vec<u8>, memory: &Memory, is_cpu: bool, outputs: &[u8]) {
    use exec_memory::*;
    put_int(out, if is_cpu { HOST_TEMP_BYTES } else { ACCELERATOR_TEMP_BYTES }, memory.temp_bytes);
    put_int(out, if is_cpu { HOST_PERSISTENT_BYTES } else { ACCELERATOR_PERSISTENT_BYTES }, memory.persistent_bytes);
    put_int(out, REQUESTED_BYTES, memory.requested_bytes);
    put_int(out, PEAK_BYTES, memory.peak_bytes);
    put_int(out, RESIDUAL_BYTES, memory.residual_bytes);
    put_int(out, OUTPUT_BYTES, memory.output_bytes);
    put_int(out, ALLOCATOR_BYTES_IN_USE, memory.allocator_bytes_in_use);
    out.extend_from_slice(outputs);
}

/// The bytes are our own, so they cannot be malformed.
#[inline]
fn take_number(packed: &mut &[u8]) -> u64 {
    read_varint(packed).unwrap_or(0)
}

#[inline]
fn take_bytes<'a>(packed: &mut &'a [u8]) -> &'a [u8] {
    let mut after_tag = &packed[1..];
    let length = take_number(&mut after_tag) as usize;
    let (bytes, rest) = after_tag.split_at(length);
    *packed = rest;
    bytes
}
