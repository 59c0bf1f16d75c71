//! One step of one timeline: its time by activity, and the work of its lanes between their actions.

use std::ops::Range;

use fleetprof_common::{CallId, HostTime, NodeId, OpId, StepId, TimeRange, Usage};
use foldhash::HashMap;

use super::{
    action::{Action, TimedAction},
    activity::{Activity, ByActivity},
    bands::Band,
    fragments::{Fragment, ServerId, overlaps},
    parts::Parts,
    stretches::Margins,
    work::{StepWork, WorkBuilder, WorkKey},
};

/// A gap is never taken for a wait that left no span unless it is this long, and one in this many of the step.
const LEAST_LONG_GAP_NS: i64 = 2_000_000;
const LONG_GAP_DIVISOR: i64 = 100;

/// An action's place in the step's work.
#[derive(Debug, Clone, Copy)]
pub(super) struct Mark {
    pub(super) action: Action,
    pub(super) time: HostTime,
    /// How many entries of the work come before it.
    pub(super) work_before: u32,
}

/// What one lane does in a step.
#[derive(Debug, Default)]
pub(super) struct LaneStep {
    pub(super) start: HostTime,
    pub(super) end: HostTime,
    /// Its entries of the step's work.
    pub(super) work: Range<u32>,
    pub(super) marks: Vec<Mark>,
}

/// An untraced stretch between ops.
#[derive(Debug, Clone, Copy)]
pub(super) struct LongGap {
    pub(super) range: TimeRange,
    /// The node of the span that ends it.
    pub(super) next_node: NodeId,
    /// How many stretches of ops its lane has before it in the step.
    pub(super) ops_before: usize,
    /// The entry of the step's work that holds it.
    work: u32,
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
    pub(crate) usage: Usage,
    pub(crate) number: i64,
    pub(crate) start: HostTime,
    pub(crate) duration_ns: i64,
    /// None if no traced step comes right before it.
    pub(crate) before_first_span_ns: Option<i64>,
    pub(crate) summed_op_ns: i64,
    /// Then its idle time may have been work.
    pub(crate) lacks_device_events: bool,
    pub(crate) parts: Parts,
    /// Lane after lane, and in order on each. It leaves out all waits. With a CPU lane, it holds the CPU's work also
    /// where the device's hides it, and so adds up to more than the step.
    pub(crate) work: StepWork,
    pub(crate) longest_gap: TimeRange,
    pub(crate) margins: Margins,
    pub(crate) server_times: HashMap<ServerId, ServerTime>,
    /// They add up to the duration.
    pub(super) totals_ns: ByActivity<i64>,
    /// The device's lane if there is a CPU lane, and else the only one.
    pub(super) lane: LaneStep,
    pub(super) cpu_lane: Option<LaneStep>,
    pub(super) calls: Vec<CallId>,
    pub(super) long_gaps: Vec<LongGap>,
    /// Where only collectives ran.
    pub(super) exposed: Vec<TimeRange>,
    /// In Unix time by the worker's clock. Empty unless the job is to be drawn.
    pub(super) bands: Vec<Band<Activity>>,
}

/// What a stretch counts as in the work. None for a wait.
fn work_key(stretch: &Fragment, waits: &[Fragment], ops: &[OpId]) -> Option<WorkKey> {
    let plain = |activity| Some(WorkKey { activity, op: OpId::default() });
    match stretch.activity {
        Activity::Compute | Activity::Copy | Activity::Host | Activity::Sync => {
            Some(WorkKey { activity: stretch.activity, op: ops[stretch.node] })
        }
        Activity::DeviceWait => None,
        Activity::Collective if overlaps(waits, stretch.range()) => None,
        Activity::Collective => plain(Activity::BetweenOps),
        activity => plain(activity),
    }
}

impl TimedStep {
    /// The calls that start in it.
    pub(crate) fn calls(&self) -> impl Iterator<Item = CallId> {
        self.calls.iter().copied()
    }

    pub(super) fn untraced_waits(&self) -> impl Iterator<Item = TimeRange> {
        self.long_gaps.iter().filter(|gap| gap.is_wait).map(|gap| gap.range)
    }

    /// Sets its totals. `stretches` cover the step, each instant with the one thing that owns it.
    pub(super) fn measure(&mut self, stretches: &[Fragment]) {
        self.margins = Margins::of(stretches);
        for stretch in stretches {
            let ns = stretch.duration_ns();
            self.totals_ns[stretch.activity] += ns;
            match (stretch.activity, stretch.server) {
                (Activity::Collective, _) => self.exposed.push(stretch.range()),
                (Activity::Server, Some(id)) => self.server_times.entry(id).or_default().wait_ns += ns,
                (Activity::ServerTransfer, Some(id)) => self.server_times.entry(id).or_default().transfer_ns += ns,
                _ => {}
            }
        }
    }

    /// Adds one lane's stretches to `work`. `actions` are in order of time, and `ops` is by node.
    pub(super) fn add_lane(
        &mut self,
        work: &mut WorkBuilder,
        range: TimeRange,
        stretches: &[Fragment],
        waits: &[Fragment],
        actions: &[TimedAction],
        ops: &[OpId],
    ) -> LaneStep {
        let long_gap_ns = (self.duration_ns / LONG_GAP_DIVISOR).max(LEAST_LONG_GAP_NS);
        let first = work.cut();
        let mut marks = Vec::with_capacity(actions.len());
        let mark = |timed: &TimedAction, work: &mut WorkBuilder| Mark {
            action: timed.action,
            time: timed.time.min(range.end),
            work_before: work.cut(),
        };
        let mut actions = actions.iter().peekable();
        let mut ops_before = 0;
        for stretch in stretches {
            let Some(key) = work_key(stretch, waits, ops) else { continue };
            ops_before += usize::from(key.activity.is_op());
            let is_untraced = matches!(stretch.activity, Activity::BeforeFirstOp | Activity::BetweenOps);
            if is_untraced && stretch.duration_ns() >= self.longest_gap.duration_ns() {
                self.longest_gap = stretch.range();
            }
            let mut start = stretch.start;
            while start < stretch.end {
                while let Some(action) = actions.next_if(|action| action.time <= start) {
                    marks.push(mark(action, work));
                }
                let piece =
                    TimeRange { start, end: actions.peek().map_or(stretch.end, |next| next.time.min(stretch.end)) };
                start = piece.end;
                let runs = piece.duration_ns() as f32 / stretch.span_ns.max(1.0);
                let entry = work.add(key, piece.duration_ns(), runs);
                let may_be_a_wait = matches!(key.activity, Activity::BetweenOps | Activity::DeviceGap);
                if may_be_a_wait && piece.duration_ns() > long_gap_ns {
                    self.long_gaps.push(LongGap {
                        range: piece,
                        next_node: stretch.node,
                        ops_before,
                        work: entry,
                        is_wait: false,
                    });
                }
            }
        }
        marks.extend(actions.map(|action| mark(action, work)));
        LaneStep { start: range.start, end: range.end, work: first..work.cut(), marks }
    }

    /// Takes the long gaps before these nodes out of its own work.
    pub(super) fn count_as_waits(&mut self, ends_a_wait: impl Fn(NodeId) -> bool) {
        for gap in self.long_gaps.iter_mut().filter(|gap| ends_a_wait(gap.next_node)) {
            self.work.shorten(gap.work, gap.range.duration_ns());
            gap.is_wait = true;
        }
    }
}
