//! Named workers that are given more to do than their peers: more calls, or larger shapes. Their hardware is sound.

use fleetprof_common::{phrase::percent, stats};
use fleetprof_files::Result;

use super::{
    excess::Excess,
    finding::{Cause, Finding, Verdict},
};
use crate::model::Activity;

const SHAPES_ADVICE: &str = "Give every worker the same number of tokens or samples, for example by packing sequences or grouping them by length.";
const CALLS_ADVICE: &str = "Give every worker the same number of batches, and share out what only these workers do.";
const OCCASIONAL_CALLS_ADVICE: &str =
    "If that is an evaluation, split it over all workers, run it less often, or leave it to another job.";
/// Calls are said to be more if they make up this share of the extra work.
const MOSTLY_CALLS: f64 = 0.5;

/// Both are shares of what the peers have.
fn is_more_calls(more_calls: f64, more_work: f64) -> bool {
    more_calls > 0.0 && more_calls >= MOSTLY_CALLS * more_work
}

pub(super) fn explain(excess: &Excess) -> Result<Finding> {
    let growths = || excess.suspects.iter().filter_map(|suspect| suspect.growth.as_ref());
    let calls = stats::mean(growths().map(|growth| growth.calls)).round();
    let peer_calls = stats::mean(growths().map(|growth| growth.peer_calls)).round();
    let more_work = stats::mean(growths().map(|growth| growth.share));
    let has_shapes = growths().all(|growth| growth.has_shapes);

    let (evidence, advice) = if !has_shapes || is_more_calls(calls / peer_calls.max(1.0) - 1.0, more_work) {
        let advice = if excess.is_in_every_step() { CALLS_ADVICE } else { OCCASIONAL_CALLS_ADVICE };
        (format!("It makes {calls} calls where the others make {peer_calls}, so its hardware is not blamed."), advice)
    } else {
        let larger = percent(more_work, 1.0);
        (format!("Its ops get larger shapes, worth {larger} more work, so its hardware is not blamed."), SHAPES_ADVICE)
    };
    let on_cpu = excess.times_of(&[Activity::Host, Activity::Sync, Activity::BetweenOps]);
    let computing = excess.times_of(excess.computing());
    let times = if on_cpu.excess_ns() > computing.excess_ns() { on_cpu } else { computing };
    let finding = excess.finding(Cause::Workload, &format!("has more work: {}", excess.against_peers(times)), advice);
    let finding = Finding { verdict: Verdict::Imbalance, evidence: vec![evidence], ..finding };
    match growths().next().and_then(|growth| growth.op.as_deref()) {
        Some(name) => excess.at_op(name, finding),
        None => Ok(finding),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_must_make_up_half_of_the_extra_work() {
        assert!(!is_more_calls(0.19, 0.4) && is_more_calls(0.21, 0.4));
        assert!(!is_more_calls(0.0, 0.0));
    }
}
