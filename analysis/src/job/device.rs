//! How busy a worker's devices were over the whole capture.

use super::{
    fragments::{Class, length, union, within},
    reading::Reading,
};

#[derive(Debug, Clone, Copy)]
pub(crate) struct DeviceTime {
    pub(crate) devices: usize,
    /// From the first device event's start to the last one's end.
    pub(crate) span_ns: i64,
    pub(crate) busy_ns: i64,
    pub(crate) compute_ns: i64,
    pub(crate) communication_ns: i64,
    /// When both compute and communication ran.
    pub(crate) overlap_ns: i64,
}

impl DeviceTime {
    pub(super) fn of(reading: &Reading) -> Option<Self> {
        let calls = reading.calls.iter().filter(|found| found.call.on_device);
        let calls = calls.map(|found| (found.call.start_ns, found.call.end_ns));
        let work = |only_kernels: bool| {
            let work = reading.device.iter().filter(move |(work, _)| !only_kernels || work.class == Class::Compute);
            work.map(|(work, _)| (work.start, work.end))
        };
        let all = work(false).chain(calls.clone());
        let (compute, communication) = (union(work(true), Class::Compute), union(calls, Class::Collective));
        Some(Self {
            devices: reading.devices.len(),
            span_ns: all.clone().map(|it| it.1).max()? - all.clone().map(|it| it.0).min()?,
            busy_ns: length(union(all, Class::Compute)),
            overlap_ns: length(communication.iter().flat_map(|call| within(&compute, call.start, call.end))),
            compute_ns: length(compute),
            communication_ns: length(communication),
        })
    }

    pub(crate) fn overlap_percent(&self) -> Option<f64> {
        (self.communication_ns > 0).then(|| 100.0 * self.overlap_ns as f64 / self.communication_ns as f64)
    }
}
