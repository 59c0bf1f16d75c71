//! The fixes that the rules have priced so far. Each later rule prices its own on top of them, so that no time is saved
//! twice and no cause shows under another's name.

use fleetprof_common::{TimelineId, collectives::CallRef};

use super::baseline::Baseline;
use crate::model::{ByActivity, Cohort, DeviceSync, Scenario, Work};

/// Takes a member, a place among the cohort's steps, an entry of the work there, and its time so far.
type WorkFix<'a> = Box<dyn Fn(TimelineId, usize, &Work, f64) -> f64 + Sync + 'a>;
type SyncFilter<'a> = Box<dyn Fn(TimelineId, &DeviceSync) -> bool + Sync + 'a>;

/// One change to the replay. Times are in nanoseconds.
pub(super) enum Fix<'a> {
    Work(WorkFix<'a>),
    /// Gives a call another transfer time. None leaves it as it is.
    Transfers(Box<dyn Fn(CallRef) -> Option<f64> + Sync + 'a>),
    /// The CPU no longer waits for the device in these syncs.
    DropSyncs(SyncFilter<'a>),
    /// These calls no longer wait for their other members.
    DropWaits(Box<dyn Fn(CallRef) -> bool + Sync + 'a>),
}

impl<'a> Fix<'a> {
    /// `time_ns` takes a member, a place among the cohort's steps, an entry of the work there, and its time so far.
    pub(super) fn work(time_ns: impl Fn(TimelineId, usize, &Work, f64) -> f64 + Sync + 'a) -> Self {
        Self::Work(Box::new(time_ns))
    }

    pub(super) fn transfers(time_ns: impl Fn(CallRef) -> Option<f64> + Sync + 'a) -> Self {
        Self::Transfers(Box::new(time_ns))
    }
}

/// Fixes that were tried on top of those kept so far.
pub(super) struct Trial<'a> {
    fixes: Vec<Fix<'a>>,
    /// For each step.
    pub(super) saving_ns: f64,
}

pub(super) struct Fixes<'a> {
    pub(super) baseline: &'a Baseline<'a>,
    pub(super) cohort: &'a Cohort<'a>,
    kept: Vec<Fix<'a>>,
    /// The replayed step with the suspects fixed, and all that was kept.
    pub(super) step_ns: f64,
}

impl<'a> Fixes<'a> {
    pub(super) fn on(baseline: &'a Baseline<'a>) -> Self {
        Self { baseline, cohort: baseline.cohort, kept: Vec::new(), step_ns: baseline.fixed_ns }
    }

    /// It takes one replay.
    pub(super) fn try_out(&self, fix: Fix<'a>) -> Trial<'a> {
        self.try_together(vec![fix])
    }

    pub(super) fn try_together(&self, fixes: Vec<Fix<'a>>) -> Trial<'a> {
        let step_ns = self.step_with_ns(&fixes.iter().collect::<Vec<_>>());
        Trial { saving_ns: self.step_ns - step_ns, fixes }
    }

    /// Later rules see the job with this fix.
    pub(super) fn keep(&mut self, trial: Trial<'a>) {
        self.step_ns -= trial.saving_ns;
        self.kept.extend(trial.fixes);
    }

    /// The time of an entry of a member's work, with all that was kept.
    pub(super) fn work_ns(&self, member: TimelineId, step: usize, work: &Work) -> f64 {
        self.kept.iter().fold(self.baseline.work_ns(member, step, work), |ns, fix| match fix {
            Fix::Work(time_ns) => time_ns(member, step, work, ns),
            _ => ns,
        })
    }

    /// By timeline and step: the time of each activity, with all that was kept.
    pub(super) fn totals_ns(&self) -> Vec<Vec<ByActivity<f64>>> {
        self.cohort.by_step(|member, place, step| {
            let mut totals_ns = ByActivity::<f64>::default();
            for work in step.work.iter() {
                totals_ns[work.key.activity] += self.work_ns(member, place, &work);
            }
            totals_ns
        })
    }

    /// The replayed step with all that was kept, and then these.
    pub(super) fn step_with_ns(&self, more: &[&Fix]) -> f64 {
        let mut works = Vec::new();
        let mut transfers = Vec::new();
        let mut dropped_syncs = Vec::new();
        let mut dropped_waits = Vec::new();
        for fix in self.kept.iter().chain(more.iter().copied()) {
            match fix {
                Fix::Work(time_ns) => works.push(time_ns),
                Fix::Transfers(time_ns) => transfers.push(time_ns),
                Fix::DropSyncs(is_dropped) => dropped_syncs.push(is_dropped),
                Fix::DropWaits(is_dropped) => dropped_waits.push(is_dropped),
            }
        }
        let baseline = self.baseline;
        baseline.replay.step_ns(Scenario {
            work: &|member, step, work| {
                works.iter().fold(baseline.work_ns(member, step, work), |ns, time_ns| time_ns(member, step, work, ns))
            },
            transfer: &|call| transfers.iter().rev().find_map(|time_ns| time_ns(call)),
            keeps_sync: &|member, sync| !dropped_syncs.iter().any(|is_dropped| is_dropped(member, sync)),
            waits_for_members: &|call| !dropped_waits.iter().any(|is_dropped| is_dropped(call)),
        })
    }
}
