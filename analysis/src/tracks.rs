//! One worker's spans on the common clock, laid out on tracks within which they nest properly.
//!
//! A lane is one track, unless its spans overlap without nesting. Viewers cannot draw those, so they get extra tracks.

use std::{cmp::Reverse, collections::BTreeSet};

use fleetprof_common::{
    CommonTime, DeviceId, Field, Kind, Lane, LaneId, LaneKind, LinkId, NodeId, StepId, StringId, Worker, WorkerId,
};
use fleetprof_store::Selection;

use crate::error::QueryError;

const FIELDS: [Field; 8] =
    [Field::Node, Field::Step, Field::Lane, Field::Kind, Field::Start, Field::Duration, Field::Link, Field::Shapes];

#[derive(Clone, Copy)]
pub(crate) struct Slice {
    pub(crate) start: CommonTime,
    pub(crate) end: CommonTime,
    pub(crate) node: NodeId,
    pub(crate) kind: Kind,
    pub(crate) link: LinkId,
    pub(crate) step: StepId,
    pub(crate) shapes: StringId,
}

pub(crate) struct Track {
    pub(crate) name: String,
    pub(crate) device: Option<DeviceId>,
    /// Its slices are a device's work.
    pub(crate) is_stream: bool,
    /// Its slices are Python calls. They are kept apart from their thread's ops, with which they need not nest.
    pub(crate) is_python: bool,
    /// By start, and outer before inner. Never empty.
    pub(crate) slices: Vec<Slice>,
}

pub(crate) struct Tracks {
    /// The CPU's first, and then each device's.
    pub(crate) tracks: Vec<Track>,
    /// How many spans were left out because they have no start.
    pub(crate) untimed: u64,
}

#[derive(Clone, Default)]
struct LaneSlices {
    ops: Vec<Slice>,
    python_calls: Vec<Slice>,
}

impl Tracks {
    pub(crate) fn read(
        selection: &Selection,
        id: WorkerId,
        only_step: Option<i64>,
        wants_lane: impl Fn(&Lane) -> bool,
    ) -> Result<Self, QueryError> {
        let profile = selection.profile;
        let worker = &profile.workers[id];
        let offsets_ns = profile.clock_offsets(id);
        let step_numbers = [None].into_iter().chain(worker.steps.iter().map(|step| Some(step.number)));
        let wanted_steps: Vec<bool> = step_numbers.map(|number| only_step.is_none() || number == only_step).collect();
        let wanted_lanes: Vec<bool> = worker.lanes.iter().map(wants_lane).collect();
        let wanted_nodes: Vec<bool> = worker.nodes.iter().map(|node| selection.includes(id, node)).collect();

        let mut by_lane = vec![LaneSlices::default(); worker.lanes.len()];
        let mut untimed = 0;
        profile.scan(id, Some(&FIELDS), Some(&wanted_steps), |spans| {
            for span in &spans.rows {
                if !(wanted_steps[span.step] && wanted_lanes[span.lane] && wanted_nodes[span.node]) {
                    continue;
                }
                if !span.start.is_known() {
                    untimed += 1;
                    continue;
                }
                let start = span.start.aligned(offsets_ns[span.lane]);
                let lane = &mut by_lane[span.lane];
                let slices = if span.kind == Kind::Frame { &mut lane.python_calls } else { &mut lane.ops };
                slices.push(Slice {
                    start,
                    end: start + span.duration_ns,
                    node: span.node,
                    kind: span.kind,
                    link: span.link,
                    step: span.step,
                    shapes: span.shapes,
                });
            }
        })?;
        Ok(Self { tracks: lay_out(worker, by_lane), untimed })
    }
}

fn lay_out(worker: &Worker, by_lane: Vec<LaneSlices>) -> Vec<Track> {
    let mut lanes: Vec<(&Lane, LaneSlices)> = worker.lanes.iter().zip(by_lane).collect();
    lanes.sort_by_key(|(lane, _)| {
        let device = lane.device.map(|device| (worker.devices[device].kind, worker.devices[device].index));
        (device, lane.device, lane.kind, worker.string(lane.placement), lane.number)
    });
    let threads = LaneId::all(worker.lanes.len()).skip(1).filter(|&lane| worker.lanes[lane].device.is_none());
    let thread_placements: BTreeSet<StringId> = threads.map(|lane| worker.placement(lane)).collect();

    let mut tracks = Vec::new();
    for (lane, slices) in lanes {
        let lane_name = name_of(worker, lane, thread_placements.len() > 1);
        for (is_python, slices) in [(false, slices.ops), (true, slices.python_calls)] {
            for (extra, slices) in split_overlaps(slices).into_iter().enumerate() {
                let python = if is_python { " python" } else { "" };
                let name =
                    if extra == 0 { format!("{lane_name}{python}") } else { format!("{lane_name}{python} +{extra}") };
                let is_stream = lane.kind == LaneKind::Stream;
                tracks.push(Track { name, device: lane.device, is_stream, is_python, slices });
            }
        }
    }
    tracks
}

/// As `gpu:1 stream 7`, or with the name that the trace gives it, as `tpu:0 Steps`.
fn name_of(worker: &Worker, lane: &Lane, threads_need_placements: bool) -> String {
    let placement = worker.string(lane.placement);
    // Only their placements tell apart a device's unnamed lines, and the threads that run ops for several devices.
    let needs_placement = match lane.kind {
        LaneKind::Thread | LaneKind::InputThread => threads_need_placements,
        LaneKind::Stream => false,
        LaneKind::Notes => lane.name.is_empty(),
    };
    let place = match lane.device {
        _ if needs_placement && !placement.is_empty() => placement.into(),
        Some(device) if lane.task.is_empty() => worker.devices[device].name(),
        Some(device) => format!("{} {}", lane.task, worker.devices[device].name()),
        None => "cpu".into(),
    };
    if !lane.name.is_empty() {
        return format!("{place} {}", lane.name);
    }
    let role = match lane.kind {
        LaneKind::Thread | LaneKind::InputThread => "thread",
        LaneKind::Stream => "stream",
        LaneKind::Notes => "line",
    };
    // Some tracers number their threads with hashes of 19 digits. The low half tells them apart well enough.
    format!("{place} {role} {}", lane.number as u32)
}

/// Puts each slice on the first track where it nests.
fn split_overlaps(mut slices: Vec<Slice>) -> Vec<Vec<Slice>> {
    slices.sort_by_key(|slice| (slice.start, Reverse(slice.end)));
    let mut tracks: Vec<Vec<Slice>> = Vec::new();
    // For each track, the ends of the slices that are open, outermost first.
    let mut open_ends: Vec<Vec<CommonTime>> = Vec::new();
    for slice in slices {
        let nests = |ends: &mut Vec<CommonTime>| {
            while ends.pop_if(|end| *end <= slice.start).is_some() {}
            ends.last().is_none_or(|&end| end >= slice.end)
        };
        let track = open_ends.iter_mut().position(nests).unwrap_or(tracks.len());
        if track == tracks.len() {
            tracks.push(Vec::new());
            open_ends.push(Vec::new());
        }
        open_ends[track].push(slice.end);
        tracks[track].push(slice);
    }
    tracks
}
