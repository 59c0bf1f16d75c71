//! Moves a trace's times onto the Unix clock.

use fleetprof_common::{HostTime, caveat::TraceCaveat};

use super::events::Timeline;
use crate::recorder::Recorder;

/// A time of exactly 0 is no time at all, if every other event is later than this.
const FAR_FROM_ZERO_NS: i64 = 60_000_000_000;
/// Stored times are above 0, so a trace that begins earlier is moved here.
const EARLIEST_NS: i64 = 1000;

pub(super) fn shift(timeline: &mut Timeline, base_ns: i64, recorder: &mut Recorder) {
    let starts = timeline.events.iter().map(|event| event.start.unix_ns());
    let earliest_ns = starts.clone().min().unwrap_or(0);
    let zero_is_untimed =
        earliest_ns == 0 && starts.filter(|&start| start != 0).min().is_some_and(|first| first > FAR_FROM_ZERO_NS);
    let base_ns = match zero_is_untimed || earliest_ns > FAR_FROM_ZERO_NS {
        true => base_ns,
        false => base_ns.max(EARLIEST_NS.saturating_sub(earliest_ns)),
    };

    let mut untimed = 0;
    for event in &mut timeline.events {
        if zero_is_untimed && event.start == HostTime::UNKNOWN {
            untimed += 1;
        } else {
            event.start = event.start + base_ns;
        }
    }
    let markers = timeline.markers.iter_mut().flat_map(|marker| [&mut marker.start, &mut marker.end]);
    let steps = timeline.device_steps.iter_mut().flat_map(|run| [&mut run.start, &mut run.end]);
    let programs = timeline.program_runs.iter_mut().flat_map(|run| [&mut run.start, &mut run.end]);
    for instant in markers.chain(steps).chain(programs) {
        *instant = *instant + base_ns;
    }
    timeline.cpu_runs.shift(base_ns);
    if untimed > 0 {
        recorder.caveat(TraceCaveat::UntimedEvents { events: untimed });
    }
}
