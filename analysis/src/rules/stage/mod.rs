//! A pipeline stage that takes longer than the others, on all its workers, so that the others wait for it.
//!
//! That is mostly more layers, and the fix is to move some. A stage on one host has no peer to show that the host is
//! sound, so its calls and shapes are compared with another stage's. Without a device, the time between ops counts too.

mod explain;
mod loads;

use fleetprof_files::Result;

use self::loads::{Heavy, Kind, Loads};
use super::{finding::Finding, fixes::Fixes};

/// The least saving that is worth a finding, as a share of the step.
const LEAST_SAVING: f64 = 0.05;
/// With few microbatches, moved work costs nearly as much in its new place. A stage whose extra work costs this share
/// of the step is named all the same, if moving it saves the next.
const LARGE_COST: f64 = 0.1;
const LEAST_SAVING_AT_LARGE_COST: f64 = 0.02;

/// Both are shares of the step: what it saves to spread the extra work over all stages, and to be rid of it.
fn is_worth_moving(saving: f64, cost: f64) -> bool {
    saving >= LEAST_SAVING || (cost >= LARGE_COST && saving >= LEAST_SAVING_AT_LARGE_COST)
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

    let stage = explain::Stage::new(cohort, &loads, &heavy, kind);
    let (finding, trial) = match kind {
        Kind::Gaps => (stage.explain_gaps()?, removal),
        Kind::Ops => {
            let growth = stage.growth()?;
            if stage.is_slow_hardware(&growth) {
                (stage.explain_slow_hardware(&growth), removal)
            } else {
                let evening = fixes.try_out(loads.evened(cohort));
                if !is_worth_moving(evening.saving_ns / fixes.step_ns.max(1.0), cost) {
                    return Ok(None);
                }
                (stage.explain_more_work(&growth, removal.saving_ns), evening)
            }
        }
    };
    let saving_ns = trial.saving_ns;
    fixes.keep(trial);
    Ok(Some(Finding { saving_ns, ..finding }))
}

#[cfg(test)]
mod tests {
    use super::is_worth_moving;

    #[test]
    fn moving_must_save_a_twentieth_or_the_stage_cost_a_tenth() {
        assert!(is_worth_moving(0.051, 0.06));
        assert!(!is_worth_moving(0.049, 0.099));
        assert!(is_worth_moving(0.021, 0.101));
        assert!(!is_worth_moving(0.019, 0.5));
    }
}
