//! Finds the threads that run collectives beside the training loop, as PyTorch's asynchronous checkpoints do.
//!
//! Such a call may wait for seconds while the steps go on. Counted as the worker's own, it would turn all untraced
//! time beside it into waiting, and a rank that is slow at its input would look like the one that waits most.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Counts, Kind, Profile, Result, Span};

use super::reading::{Role, role};

const COLUMNS: &[&str] = &["node", "step_id", "kind", "thread", "start_ns", "duration_ns"];
/// A thread that hands over collectives in more than this share of the steps may well be part of the loop.
const MOST_ACTIVE_SHARE: f64 = 0.5;
/// A call starts soon after it is handed over, with at most this many other calls in between.
const NEARBY_CALLS: usize = 16;

/// The spans of one worker that are no part of its steps.
#[derive(Default)]
pub(super) struct Background {
    threads: BTreeSet<i64>,
    /// The end of each call that those threads handed to gloo, by gloo's thread and the call's start.
    calls: BTreeMap<(i64, i64), i64>,
}

/// `allgather`, for both `c10d::allgather_` and `gloo:all_gather`.
fn collective_kind(name: &str) -> String {
    name.rsplit(':').next().unwrap_or(name).replace('_', "")
}

impl Background {
    pub(super) fn of(profile: &Profile, index: usize) -> Result<Self> {
        let worker = &profile.workers[index];
        let name = |span: &Span| worker.nodes[span.node as usize].definition.name.as_str();
        let mut loop_threads = BTreeSet::new();
        let mut step_ends = Vec::new();
        let mut enqueues = BTreeMap::<i64, Vec<Span>>::new();
        let mut calls = Vec::new();
        profile.scan(index, Some(COLUMNS), None, |spans| {
            for span in spans.rows.iter().filter(|span| span.start_ns > 0) {
                let role = role(&worker.nodes[span.node as usize].definition);
                if role == Role::Marker || name(span).starts_with("Optimizer.step") {
                    loop_threads.insert(span.thread);
                    step_ends.push(span.end_ns());
                } else if name(span).starts_with("autograd::engine") {
                    loop_threads.insert(span.thread);
                } else if role == Role::Enqueue {
                    enqueues.entry(span.thread).or_default().push(*span);
                } else if span.kind == Kind::Collective && name(span).starts_with("gloo:") {
                    calls.push(*span);
                }
            }
        })?;
        calls.sort_by_key(|call| call.start_ns);
        step_ends.sort_unstable();
        let call_of = |enqueue: &Span| {
            let kind = collective_kind(name(enqueue));
            let later = &calls[calls.partition_point(|call| call.start_ns < enqueue.start_ns)..];
            later.iter().take(NEARBY_CALLS).find(|call| kind.starts_with(&collective_kind(name(call))))
        };
        // A step can end twice, with its optimizer and with its marker, so a third end is surely another step's.
        let outlasts_a_step = |call: &&Span| {
            let first = step_ends.partition_point(|&end| end < call.start_ns);
            step_ends.get(first + 2).is_some_and(|&end| end < call.end_ns())
        };

        let mut background = Self::default();
        // With no sign of where the loop runs, any thread may be part of it.
        enqueues.retain(|thread, _| !step_ends.is_empty() && !loop_threads.contains(thread));
        for (thread, enqueues) in enqueues {
            let active_steps: BTreeSet<u32> = enqueues.iter().map(|enqueue| enqueue.step_id).collect();
            let is_occasional = active_steps.len() as f64 <= MOST_ACTIVE_SHARE * worker.steps.len() as f64;
            let own_calls: Vec<&Span> = enqueues.iter().filter_map(call_of).collect();
            if is_occasional || own_calls.iter().any(outlasts_a_step) {
                background.threads.insert(thread);
                background.calls.extend(own_calls.iter().map(|call| ((call.thread, call.start_ns), call.end_ns())));
            }
        }
        Ok(background)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.calls.is_empty()
    }

    pub(super) fn holds(&self, span: &Span) -> bool {
        // A call copies its tensors with ops of its own.
        let latest_call = self.calls.range((span.thread, i64::MIN)..=(span.thread, span.start_ns)).next_back();
        let is_in_call = latest_call.is_some_and(|(_, &end_ns)| span.start_ns <= end_ns);
        // A device's streams have numbers of their own, which may equal a thread's.
        span.counts != Counts::Accelerator && (is_in_call || self.threads.contains(&span.thread))
    }
}
