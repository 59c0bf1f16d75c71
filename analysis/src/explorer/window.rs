//! What one worker shows in a window of the timeline, with what is too small to see summed up.

use serde::Serialize;
use ts_rs::TS;

use super::{
    rows::{Row, RowSpan},
    session::{LoadedSession, Member},
};
use crate::model::{Part, coarsen};

/// A step narrower than this many pixels is not marked.
const LEAST_STEP_PIXELS: i64 = 4;
/// Of the calls that end within this many pixels, one is drawn.
const PIXELS_PER_CALL: i64 = 8;

#[derive(Clone, Copy)]
pub(super) struct Window {
    pub(super) from_ns: i64,
    pub(super) to_ns: i64,
    /// The time of one pixel. Anything shorter is summed with its neighbours.
    pub(super) resolution_ns: i64,
}

/// What the worker was doing. `part` is a place among compute, input, transfer, wait and idle.
#[derive(Serialize, TS)]
#[ts(type = "[start_ns: number, duration_ns: number, part: number]")]
pub(super) struct DrawnBand([i64; 3]);

#[derive(Serialize, TS)]
#[ts(type = "[start_ns: number, duration_ns: number, step: number]")]
pub(super) struct DrawnStep([i64; 3]);

/// Calls with one `collective` number are the same collective on several workers.
#[derive(Serialize, TS)]
#[ts(type = "[start_ns: number, duration_ns: number, collective: number, wait_ns: number]")]
pub(super) struct DrawnCall([i64; 4]);

/// Neighbouring spans as one, which is named after the longest and stretches over all.
pub(super) struct SpanGroup {
    pub(super) span: RowSpan,
    pub(super) count: u32,
    longest_ns: i64,
}

pub(super) struct Visible {
    pub(super) bands: Vec<DrawnBand>,
    pub(super) steps: Vec<DrawnStep>,
    pub(super) calls: Vec<DrawnCall>,
    pub(super) rows: Vec<Vec<SpanGroup>>,
}

impl Visible {
    pub(super) fn items(&self) -> usize {
        self.bands.len() + self.steps.len() + self.calls.len() + self.rows.iter().map(Vec::len).sum::<usize>()
    }
}

impl Window {
    pub(super) fn show(self, session: &LoadedSession, member: &Member, rows: &[Row]) -> Visible {
        Visible {
            bands: self.bands(member),
            steps: self.steps(session, member),
            calls: self.calls(session, member),
            rows: rows.iter().map(|row| self.spans(&row.spans)).collect(),
        }
    }

    fn overlaps(self, start_ns: i64, duration_ns: i64) -> bool {
        start_ns.saturating_add(duration_ns) >= self.from_ns && start_ns <= self.to_ns
    }

    fn bands(self, member: &Member) -> Vec<DrawnBand> {
        let first = member.bands.partition_point(|band| band.end_ns < self.from_ns);
        let inside = member.bands[first..].iter().copied().take_while(|band| band.start_ns <= self.to_ns);
        let number = |part: Part| Part::ALL.iter().take_while(|&&earlier| earlier != part).count() as i64;
        let bands = coarsen(inside, self.resolution_ns).into_iter();
        bands.map(|band| DrawnBand([band.start_ns, band.end_ns - band.start_ns, number(band.kind)])).collect()
    }

    fn steps(self, session: &LoadedSession, member: &Member) -> Vec<DrawnStep> {
        let wide =
            member.timeline.steps.iter().filter(|step| step.duration_ns / LEAST_STEP_PIXELS >= self.resolution_ns);
        let visible = wide.filter_map(|step| {
            let start_ns = session.instant_ns(member, step.start);
            self.overlaps(start_ns, step.duration_ns).then_some(DrawnStep([start_ns, step.duration_ns, step.number]))
        });
        visible.collect()
    }

    fn calls(self, session: &LoadedSession, member: &Member) -> Vec<DrawnCall> {
        let mut drawn = Vec::new();
        let mut last_slot = None;
        for (call, timing) in member.timeline.caller.calls.iter().zip(&member.timeline.timings) {
            let Some(collective) = timing.collective else { continue };
            let start_ns = session.instant_ns(member, call.start);
            let duration_ns = call.duration_ns();
            // The slow rank's call is the shortest of its collective, so calls are thinned by their ends and not by
            // their lengths.
            let slot = Some(start_ns.saturating_add(duration_ns) / self.resolution_ns.saturating_mul(PIXELS_PER_CALL));
            if self.overlaps(start_ns, duration_ns) && slot != last_slot {
                last_slot = slot;
                let wait_ns = (duration_ns - timing.transfer_ns).max(0);
                drawn.push(DrawnCall([start_ns, duration_ns, collective.index() as i64, wait_ns]));
            }
        }
        drawn
    }

    fn spans(self, row: &[RowSpan]) -> Vec<SpanGroup> {
        let first = row.partition_point(|span| span.end_ns < self.from_ns);
        let mut groups = Vec::<SpanGroup>::new();
        for &span in row[first..].iter().take_while(|span| span.start_ns <= self.to_ns) {
            let duration_ns = span.end_ns - span.start_ns;
            let joins = |group: &&mut SpanGroup| {
                let is_near = span.start_ns.saturating_sub(group.span.start_ns) < 2 * self.resolution_ns;
                is_near && group.longest_ns.max(duration_ns) < self.resolution_ns
            };
            let Some(group) = groups.last_mut().filter(joins) else {
                groups.push(SpanGroup { span, count: 1, longest_ns: duration_ns });
                continue;
            };
            group.count += 1;
            group.span.end_ns = span.end_ns;
            if duration_ns > group.longest_ns {
                group.longest_ns = duration_ns;
                group.span.node = span.node;
                group.span.kind = span.kind;
            }
        }
        groups
    }
}
