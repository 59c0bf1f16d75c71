//! Saving a checkpoint on the training thread.
//!
//! Often one rank saves while all others wait in their next collective. That is the job's design, so no host is blamed.
//! A save on a background thread holds nobody up, and the model leaves it out of the steps.

use fleetprof_common::Kind;
use fleetprof_files::Result;

use super::{
    search::{Search, bottleneck},
    stalls::Stalls,
};
use crate::{
    model::Activity,
    rules::finding::{Cause, Finding},
};

const ADVICE: &str = "Copy the state to host memory and write it on a background thread, or save less often.";
const SHARDING_ADVICE: &str = "Copy the state to host memory and write it on a background thread, let every rank write \
                               its own shard, or save less often.";

fn advice(savers: usize, members: usize) -> &'static str {
    if savers < members { SHARDING_ADVICE } else { ADVICE }
}

pub(super) fn finding(search: &mut Search) -> Result<Option<Finding>> {
    let Some(saving_ns) = search.price_without(&[Activity::Checkpoint]) else { return Ok(None) };
    let stalls = Stalls::of(search, Activity::Checkpoint);
    let advice = advice(stalls.members.len(), search.cohort.members.len());
    let finding = bottleneck(Cause::Checkpoint, saving_ns, stalls.sentence(search, "saving a checkpoint"), advice);
    let finding = search.locate_longest(finding, stalls.worst, Kind::Checkpoint)?;
    Ok(Some(stalls.describe(search, finding)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shards_are_advised_only_while_some_workers_save_nothing() {
        assert_eq!(advice(7, 8), SHARDING_ADVICE);
        assert_eq!(advice(8, 8), ADVICE);
    }
}
