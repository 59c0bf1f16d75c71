//! Runs the steps again with other durations, to see what a fix would save.
//!
//! | Edge | Says |
//! |---|---|
//! | Order on a lane | A CPU, a device and each stream of collectives do their work in order |
//! | Launch | A kernel or collective does not start before the CPU has launched it |
//! | Sync | The CPU does not leave a synchronizing call before the device has done the work ahead of it |
//! | Stream | A collective waits for the kernels or the collective that feed it, and a kernel for the one that it needs |
//! | Collective | It ends its transfer time after its last member has started |
//!
//! A timeline whose trace shows no launches or syncs has one lane, on which its idle time counts as work.

mod build;
mod graph;

use fleetprof_common::{TimelineId, collectives::CallRef, stats};
use rayon::prelude::*;

use self::{
    build::{Built, Piece},
    graph::Cost,
};
use super::{cohort::Cohort, syncs::DeviceSync, work::Work};

/// Gives the time of an entry of a member's work in one of the cohort's steps.
type WorkTime<'a> = &'a (dyn Fn(TimelineId, usize, &Work) -> f64 + Sync);

/// What to replay with. Times are in nanoseconds, and the default is what was measured.
#[derive(Clone, Copy)]
pub(crate) struct Scenario<'a> {
    pub(crate) work: WorkTime<'a>,
    /// None is as measured.
    pub(crate) transfer: &'a dyn Fn(CallRef) -> Option<f64>,
    /// Whether the CPU still waits for the device there.
    pub(crate) keeps_sync: &'a dyn Fn(TimelineId, &DeviceSync) -> bool,
    /// Whether a call still waits for the other members of its collective to come.
    pub(crate) waits_for_members: &'a dyn Fn(CallRef) -> bool,
}

impl Default for Scenario<'_> {
    fn default() -> Self {
        Self {
            work: &|_, _, work| work.ns,
            transfer: &|_| None,
            keeps_sync: &|_, _| true,
            waits_for_members: &|_| true,
        }
    }
}

/// When the members begin each run of consecutive steps.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Begin {
    /// A member that was measured to begin late may have been held up by the very cause that a scenario removes.
    Together,
    AsMeasured,
}

pub(crate) struct Replay<'a> {
    cohort: &'a Cohort<'a>,
    built: Built,
}

impl<'a> Replay<'a> {
    pub(crate) fn of(cohort: &'a Cohort<'a>) -> Self {
        Self { cohort, built: build::build(cohort) }
    }

    /// The mean step time. Compare it with that of another scenario, and not with a measured time.
    pub(crate) fn step_ns(&self, scenario: Scenario) -> f64 {
        let times = self.run(scenario, Begin::Together);
        let run_ns = self.built.runs.iter().map(|members| {
            let ends = members.iter().map(|member| times[member.end.index()]);
            // Members that share no collective do not wait for the last of them.
            if self.cohort.job.collectives.is_empty() { stats::mean(ends) } else { stats::most(ends) }
        });
        run_ns.sum::<f64>() / self.cohort.numbers.len().max(1) as f64
    }

    /// The members' mean step with nothing changed. It is the measured one as far as the model holds.
    pub(crate) fn reproduced_step_ns(&self) -> f64 {
        let times = self.run(Scenario::default(), Begin::AsMeasured);
        let run_ns = self.built.runs.iter().map(|members| {
            stats::mean(members.iter().map(|member| times[member.end.index()] - times[member.begin.index()]))
        });
        run_ns.sum::<f64>() / self.cohort.numbers.len().max(1) as f64
    }

    /// By point.
    fn run(&self, scenario: Scenario, begin: Begin) -> Vec<f64> {
        let cohort = self.cohort;
        let time_of = scenario.work;
        let piece_ns = |piece: &Piece| -> f64 {
            let step = piece.step as usize;
            let work = cohort.step(piece.member, step).work.between(piece.first..piece.end);
            work.map(|work| time_of(piece.member, step, &work)).sum()
        };
        let pieces_ns: Vec<f64> = self.built.pieces.par_iter().map(piece_ns).collect();
        let timelines = &cohort.job.timelines;
        self.built.graph.times(|cost| match cost {
            Cost::Delay { ns } => Some(ns),
            Cost::LateBegin { ns } => Some(if begin == Begin::AsMeasured { ns } else { 0.0 }),
            Cost::Work { piece } => Some(pieces_ns[piece as usize]),
            Cost::Sync { member, sync } => {
                (scenario.keeps_sync)(member, &timelines[member].syncs[sync.0 as usize]).then_some(0.0)
            }
            Cost::Transfer { call, after_members } => {
                let measured_ns = timelines[call.timeline].timings[call.call].transfer_ns as f64;
                let applies = !after_members || (scenario.waits_for_members)(call);
                applies.then(|| (scenario.transfer)(call).unwrap_or(measured_ns))
            }
        })
    }
}
