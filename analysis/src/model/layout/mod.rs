//! How the job divides its work: its pipeline stages, the axis of each group, and the size of each axis.
//!
//! Nothing here depends on the order of the ranks, which every framework chooses differently. `stages` follows the
//! sends, `groups` gathers each timeline's calls by group, `traffic` tells what a group with no description is for,
//! and `sizes` counts.

mod groups;
mod purpose;
mod sizes;
mod stages;
mod traffic;

use std::collections::BTreeMap;

use fleetprof_common::{Axis, TimelineId, collectives::CallRef};

use self::stages::Place;
pub use self::{
    sizes::LayoutSizes,
    stages::{Upstream, roles},
};
use super::job::Job;

pub(crate) struct Layout {
    pub(crate) sizes: LayoutSizes,
    /// By timeline.
    places: Vec<Place>,
    /// By timeline, then by call.
    axes: Vec<Vec<Option<Axis>>>,
}

impl Layout {
    pub(crate) fn of(job: &Job) -> Self {
        let places = stages::find(job);
        let groups = groups::find(job, &places);
        let sizes = LayoutSizes::count(job, &places, &groups);
        let axes = job.timelines.iter().zip(&groups).map(|(timeline, groups)| {
            let mut axes = vec![None; timeline.caller.calls.len()];
            for group in groups {
                group.calls.iter().for_each(|&call| axes[call] = group.purpose.axis());
            }
            axes
        });
        Self { sizes, places, axes: axes.collect() }
    }

    /// None if it is not known, or the call's group spans several axes.
    pub(crate) fn axis_of(&self, call: CallRef) -> Option<Axis> {
        self.axes[call.timeline][call.call]
    }

    /// It counts from 0, in the direction of the forward pass.
    pub(crate) fn stage_of(&self, timeline: TimelineId) -> Option<usize> {
        self.places[timeline].stage()
    }

    /// The `members` that do the same work, in the order of the stages. Those in no pipeline come first, as one set.
    pub(super) fn roles(&self, members: &[TimelineId]) -> Vec<Vec<TimelineId>> {
        let mut roles = BTreeMap::<Place, Vec<TimelineId>>::new();
        members.iter().for_each(|&member| roles.entry(self.places[member]).or_default().push(member));
        roles.into_values().collect()
    }
}

/// Of equally frequent values, the largest.
fn most_frequent<T: Ord>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut counts = BTreeMap::<T, usize>::new();
    values.into_iter().for_each(|value| *counts.entry(value).or_default() += 1);
    counts.into_iter().max_by_key(|&(_, count)| count).map(|(value, _)| value)
}
