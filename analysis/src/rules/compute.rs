//! A straggler whose ops take longer than its peers' on as many calls, or whose code between them does in every step.
//!
//! The device or the host is suspected only as far as the trace shows that the work is equal.

use fleetprof_files::Result;

use super::{
    excess::Excess,
    finding::{Cause, Finding},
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
const CODE_ADVICE: &str = "See what that code does on this worker and not on the others, such as logging, reading a file or \
                           waiting for a lock.";

pub(super) fn explain_ops(excess: &Excess) -> Result<Finding> {
    let has_shapes = excess.suspects.iter().all(|suspect| suspect.growth.as_ref().is_some_and(|it| it.has_shapes));
    let worst_op = excess.worst_op(excess.computing());
    let advice = match worst_op {
        _ if !has_shapes => NO_SHAPES_ADVICE,
        Some(_) => ONE_OP_ADVICE,
        None if excess.has_device() => DEVICE_ADVICE,
        None => HOST_ADVICE,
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
    finding.evidence.push(match has_shapes {
        true => "Its calls and their shapes are like the others', so it does not have more work.".into(),
        false => "The trace has no shapes for these ops, so it cannot tell slow hardware from larger inputs.".into(),
    });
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
    let finding = excess.finding(cause, &format!("spends time outside any op in {range}: {times}"), CODE_ADVICE);
    Ok(context.locate(Finding { op: Some(range), evidence: Vec::from_iter(context.sentence("The gap")), ..finding }))
}
