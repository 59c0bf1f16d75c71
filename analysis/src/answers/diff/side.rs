//! One of the two profiles: the times of its typical steps, and its diagnosis's findings.

use std::collections::BTreeMap;

use fleetprof_common::{Caveat, stats};
use fleetprof_store::Selection;

use super::{
    times::Times,
    typical::{JobStep, LEAST_STEPS, SortedSteps},
};
use crate::{
    error::{Absent, QueryError},
    model::{Activity, Job, TimedStep, Timeline},
    rules::{Cause, Diagnosis, Finding},
};

/// A capture's first step lacks the time before its first span. It is left out where that time is more than this
/// share of a step, because it would look short.
const NOTABLE_MISSING_SHARE: f64 = 0.02;
/// A step saves or compiles if that takes this share of it. Less cannot be why it is long.
const NOTABLE_SAVE_OR_COMPILE: f64 = 0.05;

pub(super) struct Rank<'a> {
    pub(super) host: &'a str,
    /// Without ops.
    pub(super) times: Times<'a>,
}

pub(super) struct Side<'a> {
    pub(super) steps: SortedSteps,
    pub(super) job: Times<'a>,
    pub(super) hosts: BTreeMap<&'a str, Times<'a>>,
    pub(super) ranks: BTreeMap<i64, Rank<'a>>,
    /// Those that have a price, the largest first.
    pub(super) findings: Vec<Finding>,
    pub(super) caveats: Vec<Caveat>,
}

impl<'a> Side<'a> {
    pub(super) fn read(selection: &Selection<'a>) -> Result<Self, QueryError> {
        let job = Job::read(selection.profile, "diff")?;
        let timelines: Vec<&Timeline> =
            job.timelines.iter().filter(|timeline| selection.includes_worker(timeline.worker)).collect();
        let steps = SortedSteps::of(job_steps(&timelines));
        if steps.typical.is_empty() {
            return Err(Absent::StepsToCompare.into());
        }
        let mut side = Self {
            steps,
            job: Times::default(),
            hosts: BTreeMap::new(),
            ranks: BTreeMap::new(),
            findings: priced_findings(&job, selection)?,
            caveats: [selection.caveats.clone(), job.caveats()].concat(),
        };
        for timeline in timelines {
            side.add(&job, timeline);
        }
        Ok(side)
    }

    fn add(&mut self, job: &Job<'a>, timeline: &Timeline) {
        let host: &'a str = &job.profile.host_of(timeline.worker).name;
        let is_typical =
            |step: &&TimedStep| self.steps.typical.binary_search_by_key(&step.number, |it| it.number).is_ok();
        for step in whole_steps(timeline).iter().filter(is_typical) {
            for times in [&mut self.job, self.hosts.entry(host).or_default()] {
                times.add_step(timeline, step);
                times.add_ops(step, &job.op_names);
            }
            if let Some(rank) = job.profile.info(timeline.worker).rank {
                let rank = self.ranks.entry(rank).or_insert_with(|| Rank { host, times: Times::default() });
                rank.times.add_step(timeline, step);
            }
        }
    }
}

fn priced_findings(job: &Job, selection: &Selection) -> Result<Vec<Finding>, QueryError> {
    let is_selected = |finding: &Finding| {
        finding.workers.is_empty() || finding.workers.iter().any(|&worker| selection.includes_worker(worker))
    };
    let findings = Diagnosis::of(job)?.findings.into_iter();
    Ok(findings.filter(|finding| finding.cause != Cause::Hang && is_selected(finding)).collect())
}

/// By rising number.
fn job_steps(timelines: &[&Timeline]) -> Vec<JobStep> {
    let mut by_number = BTreeMap::<i64, Vec<&TimedStep>>::new();
    for step in timelines.iter().flat_map(|timeline| whole_steps(timeline)) {
        by_number.entry(step.number).or_default().push(step);
    }
    let job_step = |(number, steps): (i64, Vec<&TimedStep>)| JobStep {
        number,
        duration_ns: stats::mean(steps.iter().map(|step| step.duration_ns as f64)),
        saves_or_compiles: steps.into_iter().any(saves_or_compiles),
    };
    by_number.into_iter().map(job_step).collect()
}

fn saves_or_compiles(step: &TimedStep) -> bool {
    let work_ns = step.work.totals_ns();
    work_ns[Activity::Checkpoint] + work_ns[Activity::Compile] > NOTABLE_SAVE_OR_COMPILE * step.duration_ns as f64
}

fn whole_steps(timeline: &Timeline) -> &[TimedStep] {
    let begins_untraced = |step: &TimedStep| {
        step.before_first_span_ns.is_some_and(|ns| ns as f64 > NOTABLE_MISSING_SHARE * step.duration_ns as f64)
    };
    match timeline.steps.split_first() {
        Some((_, later)) if later.len() >= LEAST_STEPS && begins_untraced(&later[0]) => later,
        _ => &timeline.steps,
    }
}
