//! The job with every suspect as fast as its peers. Each rule prices its cause against that, so that no time is saved twice.

use fleetprof_common::TimelineId;

use super::{
    suspects::{self, Judgement, Suspect},
    typical::Typical,
};
use crate::model::{Cohort, Replay, Scenario, Work};

pub(super) struct Baseline<'a> {
    pub(super) cohort: &'a Cohort<'a>,
    pub(super) replay: Replay<'a>,
    pub(super) suspects: Vec<Suspect>,
    /// By role: the members that are no suspects.
    pub(super) peers: Vec<Vec<TimelineId>>,
    /// By role, then by step: the peers' mean. Empty for a role with no suspect.
    typical: Vec<Vec<Typical>>,
    /// By timeline.
    is_suspect: Vec<bool>,
    /// The replayed step as it was, and with every suspect fixed.
    pub(super) measured_ns: f64,
    pub(super) fixed_ns: f64,
}

impl<'a> Baseline<'a> {
    pub(super) fn of(cohort: &'a Cohort<'a>) -> Self {
        let replay = Replay::of(cohort);
        let measured_ns = replay.step_ns(Scenario::default());
        let mut baseline = Self {
            cohort,
            replay,
            suspects: Vec::new(),
            peers: Vec::new(),
            typical: Vec::new(),
            is_suspect: vec![false; cohort.job.timelines.len()],
            measured_ns,
            fixed_ns: measured_ns,
        };
        for role in &cohort.roles {
            let Judgement { suspects, peers } = suspects::judge(cohort, role);
            let steps = if suspects.is_empty() { 0..0 } else { cohort.all_steps() };
            baseline.typical.push(steps.map(|step| Typical::over(cohort, &peers, step..step + 1)).collect());
            baseline.peers.push(peers);
            suspects.iter().for_each(|suspect| baseline.is_suspect[suspect.member] = true);
            baseline.suspects.extend(suspects);
        }
        if !baseline.suspects.is_empty() {
            baseline.fixed_ns = baseline.step_fixing_ns(|_| true);
        }
        baseline
    }

    /// What a suspect's peers did in a step.
    pub(super) fn peers_work(&self, suspect: TimelineId, step: usize) -> &Typical {
        &self.typical[self.cohort.role_of(suspect)][step]
    }

    pub(super) fn work_ns(&self, member: TimelineId, step: usize, work: &Work) -> f64 {
        if self.is_suspect[member] && work.key.activity.is_own() {
            self.peers_work(member, step).time_ns(work.key) * f64::from(work.share_of_time)
        } else {
            work.ns
        }
    }

    /// The replayed step with only some of the suspects fixed.
    pub(super) fn step_fixing_ns(&self, is_fixed: impl Fn(TimelineId) -> bool + Sync) -> f64 {
        let work =
            |member, step, work: &Work| if is_fixed(member) { self.work_ns(member, step, work) } else { work.ns };
        self.replay.step_ns(Scenario { work: &work, ..Scenario::default() })
    }

    /// How much shorter than the baseline's a step is with these durations of the members' work.
    pub(super) fn saving_ns(&self, work: impl Fn(TimelineId, usize, &Work) -> f64 + Sync) -> f64 {
        self.fixed_ns - self.replay.step_ns(Scenario { work: &work, ..Scenario::default() })
    }
}
