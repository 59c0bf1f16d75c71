//! The numbers of the fields in tfprof.proto that are read or written without prost.

/// Our own field in `ProfileProto`, `ProfileNode` and `ExecProfile`. stored.proto says what each holds.
pub(super) const SHARES: u32 = 1000;
/// The stored format of the summary in our field.
pub(super) const SUMMARY_FORMAT: u32 = 2;

/// An entry of any map.
pub(super) mod map_entry {
    pub(crate) const KEY: u32 = 1;
    pub(crate) const VALUE: u32 = 2;
}

pub(super) mod profile_proto {
    pub(crate) const NODES: u32 = 1;
}

pub(super) mod profile_node {
    pub(crate) const TRACE: u32 = 10;
    pub(crate) const ATTRS: u32 = 11;
    pub(crate) const EXECS: u32 = 12;
}

pub(super) mod code_def {
    pub(crate) const TRACES: u32 = 1;
}

pub(super) mod exec_profile {
    pub(crate) const RUN_COUNT: u32 = 1;
    pub(crate) const ALL_START_MICROS: u32 = 2;
    pub(crate) const LATEST_END_MICROS: u32 = 3;
    pub(crate) const ACCELERATOR_EXECS: u32 = 4;
    pub(crate) const CPU_EXECS: u32 = 5;
    pub(crate) const DEVICES: u32 = 6;
    pub(crate) const MEMORY_EXECS: u32 = 7;
    pub(crate) const ALLOCATIONS: u32 = 11;
    /// Only in the 2017 schema.
    pub(crate) const OUTPUT_MEMORY_2017: u32 = 17;
}

pub(super) mod exec_time {
    pub(crate) const TIMES: u32 = 1;
}

pub(super) mod tuple {
    pub(crate) const VALUES: u32 = 1;
}

pub(super) mod exec_memory {
    pub(crate) const MEMORY_MICROS: u32 = 1;
    pub(crate) const HOST_TEMP_BYTES: u32 = 2;
    pub(crate) const HOST_PERSISTENT_BYTES: u32 = 3;
    pub(crate) const ACCELERATOR_TEMP_BYTES: u32 = 4;
    pub(crate) const ACCELERATOR_PERSISTENT_BYTES: u32 = 5;
    pub(crate) const REQUESTED_BYTES: u32 = 6;
    pub(crate) const PEAK_BYTES: u32 = 7;
    pub(crate) const RESIDUAL_BYTES: u32 = 8;
    pub(crate) const OUTPUT_BYTES: u32 = 9;
    pub(crate) const ALLOCATOR_BYTES_IN_USE: u32 = 10;
    pub(crate) const OUTPUT_MEMORY: u32 = 11;

    /// Today's field for an integer that the 2017 schema held in `ExecProfile` itself.
    pub(crate) fn from_2017(number: u32) -> Option<u32> {
        Some(match number {
            7 => REQUESTED_BYTES,
            8 => PEAK_BYTES,
            9 => RESIDUAL_BYTES,
            10 => OUTPUT_BYTES,
            11 => HOST_TEMP_BYTES,
            12 => HOST_PERSISTENT_BYTES,
            13 => ACCELERATOR_TEMP_BYTES,
            14 => ACCELERATOR_PERSISTENT_BYTES,
            15 => ALLOCATOR_BYTES_IN_USE,
            _ => return None,
        })
    }
}
