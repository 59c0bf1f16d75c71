//! Steps that take part in one collective are one step of the job, however far apart they begin and end.

use std::collections::{BTreeSet, VecDeque};

use fleetprof_common::{Step, WorkerId};

use super::{
    partners::{Candidate, Evidence, Partner},
    timeline::{Timeline, WorkerStep},
};

/// One step alone proves no offset, because a background thread's collective may join any two steps.
const LEAST_AGREEING_STEPS: usize = 2;

struct Collective {
    members: Vec<WorkerStep>,
    /// The number of the first of its members' steps to get one.
    number: Option<i64>,
}

/// A worker's part in a collective, by their indexes.
struct Membership {
    step: usize,
    collective: usize,
}

pub(super) struct SharedCollectives {
    collectives: Vec<Collective>,
    by_worker: Vec<Vec<Membership>>,
    /// Workers that share a collective with a numbered step, in the order in which they were reached.
    reached: VecDeque<WorkerId>,
    was_reached: Vec<bool>,
}

impl SharedCollectives {
    pub(super) fn new(collectives: Vec<Vec<WorkerStep>>, workers: usize) -> Self {
        let mut by_worker: Vec<Vec<Membership>> = (0..workers).map(|_| Vec::new()).collect();
        for (collective, members) in collectives.iter().enumerate() {
            for member in members {
                by_worker[member.worker].push(Membership { step: member.step, collective });
            }
        }
        Self {
            collectives: collectives.into_iter().map(|members| Collective { members, number: None }).collect(),
            by_worker,
            reached: VecDeque::new(),
            was_reached: vec![false; workers],
        }
    }

    /// Gives the worker's collectives the numbers of their steps, where `is_final` says that those are settled.
    pub(super) fn add(&mut self, worker: WorkerId, timeline: &Timeline, is_final: fn(&Step) -> bool) {
        for membership in &self.by_worker[worker] {
            let step = &timeline.steps[membership.step];
            let collective = &mut self.collectives[membership.collective];
            if collective.number.is_some() || !is_final(step) {
                continue;
            }
            collective.number = Some(step.number);
            for member in &collective.members {
                if !std::mem::replace(&mut self.was_reached[member.worker], true) {
                    self.reached.push_back(member.worker);
                }
            }
        }
    }

    pub(super) fn next_reached_worker(&mut self) -> Option<WorkerId> {
        self.reached.pop_front()
    }

    /// The numbers of the worker's counted steps, or None if its collectives do not settle them.
    pub(super) fn numbers_for(&self, worker: WorkerId, timeline: &Timeline) -> Option<Vec<i64>> {
        // However many collectives two steps share, they get one vote.
        let mut numbers_met = vec![BTreeSet::new(); timeline.steps.len()];
        for membership in &self.by_worker[worker] {
            numbers_met[membership.step].extend(self.collectives[membership.collective].number);
        }
        let candidate = |step: usize| Candidate {
            count: timeline.steps[step].number,
            partners: numbers_met[step].iter().map(|&number| Partner { number, weight: 1.0 }).collect(),
        };
        let evidence = Evidence(timeline.counted().into_iter().map(candidate).collect());
        evidence.step_by_step().or_else(|| {
            let is_proven =
                |&offset: &i64| evidence.mostly_fits(offset) && evidence.steps_that_fit(offset) >= LEAST_AGREEING_STEPS;
            let offset = [0, evidence.best_offset()?].into_iter().find(is_proven)?;
            Some(evidence.moved_by(offset))
        })
    }
}
