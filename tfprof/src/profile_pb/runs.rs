//! Events turned around. They are stored by worker and time, and a `ProfileProto` lists them by node and step.

use fleetprof_proto::{
    v1::{ExecShare, Lane},
    wire::{put_bytes, put_header, put_int, put_nested, put_varint, read_varint, varint_len},
};
use prost::Message;

use super::SHARES_FIELD;
use crate::{Counts, Profile, Result, Rounder, Span, merge::Member};

const COLUMNS: &[&str] = &[
    "node",
    "step_id",
    "counts",
    "device",
    "start_ns",
    "duration_ns",
    "self_ns",
    "requested_bytes",
    "peak_bytes",
    "residual_bytes",
    "output_bytes",
    "temp_bytes",
    "persistent_bytes",
    "allocator_bytes_in_use",
    "outputs",
    "allocations",
];

const NO_START: u64 = 1 << 63;

/// One worker's events grouped by node, in a form a third the size of what they become.
pub(super) struct WorkerRuns {
    bytes: Vec<u8>,
    /// Where each node's events start in `bytes`, and where the last one's end.
    offsets: Vec<usize>,
    /// Start times are on the common clock and relative to this, which makes them short.
    origin_micros: i64,
    pub(super) lanes: Vec<Lane>,
    /// Each lane's key as an encoded field 1.
    keys: Vec<Vec<u8>>,
}

#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    /// An index into the profile's kept steps.
    step: u32,
    worker: u32,
    lane: u32,
    counts: Counts,
    start: i64,
    duration: i64,
    /// An `ExecMemory` without its time, and the `allocations` of an `ExecProfile`.
    memory: &'a [u8],
    allocations: &'a [u8],
}

impl WorkerRuns {
    /// `kept` is the sorted list of the step numbers to write.
    pub(super) fn gather(profile: &Profile, index: usize, kept: &[i64]) -> Result<Self> {
        let (worker, host) = (&profile.workers[index], profile.host_of(index));
        let prefix = profile.key_prefix(index);
        let kept_steps = worker.steps.iter().map(|step| kept.binary_search(&step.number).ok());
        let kept_steps: Vec<Option<usize>> = [None].into_iter().chain(kept_steps).collect();
        let wanted: Vec<bool> = kept_steps.iter().map(Option::is_some).collect();
        let first_ns = worker.steps.iter().map(|step| step.start_ns).filter(|&start| start > 0).min().unwrap_or(0);
        let origin_micros = first_ns.saturating_sub(host.clock_offset_ns) / 1000 - 1;
        let bases: Vec<i64> = profile.clock_offsets(index).iter().map(|offset| origin_micros + offset / 1000).collect();

        let (mut lanes, mut lane_of) = (Vec::<Lane>::new(), vec![u32::MAX; worker.strings.len()]);
        let on_cpu: Vec<bool> = worker.strings.iter().map(|device| device.contains("cpu")).collect();
        let mut rounder = Rounder::new(worker.nodes.len());
        let (mut unsorted, mut entries) = (Vec::new(), Vec::<(u32, u32)>::new());
        profile.scan(index, Some(COLUMNS), Some(&wanted), |spans| {
            for span in spans.rows.iter().filter(|span| span.counts != Counts::Nothing) {
                let Some(step) = kept_steps[span.step_id as usize] else { continue };
                let (mut lane, mut micros) = (0, span.duration_ns / 1000);
                if span.counts != Counts::Presence {
                    let known = &mut lane_of[span.device as usize];
                    if *known == u32::MAX {
                        let device = worker.string(span.device);
                        *known = lanes.len() as u32;
                        lanes.push(Lane {
                            key: format!("{prefix}{device}"),
                            worker: index as u32,
                            device: device.into(),
                        });
                    }
                    (lane, micros) = (*known, rounder.micros(span));
                }
                let (at, out) = (unsorted.len(), &mut unsorted);
                put_varint(out, step as u64);
                put_varint(out, u64::from(lane) << 2 | span.counts as u64);
                put_varint(
                    out,
                    if span.start_ns > 0 {
                        (span.start_ns / 1000 - bases[span.device as usize]) as u64
                    } else {
                        NO_START
                    },
                );
                put_varint(out, micros as u64);
                put_nested(out, 1, |out| put_memory(out, span, on_cpu[span.device as usize], spans.outputs(span)));
                put_bytes(out, 1, spans.allocations(span));
                entries.push((span.node, (unsorted.len() - at) as u32));
            }
        })?;

        let mut offsets = vec![0; worker.nodes.len() + 1];
        entries.iter().for_each(|&(node, length)| offsets[node as usize + 1] += length as usize);
        (1..offsets.len()).for_each(|node| offsets[node] += offsets[node - 1]);
        let (mut bytes, mut next, mut rest) = (vec![0; unsorted.len()], offsets.clone(), &unsorted[..]);
        for (node, length) in entries {
            let (entry, at);
            ((entry, rest), at) = (rest.split_at(length as usize), next[node as usize]);
            bytes[at..at + entry.len()].copy_from_slice(entry);
            next[node as usize] += entry.len();
        }
        let key = |lane: &Lane| {
            let mut key = Vec::new();
            put_bytes(&mut key, 1, lane.key.as_bytes());
            key
        };
        let keys = lanes.iter().map(key).collect();
        Ok(Self { bytes, offsets, origin_micros, lanes, keys })
    }

    pub(super) fn size_of(&self, node: u32) -> usize {
        self.offsets[node as usize + 1] - self.offsets[node as usize]
    }

    pub(super) fn append<'a>(&'a self, member: Member, runs: &mut Vec<Run<'a>>) {
        let mut bytes = &self.bytes[self.offsets[member.node as usize]..self.offsets[member.node as usize + 1]];
        let number = |bytes: &mut &[u8]| read_varint(bytes).unwrap_or(0);
        let part = |bytes: &mut &'a [u8]| {
            *bytes = &bytes[1..];
            let (length, part) = (number(bytes) as usize, *bytes);
            *bytes = &part[length..];
            &part[..length]
        };
        while !bytes.is_empty() {
            let (step, tag, start, duration) =
                (number(&mut bytes), number(&mut bytes), number(&mut bytes), number(&mut bytes));
            runs.push(Run {
                step: step as u32,
                worker: member.worker,
                lane: (tag >> 2) as u32,
                counts: [Counts::Presence, Counts::Cpu, Counts::Accelerator, Counts::Nothing][tag as usize & 3],
                start: if start == NO_START { 0 } else { self.origin_micros.wrapping_add(start as i64) },
                duration: duration as i64,
                memory: part(&mut bytes),
                allocations: part(&mut bytes),
            });
        }
    }
}

fn put_memory(out: &mut Vec<u8>, span: &Span, on_cpu: bool, outputs: &[u8]) {
    put_int(out, if on_cpu { 2 } else { 4 }, span.temp_bytes);
    put_int(out, if on_cpu { 3 } else { 5 }, span.persistent_bytes);
    put_int(out, 6, span.requested_bytes);
    put_int(out, 7, span.peak_bytes);
    put_int(out, 8, span.residual_bytes);
    put_int(out, 9, span.output_bytes);
    put_int(out, 10, span.allocator_bytes_in_use);
    out.extend_from_slice(outputs);
}

/// The earliest start and the latest end among those of the runs that have a time.
fn reach<'a>(runs: impl Iterator<Item = &'a Run<'a>>) -> (i64, i64) {
    let timed = runs.filter(|run| run.start != 0).map(|run| (run.start, run.start.saturating_add(run.duration)));
    timed.reduce(|all, run| (all.0.min(run.0), all.1.max(run.1))).unwrap_or_default()
}

/// Writes a node's `execs` field. `runs` holds its members' runs, member after member.
pub(super) fn put_execs(out: &mut Vec<u8>, runs: &mut [Run], workers: &[WorkerRuns], kept: &[i64]) {
    runs.sort_by_key(|run| run.step);
    for runs in runs.chunk_by_mut(|a, b| a.step == b.step) {
        put_nested(out, 12, |out| {
            put_int(out, 1, kept[runs[0].step as usize]);
            put_nested(out, 2, |out| put_exec(out, runs, workers));
        });
    }
}

fn put_exec(out: &mut Vec<u8>, runs: &mut [Run], workers: &[WorkerRuns]) {
    let key = |run: &Run| &workers[run.worker as usize].keys[run.lane as usize];
    let mut plain = true;
    for runs in runs.chunk_by_mut(|a, b| a.worker == b.worker) {
        plain &= runs.iter().all(|run| run.counts == Counts::Cpu && run.allocations.is_empty());
        if runs.len() > 1 {
            runs.sort_by_key(|run| {
                (run.counts != Counts::Presence).then(|| &workers[run.worker as usize].lanes[run.lane as usize].key)
            });
        }
    }
    let (start, end) = reach(runs.iter());
    put_int(out, 1, runs.iter().filter(|run| run.counts == Counts::Cpu).count() as i64);
    put_int(out, 2, start);
    put_int(out, 3, end);
    for lane in runs.chunk_by(|a, b| (a.worker, a.lane, a.counts) == (b.worker, b.lane, b.counts)) {
        let field = match lane[0].counts {
            Counts::Accelerator => 4,
            Counts::Cpu => 5,
            _ => continue,
        };
        put_nested(out, field, |out| {
            out.extend_from_slice(key(&lane[0]));
            put_nested(out, 2, |out| {
                for run in lane {
                    let length = varint_len(run.start as u64) + varint_len(run.duration as u64);
                    put_header(out, 1, length + 2);
                    put_header(out, 1, length);
                    put_varint(out, run.start as u64);
                    put_varint(out, run.duration as u64);
                }
            });
        });
    }
    for run in runs.iter().filter(|run| run.counts == Counts::Cpu) {
        put_nested(out, 7, |out| {
            put_int(out, 1, run.start.saturating_add(run.duration));
            out.extend_from_slice(run.memory);
        });
    }
    if plain {
        return;
    }
    for runs in runs.chunk_by(|a, b| a.worker == b.worker) {
        let timed = || runs.iter().filter(|run| run.counts != Counts::Presence);
        let mut share = ExecShare { worker: runs[0].worker, ..ExecShare::default() };
        for run in runs {
            out.extend_from_slice(run.allocations);
            share.allocations += fleetprof_proto::wire::fields(run.allocations).count() as u32;
        }
        if reach(runs.iter()) != reach(timed()) {
            (share.start_micros, share.end_micros) = reach(runs.iter());
        }
        if share.allocations > 0 || share.start_micros != 0 || timed().next().is_none() {
            put_bytes(out, SHARES_FIELD, &share.encode_to_vec());
        }
    }
}
