//! The messages of a `ProfileProto`, split into their fields but not yet decoded.

use fleetprof_common::Counts;
use fleetprof_proto::{
    v1::{ExecShare, NodeShare, ProfileShares},
    wire::{Value, fields, int_entry, put_bytes, put_int, put_varint},
};
use prost::Message;
use rayon::prelude::*;

use super::damage::Damage;
use crate::profile_pb::schema::{SHARES, exec_memory, exec_profile, map_entry, profile_node, profile_proto};

pub(super) struct RawProfile<'a> {
    /// In the order of their ids.
    pub(super) nodes: Vec<RawNode<'a>>,
    /// None in a file that tfprof saved.
    pub(super) shares: Option<ProfileShares>,
    /// A `ProfileProto` of all other fields.
    pub(super) rest: Vec<u8>,
}

#[derive(Default)]
pub(super) struct RawNode<'a> {
    pub(super) id: i64,
    pub(super) attrs: Vec<&'a [u8]>,
    /// In the order of their steps.
    pub(super) execs: Vec<StepExec<'a>>,
    pub(super) shares: Vec<NodeShare>,
    /// A `ProfileNode` of all other fields.
    pub(super) rest: Vec<u8>,
}

pub(super) struct StepExec<'a> {
    pub(super) step: i64,
    /// An `ExecProfile`.
    pub(super) bytes: &'a [u8],
}

/// The fields of one `ExecProfile`. One value is used for many, which keeps its vectors' memory.
#[derive(Default)]
pub(super) struct RawExec<'a> {
    pub(super) start_micros: i64,
    pub(super) end_micros: i64,
    /// In the order of their keys.
    pub(super) times: Vec<KeyTimes<'a>>,
    /// The keys that had a record, with or without a time.
    pub(super) devices: Vec<&'a [u8]>,
    memory: Vec<&'a [u8]>,
    /// The 2017 schema's memory fields, renumbered into one `ExecMemory` of today.
    memory_2017: Vec<u8>,
    pub(super) allocations: Vec<&'a [u8]>,
    pub(super) shares: Vec<ExecShare>,
}

/// An entry of `cpu_execs` or `accelerator_execs`.
pub(super) struct KeyTimes<'a> {
    pub(super) counts: Counts,
    pub(super) key: &'a [u8],
    /// An `ExecTime`.
    pub(super) bytes: &'a [u8],
}

impl<'a> RawProfile<'a> {
    pub(super) fn split(bytes: &'a [u8]) -> Result<Self, Damage> {
        let mut entries = Vec::new();
        let mut shares = None;
        let mut rest = Vec::new();
        for field in fields(bytes) {
            match field? {
                (profile_proto::NODES, Value::Bytes(entry)) => entries.push(entry),
                (SHARES, Value::Bytes(ours)) => shares = Some(ProfileShares::decode(ours)?),
                (number, value) => copy_field(&mut rest, number, value),
            }
        }
        let mut nodes = entries.into_par_iter().map(RawNode::split).collect::<Result<Vec<_>, _>>()?;
        nodes.sort_by_key(|node| node.id);
        Ok(Self { nodes, shares, rest })
    }
}

impl<'a> RawNode<'a> {
    fn split(entry: &'a [u8]) -> Result<Self, Damage> {
        let (id, bytes) = int_entry(entry)?;
        let mut node = Self { id, ..Self::default() };
        for field in fields(bytes) {
            match field? {
                (profile_node::ATTRS, Value::Bytes(attr)) => node.attrs.push(attr),
                (profile_node::EXECS, Value::Bytes(entry)) => {
                    let (step, bytes) = int_entry(entry)?;
                    node.execs.push(StepExec { step, bytes });
                }
                (SHARES, Value::Bytes(share)) => node.shares.push(NodeShare::decode(share)?),
                (number, value) => copy_field(&mut node.rest, number, value),
            }
        }
        node.execs.sort_by_key(|exec| exec.step);
        Ok(node)
    }
}

impl<'a> RawExec<'a> {
    /// Replaces what it held.
    pub(super) fn split(&mut self, bytes: &'a [u8]) -> Result<(), Damage> {
        use exec_profile::*;
        self.clear();
        for field in fields(bytes) {
            match field? {
                (ALL_START_MICROS, Value::Varint(start)) => self.start_micros = start as i64,
                (LATEST_END_MICROS, Value::Varint(end)) => self.end_micros = end as i64,
                (ACCELERATOR_EXECS, Value::Bytes(entry)) => {
                    self.times.push(KeyTimes::split(Counts::Accelerator, entry)?)
                }
                (CPU_EXECS, Value::Bytes(entry)) => self.times.push(KeyTimes::split(Counts::Cpu, entry)?),
                (DEVICES, Value::Bytes(key)) => self.devices.push(key),
                // The numbers of these two held integers in 2017, so the wire type tells the schemas apart.
                (MEMORY_EXECS, Value::Bytes(memory)) => self.memory.push(memory),
                (ALLOCATIONS, Value::Bytes(allocation)) => self.allocations.push(allocation),
                (SHARES, Value::Bytes(share)) => self.shares.push(ExecShare::decode(share)?),
                (OUTPUT_MEMORY_2017, Value::Bytes(output)) => {
                    put_bytes(&mut self.memory_2017, exec_memory::OUTPUT_MEMORY, output);
                }
                (number, Value::Varint(value)) => {
                    if let Some(todays) = exec_memory::from_2017(number) {
                        put_int(&mut self.memory_2017, todays, value as i64);
                    }
                }
                _ => {}
            }
        }
        self.times.sort_by_key(|times| times.key);
        Ok(())
    }

    fn clear(&mut self) {
        self.start_micros = 0;
        self.end_micros = 0;
        self.times.clear();
        self.devices.clear();
        self.memory.clear();
        self.memory_2017.clear();
        self.allocations.clear();
        self.shares.clear();
    }

    /// Each is an `ExecMemory`.
    pub(super) fn memory_entries(&self) -> impl Iterator<Item = &[u8]> {
        let from_2017 = (!self.memory_2017.is_empty()).then_some(&self.memory_2017[..]);
        self.memory.iter().copied().chain(from_2017)
    }
}

impl<'a> KeyTimes<'a> {
    #[inline]
    fn split(counts: Counts, entry: &'a [u8]) -> Result<Self, Damage> {
        let mut times = Self { counts, key: &[], bytes: &[] };
        for field in fields(entry) {
            match field? {
                (map_entry::KEY, Value::Bytes(key)) => times.key = key,
                (map_entry::VALUE, Value::Bytes(bytes)) => times.bytes = bytes,
                _ => {}
            }
        }
        Ok(times)
    }
}

/// Keeps a field for prost to decode. Neither message that this serves has a fixed-width field.
fn copy_field(out: &mut Vec<u8>, number: u32, value: Value) {
    match value {
        Value::Bytes(bytes) => put_bytes(out, number, bytes),
        // `put_int` would drop a 0, which matters in a repeated field.
        Value::Varint(value) => {
            put_varint(out, u64::from(number) << 3);
            put_varint(out, value);
        }
        Value::Fixed64(_) | Value::Fixed32(_) => {}
    }
}
