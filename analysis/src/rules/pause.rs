//! Workers that stop outside any op.
//!
//! A worker that alone does so again and again is a straggler. Pauses that fall on one worker after another, as those of
//! a garbage collector do, are an imbalance: every step waits for someone, and no host is at fault.

use fleetprof_common::{phrase::time, stats};

use super::{
    context::Context,
    excess::Excess,
    finding::{Cause, Finding, Verdict},
};

const ADVICE: &str = "Look for garbage collection, logging or saving that only this worker does, and move it off the \
                      training thread or make it rarer.";
const MOVING_ADVICE: &str = "Make all workers pause in the same step. For Python's garbage collector, call gc.disable(), and \
                             gc.collect() every so many steps on all ranks. Do the same with logging, and check that the \
                             hosts have free cores.";
const LONE_ADVICE: &str = "Capture more steps, to see whether it stays with this worker. If it moves, make all workers \
                           collect garbage and log in the same step.";
/// The least cost of moving pauses that is worth a finding, as a share of the step. Workers that compute on their CPUs
/// take cores from each other, so some stalls are usual there.
const LEAST_MOVING_COST: f64 = 0.08;
const LEAST_MOVING_COST_ON_CPUS: f64 = 0.15;

fn length(excess: &Excess) -> String {
    time(stats::mean(excess.suspects.iter().map(|suspect| suspect.excess_ns)))
}

fn located(mut finding: Finding, context: &Context) -> Finding {
    finding.evidence.extend(context.sentence("The gap"));
    context.locate(finding)
}

pub(super) fn explain(excess: &Excess, context: &Context) -> Finding {
    let predicate = format!("pauses for {} {}, outside any op", length(excess), excess.when());
    located(excess.finding(Cause::Pause, &predicate, ADVICE), context)
}

pub(super) fn explain_moving(excess: &Excess, context: &Context) -> Finding {
    let members = excess.members();
    if excess.job().workers_of(members.iter().copied()).len() == 1 {
        let mut finding =
            Finding { verdict: Verdict::Imbalance, advice: LONE_ADVICE.into(), ..explain(excess, context) };
        finding.evidence.push("That is too little to show that this worker is at fault.".into());
        return finding;
    }
    let summary = format!("Pauses of about {} fall on different workers, {}.", length(excess), excess.when());
    let evidence = vec![format!("They fell on {}. The others wait each time.", excess.job().who(&members))];
    let finding = Finding::new(Verdict::Imbalance, Cause::Pause, summary, MOVING_ADVICE);
    located(Finding { steps: excess.step_numbers(), evidence, ..finding }, context)
}

/// `cost` is a share of the step.
pub(super) fn moving_pauses_matter(cost: f64, has_device: bool) -> bool {
    cost >= if has_device { LEAST_MOVING_COST } else { LEAST_MOVING_COST_ON_CPUS }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn moving_pauses_must_cost_more_on_cpus() {
        assert!(!moving_pauses_matter(0.079, true) && moving_pauses_matter(0.081, true));
        assert!(!moving_pauses_matter(0.149, false) && moving_pauses_matter(0.151, false));
    }
}
