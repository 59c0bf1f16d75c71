//! Says what the untraced time in a step was.

use fleetprof_common::TimeRange;

use super::{
    activity::Activity,
    fragments::{Fragment, total_ns, within},
};

/// A loop may run a few tiny ops, such as reading the loss, before it fetches its batch. A gap counts as before the
/// first op until one in this many nanoseconds of the step's compute is done.
const PRELUDE_DIVISOR: i64 = 100;

/// The time of a step's CPU, in ops or untraced, before the first work of its device and after the last.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Margins {
    pub(crate) before_ns: i64,
    pub(crate) after_ns: i64,
}

impl Margins {
    /// `stretches` cover the step.
    pub(super) fn of(stretches: &[Fragment]) -> Self {
        use Activity::{BeforeFirstOp, BetweenOps, Collective, Compute, Copy, Host};
        let is_work = |stretch: &Fragment| matches!(stretch.activity, Compute | Copy | Collective);
        let cpu_ns = |stretches: &[Fragment]| {
            total_ns(stretches.iter().copied().filter(|it| matches!(it.activity, Host | BeforeFirstOp | BetweenOps)))
        };
        let first = stretches.iter().position(is_work).unwrap_or(stretches.len());
        let end = stretches.iter().rposition(is_work).map_or(stretches.len(), |last| last + 1);
        Self { before_ns: cpu_ns(&stretches[..first]), after_ns: cpu_ns(&stretches[end..]) }
    }
}

/// The fragments of a flat timeline that lie in a step, with the time between them filled in. `work` is what the
/// ops of this timeline count as.
pub(super) fn of_step(flat: &[Fragment], step: TimeRange, work: Activity) -> Vec<Fragment> {
    let traced = || within(flat, step);
    let mut prelude_ns = total_ns(traced().filter(|fragment| fragment.activity == work)) / PRELUDE_DIVISOR;
    let has_ops = traced().any(|fragment| fragment.activity != Activity::Input);
    let mut has_begun = false;
    let mut reached = step.start;
    let mut stretches = Vec::with_capacity(2 * traced().count() + 1);
    for fragment in traced() {
        if reached < fragment.start {
            let activity = match fragment.activity {
                Activity::Server | Activity::ServerTransfer if has_begun => Activity::Server,
                _ if prelude_ns >= 0 && has_ops => Activity::BeforeFirstOp,
                _ => Activity::BetweenOps,
            };
            // A gap is known by the span that ends it.
            let gap = Fragment::new(reached, fragment.start, activity);
            stretches.push(Fragment { server: fragment.server, node: fragment.node, ..gap });
        }
        stretches.push(fragment);
        if fragment.activity == work {
            prelude_ns -= fragment.duration_ns();
        }
        has_begun |= fragment.activity != Activity::Input;
        reached = fragment.end;
    }
    if reached < step.end {
        let activity = if has_ops { Activity::BeforeFirstOp } else { Activity::BetweenOps };
        stretches.push(Fragment::new(reached, step.end, activity));
    }
    stretches
}
