//! Where spans lie: a CPU thread, or a stream of a device.

use serde::{Deserialize, Serialize};

use crate::{DeviceId, StringId, named::named_enum};

named_enum! {
    LaneKind {
        /// A CPU thread.
        #[default]
        Thread = "thread",
        /// A CPU thread that prepares batches beside the training loop. Its time is no part of a step.
        InputThread = "input_thread",
        /// A queue of a device, whose spans are the device's work.
        Stream = "stream",
        /// A line of a device that repeats or sums up its streams, and adds no work.
        Notes = "notes",
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Lane {
    pub kind: LaneKind,
    /// None for a CPU thread.
    pub device: Option<DeviceId>,
    /// The thread's or stream's number in its source.
    pub number: i64,
    /// Empty if the source gives none.
    pub name: String,
    /// The lower-case device name under which tfprof's views file its spans, such as `/device:gpu:0/stream:all`.
    pub placement: StringId,
    /// The cluster task that its placement names, such as `ps-0`, or empty. A worker also records the ops that ran on
    /// other tasks, and those carry that task's clock.
    pub task: String,
}

named_enum! {
    DeviceKind {
        #[default]
        Gpu = "gpu",
        Tpu = "tpu",
        Other = "other",
    }
}

/// An accelerator that a worker used. What its source does not say is None.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub kind: DeviceKind,
    /// Its number as the worker's process sees it.
    pub index: i64,
    /// The product's name.
    pub model: Option<String>,
    pub uuid: Option<String>,
    pub memory_bytes: Option<u64>,
    pub multiprocessors: Option<u32>,
    /// As `9.0`.
    pub compute_capability: Option<String>,
    /// The peaks that the trace itself states.
    pub peak_flops_per_s: Option<f64>,
    pub peak_bytes_per_s: Option<f64>,
}

impl Device {
    /// As `gpu:0`.
    pub fn name(&self) -> String {
        format!("{}:{}", self.kind.name(), self.index)
    }
}
