//! How busy one device was over the whole capture.

use fleetprof_common::{DeviceId, TimeRange, WorkerId};

use super::{
    activity::Activity,
    events::DeviceEvents,
    fragments::{total_ns, union, within},
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct DeviceTime {
    pub(crate) worker: WorkerId,
    pub(crate) device: DeviceId,
    /// From its first event's start to its last one's end.
    pub(crate) span_ns: i64,
    pub(crate) busy_ns: i64,
    pub(crate) compute_ns: i64,
    pub(crate) communication_ns: i64,
    /// When both compute and communication ran.
    pub(crate) overlap_ns: i64,
}

impl DeviceTime {
    pub(super) fn of(worker: WorkerId, device: DeviceId, events: &DeviceEvents) -> Self {
        let calls = || events.calls.iter().map(|event| event.call.range());
        let work = || events.work.iter().map(|work| work.fragment);
        let all = || work().map(|fragment| fragment.range()).chain(calls());
        let kernels = work().filter(|fragment| fragment.activity == Activity::Compute);
        let compute = union(kernels.map(|kernel| kernel.range()), Activity::Compute);
        let communication = union(calls(), Activity::Collective);
        Self {
            worker,
            device,
            span_ns: all().reduce(TimeRange::hull).unwrap_or_default().duration_ns(),
            busy_ns: total_ns(union(all(), Activity::Compute)),
            overlap_ns: total_ns(communication.iter().flat_map(|call| within(&compute, call.range()))),
            compute_ns: total_ns(compute),
            communication_ns: total_ns(communication),
        }
    }
}
