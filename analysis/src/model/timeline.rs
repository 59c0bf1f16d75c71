//! What is compared: one device, or a worker that has none.

use std::sync::Arc;

use fleetprof_common::{
    CallId, CollectiveId, CommonTime, DeviceId, HostTime, TimeRange, WorkerId,
    collectives::{Caller, Clock},
};
use fleetprof_store::Profile;

use super::{
    activity::Activity,
    bands::Band,
    fragments::{Fragment, total_ns, union, within},
    parts::{Part, Parts},
    queueing::Queueing,
    servers::Server,
    step::TimedStep,
    syncs::DeviceSync,
};
use crate::words;

/// How a call's duration divides. One that matches no other is all transfer.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Timing {
    pub(crate) collective: Option<CollectiveId>,
    /// False for a call that ended before the last member came, as a buffered send does.
    pub(crate) waits_for_all: bool,
    pub(crate) transfer_ns: i64,
}

#[derive(Debug)]
pub(crate) struct Timeline {
    pub(crate) worker: WorkerId,
    pub(crate) device: Option<DeviceId>,
    /// Whether its worker has other timelines.
    pub(crate) is_one_of_several: bool,
    /// In order of time.
    pub(crate) steps: Vec<TimedStep>,
    pub(crate) caller: Caller,
    /// These two are by call.
    pub(crate) queueing: Vec<Queueing>,
    pub(crate) timings: Vec<Timing>,
    pub(crate) servers: Vec<Server>,
    /// Its worker's, in order. Empty unless it has a CPU lane.
    pub(crate) syncs: Arc<[DeviceSync]>,
    /// None if neither pings nor collectives tie it to the others.
    pub(super) clock: Option<Clock>,
    /// The first and last instants of its worker's spans.
    pub(crate) range: Option<TimeRange>,
    pub(crate) last_work: HostTime,
}

impl Timeline {
    /// As `gpu:1`.
    pub(crate) fn device_name(&self, profile: &Profile) -> Option<String> {
        words::device(profile, self.worker, self.device?)
    }

    /// As `rank 1 on node-a`, with the device if the worker has several.
    pub(crate) fn label(&self, profile: &Profile) -> String {
        let device = self.device_name(profile).filter(|_| self.is_one_of_several);
        words::Who::of_workers(profile, &[self.worker]).with_devices(device).to_string()
    }

    /// Whether the CPU that feeds its device is a lane of its own. The device's work is then `Compute`, `Copy` and
    /// `DeviceGap`, and all other work is the CPU's. Without it, the CPU's work shows only while the device is idle.
    pub(crate) fn has_cpu_lane(&self) -> bool {
        !self.syncs.is_empty()
    }

    pub(crate) fn offset_ns(&self) -> i64 {
        self.clock.map_or(0, |clock| clock.offset_ns)
    }

    pub(crate) fn aligned(&self, time: HostTime) -> CommonTime {
        time.aligned(self.offset_ns())
    }

    pub(crate) fn aligned_range(&self, range: TimeRange) -> TimeRange<CommonTime> {
        range.aligned(self.offset_ns())
    }

    pub(crate) fn call_range(&self, call: CallId) -> TimeRange<CommonTime> {
        self.aligned_range(self.caller.calls[call].range())
    }

    pub(crate) fn lacks_device_events(&self) -> bool {
        self.steps.iter().any(|step| step.lacks_device_events)
    }

    /// When any of its calls was moving data, as flat fragments.
    fn transfers(&self) -> Vec<Fragment> {
        let calls = self.caller.calls.iter().zip(&self.timings);
        let ranges = calls.map(|(call, timing)| TimeRange { start: call.end - timing.transfer_ns, end: call.end });
        union(ranges, Activity::Collective)
    }

    /// Untraced time before the first op is input as far as every step has it. The first step may lack it, so the
    /// usual time is the lower quartile, but never the least. One or two steps may only show the edges of the capture.
    fn usual_untraced_input_ns(&self) -> i64 {
        let mut times: Vec<i64> = self.steps.iter().map(|step| step.totals_ns[Activity::BeforeFirstOp]).collect();
        times.sort_unstable();
        match times[..] {
            [] | [_] => 0,
            [least, _] => least,
            _ => times[(times.len() / 4).max(1)],
        }
    }

    /// Gives each step its parts. The calls must have their timings.
    pub(super) fn split_steps(&mut self) {
        let transfers = self.transfers();
        let usual_ns = self.usual_untraced_input_ns();
        for step in &mut self.steps {
            let totals = step.totals_ns;
            let moving_ns = total_ns(step.exposed.iter().flat_map(|&range| within(&transfers, range)));
            let before_ns = totals[Activity::BeforeFirstOp];
            let untraced_input_ns =
                if before_ns <= usual_ns.saturating_add(usual_ns / 2) { before_ns } else { usual_ns };
            // On a CPU lane, a part of them may lie under the device's work.
            let untraced_wait_ns: i64 = step.untraced_waits().map(TimeRange::duration_ns).sum();
            let untraced_wait_ns = untraced_wait_ns.min(totals[Activity::BetweenOps] + totals[Activity::Host]);
            step.parts = Parts {
                compute_ns: totals[Activity::Compute] + if self.device.is_none() { totals[Activity::Host] } else { 0 },
                input_ns: totals[Activity::Input] + untraced_input_ns,
                transfer_ns: moving_ns + totals[Activity::Copy] + totals[Activity::ServerTransfer],
                wait_ns: totals[Activity::Collective] - moving_ns + totals[Activity::Server] + untraced_wait_ns,
                idle_ns: 0,
            };
            step.parts.idle_ns = step.duration_ns - step.parts.total_ns();
        }
    }

    /// The part that a stretch of a step is drawn as. A collective's is its wait.
    fn part_of(&self, step: &TimedStep, activity: Activity, range: TimeRange) -> Part {
        let untraced_input_ns = step.parts.input_ns - step.totals_ns[Activity::Input];
        match activity {
            Activity::Compute => Part::Compute,
            Activity::Host if self.device.is_none() => Part::Compute,
            Activity::Input => Part::Input,
            Activity::BeforeFirstOp if untraced_input_ns >= step.totals_ns[activity] - untraced_input_ns => Part::Input,
            Activity::Copy | Activity::ServerTransfer => Part::Transfer,
            Activity::Server | Activity::Collective => Part::Wait,
            Activity::BetweenOps if step.untraced_waits().any(|wait| wait.contains(range.middle())) => Part::Wait,
            _ => Part::Idle,
        }
    }

    /// Its bands, with times from `origin` on. Only a job that was read for drawing has any, and gives them once.
    pub(crate) fn take_bands(&mut self, origin: CommonTime) -> Vec<Band> {
        let transfers = self.transfers();
        let mut bands = Vec::new();
        let mut add = |start: HostTime, end: HostTime, kind: Part| {
            if start < end {
                bands.push(Band { start_ns: self.aligned(start) - origin, end_ns: self.aligned(end) - origin, kind });
            }
        };
        for step in &self.steps {
            for band in &step.bands {
                let range = TimeRange {
                    start: HostTime::from_unix_ns(band.start_ns),
                    end: HostTime::from_unix_ns(band.end_ns),
                };
                let part = self.part_of(step, band.kind, range);
                let mut reached = range.start;
                if band.kind == Activity::Collective {
                    for moving in within(&transfers, range) {
                        add(reached, moving.start, part);
                        add(moving.start, moving.end, Part::Transfer);
                        reached = moving.end;
                    }
                }
                add(reached, range.end, part);
            }
        }
        self.steps.iter_mut().for_each(|step| step.bands = Vec::new());
        bands
    }
}
