//! One process's trace as XSpace and Kineto give it: spans in no order, with no steps, nesting or graph.
//!
//! A reader fills a [`Timeline`]. [`Trace::send`] then works out the rest, a stage to a file, and makes records of it.

mod class;
mod clock;
mod collectives;
mod cpu_runs;
mod device_runs;
mod events;
mod inference;
mod launches;
mod lost_launches;
mod lost_work;
mod marker;
mod nesting;
mod records;
#[cfg(test)]
pub(crate) mod sent;
mod stacks;
mod steps;

pub(crate) use class::{Class, ClassId};
pub(crate) use events::{Allocator, Details, DetailsId, DeviceRun, EventId, Spares, Timeline};
use fleetprof_common::Sink;
use launches::Launches;
pub(crate) use marker::{Marker, StepHints};

use crate::recorder::Recorder;

/// A trace that has been read but not yet sent.
#[derive(Default)]
pub(crate) struct Trace {
    pub(crate) host: Option<String>,
    pub(crate) rank: Option<i64>,
    pub(crate) world_size: Option<i64>,
    pub(crate) process_id: Option<i64>,
    /// Empty if the trace does not show which.
    pub(crate) framework: String,
    pub(crate) timeline: Timeline,
}

impl Trace {
    /// Moves its times, which count from `base_ns`, onto the Unix clock. A reader does that last.
    pub(crate) fn set_base(&mut self, base_ns: i64, recorder: &mut Recorder) {
        clock::shift(&mut self.timeline, base_ns, recorder);
    }

    /// Returns the number of steps.
    pub(crate) fn send(self, hints: &StepHints, recorder: &mut Recorder, sink: Sink) -> usize {
        let mut timeline = self.timeline;
        timeline.sort();
        let allocated = nesting::nest(&mut timeline);
        device_runs::link_ops(&mut timeline);
        let launches = Launches::find(&mut timeline);
        collectives::complete_calls(&mut timeline, &launches);
        let steps = steps::assign(&mut timeline, &launches, hints, recorder);
        // A profiler runs on either side of the steps that were asked for.
        let only_steps = hints.most.is_some() || !hints.markers.is_empty();
        lost_work::report(&timeline, &launches, &steps, only_steps, recorder);
        drop(launches);
        records::send(timeline, &allocated, &steps, only_steps, recorder, sink);
        steps.len()
    }
}
