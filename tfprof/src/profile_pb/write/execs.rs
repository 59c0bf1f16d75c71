//! A node's runs on all workers, as one `ExecProfile` for each step.

use fleetprof_common::Counts;
use fleetprof_proto::{
    v1::ExecShare,
    wire::{fields, put_bytes, put_header, put_int, put_nested, put_varint, varint_len},
};
use prost::Message;

use super::runs::{PackedRuns, Run, RunKey, WorkerRuns};
use crate::{
    merged_graph::Member,
    profile_pb::schema::{SHARES, exec_memory, exec_profile, exec_time, map_entry, profile_node, tuple},
};

/// The earliest start and the latest end of some runs. Both are 0 if none has a start.
#[derive(Clone, Copy, Default, PartialEq)]
struct TimeRange {
    start: i64,
    end: i64,
}

impl TimeRange {
    fn of<'a>(runs: impl Iterator<Item = &'a Run<'a>>) -> Self {
        let ranges = runs.filter(|run| run.start != 0).map(|run| Self { start: run.start, end: end_of(run) });
        ranges
            .reduce(|all, run| Self { start: all.start.min(run.start), end: all.end.max(run.end) })
            .unwrap_or_default()
    }
}

fn end_of(run: &Run) -> i64 {
    run.start.saturating_add(run.duration)
}

fn key_of<'a>(run: &Run, workers: &'a [WorkerRuns]) -> &'a RunKey {
    &workers[run.worker].keys[run.key as usize]
}

/// Writes a node's `execs` field. Only one step is unpacked at a time, since a node may have millions of runs.
pub(super) fn put_execs(out: &mut Vec<u8>, members: &[Member], workers: &[WorkerRuns], kept: &[i64]) {
    let mut unread: Vec<PackedRuns> = members.iter().map(|&member| workers[member.worker].of_member(member)).collect();
    let mut runs = Vec::new();
    let mut next_step = unread.iter().filter_map(PackedRuns::next_step).min();
    while let Some(step) = next_step.take() {
        runs.clear();
        unread.retain_mut(|of_member| {
            of_member.take_step(step, &mut runs);
            let Some(later) = of_member.next_step() else { return false };
            next_step = Some(next_step.map_or(later, |next| later.min(next)));
            true
        });
        put_nested(out, profile_node::EXECS, |out| {
            put_int(out, map_entry::KEY, kept[step]);
            put_nested(out, map_entry::VALUE, |out| put_exec(out, &mut runs, workers));
        });
    }
}

/// `runs` are those of one step, worker after worker.
fn put_exec(out: &mut Vec<u8>, runs: &mut [Run], workers: &[WorkerRuns]) {
    // The reader pairs memory entries with CPU times in the order of the keys.
    for of_worker in runs.chunk_by_mut(|a, b| a.worker == b.worker).filter(|of_worker| of_worker.len() > 1) {
        of_worker.sort_by_key(|run| (run.counts != Counts::Presence).then(|| &key_of(run, workers).owner.key));
    }
    let cpu_runs = || runs.iter().filter(|run| run.counts == Counts::Cpu);
    let range = TimeRange::of(runs.iter());
    put_int(out, exec_profile::RUN_COUNT, cpu_runs().count() as i64);
    put_int(out, exec_profile::ALL_START_MICROS, range.start);
    put_int(out, exec_profile::LATEST_END_MICROS, range.end);

    for of_key in runs.chunk_by(|a, b| a.worker == b.worker && a.key == b.key && a.counts == b.counts) {
        let field = match of_key[0].counts {
            Counts::Accelerator => exec_profile::ACCELERATOR_EXECS,
            Counts::Cpu => exec_profile::CPU_EXECS,
            Counts::Presence | Counts::Nothing => continue,
        };
        put_nested(out, field, |out| {
            out.extend_from_slice(&key_of(&of_key[0], workers).encoded);
            put_nested(out, map_entry::VALUE, |out| of_key.iter().for_each(|run| put_time(out, run)));
        });
    }
    for run in cpu_runs() {
        put_nested(out, exec_profile::MEMORY_EXECS, |out| {
            put_int(out, exec_memory::MEMORY_MICROS, end_of(run));
            out.extend_from_slice(run.memory);
        });
    }

    let keys_tell_all = runs.iter().all(|run| run.counts == Counts::Cpu && run.allocations.is_empty());
    if !keys_tell_all {
        runs.chunk_by(|a, b| a.worker == b.worker).for_each(|of_worker| put_allocations_and_share(out, of_worker));
    }
}

/// One entry of `ExecTime.times`: a `Tuple` of the start and the duration.
#[inline]
fn put_time(out: &mut Vec<u8>, run: &Run) {
    // Two varints are at most 20 bytes, so their field's tag and length take one byte each.
    const HEADER_BYTES: usize = 2;
    let values_bytes = varint_len(run.start as u64) + varint_len(run.duration as u64);
    put_header(out, exec_time::TIMES, HEADER_BYTES + values_bytes);
    put_header(out, tuple::VALUES, values_bytes);
    put_varint(out, run.start as u64);
    put_varint(out, run.duration as u64);
}

/// Allocations, and runs that add no time, come under no key. So our own field says whose they are.
fn put_allocations_and_share(out: &mut Vec<u8>, of_worker: &[Run]) {
    let mut share = ExecShare { worker: of_worker[0].worker.0, ..ExecShare::default() };
    for run in of_worker {
        out.extend_from_slice(run.allocations);
        share.allocations += fields(run.allocations).count() as u32;
    }
    let keyed_runs = || of_worker.iter().filter(|run| run.counts != Counts::Presence);
    let range = TimeRange::of(of_worker.iter());
    if range != TimeRange::of(keyed_runs()) {
        share.start_micros = range.start;
        share.end_micros = range.end;
    }
    if share.allocations > 0 || share.start_micros != 0 || keyed_runs().next().is_none() {
        put_bytes(out, SHARES, &share.encode_to_vec());
    }
}
