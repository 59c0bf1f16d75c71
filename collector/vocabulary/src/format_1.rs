//! What the spans of stored format 1 are, in today's terms.

use fleetprof_common::{CollectiveKind, DeviceKind, Kind, LaneKind};

/// A span as format 1 stored it. The result depends on nothing else, so it can be kept for all spans that are alike.
pub struct StoredSpan<'a> {
    pub kind: Kind,
    /// Its node's name and op type.
    pub name: &'a str,
    pub op: &'a str,
    pub label: &'a str,
    /// Whether it counts as accelerator time.
    pub on_device: bool,
    /// Whether it has a span id. Those of a RunMetadata have none.
    pub nests: bool,
    /// Whether its worker has a collective on a device, of which a CPU op is then only the launch.
    pub worker_has_device_collectives: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Meaning {
    pub kind: Kind,
    pub collective: CollectiveKind,
    pub label: Label,
    /// The label marked it as on a thread that prepares batches.
    pub on_input_thread: bool,
}

/// What becomes of the span's label.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Label {
    Kept,
    Dropped,
    NodeName,
}

pub fn meaning(span: &StoredSpan) -> Meaning {
    todo!("{}", span.name)
}

/// The kind of lane, and the device's kind and index, for what format 1 called a device.
pub fn lane_of(placement: &str) -> (LaneKind, Option<(DeviceKind, i64)>) {
    todo!("{placement}")
}

/// The caveat on inferred steps began with these words, and the one on matched steps with the next.
pub const NO_MARKERS: &str = "The trace has no step markers";
pub const RENUMBERED: &str = "The workers counted their steps differently";
