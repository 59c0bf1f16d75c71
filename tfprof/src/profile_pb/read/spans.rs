//! A saved node's `ExecProfile`s, read back into each worker's spans.

use fleetprof_common::{Counts, HostTime, Kind, LaneId, Memory, Span, Spans, WorkerId};
use fleetprof_proto::{
    v1::ExecShare,
    wire::{Value, fields, put_bytes, read_varint},
};

use super::{
    damage::Damage,
    layout::{Layout, WorkerNode},
    raw::{RawExec, RawNode},
};
use crate::{
    profile_pb::schema::{exec_memory, exec_profile, exec_time, tuple},
    rounder::NS_PER_MICRO,
};

/// Who wrote a file.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Writer {
    Fleetprof,
    Tfprof,
}

/// A run's start on the common clock, or 0 if it is unknown, and its duration. Both are microseconds.
#[derive(Clone, Copy)]
struct RunTime {
    start: i64,
    duration: i64,
}

pub(super) struct SpanReader<'a> {
    layout: &'a Layout<'a>,
    /// By worker, then by lane.
    clock_offsets_ns: &'a [Vec<i64>],
    writer: Writer,
    /// By worker.
    pub(super) spans: Vec<Spans>,
    /// By worker: its own form of the node being read.
    own_nodes: Vec<Option<WorkerNode>>,
    /// The outputs or the allocations of the span being read.
    details: Vec<u8>,
}

impl<'a> SpanReader<'a> {
    pub(super) fn new(layout: &'a Layout<'a>, clock_offsets_ns: &'a [Vec<i64>], writer: Writer) -> Self {
        let workers = clock_offsets_ns.len();
        let spans = vec![Spans::default(); workers];
        Self { layout, clock_offsets_ns, writer, spans, own_nodes: vec![None; workers], details: Vec::new() }
    }

    /// `index` is the node's place in the file.
    pub(super) fn read_node(&mut self, index: usize, node: &RawNode) -> Result<(), Damage> {
        let members = &self.layout.members[index];
        self.own_nodes.fill(None);
        for &member in members {
            self.own_nodes[member.worker] = Some(member);
        }
        let mut exec = RawExec::default();
        for stored in &node.execs {
            exec.split(stored.bytes)?;
            if self.writer == Writer::Tfprof {
                exec.shares = self.guess_shares(&exec, members);
            }
            self.add_runs(stored.step, &exec)?;
            self.add_shares(stored.step, &exec)?;
        }
        Ok(())
    }

    /// A span of the node being read, with its time back on its host's clock. `lane` defaults to the node's own.
    #[inline]
    fn span(&self, worker: WorkerId, lane: Option<LaneId>, step: i64, time: RunTime) -> Result<Span, Damage> {
        let own = self.own_nodes.get(worker.index()).copied().flatten().ok_or(Damage::RunsDoNotFit)?;
        let step = *self.layout.steps.get(&(worker, step)).ok_or(Damage::RunsDoNotFit)?;
        let lane = lane.unwrap_or(own.lane);
        let offset = self.clock_offsets_ns[worker][lane] / NS_PER_MICRO;
        let start = match time.start {
            ..=0 => HostTime::UNKNOWN,
            known => HostTime::from_unix_ns(known.saturating_add(offset).saturating_mul(NS_PER_MICRO)),
        };
        let duration_ns = time.duration.saturating_mul(NS_PER_MICRO);
        Ok(Span { node: own.node, step, lane, start, duration_ns, self_ns: duration_ns, ..Span::default() })
    }

    /// Each CPU time takes the next memory entry.
    fn add_runs(&mut self, step: i64, exec: &RawExec) -> Result<(), Damage> {
        let mut memory_entries = exec.memory_entries();
        let mut last_cpu_run = None;
        for times in &exec.times {
            let owner = *self.layout.keys.get(times.key).ok_or(Damage::RunsDoNotFit)?;
            let kind = if times.counts == Counts::Cpu { Kind::Op } else { Kind::Kernel };
            for field in fields(times.bytes) {
                let (exec_time::TIMES, Value::Bytes(tuple)) = field? else { continue };
                let timed = self.span(owner.worker, Some(owner.lane), step, read_time(tuple)?)?;
                let mut span = Span { kind, counts: times.counts, ..timed };
                self.details.clear();
                if times.counts == Counts::Cpu {
                    add_memory(&mut span.memory, memory_entries.next().unwrap_or_default(), &mut self.details)?;
                    last_cpu_run = Some((owner.worker, self.spans[owner.worker].rows.len()));
                }
                self.spans[owner.worker].push(span, &self.details, &[]);
            }
        }
        // tfprof sums every memory entry, even if there are more of them than runs.
        if let Some((worker, row)) = last_cpu_run {
            for entry in memory_entries {
                add_memory(&mut self.spans[worker].rows[row].memory, entry, &mut self.details)?;
            }
        }
        Ok(())
    }

    /// Each share becomes a span that counts only as presence, and holds that worker's allocations.
    fn add_shares(&mut self, step: i64, exec: &RawExec) -> Result<(), Damage> {
        let mut allocations = exec.allocations.iter();
        for share in &exec.shares {
            let worker = WorkerId(share.worker);
            let time =
                RunTime { start: share.start_micros, duration: share.end_micros.saturating_sub(share.start_micros) };
            let span = self.span(worker, None, step, time)?;
            self.details.clear();
            for record in allocations.by_ref().take(share.allocations as usize) {
                put_bytes(&mut self.details, exec_profile::ALLOCATIONS, record);
            }
            self.spans[worker].push(span, &[], &self.details);
        }
        Ok(())
    }

    /// tfprof's own files do not say whose the allocations are, nor the records that add no time. The first worker
    /// that shows in the step gets the allocations, and a lone one also gets the time range.
    fn guess_shares(&self, exec: &RawExec, members: &[WorkerNode]) -> Vec<ExecShare> {
        let owner = |key: &[u8]| self.layout.keys.get(key).map(|owner| owner.worker);
        let with_times: Vec<WorkerId> = exec.times.iter().filter_map(|times| owner(times.key)).collect();
        let mut present = with_times.clone();
        present.extend(exec.devices.iter().filter_map(|key| owner(key)));
        if present.is_empty() {
            present.extend(members.first().map(|member| member.worker));
        }
        present.sort_unstable();
        present.dedup();

        let mut next = ExecShare { allocations: exec.allocations.len() as u32, ..ExecShare::default() };
        let has_key_without_times = exec.devices.len() > exec.times.len() || exec.times.is_empty();
        if present.len() == 1 && has_key_without_times {
            next.start_micros = exec.start_micros;
            next.end_micros = exec.end_micros;
        }
        let mut shares = Vec::new();
        for worker in present {
            if next.start_micros != 0 || next.allocations > 0 || !with_times.contains(&worker) {
                shares.push(ExecShare { worker: worker.0, ..next });
                next.allocations = 0;
            }
        }
        shares
    }
}

/// Reads a `Tuple`, whose values may be packed or not.
fn read_time(encoded: &[u8]) -> Result<RunTime, Damage> {
    let mut values = [0; 2];
    let mut count = 0;
    let mut push = |value: u64| {
        values[count.min(1)] = value as i64;
        count += 1;
    };
    for field in fields(encoded) {
        match field? {
            (tuple::VALUES, Value::Varint(value)) => push(value),
            (tuple::VALUES, Value::Bytes(mut packed)) => {
                while !packed.is_empty() {
                    push(read_varint(&mut packed)?);
                }
            }
            _ => {}
        }
    }
    match values {
        _ if count != values.len() => Err(Damage::NotATime),
        [_, ..0] => Err(Damage::NegativeDuration),
        [start, duration] => Ok(RunTime { start, duration }),
    }
}

/// Adds an `ExecMemory` to `memory`, and copies its outputs to `outputs`.
fn add_memory(memory: &mut Memory, entry: &[u8], outputs: &mut Vec<u8>) -> Result<(), Damage> {
    use exec_memory::*;
    for field in fields(entry) {
        match field? {
            (OUTPUT_MEMORY, Value::Bytes(output)) => put_bytes(outputs, OUTPUT_MEMORY, output),
            (number, Value::Varint(bytes)) => {
                let sum = match number {
                    HOST_TEMP_BYTES | ACCELERATOR_TEMP_BYTES => &mut memory.temp_bytes,
                    HOST_PERSISTENT_BYTES | ACCELERATOR_PERSISTENT_BYTES => &mut memory.persistent_bytes,
                    REQUESTED_BYTES => &mut memory.requested_bytes,
                    PEAK_BYTES => &mut memory.peak_bytes,
                    RESIDUAL_BYTES => &mut memory.residual_bytes,
                    OUTPUT_BYTES => &mut memory.output_bytes,
                    ALLOCATOR_BYTES_IN_USE => &mut memory.allocator_bytes_in_use,
                    _ => continue,
                };
                *sum = sum.saturating_add(bytes as i64);
            }
            _ => {}
        }
    }
    Ok(())
}
