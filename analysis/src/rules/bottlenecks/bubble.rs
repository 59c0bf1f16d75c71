//! The time in which pipeline stages wait for each other, while the pipeline fills at a step's start and drains at its end.
//!
//! The price is a replay in which no send or receive waits for its peer, so that each stage works without a break.
//! With P equal stages and M microbatches, that is (P - 1) / (M + P - 1) of the step.

use fleetprof_common::{
    Axis,
    collectives::CallRef,
    phrase::{self, time},
    stats,
};

use super::search::{Search, bottleneck};
use crate::rules::{
    finding::{Cause, Finding},
    fixes::Fix,
};

/// The advice is for a bubble of this share of the step, below which it is no finding.
const TARGET_SHARE: f64 = 0.1;
const SHOWN_STAGES: usize = 8;

/// How many times as many microbatches bring a bubble down to the target. Bubble over work is (P - 1) / M.
fn microbatch_factor(bubble_ns: f64, work_ns: f64) -> f64 {
    (bubble_ns / work_ns.max(1.0) * (1.0 - TARGET_SHARE) / TARGET_SHARE).ceil().max(2.0)
}

pub(super) fn finding(search: &mut Search) -> Option<Finding> {
    let cohort = search.cohort;
    let stages: Vec<_> = cohort.roles.iter().filter(|role| cohort.layout.stage_of(role[0]).is_some()).collect();
    if stages.len() < 2 {
        return None;
    }
    let between_stages = move |call: CallRef| cohort.layout.axis_of(call) == Some(Axis::Pipeline);
    let saving_ns = search.price(vec![Fix::DropWaits(Box::new(between_stages))])?;

    let summary =
        format!("The {} pipeline stages wait for each other while the pipeline fills and drains.", stages.len());
    let advice = format!(
        "Split the batch into more microbatches: about {} times as many bring the bubble down to {}. Or use an \
         interleaved or zero-bubble schedule, or fewer stages.",
        microbatch_factor(saving_ns, search.fixes.step_ns),
        phrase::percent(100.0 * TARGET_SHARE, 100.0)
    );
    let waits = stages.iter().map(|stage| time(stats::mean(stage.iter().map(|&it| cohort.mean_parts(it).wait_ns))));
    let evidence = vec![
        format!("From the first stage to the last, a worker waits {} a step.", phrase::list(waits, SHOWN_STAGES)),
        "The saving is for stages that never wait. A real schedule keeps a part of the bubble.".into(),
    ];
    Some(Finding { evidence, ..bottleneck(Cause::Bubble, saving_ns, summary, advice) })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_advised_microbatches_bring_the_bubble_under_the_target() {
        // Four stages with four microbatches need 27 of them.
        assert_eq!(microbatch_factor(300.0, 400.0), 7.0);
        assert_eq!(microbatch_factor(220.0, 1000.0), 2.0);
        assert_eq!(microbatch_factor(225.0, 1000.0), 3.0);
    }
}
