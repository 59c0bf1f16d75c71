//! A straggler whose ops take longer than its peers', or the code between them does in every step.

use fleetprof_files::Result;

use super::{
    context::Context,
    excess::Excess,
    finding::{Cause, Finding},
};
use crate::{
    model::{Activity, WorkKey},
    words,
};

const ADVICE: &str = "Compare the op's shapes there with the others'. If they are equal, check the host for throttling \
                      and other load, or replace it.";
const SHOWN_OP_BYTES: usize = 80;
/// One op is named if all others together add less than this share of what it does.
const NEGLIGIBLE_REST: f64 = 0.25;
/// It is also named if they add less than this many times as much, and slow down by less than the next share of its rate.
const MOST_REST: f64 = 3.0;
const SIMILAR_SLOWDOWN: f64 = 0.5;

/// The op that adds most, unless the others have slowed down about as much.
fn worst_op(excess: &Excess) -> Option<WorkKey> {
    let ops = excess.by_key.iter().filter(|(key, _)| key.activity.is_op());
    let (&key, worst) =
        ops.max_by(|(a_key, a), (b_key, b)| a.excess_ns().total_cmp(&b.excess_ns()).then(b_key.op.cmp(&a_key.op)))?;
    let rest = excess.times(|other| other.activity.is_op() && other != key);
    let rest_is_as_slow = rest.excess_ns() * worst.peers_ns > SIMILAR_SLOWDOWN * worst.excess_ns() * rest.peers_ns;
    let stands_out = rest.excess_ns() < NEGLIGIBLE_REST * worst.excess_ns()
        || (!rest_is_as_slow && rest.excess_ns() < MOST_REST * worst.excess_ns());
    stands_out.then_some(key)
}

pub(super) fn explain_ops(excess: &Excess) -> Result<Finding> {
    let Some(key) = worst_op(excess) else {
        let times = excess.against_peers(excess.times_of(Activity::Compute));
        return Ok(excess.finding(Cause::Compute, &format!("computes slowly across its ops: {times}"), ADVICE));
    };
    let name = excess.job().op_names[key.op];
    let short_name = words::short(name, SHOWN_OP_BYTES);
    let predicate = format!("is slow in {short_name}: {}", excess.against_peers(excess.by_key[&key]));
    let context = Context::of_op(excess.job().profile, excess.first_worker(), name)?;
    let evidence = context.sentence(&short_name).into_iter().collect();
    Ok(Finding { op: Some(name.into()), evidence, ..excess.finding(Cause::Compute, &predicate, ADVICE) })
}

/// `activity` is the one that adds most, and `context` is that of the longest gap. One gap that lies in no named range
/// is left to be a pause.
pub(super) fn explain_gaps(excess: &Excess, activity: Activity, context: &Context) -> Option<Finding> {
    if activity != Activity::BetweenOps || !excess.is_in_every_step() {
        return None;
    }
    let times = excess.against_peers(excess.times_of(activity));
    if !excess.is_one_gap(activity) {
        let predicate = format!("is slow between its ops, in Python or in launching them: {times}");
        return Some(excess.finding(Cause::Compute, &predicate, ADVICE));
    }
    let range = context.range.clone()?;
    let predicate = format!("spends time outside any op in {range}: {times}");
    Some(Finding { op: Some(range), ..excess.finding(Cause::Compute, &predicate, ADVICE) })
}
