//! Finds the threads that run collectives beside the training loop, as asynchronous checkpoints do.
//!
//! Such a call may wait for seconds while the steps go on. Counted as the worker's own, it would turn all untraced
//! time beside it into waiting, and a rank that is slow at its input would look like the one that waits most.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{CollectiveKind, Field, HostTime, Kind, LaneId, LaneKind, Span, StepId, TimeRange, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::Profile;

const FIELDS: &[Field] =
    &[Field::Step, Field::Kind, Field::Lane, Field::Start, Field::Duration, Field::SelfTime, Field::CollectiveKind];
/// A thread that hands over collectives in more than this share of the steps may well be part of the loop.
const MOST_ACTIVE_SHARE: f64 = 0.5;
/// A call starts soon after it is handed over, with at most this many other calls in between.
const NEARBY_CALLS: usize = 16;

/// The spans of one worker that are no part of its steps.
#[derive(Default)]
pub(super) struct Background {
    threads: BTreeSet<LaneId>,
    /// The end of each call that those threads handed over, by the lane where it ran and its start.
    calls: BTreeMap<(LaneId, HostTime), HostTime>,
}

#[derive(Default)]
struct Thread {
    has_markers: bool,
    op_ns: i64,
    /// The time of its ops and markers in each step.
    steps: BTreeMap<StepId, TimeRange>,
    enqueues: Vec<Span>,
}

impl Thread {
    fn add(&mut self, span: &Span) {
        match span.kind {
            Kind::StepMarker => self.has_markers = true,
            Kind::Op => self.op_ns = self.op_ns.saturating_add(span.self_ns),
            Kind::Enqueue => return self.enqueues.push(*span),
            _ => return,
        }
        if span.step != StepId::NONE {
            let range = TimeRange { start: span.start, end: span.end() };
            self.steps.entry(span.step).and_modify(|known| *known = known.hull(range)).or_insert(range);
        }
    }

    /// A thread that has ops in every step is part of the loop, as the one of the backward pass is, even if it reduces
    /// only now and then.
    fn is_occasional(&self, steps: usize) -> bool {
        let active: BTreeSet<StepId> = self.enqueues.iter().map(|enqueue| enqueue.step).collect();
        active.len() as f64 <= MOST_ACTIVE_SHARE * steps as f64 && self.steps.len() < steps
    }
}

/// `calls` are in the order of their starts.
fn call_of<'a>(enqueue: &Span, calls: &'a [Span]) -> Option<&'a Span> {
    let later = &calls[calls.partition_point(|call| call.start < enqueue.start)..];
    let fits = |call: &&Span| call.call.kind == enqueue.call.kind || enqueue.call.kind == CollectiveKind::Unknown;
    later.iter().take(NEARBY_CALLS).find(fits)
}

impl Background {
    pub(super) fn of(profile: &Profile, id: WorkerId) -> Result<Self> {
        let worker = &profile.workers[id];
        let mut threads = BTreeMap::<LaneId, Thread>::new();
        let mut calls = Vec::new();
        profile.scan(id, Some(FIELDS), None, |spans| {
            let timed = spans.rows.iter().filter(|span| span.start.is_known());
            for span in timed.filter(|span| worker.lanes[span.lane].kind == LaneKind::Thread) {
                match span.kind {
                    Kind::Collective => calls.push(*span),
                    _ => threads.entry(span.lane).or_default().add(span),
                }
            }
        })?;
        calls.sort_by_key(|call| call.start);

        let mut background = Self::default();
        let main = threads.iter().max_by_key(|(_, thread)| (thread.has_markers, thread.steps.len(), thread.op_ns));
        let Some((&main_lane, main)) = main else { return Ok(background) };
        let mut steps: Vec<TimeRange> = main.steps.values().copied().collect();
        steps.sort_unstable();
        let outlasts_a_step = |call: &&Span| {
            steps.get(steps.partition_point(|step| step.start < call.start)).is_some_and(|step| step.end < call.end())
        };
        for (&lane, thread) in threads.iter().filter(|(lane, thread)| **lane != main_lane && !thread.has_markers) {
            let own_calls: Vec<&Span> = thread.enqueues.iter().filter_map(|enqueue| call_of(enqueue, &calls)).collect();
            if !own_calls.is_empty() && (thread.is_occasional(steps.len()) || own_calls.iter().any(outlasts_a_step)) {
                background.threads.insert(lane);
                background.calls.extend(own_calls.iter().map(|call| ((call.lane, call.start), call.end())));
            }
        }
        Ok(background)
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn holds(&self, span: &Span) -> bool {
        // A call copies its tensors with ops of its own.
        let latest_call = self.calls.range((span.lane, HostTime::UNKNOWN)..=(span.lane, span.start)).next_back();
        self.threads.contains(&span.lane) || latest_call.is_some_and(|(_, &end)| span.start <= end)
    }
}
