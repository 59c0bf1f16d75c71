//! Runs the steps again with other durations. A worker does its own work in order, a collective ends its transfer time
//! after its last member has started it, and a worker stops wherever it was seen to wait.

use rayon::prelude::*;

use super::cohort::Cohort;
use crate::{
    job::{Act, Work},
    stats,
};

/// The durations to replay with, in nanoseconds.
pub(super) struct Scenario<'a> {
    /// By member and step.
    pub(super) work: &'a (dyn Fn(usize, usize, &Work) -> f64 + Sync),
    /// By member and call. None is as measured.
    pub(super) transfer: &'a dyn Fn(usize, usize) -> Option<f64>,
}

impl Default for Scenario<'_> {
    fn default() -> Self {
        Self { work: &|_, _, work| work.ns, transfer: &|_, _| None }
    }
}

/// Own work, and what then happens to which call. The last has no act.
type Program = Vec<(f64, Option<(Act, usize)>)>;

#[derive(Clone, Copy, Default)]
struct Meeting {
    absent: usize,
    last_start: f64,
}

struct Runner {
    program: Program,
    next: usize,
    now: f64,
    /// By call. None for one outside the steps.
    issued: Vec<Option<f64>>,
    started: Vec<Option<f64>>,
}

fn program(cohort: &Cohort, member: usize, scenario: &Scenario) -> Program {
    let (mut program, mut pending) = (Vec::new(), 0.0);
    for (index, step) in cohort.steps(member).enumerate() {
        let time = |work: &[Work]| work.iter().map(|work| (scenario.work)(member, index, work)).sum::<f64>();
        let mut done = 0;
        for mark in &step.marks {
            let work = time(&step.work[std::mem::replace(&mut done, mark.after)..mark.after]);
            program.push((std::mem::take(&mut pending) + work, Some((mark.act, mark.call))));
        }
        pending += time(&step.work[done..]);
    }
    program.push((pending, None));
    program
}

/// The mean step time.
pub(super) fn replay(cohort: &Cohort, scenario: Scenario) -> f64 {
    let (job, work) = (cohort.job, scenario.work);
    let runner = |member: usize| {
        let nothing = vec![None; job.timings[cohort.members[member]].len()];
        let program = program(cohort, member, &Scenario { work, ..Scenario::default() });
        Runner { program, next: 0, now: 0.0, issued: nothing.clone(), started: nothing }
    };
    let mut runners: Vec<Runner> = (0..cohort.members.len()).into_par_iter().map(runner).collect();
    let mut meetings = vec![Meeting::default(); job.meetings.len()];
    for (runner, &at) in runners.iter().zip(&cohort.members) {
        let starts = runner.program.iter().filter_map(|order| order.1.filter(|(act, _)| *act == Act::Start));
        starts.filter_map(|(_, call)| job.timings[at][call].meeting).for_each(|it| meetings[it].absent += 1);
    }
    let mut is_stuck = false;
    while runners.iter().any(|runner| runner.next < runner.program.len()) {
        // A wrong match can make workers wait for each other in a circle. The one that is furthest behind then goes on.
        let unfinished = (0..runners.len()).filter(|&member| runners[member].next < runners[member].program.len());
        let forced = unfinished.filter(|_| is_stuck).min_by(|&a, &b| runners[a].now.total_cmp(&runners[b].now));
        is_stuck = true;
        for (member, runner) in runners.iter_mut().enumerate() {
            let mut is_forced = forced == Some(member);
            while runner.advance(cohort, member, &scenario, &mut meetings, std::mem::take(&mut is_forced)).is_some() {
                is_stuck = false;
            }
        }
    }
    stats::mean(runners.iter().map(|runner| runner.now)) / cohort.numbers.len().max(1) as f64
}

impl Runner {
    /// Carries out the next order. None if there is none, or it must wait for another worker.
    fn advance(
        &mut self,
        cohort: &Cohort,
        member: usize,
        scenario: &Scenario,
        meetings: &mut [Meeting],
        forced: bool,
    ) -> Option<()> {
        let (job, at) = (cohort.job, cohort.members[member]);
        let &(work, order) = self.program.get(self.next)?;
        let end_of = |call: usize| {
            let (Some(start), timing) = (self.started[call], job.timings[at][call]) else { return Some(0.0) };
            let meeting = timing.meeting.filter(|_| timing.waits_for_all).map(|it| meetings[it]).unwrap_or_default();
            let transfer = (scenario.transfer)(member, call).unwrap_or(timing.transfer_ns as f64);
            (meeting.absent == 0 || forced).then_some(start.max(meeting.last_start) + transfer)
        };
        let mut now = self.now + work;
        match order {
            Some((Act::Issue, call)) => self.issued[call] = Some(now),
            Some((Act::Start, call)) => {
                let queueing = job.workers[at].queueing[call];
                let ready = self.issued[call].unwrap_or(now).max(queueing.behind.map_or(Some(0.0), end_of)?);
                let start = ready + queueing.delay_ns as f64;
                self.started[call] = Some(start);
                if let Some(meeting) = job.timings[at][call].meeting.map(|it| &mut meetings[it]) {
                    *meeting = Meeting { absent: meeting.absent - 1, last_start: meeting.last_start.max(start) };
                }
            }
            Some((Act::Await, call)) => now = now.max(end_of(call)?),
            None => {}
        }
        (self.now, self.next) = (now, self.next + 1);
        Some(())
    }
}
