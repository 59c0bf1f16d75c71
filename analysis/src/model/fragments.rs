//! Stretches of time that each belong to one thing, and how overlapping spans become such stretches.
//!
//! A list of fragments is *flat* if they are in order and none overlaps another.

use std::cmp::Reverse;

use fleetprof_common::{HostTime, NodeId, TimeRange};

use super::activity::Activity;

/// A place among the parameter servers that one worker used.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ServerId(pub(super) u16);

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Fragment {
    pub(super) start: HostTime,
    pub(super) end: HostTime,
    pub(super) activity: Activity,
    pub(super) node: NodeId,
    /// The server that this time is owed to, if any.
    pub(super) server: Option<ServerId>,
    /// The length of the span that it was cut from.
    pub(super) span_ns: f32,
}

impl Fragment {
    pub(super) fn new(start: HostTime, end: HostTime, activity: Activity) -> Self {
        Self { start, end, activity, node: NodeId::default(), server: None, span_ns: (end - start) as f32 }
    }

    pub(super) fn range(&self) -> TimeRange {
        TimeRange { start: self.start, end: self.end }
    }

    pub(super) fn duration_ns(&self) -> i64 {
        self.end - self.start
    }

    fn between(self, start: HostTime, end: HostTime) -> Option<Self> {
        let cut = Self { start: start.max(self.start), end: end.min(self.end), ..self };
        (cut.start < cut.end).then_some(cut)
    }

    /// Sorts a span before those that are nested in it.
    pub(super) fn nesting_order(&self) -> (HostTime, Reverse<HostTime>) {
        (self.start, Reverse(self.end))
    }
}

/// Gives each instant to the open span that began last, which for nested spans is the innermost.
#[derive(Default)]
pub(super) struct Flattener {
    pub(super) open: Vec<Fragment>,
    reached: HostTime,
    flat: Vec<Fragment>,
}

impl Flattener {
    /// Hands out all time before `until`, and closes what has ended by then.
    pub(super) fn advance(&mut self, until: HostTime) {
        while let Some(&innermost) = self.open.last() {
            self.flat.extend(innermost.between(self.reached, until));
            self.reached = self.reached.max(innermost.end.min(until));
            if innermost.end > until {
                break;
            }
            self.open.pop();
        }
        self.reached = until;
    }

    pub(super) fn finish(mut self) -> Vec<Fragment> {
        self.advance(HostTime::MAX);
        self.flat
    }
}

pub(super) fn flatten(mut spans: Vec<Fragment>) -> Vec<Fragment> {
    if spans.is_sorted_by(|a, b| a.end <= b.start) {
        spans.retain(|span| span.start < span.end);
        return spans;
    }
    spans.sort_by_key(Fragment::nesting_order);
    let mut flattener = Flattener::default();
    for span in spans {
        flattener.advance(span.start);
        flattener.open.push(span);
    }
    flattener.finish()
}

/// The time that any of the ranges covers, as flat fragments of one activity.
pub(super) fn union(ranges: impl IntoIterator<Item = TimeRange>, activity: Activity) -> Vec<Fragment> {
    let ranges = ranges.into_iter().filter(|range| range.start < range.end);
    let mut all: Vec<Fragment> = ranges.map(|range| Fragment::new(range.start, range.end, activity)).collect();
    all.sort_unstable_by_key(|fragment| fragment.start);
    all.dedup_by(|next, kept| {
        let touches = next.start <= kept.end;
        if touches {
            kept.end = kept.end.max(next.end);
        }
        touches
    });
    all
}

/// All of `top`, and `bottom` where it shows through. Each must be flat.
pub(super) fn overlay(top: Vec<Fragment>, bottom: &[Fragment]) -> Vec<Fragment> {
    if bottom.is_empty() {
        return top;
    }
    let mut flat = Vec::<Fragment>::with_capacity(top.len() + bottom.len());
    let mut top = top.into_iter().peekable();
    for lower in bottom {
        loop {
            let reached = flat.last().map_or(lower.start, |last| last.end);
            let cover = top.next_if(|upper| upper.start < lower.end);
            flat.extend(lower.between(reached, cover.map_or(lower.end, |cover| cover.start)));
            let Some(cover) = cover else { break };
            flat.push(cover);
        }
    }
    flat.extend(top);
    flat
}

/// The parts of flat fragments that lie in a range.
pub(super) fn within(flat: &[Fragment], range: TimeRange) -> impl Iterator<Item = Fragment> {
    let later = &flat[flat.partition_point(|fragment| fragment.end <= range.start)..];
    later.iter().map_while(move |fragment| fragment.between(range.start, range.end))
}

pub(super) fn overlaps(flat: &[Fragment], range: TimeRange) -> bool {
    within(flat, range).next().is_some()
}

pub(super) fn total_ns(fragments: impl IntoIterator<Item = Fragment>) -> i64 {
    fragments.into_iter().map(|fragment| fragment.duration_ns()).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn at(ns: i64) -> HostTime {
        HostTime::from_unix_ns(ns)
    }

    fn spans(starts_and_lengths: &[(i64, i64)], activity: Activity) -> Vec<Fragment> {
        let span = |(&(start, length), node)| Fragment {
            node: NodeId(node),
            ..Fragment::new(at(start), at(start + length), activity)
        };
        starts_and_lengths.iter().zip(0..).map(span).collect()
    }

    proptest! {
        #[test]
        fn each_instant_goes_to_the_latest_span_of_the_top_layer(
            top in prop::collection::vec((1..60i64, 0..20i64), 0..8),
            bottom in prop::collection::vec((1..60i64, 0..20i64), 0..8),
        ) {
            let top = spans(&top, Activity::Compute);
            let bottom = spans(&bottom, Activity::Input);
            let flat = overlay(flatten(top.clone()), &flatten(bottom.clone()));
            prop_assert!(flat.is_sorted_by(|a, b| a.end <= b.start));
            for instant in (0..85).map(at) {
                let owner = |spans: &[Fragment]| {
                    let open = spans.iter().filter(|span| span.range().contains(instant));
                    open.max_by_key(|span| span.nesting_order()).map(|span| (span.activity, span.node))
                };
                prop_assert_eq!(owner(&flat), owner(&top).or(owner(&bottom)));
            }
            let both = union(top.iter().chain(&bottom).map(Fragment::range), Activity::BetweenOps);
            let middle = TimeRange { start: at(10), end: at(50) };
            prop_assert_eq!(total_ns(within(&both, middle)), total_ns(within(&flat, middle)));
        }
    }
}
