//! Runs the steps again with other durations. A timeline does its own work in order, a collective ends its transfer
//! time after its last member has started it, and a timeline stops wherever it was seen to wait.

use fleetprof_common::{CallId, TimelineId, collectives::CallRef, stats};
use rayon::prelude::*;

use super::{
    cohort::Cohort,
    queueing::Action,
    step::{Mark, Work},
    timeline::Timeline,
};

/// Gives the time of an entry of a member's work in one of the cohort's steps.
type WorkTime<'a> = &'a (dyn Fn(TimelineId, usize, &Work) -> f64 + Sync);

/// The durations to replay with, in nanoseconds. The default is those that were measured.
pub(crate) struct Scenario<'a> {
    pub(crate) work: WorkTime<'a>,
    /// None is as measured.
    pub(crate) transfer: &'a dyn Fn(CallRef) -> Option<f64>,
}

impl Default for Scenario<'_> {
    fn default() -> Self {
        Self { work: &|_, _, work| work.ns, transfer: &|_| None }
    }
}

/// Some own work, and what then happens to a call. A program's last has no mark.
#[derive(Clone, Copy)]
struct Instruction {
    work_ns: f64,
    mark: Option<Mark>,
}

#[derive(Clone, Copy, Default)]
struct Arrivals {
    still_to_come: usize,
    last_start: f64,
}

/// One member on its way through the steps. Its times are nanoseconds from the replay's start.
struct Runner<'a> {
    id: TimelineId,
    timeline: &'a Timeline,
    program: Vec<Instruction>,
    next: usize,
    now: f64,
    /// These two are by call.
    issued: Vec<Option<f64>>,
    started: Vec<Option<f64>>,
}

impl<'a> Runner<'a> {
    fn new(cohort: &Cohort<'a>, id: TimelineId, time_of: WorkTime) -> Self {
        let mut program = Vec::new();
        let mut work_ns = 0.0;
        for (place, step) in cohort.steps_of(id).iter().enumerate() {
            let total_ns = |work: &[Work]| work.iter().map(|work| time_of(id, place, work)).sum::<f64>();
            let mut done = 0;
            for &mark in &step.marks {
                work_ns += total_ns(&step.work[done..mark.work_before]);
                program.push(Instruction { work_ns, mark: Some(mark) });
                work_ns = 0.0;
                done = mark.work_before;
            }
            work_ns += total_ns(&step.work[done..]);
        }
        program.push(Instruction { work_ns, mark: None });
        let timeline = &cohort.job.timelines[id];
        let none_yet = vec![None; timeline.timings.len()];
        Self { id, timeline, program, next: 0, now: 0.0, issued: none_yet.clone(), started: none_yet }
    }

    fn is_done(&self) -> bool {
        self.next == self.program.len()
    }

    /// None while some member has yet to start it, unless the runner `is_forced` on. `arrivals` is by collective.
    fn end_of(&self, call: CallId, scenario: &Scenario, arrivals: &[Arrivals], is_forced: bool) -> Option<f64> {
        // A call that began outside the steps holds nothing up.
        let Some(start) = self.started[call] else { return Some(0.0) };
        let timing = self.timeline.timings[call];
        let others = timing.collective.filter(|_| timing.waits_for_all).map(|id| arrivals[id]).unwrap_or_default();
        (others.still_to_come == 0 || is_forced).then(|| {
            let transfer_ns = (scenario.transfer)(CallRef { timeline: self.id, call });
            start.max(others.last_start) + transfer_ns.unwrap_or(timing.transfer_ns as f64)
        })
    }

    /// Carries out the next instruction. None if there is none, or it must wait for another member.
    fn advance(&mut self, scenario: &Scenario, arrivals: &mut [Arrivals], is_forced: bool) -> Option<()> {
        let Instruction { work_ns, mark } = *self.program.get(self.next)?;
        let mut now = self.now + work_ns;
        if let Some(Mark { action, call, .. }) = mark {
            match action {
                Action::Issue => self.issued[call] = Some(now),
                Action::Start => {
                    let queueing = self.timeline.queueing[call];
                    let mut ready = self.issued[call].unwrap_or(now);
                    for ahead in queueing.behind.into_iter().chain(queueing.chained_to) {
                        ready = ready.max(self.end_of(ahead, scenario, arrivals, is_forced)?);
                    }
                    let start = ready + queueing.delay_ns as f64;
                    self.started[call] = Some(start);
                    if let Some(id) = self.timeline.timings[call].collective {
                        arrivals[id].still_to_come -= 1;
                        arrivals[id].last_start = arrivals[id].last_start.max(start);
                    }
                }
                Action::Await => now = now.max(self.end_of(call, scenario, arrivals, is_forced)?),
            }
        }
        self.now = now;
        self.next += 1;
        Some(())
    }
}

/// The mean step time.
pub(crate) fn replay(cohort: &Cohort, scenario: Scenario) -> f64 {
    let time_of = scenario.work;
    let mut runners: Vec<Runner> = cohort.members.par_iter().map(|&id| Runner::new(cohort, id, time_of)).collect();
    let mut arrivals = vec![Arrivals::default(); cohort.job.collectives.len()];
    for runner in &runners {
        let calls = cohort.steps_of(runner.id).iter().flat_map(|step| step.calls());
        calls
            .filter_map(|call| runner.timeline.timings[call].collective)
            .for_each(|id| arrivals[id].still_to_come += 1);
    }
    while !runners.iter().all(Runner::is_done) {
        let mut has_moved = false;
        for runner in &mut runners {
            while runner.advance(&scenario, &mut arrivals, false).is_some() {
                has_moved = true;
            }
        }
        // A wrong match can make members wait for each other in a circle. The one that is furthest behind then goes on.
        if !has_moved {
            let waiting = runners.iter_mut().filter(|runner| !runner.is_done());
            if let Some(last) = waiting.min_by(|a, b| a.now.total_cmp(&b.now)) {
                last.advance(&scenario, &mut arrivals, true);
            }
        }
    }
    stats::mean(runners.iter().map(|runner| runner.now)) / cohort.numbers.len().max(1) as f64
}
