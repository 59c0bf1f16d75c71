//! The columns of the small tables. In each, `worker` is a row of `workers`, and the rows are in the order of their ids.

use crate::table::{
    cell::{Blob, Text},
    row::rows,
};

rows! {
    /// One training process. It repeats the manifest, for SQL.
    WorkerRow<'a> in "workers" {
        /// Its `id` in the manifest.
        worker: i64,
        host: Text<'a>,
        /// `complete`, `partial`, `idle` or `failed`.
        host_status: Text<'a>,
        /// What tells it from the other workers of its host.
        name: Text<'a>,
        rank: Option<i64>,
        /// How many ranks its job has.
        world_size: Option<i64>,
        job: Option<Text<'a>>,
        /// The cluster task that it is, such as `ps-0`.
        task: Option<Text<'a>>,
        /// Its command line.
        command: Option<Vec<Text<'a>>>,
        framework: Option<Text<'a>>,
        framework_version: Option<Text<'a>>,
        /// Its host's clock less the common one.
        clock_offset_ns: i64,
        /// A bound on the error of that offset. Null if the offset was not measured.
        clock_error_ns: Option<i64>,
        /// How many of its events are stored.
        events: i64,
        /// How many were seen and are not stored.
        dropped: i64,
    }

    /// An accelerator that a worker used.
    DeviceRow<'a> in "devices" {
        device: i64,
        worker: i64,
        /// `gpu`, `tpu` or `other`.
        kind: Text<'a>,
        /// Its number as the worker's process sees it.
        number: i64,
        /// The product's name.
        model: Option<Text<'a>>,
        uuid: Option<Text<'a>>,
        memory_bytes: Option<i64>,
        multiprocessors: Option<i64>,
        /// As `9.0`.
        compute_capability: Option<Text<'a>>,
        /// The peaks that the trace itself states.
        peak_flops_per_s: Option<f64>,
        peak_bytes_per_s: Option<f64>,
    }

    /// A CPU thread, or a stream of a device.
    LaneRow<'a> in "lanes" {
        lane: i64,
        worker: i64,
        /// `thread`, `input_thread`, `stream` or `notes`.
        kind: Text<'a>,
        /// A row of `devices`. Null for a CPU thread.
        device: Option<i64>,
        /// The thread's or stream's number in its source.
        number: i64,
        name: Option<Text<'a>>,
        /// A row of `strings`: the device under which tfprof's views file its events.
        placement: Option<i64>,
        /// The cluster task that it belongs to, which may be another worker's.
        task: Option<Text<'a>>,
        /// The clock of its events less the common one.
        clock_offset_ns: i64,
    }

    /// The ranks that call a collective together, as one of them tells it.
    GroupRow<'a> in "groups" {
        group_id: i64,
        worker: i64,
        /// Sibling groups may share a name.
        name: Option<Text<'a>>,
        /// What the job made it for, such as `mesh_tp`.
        description: Option<Text<'a>>,
        /// Global ranks. Fewer than `size` if the source cut the list short.
        members: Option<Vec<i64>>,
        size: Option<i64>,
    }

    /// One iteration of the job on one worker.
    StepRow in "steps" {
        step_id: i64,
        worker: i64,
        /// The number that all workers share.
        step: i64,
        /// The number that this worker gave it.
        local_step: i64,
        /// Whether the job numbered it, and not a profiler.
        from_job: bool,
        /// The first start and last end of its events, by the worker's clock. Null if none has a time.
        start_ns: Option<i64>,
        end_ns: Option<i64>,
        /// How many events it has.
        events: i64,
        /// The most that the framework's allocator held on any one device, and the process's largest resident set.
        peak_device_memory_bytes: Option<i64>,
        peak_process_memory_bytes: Option<i64>,
        /// How long the process's cgroup was held back by a CPU quota, summed over the CPUs.
        throttled_ns: Option<i64>,
    }

    /// What all of a worker's events of one name share.
    NodeRow<'a> in "nodes" {
        node: i64,
        worker: i64,
        name: Text<'a>,
        /// Its type. Null if it is in no graph.
        op: Option<Text<'a>>,
        /// A row of `strings`: the first CPU or GPU that it ran on.
        placement: Option<i64>,
        /// For one run, from an op log.
        float_ops: Option<i64>,
        /// A row of `definitions`.
        definition: i64,
    }

    /// The columns of [`NodeRow`] that do not repeat its definition.
    NodeIdsRow in "nodes" {
        node: i64,
        worker: i64,
        placement: Option<i64>,
        definition: i64,
    }

    /// All that graphs and op logs say of a node. Workers that define it alike share a row.
    DefinitionRow<'a> in "definitions" {
        definition: i64,
        /// A `fleetprof.v1.NodeDefinition`, without attributes over 4 KB.
        encoded: Blob<'a>,
    }

    /// A text that events refer to.
    StringRow<'a> in "strings" {
        id: i64,
        worker: i64,
        text: Text<'a>,
    }

    /// A Python stack frame that definitions refer to.
    FrameRow<'a> in "frames" {
        frame: i64,
        file: Text<'a>,
        line: Option<i64>,
        function: Text<'a>,
        /// The line where the function begins.
        function_line: Option<i64>,
        /// The line of source.
        text: Option<Text<'a>>,
    }

    /// One sample of a host's or a GPU's counter.
    CounterRow<'a> in "counters" {
        host: Text<'a>,
        /// `host`, or a GPU such as `gpu:0`.
        device: Text<'a>,
        /// A name that ends in `_total` counts up since boot.
        name: Text<'a>,
        /// By the host's clock.
        time_ns: i64,
        value: f64,
    }
}
