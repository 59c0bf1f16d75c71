//! A straggler whose ops take longer than its peers' on as many calls, or whose code between them does in every step.
//!
//! The device or the host is suspected only as far as the trace shows that the work is equal.

use fleetprof_files::Result;

use super::{
    excess::Excess,
    finding::{Cause, Finding},
    load::Growth,
    pause,
};
use crate::{model::Activity, short_names};

const DEVICE_ADVICE: &str = "Check that device's clocks, temperature and error counts, and whether another process uses \
                             it. If it stays slow, replace it or leave its host out of the job.";
const HOST_ADVICE: &str = "Check that host for other load, throttling and too few cores. If it stays slow, replace it.";
const ONE_OP_ADVICE: &str = "Slow hardware seldom slows one op alone. Look first for work that depends on the data, such \
                             as routing to experts or a sparse lookup, then for another library version or setting there.";
const NO_SHAPES_ADVICE: &str = "Compare that worker's batch sizes and sequence lengths with the others', or capture with \
                                shapes. If they are equal, check its hardware for throttling and \
                                other load.";
const LOOP_ADVICE: &str = "Find the loop whose count depends on that worker's data, and bound it or even out the data.";
const CODE_ADVICE: &str = "See what that code does on this worker and not on the others, such as logging, reading a file or \
                           waiting for a lock.";

/// Calls run more ops inside them if they run this many times the peers'. Fewer more may be a change of kernel.
const MORE_RUNS: f64 = 1.1;

/// What the trace shows of a suspect's work beside its peers'.
#[derive(Debug, PartialEq)]
enum Work {
    Equal,
    /// As many calls, which loop for longer.
    MoreRuns {
        runs: f64,
        peer_runs: f64,
    },
    Unknown,
}

impl Work {
    fn of(growth: Option<&Growth>) -> Self {
        match growth {
            Some(&Growth { runs, peer_runs, .. }) if runs > MORE_RUNS * peer_runs => Self::MoreRuns { runs, peer_runs },
            Some(growth) if growth.has_shapes => Self::Equal,
            _ => Self::Unknown,
        }
    }

    fn evidence(&self) -> String {
        match self {
            Self::Equal => "Its calls and their shapes are like the others', so it does not have more work.".into(),
            Self::MoreRuns { runs, peer_runs } => format!(
                "Its calls are like the others', but they run {runs:.0} ops inside them against {peer_runs:.0}. That points \
                 to its data and not to its hardware."
            ),
            Self::Unknown => {
                "The trace has no shapes for these ops, so it cannot tell slow hardware from larger inputs.".into()
            }
        }
    }
}

pub(super) fn explain_ops(excess: &Excess) -> Result<Finding> {
    let work = Work::of(excess.suspects[0].growth.as_ref());
    let worst_op = excess.worst_op(excess.computing());
    let advice = match work {
        Work::MoreRuns { .. } => LOOP_ADVICE,
        Work::Unknown => NO_SHAPES_ADVICE,
        Work::Equal if worst_op.is_some() => ONE_OP_ADVICE,
        Work::Equal if excess.has_device() => DEVICE_ADVICE,
        Work::Equal => HOST_ADVICE,
    };
    let mut finding = match worst_op {
        Some((name, times)) => {
            let predicate = format!("is slow in {}: {}", short_names::of(name), excess.against_peers(times));
            excess.at_op(name, excess.finding(Cause::Compute, &predicate, advice))?
        }
        None => {
            let times = excess.against_peers(excess.times_of(excess.computing()));
            excess.finding(Cause::Compute, &format!("computes slowly across its ops: {times}"), advice)
        }
    };
    finding.evidence.push(work.evidence());
    Ok(finding)
}

/// Of a worker that has no device.
pub(super) fn explain_many_gaps(excess: &Excess) -> Result<Finding> {
    let times = excess.against_peers(excess.times_of(&[Activity::BetweenOps]));
    let finding =
        excess.finding(Cause::Compute, &format!("is slow in the Python between its ops: {times}"), HOST_ADVICE);
    Ok(excess.context_of_gaps()?.locate(finding))
}

/// One gap in every step. If it lies in no module or named range, it is a pause.
pub(super) fn explain_one_gap(excess: &Excess) -> Result<Finding> {
    let context = excess.context_of_gaps()?;
    let Some(range) = context.range.clone() else { return Ok(pause::explain(excess, &context)) };
    let times = excess.against_peers(excess.times_of(&[Activity::BetweenOps]));
    let cause = if excess.has_device() { Cause::Launch } else { Cause::Compute };
    let kind = if context.module.as_ref() == Some(&range) { "module " } else { "" };
    let finding = excess.finding(cause, &format!("spends time outside any op in {kind}{range}: {times}"), CODE_ADVICE);
    Ok(context.locate(Finding { op: Some(range), evidence: Vec::from_iter(context.sentence("The gap")), ..finding }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn work_is_equal_only_with_shapes_and_about_as_many_runs() {
        let work =
            |runs, has_shapes| Work::of(Some(&Growth { runs, peer_runs: 100.0, has_shapes, ..Growth::default() }));
        assert_eq!([work(109.0, true), work(109.0, false)], [Work::Equal, Work::Unknown]);
        assert_eq!(work(111.0, true), Work::MoreRuns { runs: 111.0, peer_runs: 100.0 });
    }
}
