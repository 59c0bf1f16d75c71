//! A saved node's `ExecProfile`s, read back into each worker's spans.

use fleetprof_proto::{
    v1::ExecShare,
    wire::{Value, WireError, fields, put_bytes, read_varint},
};
use foldhash::HashMap;
use prost::Message;

use super::{SHARES_FIELD, read::Damage};
use crate::{Counts, Kind, Profile, Span, Spans};

/// Where the parts of a file belong.
#[derive(Default)]
pub(super) struct Layout<'a> {
    /// Whether the file has our fields.
    pub(super) ours: bool,
    /// By key: the worker, and the device's string id there.
    pub(super) lanes: HashMap<&'a [u8], (u32, u32)>,
    /// By worker, then by string id.
    pub(super) clock_offsets: Vec<Vec<i64>>,
    pub(super) step_ids: HashMap<(u32, i64), u32>,
    /// For each node of the file: its workers, and its index in each.
    pub(super) members: Vec<Vec<(u32, u32)>>,
}

/// The fields of one `ExecProfile`.
#[derive(Default)]
pub(super) struct Exec<'a> {
    reach: (i64, i64),
    /// Each key with its `ExecTime`.
    pub(super) lanes: Vec<(Counts, &'a [u8], &'a [u8])>,
    pub(super) devices: Vec<&'a [u8]>,
    memory: Vec<&'a [u8]>,
    allocations: Vec<&'a [u8]>,
    shares: Vec<ExecShare>,
    /// The 2017 schema's memory fields, renumbered into an `ExecMemory` of today.
    old_memory: Vec<u8>,
}

impl<'a> Exec<'a> {
    pub(super) fn read(&mut self, bytes: &'a [u8]) -> Result<(), Damage> {
        self.reach = (0, 0);
        [&mut self.devices, &mut self.memory, &mut self.allocations].into_iter().for_each(Vec::clear);
        self.lanes.clear();
        self.shares.clear();
        self.old_memory.clear();
        for field in fields(bytes) {
            match field? {
                (2, Value::Varint(start)) => self.reach.0 = start as i64,
                (3, Value::Varint(end)) => self.reach.1 = end as i64,
                (number @ (4 | 5), Value::Bytes(entry)) => {
                    let mut lane = (if number == 4 { Counts::Accelerator } else { Counts::Cpu }, &[][..], &[][..]);
                    for field in fields(entry) {
                        match field? {
                            (1, Value::Bytes(key)) => lane.1 = key,
                            (2, Value::Bytes(times)) => lane.2 = times,
                            _ => {}
                        }
                    }
                    self.lanes.push(lane);
                }
                (6, Value::Bytes(device)) => self.devices.push(device),
                // 7 and 11 were integers in 2017, so the wire type tells the schemas apart.
                (7, Value::Bytes(memory)) => self.memory.push(memory),
                (11, Value::Bytes(allocation)) => self.allocations.push(allocation),
                (old @ 7..=15, Value::Varint(value)) => fleetprof_proto::wire::put_int(
                    &mut self.old_memory,
                    [6, 7, 8, 9, 2, 3, 4, 5, 10][old as usize - 7],
                    value as i64,
                ),
                (17, Value::Bytes(output)) => put_bytes(&mut self.old_memory, 11, output),
                (SHARES_FIELD, Value::Bytes(share)) => self.shares.push(ExecShare::decode(share)?),
                _ => {}
            }
        }
        self.lanes.sort_by_key(|lane| lane.1);
        Ok(())
    }
}

pub(super) struct ExecReader<'a> {
    profile: &'a Profile,
    layout: &'a Layout<'a>,
    /// By worker.
    pub(super) spans: Vec<Spans>,
    /// By worker: its index for the node being read.
    node_ids: Vec<Option<u32>>,
    outputs: Vec<u8>,
}

fn misfit() -> Damage {
    Damage("a node's runs name a worker or a step that the profile does not list".into())
}

impl<'a> ExecReader<'a> {
    pub(super) fn new(profile: &'a Profile, layout: &'a Layout<'a>) -> Self {
        let count = profile.workers.len();
        Self { profile, layout, spans: vec![Spans::default(); count], node_ids: vec![None; count], outputs: Vec::new() }
    }

    pub(super) fn read_node(&mut self, index: usize, execs: &[(i64, &[u8])]) -> Result<(), Damage> {
        self.node_ids.fill(None);
        self.layout.members[index].iter().for_each(|&(worker, node)| self.node_ids[worker as usize] = Some(node));
        let mut exec = Exec::default();
        for &(step, bytes) in execs {
            exec.read(bytes)?;
            if !self.layout.ours {
                self.guess_shares(index, &mut exec);
            }
            self.add_runs(step, &exec)?;
            self.add_shares(step, &exec)?;
        }
        Ok(())
    }

    /// A span of the node being read, with its times back on its host's clock. The `device` defaults to the node's.
    fn span(&self, worker: u32, device: Option<u32>, step: i64, start: i64, micros: i64) -> Result<Span, Damage> {
        let node = self.node_ids.get(worker as usize).copied().flatten().ok_or_else(misfit)?;
        let device = device.unwrap_or(self.profile.workers[worker as usize].nodes[node as usize].device);
        let offset = self.layout.clock_offsets[worker as usize][device as usize] / 1000;
        Ok(Span {
            node,
            device,
            step_id: *self.layout.step_ids.get(&(worker, step)).ok_or_else(misfit)?,
            start_ns: if start > 0 { start.saturating_add(offset).saturating_mul(1000) } else { 0 },
            duration_ns: micros.saturating_mul(1000),
            self_ns: micros.saturating_mul(1000),
            ..Span::default()
        })
    }

    fn add_runs(&mut self, step: i64, exec: &Exec) -> Result<(), Damage> {
        let mut memory =
            exec.memory.iter().copied().chain((!exec.old_memory.is_empty()).then_some(&exec.old_memory[..]));
        let mut last_run = None;
        for &(counts, key, times) in &exec.lanes {
            let &(worker, device) = self.layout.lanes.get(key).ok_or_else(misfit)?;
            for field in fields(times) {
                let (1, Value::Bytes(tuple)) = field? else { continue };
                let (start, micros) = start_and_duration(tuple)?;
                let kind = if counts == Counts::Cpu { Kind::Op } else { Kind::Kernel };
                let mut span = Span { kind, counts, ..self.span(worker, Some(device), step, start, micros)? };
                self.outputs.clear();
                if counts == Counts::Cpu {
                    add_memory(&mut span, memory.next().unwrap_or_default(), &mut self.outputs)?;
                    last_run = Some((worker as usize, self.spans[worker as usize].rows.len()));
                }
                self.spans[worker as usize].push(span, &self.outputs, &[]);
            }
        }
        // tfprof sums every memory entry, even those beyond the runs.
        if let Some((worker, row)) = last_run {
            memory.try_for_each(|extra| add_memory(&mut self.spans[worker].rows[row], extra, &mut self.outputs))?;
        }
        Ok(())
    }

    /// tfprof's own files do not say whose the untimed records and the allocations are.
    fn guess_shares(&self, index: usize, exec: &mut Exec) {
        exec.shares.clear();
        let owner = |key: &[u8]| self.layout.lanes.get(key).map(|lane| lane.0);
        let timed: Vec<u32> = exec.lanes.iter().filter_map(|lane| owner(lane.1)).collect();
        let mut present: Vec<u32> =
            timed.iter().copied().chain(exec.devices.iter().filter_map(|key| owner(key))).collect();
        present.extend(self.layout.members[index].first().filter(|_| present.is_empty()).map(|member| member.0));
        present.sort_unstable();
        present.dedup();
        let has_untimed_lane = exec.devices.len() > exec.lanes.len() || exec.lanes.is_empty();
        let (start_micros, end_micros) = if present.len() == 1 && has_untimed_lane { exec.reach } else { (0, 0) };
        let mut allocations = exec.allocations.len() as u32;
        for worker in present {
            if start_micros != 0 || allocations > 0 || !timed.contains(&worker) {
                exec.shares.push(ExecShare {
                    worker,
                    start_micros,
                    end_micros,
                    allocations: std::mem::take(&mut allocations),
                });
            }
        }
    }

    fn add_shares(&mut self, step: i64, exec: &Exec) -> Result<(), Damage> {
        let mut allocations = exec.allocations.iter();
        for share in &exec.shares {
            let span = self.span(
                share.worker,
                None,
                step,
                share.start_micros,
                share.end_micros.saturating_sub(share.start_micros),
            )?;

            self.outputs.clear();
            allocations
                .by_ref()
                .take(share.allocations as usize)
                .for_each(|record| put_bytes(&mut self.outputs, 11, record));
            self.spans[share.worker as usize].push(span, &[], &self.outputs);
        }
        Ok(())
    }
}

fn start_and_duration(tuple: &[u8]) -> Result<(i64, i64), Damage> {
    let (mut values, mut count) = ([0; 2], 0);
    let mut take = |value: u64| {
        values[count.min(1)] = value as i64;
        count += 1;
    };
    for field in fields(tuple) {
        match field? {
            (1, Value::Varint(value)) => take(value),
            (1, Value::Bytes(mut packed)) => {
                while !packed.is_empty() {
                    take(read_varint(&mut packed)?);
                }
            }
            _ => {}
        }
    }
    match (count, values) {
        (2, [start, duration]) if duration >= 0 => Ok((start, duration)),
        (2, _) => Err(Damage("a run has a negative duration".into())),
        _ => Err(Damage("a run's time is not a start and a duration".into())),
    }
}

fn add_memory(span: &mut Span, memory: &[u8], outputs: &mut Vec<u8>) -> Result<(), WireError> {
    for field in fields(memory) {
        let (total, value) = match field? {
            (2 | 4, Value::Varint(value)) => (&mut span.temp_bytes, value),
            (3 | 5, Value::Varint(value)) => (&mut span.persistent_bytes, value),
            (6, Value::Varint(value)) => (&mut span.requested_bytes, value),
            (7, Value::Varint(value)) => (&mut span.peak_bytes, value),
            (8, Value::Varint(value)) => (&mut span.residual_bytes, value),
            (9, Value::Varint(value)) => (&mut span.output_bytes, value),
            (10, Value::Varint(value)) => (&mut span.allocator_bytes_in_use, value),
            (11, Value::Bytes(output)) => {
                put_bytes(outputs, 11, output);
                continue;
            }
            _ => continue,
        };
        *total = total.saturating_add(value as i64);
    }
    Ok(())
}
