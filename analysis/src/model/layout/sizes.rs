//! The size of each axis.

use std::fmt;

use fleetprof_common::Axis;
use serde::Serialize;
use ts_rs::TS;

use super::{
    groups::UsedGroup,
    most_frequent,
    purpose::Purpose,
    stages::{self, Place},
};
use crate::model::job::Job;

/// Each is 1 if the job does not use the axis, and null if the trace does not tell. Data, tensor and pipeline
/// multiply to the number of devices. Experts are spread over the same devices again.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, TS)]
pub struct LayoutSizes {
    /// Sharding counts as data.
    pub data: Option<u32>,
    pub tensor: Option<u32>,
    pub pipeline: Option<u32>,
    pub expert: Option<u32>,
}

/// The size of the group that one timeline calls most for this axis.
fn size_on_timeline(groups: &[UsedGroup], axis: Axis) -> Option<u32> {
    let known = groups.iter().filter(|group| group.purpose == Purpose::Known(axis));
    match known.max_by_key(|group| (group.is_described, group.calls.len())) {
        // Sends may run on a group of just two neighbours, or on that of all ranks.
        Some(group) => group.size.filter(|_| axis != Axis::Pipeline || group.is_described),
        None => groups.iter().all(|group| group.purpose != Purpose::Perhaps(axis)).then_some(1),
    }
}

/// With those of the ranks that have no trace here.
fn device_count(job: &Job) -> Option<u32> {
    let traced = job.participants().count();
    match job.absent_ranks() {
        Some(ranks) => u32::try_from(traced / ranks.present.max(1)).ok()?.checked_mul(u32::try_from(ranks.all).ok()?),
        None => u32::try_from(traced).ok(),
    }
}

impl LayoutSizes {
    const ONE_DEVICE: Self = Self { data: Some(1), tensor: Some(1), pipeline: Some(1), expert: Some(1) };

    /// `places` and `groups` are by timeline.
    pub(super) fn count(job: &Job, places: &[Place], groups: &[Vec<UsedGroup>]) -> Self {
        let devices = device_count(job);
        let callers = || groups.iter().filter(|groups| !groups.is_empty());
        if callers().next().is_none() {
            return if devices == Some(1) { Self::ONE_DEVICE } else { Self::default() };
        }
        let size_of = |axis| most_frequent(callers().map(|groups| size_on_timeline(groups, axis))).flatten();
        let tensor = size_of(Axis::Tensor);
        let stages = stages::stage_sizes(places).len() as u32;
        let pipeline = size_of(Axis::Pipeline).or((stages > 1 && job.absent_ranks().is_none()).then_some(stages));

        // Replicas may be joined by several groups, as with hybrid sharding, so their number is what the other axes
        // leave. Calls that reach beyond the known devices show that there are more of those.
        let holds_all = |devices: &u32| *devices > 1 && callers().flatten().all(|group| group.size <= Some(*devices));
        let in_a_replica = tensor.zip(pipeline).and_then(|(tensor, pipeline)| tensor.checked_mul(pipeline));
        let data = match (devices.filter(holds_all), in_a_replica) {
            (Some(devices), Some(each @ 1..)) if devices.is_multiple_of(each) => Some(devices / each),
            _ => None,
        };
        Self { data, tensor, pipeline, expert: size_of(Axis::Expert) }
    }
}

/// As `data 4 × tensor 2`, with only the axes that are known to be used. It is empty if there are none.
impl fmt::Display for LayoutSizes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let used = |axis: Axis, size: Option<u32>| Some(format!("{} {}", axis.name(), size.filter(|&size| size > 1)?));
        let factors =
            [used(Axis::Data, self.data), used(Axis::Tensor, self.tensor), used(Axis::Pipeline, self.pipeline)];
        let product = factors.into_iter().flatten().collect::<Vec<_>>().join(" × ");
        let parts = Some(product).filter(|text| !text.is_empty()).into_iter().chain(used(Axis::Expert, self.expert));
        out.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_text_names_the_axes_in_use() {
        let sizes = LayoutSizes { data: Some(4), tensor: None, pipeline: Some(2), expert: Some(4) };
        assert_eq!(sizes.to_string(), "data 4 × pipeline 2, expert 4");
        assert_eq!(LayoutSizes::ONE_DEVICE.to_string(), "");
    }
}
