//! A straggler that waits longer for its batch than its peers do.
//!
//! Many loaders leave no span. Their time shows as a gap before the first op of every step.

use super::{
    excess::Excess,
    finding::{Cause, Finding},
};
use crate::model::Activity;

const ADVICE: &str =
    "Check that worker's storage, data shard and free cores. Give its loader more workers, or prefetch.";

/// `activity` is the one that adds most.
pub(super) fn explain(excess: &Excess, activity: Activity) -> Option<Finding> {
    let times = excess.against_peers(excess.times_of(activity));
    let predicate = match activity {
        Activity::Input => format!("waits for input {times}"),
        Activity::BeforeFirstOp if excess.is_in_every_step() => {
            format!("spends untraced time before its first op, most likely on input: {times}")
        }
        _ => return None,
    };
    Some(excess.finding(Cause::Input, &predicate, ADVICE))
}
