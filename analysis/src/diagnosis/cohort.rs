//! The workers and steps that can be compared, and which workers share a role.

use std::collections::BTreeMap;

use fleetprof_common::phrase;
use foldhash::HashMap;

use crate::{
    job::{Act, Class, Job, StepActivity},
    stats, words,
};

pub(super) const LEAST_STEPS: usize = 3;

/// Its members are numbered from 0, as are its steps.
pub(super) struct Cohort<'a> {
    pub(super) job: &'a Job<'a>,
    /// By member: its place in the job.
    pub(super) members: Vec<usize>,
    pub(super) numbers: Vec<i64>,
    /// By member, then by step: the step's place among the worker's.
    rows: Vec<Vec<usize>>,
    /// Members that should take equally long: all of them, or in a pipeline those of one stage.
    pub(super) roles: Vec<Vec<usize>>,
    /// Workers that lack too many steps, by their index in the profile.
    pub(super) left_out: Vec<usize>,
    pub(super) caveats: Vec<String>,
}

impl<'a> Cohort<'a> {
    pub(super) fn choose(job: &'a Job<'a>) -> Self {
        let usual = stats::quantile(job.workers.iter().map(|it| it.steps.len() as f64), 0.75);
        let has_enough = |&at: &usize| {
            let steps = job.workers[at].steps.len() as f64;
            steps > 0.0 && (2.0 * steps >= usual || steps > 2.0 * LEAST_STEPS as f64)
        };
        let (members, left_out): (Vec<usize>, Vec<usize>) = (0..job.workers.len()).partition(has_enough);
        let mut by_number = BTreeMap::<i64, Vec<usize>>::new();
        for (member, &at) in members.iter().enumerate() {
            for (place, step) in job.workers[at].steps.iter().enumerate() {
                let places = by_number.entry(step.number).or_default();
                places.extend((places.len() == member).then_some(place));
            }
        }
        by_number.retain(|_, places| places.len() == members.len());
        let mut cohort = Self {
            job,
            numbers: by_number.keys().copied().collect(),
            rows: (0..members.len()).map(|member| by_number.values().map(|places| places[member]).collect()).collect(),
            roles: roles(job, &members),
            left_out: left_out.into_iter().map(|at| job.workers[at].worker).collect(),
            members,
            caveats: Vec::new(),
        };
        if !cohort.left_out.is_empty() {
            let who = words::opening(&words::workers(job.profile, &cohort.left_out));
            cohort.caveats.push(format!("{who} has too few steps to compare, so it is neither blamed nor cleared."));
        }
        cohort.drop_broken_steps();
        cohort.drop_first_step();
        cohort
    }

    pub(super) fn step(&self, member: usize, step: usize) -> &'a StepActivity {
        &self.job.workers[self.members[member]].steps[self.rows[member][step]]
    }

    pub(super) fn steps(&self, member: usize) -> impl Iterator<Item = &'a StepActivity> {
        (0..self.numbers.len()).map(move |step| self.step(member, step))
    }

    pub(super) fn parts(&self, member: usize, step: usize) -> [f64; 5] {
        self.job.parts[self.members[member]][self.rows[member][step]].0.map(|ns| ns as f64)
    }

    /// The member's mean step, by part.
    pub(super) fn mean_parts(&self, member: usize) -> [f64; 5] {
        std::array::from_fn(|part| stats::mean((0..self.numbers.len()).map(|step| self.parts(member, step)[part])))
    }

    /// Its index in the profile.
    pub(super) fn worker(&self, member: usize) -> usize {
        self.job.workers[self.members[member]].worker
    }

    pub(super) fn is_lossy(&self, member: usize) -> bool {
        self.job.profile.info(self.worker(member)).is_lossy()
    }

    /// The time that it spent on anything but others.
    pub(super) fn own_ns(&self, member: usize, step: usize) -> f64 {
        let work = self.step(member, step).work.iter();
        work.filter(|work| !matches!(work.key.class, Class::Server | Class::Fetch)).map(|work| work.ns).sum()
    }

    /// Each step's duration, as a mean over the members.
    pub(super) fn durations(&self) -> Vec<f64> {
        let of = |step| stats::mean((0..self.members.len()).map(|member| self.step(member, step).duration_ns as f64));
        (0..self.numbers.len()).map(of).collect()
    }

    /// The calls that start in one member's step.
    pub(super) fn calls(&self, member: usize, step: usize) -> impl Iterator<Item = usize> {
        self.step(member, step).marks.iter().filter(|mark| mark.act == Act::Start).map(|mark| mark.call)
    }

    fn remove(&mut self, step: usize) -> i64 {
        self.rows.iter_mut().for_each(|row| _ = row.remove(step));
        self.numbers.remove(step)
    }

    /// Where the capture's edge or a loss took a collective, a worker's wait would look like its own work.
    fn drop_broken_steps(&mut self) {
        let (count, mut broken) = (self.numbers.len(), Vec::new());
        let met = |member: usize, step: usize| {
            let timings = &self.job.timings[self.members[member]];
            self.calls(member, step).filter(|&call| timings[call].meeting.is_some()).count() as f64
        };
        for member in 0..self.members.len() {
            let usual = stats::median((0..count).map(|step| met(member, step)));
            let is_doubtful = |&step: &usize| step == 0 || step + 1 == count || self.is_lossy(member);
            broken.extend((0..count).filter(is_doubtful).filter(|&step| met(member, step) < usual));
        }
        broken.sort_unstable();
        broken.dedup();
        let mut numbers: Vec<i64> = broken.into_iter().rev().map(|step| self.remove(step)).collect();
        numbers.reverse();
        if !numbers.is_empty() {
            let steps = phrase::ranges(&numbers);
            self.caveats.push(format!("Left out, as some worker lacks a collective there: step {steps}."));
        }
    }

    /// The first step may lack the input that came before it, or hold a warm-up or a late start.
    fn drop_first_step(&mut self) {
        let durations = self.durations();
        if durations.len() <= LEAST_STEPS {
            return;
        }
        let (usual, longest) =
            (stats::median(durations[1..].iter().copied()), stats::most(durations[1..].iter().copied()));
        let lacks_input = (0..self.members.len()).any(|member| {
            let early = stats::median(self.steps(member).filter_map(|step| step.early_ns).map(|ns| ns as f64));
            self.step(member, 0).early_ns.is_none() && early > 0.02 * usual
        });
        let is_odd = durations[0] > 1.15 * usual && durations[0] - usual > 2.0 * (longest - usual);
        if lacks_input || is_odd {
            let number = self.remove(0);
            if is_odd {
                let (took, usual) = (words::time(durations[0]), words::time(usual));
                self.caveats.push(format!(
                    "The first step, {number}, took {took} against {usual} for the rest. It is left out as a warm-up or a late start."
                ));
            }
        }
    }
}

/// Sends and receives that join workers into chains make pipelines, whose stages go by rank.
fn roles(job: &Job, members: &[usize]) -> Vec<Vec<usize>> {
    let member_of: HashMap<usize, usize> = members.iter().copied().zip(0..).collect();
    let mut neighbours = vec![Vec::new(); members.len()];
    for meeting in &job.meetings {
        if let [(a, call), (b, _)] = meeting[..]
            && job.workers[a].caller.calls[call].is_pairwise()
            && let (Some(&a), Some(&b)) = (member_of.get(&a), member_of.get(&b))
        {
            neighbours[a].push(b);
            neighbours[b].push(a);
        }
    }
    // Traces do not name a send's peer, so the odd pair may be wrong.
    let regular = |mut all: Vec<usize>| {
        all.sort_unstable();
        let runs = all.chunk_by(|a, b| a == b).filter(|run| 5 * run.len() >= all.len());
        runs.map(|run| run[0]).collect::<Vec<_>>()
    };
    let neighbours: Vec<Vec<usize>> = neighbours.into_iter().map(regular).collect();
    let rank = |member: usize| (job.profile.info(job.workers[members[member]].worker).rank, member);
    let mut ends: Vec<usize> = (0..members.len()).filter(|&member| neighbours[member].len() == 1).collect();
    ends.sort_by_key(|&member| rank(member));
    let mut stages = vec![None; members.len()];
    for end in ends {
        let (mut next, mut stage) = (Some(end).filter(|&end| stages[end].is_none()), 0);
        while let Some(member) = next {
            (stages[member], stage) = (Some(stage), stage + 1);
            next = neighbours[member].iter().copied().find(|&other| stages[other].is_none());
        }
    }
    let mut roles = BTreeMap::<Option<usize>, Vec<usize>>::new();
    stages.into_iter().enumerate().for_each(|(member, stage)| roles.entry(stage).or_default().push(member));
    roles.into_values().collect()
}
