//! A pipeline stage that takes longer than the others, on all its workers, so that the others wait for it.
//!
//! That is mostly more layers, and the fix is to move some. A stage on one host has no peer to show that the host is
//! sound, so its calls and shapes are compared with another stage's. Without a device, the time between ops counts too.

mod explain;
mod loads;

use fleetprof_files::Result;

use self::{
    explain::{Remedy, Stage},
    loads::{Heavy, Kind, Loads},
};
use super::{finding::Finding, fixes::Fixes};

/// The least saving that is worth a finding, as a share of the step.
const LEAST_SAVING: f64 = 0.05;
/// With few microbatches, moved work costs about as much in its new place. A stage is named all the same if its extra
/// work costs this share of the step.
const LARGE_COST: f64 = 0.08;
/// Unless its members vary by this share of that work. Then it is their uneven batches that undo the gain of moving it.
const MOST_VARIATION: f64 = 1.0 / 3.0;

/// The first two are shares of the step: what it saves to spread the extra work over all stages, and to be rid of it.
fn remedy(saving: f64, cost: f64, variation: f64) -> Option<Remedy> {
    if saving >= LEAST_SAVING {
        Some(Remedy::Move)
    } else {
        (cost >= LARGE_COST && variation < MOST_VARIATION).then_some(Remedy::Remove)
    }
}

pub(super) fn finding(fixes: &mut Fixes) -> Result<Option<Finding>> {
    let cohort = fixes.cohort;
    let Some(loads) = Loads::of(fixes) else { return Ok(None) };
    let Some(heavy) = Heavy::among(&loads.totals_ns()) else { return Ok(None) };
    let kind = loads.kind_of_excess(&heavy);
    let removal = fixes.try_out(loads.without_excess(cohort, &heavy, kind));
    let cost = removal.saving_ns / fixes.step_ns.max(1.0);
    if cost < LEAST_SAVING {
        return Ok(None);
    }

    let stage = Stage::new(cohort, &loads, &heavy, kind);
    let (finding, trial) = match kind {
        Kind::Gaps => (stage.explain_gaps()?, removal),
        Kind::Ops => {
            let growth = stage.growth()?;
            if stage.is_slow_hardware(&growth) {
                (stage.explain_slow_hardware(&growth), removal)
            } else {
                let evening = fixes.try_out(loads.evened(cohort));
                match remedy(evening.saving_ns / fixes.step_ns.max(1.0), cost, loads.variation(fixes, &heavy)) {
                    Some(Remedy::Move) => (stage.explain_more_work(&growth, Remedy::Move, removal.saving_ns), evening),
                    Some(Remedy::Remove) => {
                        (stage.explain_more_work(&growth, Remedy::Remove, evening.saving_ns), removal)
                    }
                    None => return Ok(None),
                }
            }
        }
    };
    let saving_ns = trial.saving_ns;
    fixes.keep(trial);
    Ok(Some(Finding { saving_ns, ..finding }))
}

#[cfg(test)]
mod tests {
    use super::{Remedy, remedy};

    #[test]
    fn moving_must_save_enough_or_the_extra_work_cost_more() {
        assert_eq!(remedy(0.051, 0.06, 1.0), Some(Remedy::Move));
        assert_eq!(remedy(0.049, 0.079, 0.0), None);
        assert_eq!(remedy(0.049, 0.081, 0.33), Some(Remedy::Remove));
        assert_eq!(remedy(0.049, 0.081, 0.34), None);
    }
}
