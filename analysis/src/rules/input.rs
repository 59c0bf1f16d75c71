//! A straggler that waits longer for its batch than its peers do.
//!
//! Many loaders leave no span. Their time shows as a gap before the first op of every step.

use fleetprof_common::{Field, Kind, LaneKind, TimeRange};
use fleetprof_files::Result;

use super::{
    context::Context,
    excess::Excess,
    finding::{Cause, Finding},
};
use crate::model::Activity;

const STEADY_ADVICE: &str = "Check that worker's storage, data shard and free cores, and give its loader more workers. \
                             Prefetching does not help a loader that is behind in every step.";
const OCCASIONAL_ADVICE: &str =
    "Check that worker's storage and data shard for slow reads. Prefetch more batches, so that a slow one is hidden.";

/// Where the first suspect's loop asks for its batches.
fn context_of_loader(excess: &Excess) -> Result<Context> {
    let profile = excess.job().profile;
    let worker = excess.first_worker();
    let mut waits = Vec::new();
    profile.scan(worker, Some(&[Field::Kind, Field::Lane, Field::Start, Field::Duration]), None, |spans| {
        let inputs = spans.rows.iter().filter(|span| span.kind == Kind::Input && span.start.is_known());
        let in_the_loop = inputs.filter(|span| profile.workers[worker].lanes[span.lane].kind == LaneKind::Thread);
        waits.extend(in_the_loop.map(|span| TimeRange { start: span.start, end: span.end() }));
    })?;
    waits.sort_unstable();
    Context::during(profile, worker, &waits)
}

pub(super) fn explain(excess: &Excess) -> Result<Finding> {
    let times = excess.against_peers(excess.times_of(&[Activity::Input]));
    let advice = if excess.is_in_every_step() { STEADY_ADVICE } else { OCCASIONAL_ADVICE };
    Ok(context_of_loader(excess)?.locate(excess.finding(Cause::Input, &format!("waits for input {times}"), advice)))
}

pub(super) fn explain_untraced(excess: &Excess) -> Result<Finding> {
    let times = excess.against_peers(excess.times_of(&[Activity::BeforeFirstOp]));
    let predicate = format!("spends untraced time before its first op, most likely on input: {times}");
    let context = excess.context_of_gaps()?;
    let evidence = Vec::from_iter(context.sentence("The gap"));
    Ok(context.locate(Finding { evidence, ..excess.finding(Cause::Input, &predicate, STEADY_ADVICE) }))
}
