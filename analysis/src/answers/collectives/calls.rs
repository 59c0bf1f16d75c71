//! Each member's call of each collective. The rows of the `collectives` answer add these up.

use fleetprof_common::{Axis, CommonTime, collectives::CallRef};
use serde::Serialize;

use super::non_empty;
use crate::{
    answers::steps::Place,
    model::{Attendance, Job, Layout},
};

#[derive(Serialize)]
pub(crate) struct CallRow {
    #[serde(flatten)]
    place: Place,
    step: i64,
    /// The calls of one collective share it. None for a call that matches no other.
    collective: Option<usize>,
    kind: &'static str,
    group_name: Option<String>,
    description: Option<String>,
    axis: Option<&'static str>,
    dtype: Option<String>,
    bytes: Option<i64>,
    #[serde(rename = "start_ns")]
    start: CommonTime,
    duration_ns: i64,
    exposed_ns: i64,
    /// These three are None unless the profile has every member's call.
    wait_ns: Option<i64>,
    transfer_ns: Option<i64>,
    came_last: Option<bool>,
}

impl CallRow {
    pub(crate) fn all(job: &Job) -> Vec<Self> {
        let layout = Layout::of(job);
        let attendance = Attendance::of(job);
        let last_callers: Vec<_> = job.collectives.iter().map(|it| job.last_caller(&it.members)).collect();
        let mut rows = Vec::new();
        for (id, timeline) in job.timeline_ids().zip(&job.timelines) {
            let place = Place::new(job.profile, timeline.worker, timeline.device_name(job.profile));
            let exposed_ns = timeline.exposed_by_call_ns();
            for (step, call) in timeline.steps.iter().flat_map(|step| step.calls().map(|call| (step.number, call))) {
                let own = [CallRef { timeline: id, call }];
                let timing = timeline.timings[call];
                let members = timing.collective.map_or(&own[..], |collective| &job.collectives[collective].members);
                let is_whole = attendance.is_whole(members, step);
                let channel = timeline.caller.channel_of(call);
                let payload = timeline.queueing[call].payload;
                let range = timeline.call_range(call);
                let duration_ns = range.end - range.start;
                rows.push(Self {
                    place: place.clone(),
                    step,
                    collective: timing.collective.map(|collective| collective.index()),
                    kind: super::tally::row_kind(channel.kind).name(),
                    group_name: non_empty(&channel.group.name),
                    description: non_empty(&channel.group.description),
                    axis: layout.axis_of(own[0]).map(Axis::name),
                    dtype: non_empty(job.profile.workers[timeline.worker].string(payload.element_type)),
                    bytes: (payload.bytes > 0).then_some(payload.bytes),
                    start: range.start,
                    duration_ns,
                    exposed_ns: exposed_ns[call],
                    wait_ns: is_whole.then_some(duration_ns - timing.transfer_ns),
                    transfer_ns: is_whole.then_some(timing.transfer_ns),
                    came_last: is_whole.then(|| timing.collective.is_none_or(|it| last_callers[it] == Some(id))),
                });
            }
        }
        rows
    }
}
