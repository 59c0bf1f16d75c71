//! One step of one timeline: its time by activity, and its own work between the actions of its collectives.

use fleetprof_common::{CallId, HostTime, NodeId, OpId, StepId, TimeRange};
use foldhash::HashMap;

use super::{
    activity::{Activity, ByActivity},
    bands::Band,
    fragments::{Fragment, ServerId, overlaps},
    parts::Parts,
    queueing::{Action, TimedAction},
};

/// A gap is never taken for a wait that left no span unless it is this long, and one in this many of the step.
const LEAST_LONG_GAP_NS: i64 = 2_000_000;
const LONG_GAP_DIVISOR: i64 = 100;

/// A kind of work. `op` is the default for an activity that is no op.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct WorkKey {
    pub(crate) activity: Activity,
    pub(crate) op: OpId,
}

/// The time of one key between two marks.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Work {
    pub(crate) key: WorkKey,
    pub(crate) ns: f64,
    /// Its share of the key's time in the step.
    pub(crate) share_of_time: f32,
    /// Its share of the key's runs in the step. Untraced time has no runs, and this is then `share_of_time`.
    pub(crate) share_of_runs: f32,
}

/// An action's place in the step's work.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mark {
    pub(super) action: Action,
    pub(super) call: CallId,
    /// How many entries of the work come before it.
    pub(super) work_before: usize,
}

/// An untraced stretch between ops.
#[derive(Debug, Clone, Copy)]
pub(super) struct LongGap {
    pub(super) range: TimeRange,
    /// The node of the span that ends it.
    pub(super) next_node: NodeId,
    /// The entry of the step's work that holds it.
    work: usize,
    pub(super) is_wait: bool,
}

/// What one parameter server took of a step.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct ServerTime {
    pub(crate) wait_ns: i64,
    pub(crate) transfer_ns: i64,
}

#[derive(Debug, Default)]
pub(crate) struct TimedStep {
    pub(super) id: StepId,
    pub(crate) number: i64,
    pub(crate) start: HostTime,
    pub(crate) duration_ns: i64,
    /// None if no traced step comes right before it.
    pub(crate) before_first_span_ns: Option<i64>,
    pub(crate) summed_op_ns: i64,
    /// Then its idle time may have been work.
    pub(crate) lacks_device_events: bool,
    pub(crate) parts: Parts,
    /// In order. It leaves out the waits for collectives.
    pub(crate) work: Vec<Work>,
    pub(crate) longest_gap: TimeRange,
    pub(crate) server_times: HashMap<ServerId, ServerTime>,
    /// They add up to the duration.
    pub(super) totals_ns: ByActivity<i64>,
    pub(super) marks: Vec<Mark>,
    pub(super) long_gaps: Vec<LongGap>,
    /// Where only collectives ran.
    pub(super) exposed: Vec<TimeRange>,
    /// In Unix time by the worker's clock. Empty unless the job is to be drawn.
    pub(super) bands: Vec<Band<Activity>>,
}

impl TimedStep {
    /// The calls that start in it.
    pub(crate) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.marks.iter().filter(|mark| mark.action == Action::Start).map(|mark| mark.call)
    }

    /// The time that it spent on anything but others.
    pub(crate) fn own_work_ns(&self) -> f64 {
        self.work.iter().filter(|work| work.key.activity.is_own()).map(|work| work.ns).sum()
    }

    pub(super) fn untraced_waits(&self) -> impl Iterator<Item = TimeRange> {
        self.long_gaps.iter().filter(|gap| gap.is_wait).map(|gap| gap.range)
    }

    /// Adds a stretch to the totals, and says as what it counts in the work. `ops` is by node.
    fn count(&mut self, stretch: &Fragment, waits: &[Fragment], ops: &[OpId]) -> Option<WorkKey> {
        self.totals_ns[stretch.activity] += stretch.duration_ns();
        let mut key = WorkKey { activity: stretch.activity, op: OpId::default() };
        match (stretch.activity, stretch.server) {
            (Activity::Compute | Activity::Copy | Activity::Host, _) => key.op = ops[stretch.node],
            (Activity::Collective, _) => {
                self.exposed.push(stretch.range());
                if overlaps(waits, stretch.range()) {
                    return None;
                }
                key.activity = Activity::BetweenOps;
            }
            (Activity::Server, Some(id)) => self.server_times.entry(id).or_default().wait_ns += stretch.duration_ns(),
            (Activity::ServerTransfer, Some(id)) => {
                self.server_times.entry(id).or_default().transfer_ns += stretch.duration_ns()
            }
            (Activity::BeforeFirstOp | Activity::BetweenOps, _)
                if stretch.duration_ns() >= self.longest_gap.duration_ns() =>
            {
                self.longest_gap = stretch.range();
            }
            _ => {}
        }
        Some(key)
    }

    /// `stretches` cover the step, and `actions` are in order of time.
    pub(super) fn fill(&mut self, stretches: &[Fragment], waits: &[Fragment], actions: &[TimedAction], ops: &[OpId]) {
        let long_gap_ns = (self.duration_ns / LONG_GAP_DIVISOR).max(LEAST_LONG_GAP_NS);
        let mut actions = actions.iter().peekable();
        // Each key's entry of the work since the last mark.
        let mut entries = HashMap::<WorkKey, usize>::default();
        for stretch in stretches {
            let key = self.count(stretch, waits, ops);
            let mut start = stretch.start;
            while start < stretch.end {
                while let Some(action) = actions.next_if(|action| action.time <= start) {
                    self.mark(action);
                    entries.clear();
                }
                let piece =
                    TimeRange { start, end: actions.peek().map_or(stretch.end, |next| next.time.min(stretch.end)) };
                start = piece.end;
                let Some(key) = key else { continue };
                let entry = *entries.entry(key).or_insert_with(|| {
                    self.work.push(Work { key, ns: 0.0, share_of_time: 0.0, share_of_runs: 0.0 });
                    self.work.len() - 1
                });
                self.work[entry].ns += piece.duration_ns() as f64;
                self.work[entry].share_of_runs += piece.duration_ns() as f32 / stretch.span_ns.max(1.0);
                if key.activity == Activity::BetweenOps && piece.duration_ns() > long_gap_ns {
                    self.long_gaps.push(LongGap { range: piece, next_node: stretch.node, work: entry, is_wait: false });
                }
            }
        }
        actions.for_each(|action| self.mark(action));
        self.set_shares();
    }

    fn mark(&mut self, &TimedAction { action, call, .. }: &TimedAction) {
        self.marks.push(Mark { action, call, work_before: self.work.len() });
    }

    /// Takes the long gaps before these nodes out of its own work.
    pub(super) fn count_as_waits(&mut self, ends_a_wait: impl Fn(NodeId) -> bool) {
        for gap in self.long_gaps.iter_mut().filter(|gap| ends_a_wait(gap.next_node)) {
            self.work[gap.work].ns -= gap.range.duration_ns() as f64;
            gap.is_wait = true;
        }
        self.set_shares();
    }

    fn set_shares(&mut self) {
        #[derive(Default)]
        struct Total {
            ns: f64,
            runs: f32,
        }
        let mut totals = HashMap::<WorkKey, Total>::default();
        for work in &self.work {
            let total = totals.entry(work.key).or_default();
            total.ns += work.ns;
            total.runs += work.share_of_runs;
        }
        for work in &mut self.work {
            let total = &totals[&work.key];
            work.share_of_time = (work.ns / total.ns.max(1.0)) as f32;
            work.share_of_runs =
                if work.key.activity.is_op() { work.share_of_runs / total.runs } else { work.share_of_time };
        }
    }
}
