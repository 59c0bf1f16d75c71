//! The stats that we use, of planes, of events and of their metadata.

use fleetprof_proto::wire::Value::{self, Bytes, Varint};

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Key {
    StartTime,
    ProcessId,
    Program,
    DeviceModel,
    MemoryBytes,
    Multiprocessors,
    ComputeMajor,
    ComputeMinor,
    PeakTeraflops,
    PeakGigabytes,
    PeakBytes,
    HloOp,
    HloModule,
    HloCategory,
    Shapes,
    Step,
    Correlation,
    Group,
    GroupSize,
    Sequence,
    RunId,
    DeviceOrdinal,
    Flops,
    AllocatedBytes,
    InUseBytes,
    ReservedBytes,
    AllocatorName,
    AllocatorDevice,
    AccessedBytes,
    CopyDetails,
    ProducerType,
    ProducerId,
    ConsumerType,
    ConsumerId,
}

impl Key {
    pub(super) fn named(name: &[u8]) -> Option<Self> {
        Some(match name {
            b"profile_start_time" => Self::StartTime,
            b"process_id" => Self::ProcessId,
            b"Hlo Proto" => Self::Program,
            b"device_type_string" | b"gpu_device_name" => Self::DeviceModel,
            b"memory_size" => Self::MemoryBytes,
            b"core_count" => Self::Multiprocessors,
            b"compute_cap_major" => Self::ComputeMajor,
            b"compute_cap_minor" => Self::ComputeMinor,
            b"peak_teraflops_per_second" => Self::PeakTeraflops,
            b"peak_hbm_bw_gigabytes_per_second" => Self::PeakGigabytes,
            b"memory_bandwidth" => Self::PeakBytes,
            b"hlo_op" => Self::HloOp,
            b"hlo_module" => Self::HloModule,
            b"hlo_category" => Self::HloCategory,
            b"shape" | b"shape_with_layout" => Self::Shapes,
            b"step_num" => Self::Step,
            b"correlation_id" => Self::Correlation,
            b"group_key" => Self::Group,
            b"group_size" => Self::GroupSize,
            b"instance_key" | b"all_reduce_unique_id" => Self::Sequence,
            b"run_id" => Self::RunId,
            b"device_ordinal" => Self::DeviceOrdinal,
            b"flops" => Self::Flops,
            b"allocation_bytes" => Self::AllocatedBytes,
            b"bytes_allocated" => Self::InUseBytes,
            b"bytes_reserved" => Self::ReservedBytes,
            b"index_on_host" => Self::AllocatorDevice,
            b"allocator_name" => Self::AllocatorName,
            b"bytes_accessed" => Self::AccessedBytes,
            b"memcpy_details" | b"memset_details" => Self::CopyDetails,
            b"_pt" => Self::ProducerType,
            b"_p" => Self::ProducerId,
            b"_ct" => Self::ConsumerType,
            b"_c" => Self::ConsumerId,
            _ => return None,
        })
    }

    pub(super) fn is_of_flow(self) -> bool {
        matches!(self, Self::ProducerType | Self::ProducerId | Self::ConsumerType | Self::ConsumerId)
    }
}

/// Names the passage of work from one event, its producer, to another.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub(super) struct Flow {
    kind: i64,
    id: i64,
}

/// Those of one event, with those of its metadata.
#[derive(Default, Clone, Copy)]
pub(super) struct EventStats<'a> {
    pub(super) hlo_op: Option<&'a [u8]>,
    pub(super) hlo_module: &'a [u8],
    pub(super) hlo_category: Option<&'a [u8]>,
    pub(super) shapes: &'a [u8],
    pub(super) copy_details: Option<&'a [u8]>,
    pub(super) step: Option<i64>,
    pub(super) correlation: i64,
    pub(super) group_key: Option<i64>,
    pub(super) group_size: Option<u32>,
    pub(super) sequence: Option<i64>,
    pub(super) run_id: Option<i64>,
    pub(super) device_ordinal: Option<i64>,
    pub(super) float_ops: i64,
    pub(super) allocated_bytes: i64,
    pub(super) in_use_bytes: i64,
    /// Set aside for programs' temporary buffers, beside those in use.
    pub(super) reserved_bytes: i64,
    pub(super) allocator_name: &'a [u8],
    pub(super) allocator_device: u32,
    pub(super) accessed_bytes: i64,
    pub(super) produces: Option<Flow>,
    pub(super) consumes: Option<Flow>,
}

impl<'a> EventStats<'a> {
    #[inline]
    pub(super) fn set(&mut self, key: Key, value: Value<'a>) {
        let number = || integer(value).unwrap_or(0);
        match (key, value) {
            (Key::HloOp, Bytes(name)) => self.hlo_op = Some(name),
            (Key::HloModule, Bytes(name)) => self.hlo_module = name,
            (Key::HloCategory, Bytes(name)) => self.hlo_category = Some(name),
            (Key::Shapes, Bytes(shapes)) => self.shapes = shapes,
            (Key::CopyDetails, Bytes(text)) => self.copy_details = Some(text),
            (Key::CopyDetails, _) => self.copy_details = Some(b""),
            (Key::Step, _) => self.step = integer(value),
            (Key::Correlation, _) => self.correlation = number(),
            (Key::Group, _) => self.group_key = integer(value),
            (Key::GroupSize, _) => self.group_size = number().try_into().ok().filter(|&size| size > 0),
            (Key::Sequence, _) => self.sequence = integer(value),
            (Key::RunId, _) => self.run_id = integer(value),
            (Key::DeviceOrdinal, _) => self.device_ordinal = integer(value),
            (Key::Flops, _) => self.float_ops = number(),
            (Key::AllocatedBytes, _) => self.allocated_bytes = number(),
            (Key::InUseBytes, _) => self.in_use_bytes = number(),
            (Key::ReservedBytes, _) => self.reserved_bytes = number(),
            (Key::AllocatorDevice, _) => self.allocator_device = number() as u32,
            (Key::AllocatorName, Bytes(name)) => self.allocator_name = name,
            (Key::AccessedBytes, _) => self.accessed_bytes = number(),
            (Key::ProducerType, _) => self.produces.get_or_insert_default().kind = number(),
            (Key::ProducerId, _) => self.produces.get_or_insert_default().id = number(),
            (Key::ConsumerType, _) => self.consumes.get_or_insert_default().kind = number(),
            (Key::ConsumerId, _) => self.consumes.get_or_insert_default().id = number(),
            _ => {}
        }
    }

    /// From details such as `kind_src:pinned kind_dst:device size:4096`.
    pub(super) fn copied_bytes(&self) -> Option<i64> {
        let mut words = self.copy_details?.split(u8::is_ascii_whitespace);
        integer(Bytes(words.find_map(|word| word.strip_prefix(b"size:").or(word.strip_prefix(b"num_bytes:")))?))
    }
}

/// Tracers write some numbers as text.
#[inline]
pub(super) fn integer(value: Value) -> Option<i64> {
    match value {
        Varint(number) => Some(number as i64),
        Bytes(digits) => str::from_utf8(digits).ok()?.parse().ok(),
        Value::Fixed64(bits) => Some(f64::from_bits(bits) as i64),
        Value::Fixed32(_) => None,
    }
}

pub(super) fn float(value: Value) -> Option<f64> {
    match value {
        Value::Fixed64(bits) => Some(f64::from_bits(bits)),
        _ => integer(value).map(|number| number as f64),
    }
}
