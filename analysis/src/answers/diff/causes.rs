//! What each cause costs in the two diagnoses, and which of them explains the change.

use std::cmp::Reverse;

use serde::Serialize;
use ts_rs::TS;

use super::change::{Change, by_part};
use crate::{
    model::Part,
    rules::{Cause, Finding, Verdict},
};

/// A cause explains a change if its cost moved by this share of it.
const LEAST_EXPLAINED_SHARE: f64 = 1.0 / 3.0;
/// An imbalance is priced by moving the extra work and not by removing it. Between two stages, that saves at most half.
const IMBALANCE_PRICED_SHARE: f64 = 0.5;

#[derive(Debug, Serialize, TS)]
pub struct CauseChange {
    pub cause: Cause,
    /// What a fix would save in the mean step. Null where the diagnosis does not find the cause.
    pub before_ns: Option<i64>,
    pub after_ns: Option<i64>,
    pub change_ns: i64,
    /// These two are of its largest finding, in the profile where it costs more.
    pub ranks: Vec<i64>,
    pub summary: String,
    #[serde(skip)]
    verdict: Verdict,
}

/// The largest change first. Both lists have their largest saving first.
pub(super) fn compare(before: &[Finding], after: &[Finding]) -> Vec<CauseChange> {
    let mut changes = Vec::<CauseChange>::new();
    for cause in before.iter().chain(after).map(|finding| finding.cause) {
        if changes.iter().all(|change| change.cause != cause) {
            changes.extend(CauseChange::of(cause, before, after));
        }
    }
    changes.sort_by_key(|change| Reverse(change.change_ns.unsigned_abs()));
    changes
}

/// The parts of the mean worker's step that grow with a cause. One worker's fault is the others' wait.
fn parts_of(cause: Cause) -> &'static [Part] {
    match cause {
        Cause::Input => &[Part::Input, Part::Wait],
        Cause::Network | Cause::Communication => &[Part::Transfer, Part::Wait],
        Cause::Compute | Cause::Stage | Cause::Workload | Cause::Bubble => &[Part::Wait],
        Cause::Launch | Cause::Sync | Cause::Pause | Cause::Compile | Cause::Checkpoint => &[Part::Idle, Part::Wait],
        Cause::Hang => &[],
    }
}

/// The cause of a change in the typical step. A finding also appears when a cost merely passes its rule's threshold,
/// so the parts must have moved too.
pub(super) fn of_typical(causes: &[CauseChange], step: &Change, parts: &[Change], has_unusual: bool) -> Option<Cause> {
    let shows_in_parts = |cause: Cause| {
        let own = by_part(parts).filter(|(part, _)| parts_of(cause).contains(part));
        accounts_for(own.map(|(_, change)| change.change_ns as f64).sum(), step)
    };
    let in_typical_steps = causes.iter().filter(|change| !(has_unusual && change.is_occasional()));
    likeliest(in_typical_steps.filter(|change| shows_in_parts(change.cause)), step)
}

/// The cause of a change in what the unusual steps cost.
pub(super) fn of_unusual(causes: &[CauseChange], cost: &Change) -> Option<Cause> {
    likeliest(causes.iter(), cost)
}

/// A slow worker or stage also widens a pipeline's bubble, so a bottleneck comes last. `causes` has the largest first.
fn likeliest<'a>(causes: impl Iterator<Item = &'a CauseChange>, change: &Change) -> Option<Cause> {
    let large = causes.filter(|cause| {
        let priced_share = if cause.verdict == Verdict::Imbalance { IMBALANCE_PRICED_SHARE } else { 1.0 };
        accounts_for(cause.change_ns as f64 / priced_share, change)
    });
    large.min_by_key(|cause| cause.verdict == Verdict::Bottleneck).map(|cause| cause.cause)
}

fn accounts_for(ns: f64, change: &Change) -> bool {
    ns * change.change_ns.signum() as f64 > LEAST_EXPLAINED_SHARE * change.size_ns()
}

impl CauseChange {
    fn of(cause: Cause, before: &[Finding], after: &[Finding]) -> Option<Self> {
        let cost_ns = |findings: &[Finding]| {
            let savings = findings.iter().filter(|finding| finding.cause == cause).map(|finding| finding.saving_ns);
            savings.reduce(|sum, ns| sum + ns).map(|ns| ns.round() as i64)
        };
        let [before_ns, after_ns] = [before, after].map(cost_ns);
        let worse = if after_ns >= before_ns { after } else { before };
        let largest = worse.iter().find(|finding| finding.cause == cause)?;
        Some(Self {
            cause,
            before_ns,
            after_ns,
            change_ns: after_ns.unwrap_or(0).saturating_sub(before_ns.unwrap_or(0)),
            ranks: largest.ranks.clone(),
            summary: largest.summary.clone(),
            verdict: largest.verdict,
        })
    }

    /// Whether it strikes in some steps only.
    fn is_occasional(&self) -> bool {
        matches!(self.cause, Cause::Pause | Cause::Compile | Cause::Checkpoint)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn grew(cause: Cause, change_ns: i64) -> CauseChange {
        CauseChange {
            cause,
            before_ns: None,
            after_ns: Some(change_ns),
            change_ns,
            ranks: Vec::new(),
            summary: String::new(),
            verdict: if cause == Cause::Stage { Verdict::Imbalance } else { Verdict::Bottleneck },
        }
    }

    /// For a step that grew by 90, all of it in one part.
    fn named(causes: &[CauseChange], part: Part) -> Option<Cause> {
        let change = |ns| Change::with_noise("", 0.0, ns, 1.0);
        of_typical(causes, &change(90.0), &Part::ALL.map(|it| change(if it == part { 90.0 } else { 0.0 })), true)
    }

    #[test]
    fn a_cause_must_account_for_a_third_of_the_change() {
        assert_eq!(named(&[grew(Cause::Input, 29)], Part::Input), None);
        assert_eq!(named(&[grew(Cause::Input, 31)], Part::Input), Some(Cause::Input));
        assert_eq!(named(&[grew(Cause::Input, -90)], Part::Input), None);
        assert_eq!(named(&[grew(Cause::Stage, 14)], Part::Wait), None);
        assert_eq!(named(&[grew(Cause::Stage, 16)], Part::Wait), Some(Cause::Stage));
    }

    #[test]
    fn a_finding_that_the_typical_steps_do_not_show_is_not_named() {
        assert_eq!(named(&[grew(Cause::Communication, 200)], Part::Compute), None);
        assert_eq!(named(&[grew(Cause::Checkpoint, 500), grew(Cause::Launch, 90)], Part::Idle), Some(Cause::Launch));
    }

    #[test]
    fn a_heavy_stage_comes_before_the_bubble_that_it_widens() {
        assert_eq!(named(&[grew(Cause::Bubble, 50), grew(Cause::Stage, 40)], Part::Wait), Some(Cause::Stage));
    }
}
