//! Tells from its calls what a group with no description is for.
//!
//! A tensor-parallel group adds up each layer's output, so it reduces from the start of the forward pass, and the
//! device stands still meanwhile. A data-parallel group has nothing to reduce until the backward pass has begun.

use std::ops::Range;

use fleetprof_common::{Axis, CallId, CollectiveKind, TimeRange};

use super::purpose::Purpose;
use crate::model::{action::Action, step::TimedStep, timeline::Timeline};

/// This part of a step's compute belongs to a forward pass, which takes a quarter of the whole or more. Before it,
/// ranks may add up their counts of tokens.
const FORWARD_PASS: Range<f32> = 0.01..0.25;
/// One tensor-parallel layer reduces this often in a step: twice in each pass.
const LEAST_REDUCTIONS: usize = 4;
/// Two layers of experts make this many all-to-alls in a step. Sharded embedding tables make fewer.
const LEAST_ALL_TO_ALLS: usize = 8;
/// Sharded parameters are gathered layer after layer with no reduction between. With sequence parallelism, a
/// tensor-parallel group gathers at most this often in a row.
const MOST_GATHERS_IN_A_ROW: usize = 3;
/// A call blocks if nothing is computed during this share of it.
const LEAST_BLOCKING_SHARE: f64 = 0.5;

#[derive(Clone, Copy)]
struct Issued {
    /// A place in the timeline's steps.
    step: usize,
    /// The share of that step's compute that was done by then.
    done: f32,
}

/// By call: where it stands in its timeline's work.
pub(super) struct Progress(Vec<Option<Issued>>);

impl Progress {
    pub(super) fn of(timeline: &Timeline) -> Self {
        let mut calls = vec![None; timeline.caller.calls.len()];
        for (place, step) in timeline.steps.iter().enumerate() {
            let compute_ns = |entries: Range<u32>| -> f64 {
                step.work.between(entries).filter(|work| work.key.activity.is_op()).map(|work| work.ns).sum()
            };
            let total_ns = compute_ns(step.lane.work.clone()).max(1.0);
            let mut reached = step.lane.work.start;
            let mut done_ns = 0.0;
            for mark in &step.lane.marks {
                done_ns += compute_ns(reached..mark.work_before);
                reached = mark.work_before;
                if let Action::Issue(call) = mark.action {
                    calls[call] = Some(Issued { step: place, done: (done_ns / total_ns) as f32 });
                }
            }
        }
        Self(calls)
    }
}

fn blocks(step: &TimedStep, call: TimeRange) -> bool {
    let later = &step.exposed[step.exposed.partition_point(|range| range.end <= call.start)..];
    let during = later.iter().take_while(|range| range.start < call.end);
    let exposed_ns: i64 = during.map(|range| range.end.min(call.end) - range.start.max(call.start)).sum();
    exposed_ns as f64 >= LEAST_BLOCKING_SHARE * call.duration_ns() as f64
}

/// One timeline's calls on one group, in all the steps that have any.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Traffic {
    steps: usize,
    /// Calls of an unknown kind count as reductions, and are counted again on their own.
    blocking_reductions: usize,
    blocking_unknowns: usize,
    steps_reducing_in_forward_pass: usize,
    most_gathers_in_a_row: usize,
}

impl Traffic {
    pub(super) fn of(timeline: &Timeline, calls: &[CallId], progress: &Progress) -> Self {
        let caller = &timeline.caller;
        let issued: Vec<(CallId, Issued)> = calls.iter().filter_map(|&call| Some((call, progress.0[call]?))).collect();
        let mut traffic = Self::default();
        for in_step in issued.chunk_by(|(_, a), (_, b)| a.step == b.step) {
            let mut gathers = 0;
            let mut reduces_in_forward_pass = false;
            for &(call, Issued { step, done }) in in_step {
                match caller.channel_of(call).kind {
                    CollectiveKind::AllGather => gathers += 1,
                    kind @ (CollectiveKind::AllReduce | CollectiveKind::ReduceScatter | CollectiveKind::Unknown) => {
                        gathers = 0;
                        if blocks(&timeline.steps[step], caller.calls[call].range()) {
                            traffic.blocking_reductions += 1;
                            traffic.blocking_unknowns += usize::from(kind == CollectiveKind::Unknown);
                            reduces_in_forward_pass |= FORWARD_PASS.contains(&done);
                        }
                    }
                    _ => {}
                }
                traffic.most_gathers_in_a_row = traffic.most_gathers_in_a_row.max(gathers);
            }
            traffic.steps += 1;
            traffic.steps_reducing_in_forward_pass += usize::from(reduces_in_forward_pass);
        }
        traffic
    }

    pub(super) fn purpose(self) -> Purpose {
        let splits_layers = 2 * self.steps_reducing_in_forward_pass > self.steps
            && self.blocking_reductions >= LEAST_REDUCTIONS * self.steps
            && self.most_gathers_in_a_row <= MOST_GATHERS_IN_A_ROW;
        match splits_layers {
            // They may as well be gathers of parameters, or an exchange between experts.
            true if 2 * self.blocking_unknowns > self.blocking_reductions => Purpose::Perhaps(Axis::Tensor),
            true => Purpose::Known(Axis::Tensor),
            false => Purpose::Known(Axis::Data),
        }
    }
}

pub(super) fn purpose_of_all_to_alls(calls: usize, steps: usize) -> Purpose {
    if calls >= LEAST_ALL_TO_ALLS * steps { Purpose::Known(Axis::Expert) } else { Purpose::Perhaps(Axis::Expert) }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TENSOR: Traffic = Traffic {
        steps: 2,
        blocking_reductions: 8,
        blocking_unknowns: 4,
        steps_reducing_in_forward_pass: 2,
        most_gathers_in_a_row: 3,
    };

    #[test]
    fn a_group_is_tensor_parallel_only_with_every_sign_of_it() {
        assert_eq!(TENSOR.purpose(), Purpose::Known(Axis::Tensor));
        for traffic in [
            Traffic { blocking_reductions: 7, ..TENSOR },
            Traffic { steps_reducing_in_forward_pass: 1, ..TENSOR },
            Traffic { most_gathers_in_a_row: 4, ..TENSOR },
            Traffic::default(),
        ] {
            assert_eq!(traffic.purpose(), Purpose::Known(Axis::Data), "{traffic:?}");
        }
        assert_eq!(Traffic { blocking_unknowns: 5, ..TENSOR }.purpose(), Purpose::Perhaps(Axis::Tensor));
    }

    #[test]
    fn experts_take_eight_all_to_alls_in_a_step() {
        assert_eq!(purpose_of_all_to_alls(16, 2), Purpose::Known(Axis::Expert));
        assert_eq!(purpose_of_all_to_alls(15, 2), Purpose::Perhaps(Axis::Expert));
    }
}
