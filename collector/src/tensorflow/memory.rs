//! The memory in one record of a RunMetadata, as tfprof works it out.

use fleetprof_common::Memory;
use fleetprof_proto::wire::{
    Value::{Bytes, Varint},
    WireError, fields, put_bytes, put_int, put_nested,
};

/// Its buffers serve one record after another.
#[derive(Default)]
pub(super) struct RecordMemory {
    bytes: Memory,
    /// Encoded as `Spans::push` takes them.
    pub(super) outputs: Vec<u8>,
    pub(super) allocations: Vec<u8>,
}

fn add(total: &mut i64, bytes: u64) {
    *total = total.saturating_add(bytes as i64);
}

impl RecordMemory {
    pub(super) fn clear(&mut self) {
        self.bytes = Memory::default();
        self.outputs.clear();
        self.allocations.clear();
    }

    /// With the temporary and the persistent bytes added to the others.
    pub(super) fn totals(&self) -> Memory {
        let Memory { temp_bytes, persistent_bytes, .. } = self.bytes;
        let held_bytes = temp_bytes.saturating_add(persistent_bytes);
        Memory {
            requested_bytes: self.bytes.requested_bytes.saturating_add(held_bytes),
            peak_bytes: self.bytes.peak_bytes.saturating_add(held_bytes),
            residual_bytes: self.bytes.residual_bytes.saturating_add(persistent_bytes),
            ..self.bytes
        }
    }

    /// Takes a `MemoryStats`.
    #[inline(always)]
    pub(super) fn add_stats(&mut self, stats: &[u8]) -> Result<(), WireError> {
        for field in fields(stats) {
            match field? {
                (1, Varint(value)) => self.bytes.temp_bytes = value as i64,
                (3, Varint(value)) => self.bytes.persistent_bytes = value as i64,
                _ => {}
            }
        }
        Ok(())
    }

    /// Takes an `AllocatorMemoryUsed`. tfprof keeps the single allocations of a GPU's allocators only.
    #[inline(always)]
    pub(super) fn add_allocator(&mut self, allocator: &[u8]) -> Result<(), WireError> {
        let mut on_gpu = false;
        let mut bytes_in_use = 0;
        let length_before = self.allocations.len();
        for field in fields(allocator) {
            match field? {
                (1, Bytes(name)) => on_gpu = name.array_windows().any(|window| window == b"GPU"),
                (2, Varint(value)) => add(&mut self.bytes.requested_bytes, value),
                (3, Varint(value)) => add(&mut self.bytes.peak_bytes, value),
                (4, Varint(value)) => add(&mut self.bytes.residual_bytes, value),
                (5, Varint(value)) => bytes_in_use = value as i64,
                (6, Bytes(record)) => {
                    fields(record).try_for_each(|field| field.map(drop))?;
                    put_bytes(&mut self.allocations, 11, record);
                }
                _ => {}
            }
        }
        if on_gpu {
            self.bytes.allocator_bytes_in_use = self.bytes.allocator_bytes_in_use.max(bytes_in_use);
        } else {
            self.allocations.truncate(length_before);
        }
        Ok(())
    }

    /// Takes a `NodeOutput`.
    #[inline(always)]
    pub(super) fn add_output(&mut self, output: &[u8]) -> Result<(), WireError> {
        let mut slot = 0;
        let mut allocation = None;
        for field in fields(output) {
            match field? {
                (1, Varint(value)) => slot = value as i64,
                (3, Bytes(tensor)) => {
                    for field in fields(tensor) {
                        if let (4, Bytes(bytes)) = field? {
                            allocation = Some(bytes);
                        }
                    }
                }
                _ => {}
            }
        }
        let Some(allocation) = allocation else { return Ok(()) };
        let mut size = 0;
        let mut address = 0;
        for field in fields(allocation) {
            match field? {
                (1 | 2, Varint(value)) => size = size.max(value as i64),
                (6, Varint(value)) => address = value as i64,
                _ => {}
            }
        }
        self.bytes.output_bytes = self.bytes.output_bytes.saturating_add(size);
        put_nested(&mut self.outputs, 11, |out| {
            put_int(out, 1, slot);
            put_nested(out, 2, |out| {
                put_int(out, 1, size);
                put_int(out, 2, address);
            });
        });
        Ok(())
    }
}
