//! Stretches of time that each belong to one thing, and how overlapping spans become such stretches.

/// What a worker's time went to.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Class {
    Compute,
    /// A copy to, from or on a device.
    Copy,
    /// A CPU op that may only be waiting: it started a collective, or feeds a device that stands idle.
    Host,
    Input,
    /// Untraced, before the step's first op.
    Lead,
    /// Untraced, between ops.
    Gap,
    /// Waiting for a parameter server.
    Server,
    /// A tensor's passage to or from another task.
    Fetch,
    Collective,
}

impl Class {
    pub(crate) const ALL: [Self; 9] = {
        use Class::*;
        [Compute, Copy, Host, Input, Lead, Gap, Server, Fetch, Collective]
    };

    pub(crate) fn is_op(self) -> bool {
        matches!(self, Self::Compute | Self::Copy | Self::Host)
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Fragment {
    pub(super) start: i64,
    pub(super) end: i64,
    pub(super) class: Class,
    pub(super) node: u32,
    /// For a server's time, the index of its task.
    pub(super) server: u16,
    /// The length of the span that it was cut from.
    pub(super) span_ns: f32,
}

impl Fragment {
    pub(super) fn new(start: i64, end: i64, class: Class) -> Self {
        Self { start, end, class, node: 0, server: 0, span_ns: (end - start) as f32 }
    }

    pub(super) fn len(&self) -> i64 {
        self.end - self.start
    }

    fn between(self, start: i64, end: i64) -> Option<Self> {
        let (start, end) = (start.max(self.start), end.min(self.end));
        (start < end).then_some(Self { start, end, ..self })
    }
}

/// Gives each instant to the open span that began last, which for nested spans is the innermost.
#[derive(Default)]
pub(super) struct Flattener {
    pub(super) open: Vec<Fragment>,
    reached: i64,
    pub(super) out: Vec<Fragment>,
}

impl Flattener {
    /// Hands out all time before `until`, and closes what has ended by then.
    pub(super) fn advance(&mut self, until: i64) {
        while let Some(&top) = self.open.last() {
            self.out.extend(top.between(self.reached, until));
            self.reached = self.reached.max(top.end.min(until));
            if top.end > until {
                break;
            }
            self.open.pop();
        }
        self.reached = until;
    }
}

pub(super) fn flatten(mut spans: Vec<Fragment>) -> Vec<Fragment> {
    if spans.is_sorted_by(|a, b| a.end <= b.start) {
        spans.retain(|span| span.len() > 0);
        return spans;
    }
    spans.sort_by_key(|span| (span.start, std::cmp::Reverse(span.end)));
    let mut flattener = Flattener::default();
    for span in spans {
        flattener.advance(span.start);
        flattener.open.push(span);
    }
    flattener.advance(i64::MAX);
    flattener.out
}

/// The union of intervals, as fragments of one class.
pub(super) fn union(intervals: impl IntoIterator<Item = (i64, i64)>, class: Class) -> Vec<Fragment> {
    let fragments = intervals.into_iter().filter(|(start, end)| start < end);
    let mut all: Vec<Fragment> = fragments.map(|(start, end)| Fragment::new(start, end, class)).collect();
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
pub(super) fn over(top: Vec<Fragment>, bottom: Vec<Fragment>) -> Vec<Fragment> {
    if bottom.is_empty() {
        return top;
    }
    let (mut out, mut top) = (Vec::<Fragment>::with_capacity(top.len() + bottom.len()), top.into_iter().peekable());
    for lower in bottom {
        loop {
            let (reached, next) =
                (out.last().map_or(i64::MIN, |last| last.end), top.next_if(|it| it.start < lower.end));
            out.extend(lower.between(reached, next.map_or(i64::MAX, |next| next.start)));
            let Some(next) = next else { break };
            out.push(next);
        }
    }
    out.extend(top);
    out
}

/// The parts of flat fragments that lie between two instants.
pub(super) fn within(flat: &[Fragment], start: i64, end: i64) -> impl Iterator<Item = Fragment> {
    let from = &flat[flat.partition_point(|fragment| fragment.end <= start)..];
    from.iter().map_while(move |fragment| fragment.between(start, end))
}

pub(super) fn length(fragments: impl IntoIterator<Item = Fragment>) -> i64 {
    fragments.into_iter().map(|fragment| fragment.len()).sum()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn spans(shapes: &[(i64, i64)], class: Class) -> Vec<Fragment> {
        let span = |(&(start, length), node)| Fragment { node, ..Fragment::new(start, start + length, class) };
        shapes.iter().zip(0..).map(span).collect()
    }

    proptest! {
        #[test]
        fn each_instant_goes_to_the_latest_span_of_the_top_layer(
            top in prop::collection::vec((1..60i64, 0..20i64), 0..8),
            bottom in prop::collection::vec((1..60i64, 0..20i64), 0..8),
        ) {
            let (top, bottom) = (spans(&top, Class::Compute), spans(&bottom, Class::Input));
            let flat = over(flatten(top.clone()), flatten(bottom.clone()));
            prop_assert!(flat.is_sorted_by(|a, b| a.end <= b.start));
            for instant in 0..85 {
                let owner = |spans: &[Fragment]| {
                    let open = spans.iter().filter(|span| (span.start..span.end).contains(&instant));
                    open.max_by_key(|span| (span.start, -span.end)).map(|span| (span.class, span.node))
                };
                prop_assert_eq!(owner(&flat), owner(&top).or(owner(&bottom)));
            }
            let both = union(top.iter().chain(&bottom).map(|span| (span.start, span.end)), Class::Gap);
            prop_assert_eq!(length(within(&both, 10, 50)), length(within(&flat, 10, 50)));
        }
    }
}
