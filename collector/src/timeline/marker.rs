//! Where a step lies in time.

use fleetprof_common::HostTime;
use serde::Deserialize;

#[derive(Debug, Clone, Copy, Deserialize)]
pub(crate) struct Marker {
    pub(crate) number: i64,
    /// False for a profiler's own count.
    pub(crate) from_job: bool,
    #[serde(rename = "start_ns")]
    pub(crate) start: HostTime,
    #[serde(rename = "end_ns")]
    pub(crate) end: HostTime,
}

/// What is known of the steps from outside the trace.
#[derive(Debug, Clone, Default)]
pub(crate) struct StepHints {
    /// From the hook, which knows better than the trace.
    pub(crate) markers: Vec<Marker>,
    pub(crate) most: Option<u64>,
}

/// In the order of their starts, with only the first of each number.
pub(super) fn in_order(mut markers: Vec<Marker>) -> Vec<Marker> {
    markers.sort_by_key(|marker| (marker.start, marker.number));
    let mut seen = foldhash::HashSet::default();
    markers.retain(|marker| seen.insert(marker.number));
    markers
}

/// A step between each two of these instants, counted from 0.
pub(super) fn between(bounds: &[HostTime]) -> Vec<Marker> {
    let marker = |(pair, number): (&[HostTime], i64)| Marker { number, from_job: false, start: pair[0], end: pair[1] };
    bounds.windows(2).zip(0..).map(marker).collect()
}

/// When a step that followed the last of these rising starts would begin.
pub(super) fn next_start(starts: &[HostTime]) -> HostTime {
    match *starts {
        [first, .., last] => last + (last - first) / (starts.len() as i64 - 1),
        [only] => only,
        [] => HostTime::UNKNOWN,
    }
}

/// The place of the step at this instant. A step lasts until the next begins, because ops can outlive their marker.
#[inline]
pub(super) fn place_at(steps: &[Marker], instant: HostTime) -> Option<usize> {
    if instant >= steps.last()?.end {
        return None;
    }
    steps.partition_point(|step| step.start <= instant).checked_sub(1)
}

/// The same for an instant that is most likely in the step at `near`, or in the next.
#[inline]
pub(super) fn place_near(steps: &[Marker], near: usize, instant: HostTime) -> Option<usize> {
    match steps.get(near..) {
        Some([this, next, after, .., last]) if (this.start..after.start.min(last.end)).contains(&instant) => {
            Some(near + usize::from(next.start <= instant))
        }
        _ => place_at(steps, instant),
    }
}
