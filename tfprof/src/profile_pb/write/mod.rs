//! Writing `profile.pb`. Its bytes depend only on what was recorded: never on arrival order, threads or the time.

mod definitions;
mod execs;
mod file;
mod runs;

use std::{collections::BTreeMap, path::Path};

use fleetprof_common::{Caveat, caveat::ViewCaveat};
use fleetprof_files::Result;
use fleetprof_store::{Profile, Selection};

use crate::merged_graph::Graph;

/// An event's time and memory entries, without the key that they come under.
const TYPICAL_EVENT_BYTES: usize = 72;
/// Only writing tells the true size, so all steps are tried if their estimate is within this many times the limit.
const ESTIMATE_MARGIN: f64 = 1.5;

/// Writes as many of the first steps as fit in `limit_bytes`, and returns a caveat if that is not all of them.
/// With `only_step`, the others are not wanted.
pub fn write(profile: &Profile, path: &Path, limit_bytes: u64, only_step: Option<i64>) -> Result<Option<Caveat>> {
    let graph = Graph::of(&Selection::all(profile));
    let (steps, estimates): (Vec<i64>, Vec<f64>) = estimate_bytes(profile, only_step).into_iter().unzip();
    let limit = limit_bytes as f64;
    let mut count = steps.len();
    if count_within(&estimates, ESTIMATE_MARGIN * limit) < count {
        // Given any room at all, one step is worth a try.
        count = count_within(&estimates, limit).max(usize::from(limit_bytes > 0));
    }
    loop {
        let kept = &steps[..count];
        let caveat = (count < steps.len())
            .then(|| Caveat::from(ViewCaveat::ProfilePbLacksSteps { held: kept.to_vec(), total: steps.len() }));
        let written_bytes = file::write(&graph, kept, caveat.clone(), path)?;
        if written_bytes <= limit_bytes || count == 0 {
            return Ok(caveat);
        }
        // The estimates are corrected by how far off they were.
        let estimated_bytes: f64 = estimates[..count].iter().sum();
        count = count_within(&estimates, estimated_bytes * limit / written_bytes as f64).min(count - 1);
    }
}

/// By step number.
fn estimate_bytes(profile: &Profile, only_step: Option<i64>) -> BTreeMap<i64, f64> {
    let mut estimates = BTreeMap::new();
    for id in profile.worker_ids() {
        let worker = &profile.workers[id];
        let placement_bytes = worker.nodes.iter().map(|node| worker.string(node.placement).len()).max().unwrap_or(0);
        let event_bytes = TYPICAL_EVENT_BYTES + profile.host_of(id).name.len() + placement_bytes;
        for step in worker.steps.iter().filter(|step| only_step.is_none_or(|only| only == step.number)) {
            *estimates.entry(step.number).or_default() += step.events as f64 * event_bytes as f64;
        }
    }
    estimates
}

/// How many of the first sizes fit in the budget together.
fn count_within(sizes: &[f64], budget: f64) -> usize {
    let mut sum = 0.0;
    let still_fits = |&&size: &&f64| {
        sum += size;
        sum <= budget
    };
    sizes.iter().take_while(still_fits).count()
}
