//! The times of one of the two profiles, by step.

use std::collections::BTreeMap;

use fleetprof_common::{Caveat, stats};
use fleetprof_store::Selection;
use foldhash::HashMap;

use crate::{
    error::{Absent, QueryError},
    model::{Activity, Job, Part, TimedStep, Timeline},
};

/// With fewer steps than this, a change cannot be told from noise.
pub(super) const LEAST_STEPS: usize = 3;
/// A capture's first step lacks the time before its first span. It is left out where that time is more than this
/// share of a step, because it would look short.
const NOTABLE_MISSING_SHARE: f64 = 0.02;

/// Something that takes time in every step.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Figure<'a> {
    Step,
    Part(Part),
    /// The step less transfer and wait.
    OwnWork,
    Op(&'a str),
}

/// A figure's mean over the steps.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub(super) mean_ns: f64,
    pub(super) variance_of_mean: f64,
    pub(super) steps: usize,
}

/// The times of some timelines, summed for each step number.
#[derive(Default)]
pub(super) struct Times<'a> {
    /// How many of them have the step.
    timelines: BTreeMap<i64, u32>,
    sums_ns: HashMap<Figure<'a>, BTreeMap<i64, f64>>,
}

impl<'a> Times<'a> {
    fn add(&mut self, step: &TimedStep, op_names: &[&'a str]) {
        *self.timelines.entry(step.number).or_default() += 1;
        let mut add = |figure, ns: f64| *self.sums_ns.entry(figure).or_default().entry(step.number).or_default() += ns;
        add(Figure::Step, step.duration_ns as f64);
        add(Figure::OwnWork, step.parts.own_ns() as f64);
        for part in Part::ALL {
            add(Figure::Part(part), step.parts[part] as f64);
        }
        for work in step.work.iter().filter(|work| work.key.activity.is_op() && work.key.activity != Activity::Host) {
            add(Figure::Op(op_names[work.key.op]), work.ns);
        }
    }

    pub(super) fn op_names(&self) -> impl Iterator<Item = &'a str> {
        self.sums_ns.keys().filter_map(|figure| if let Figure::Op(name) = figure { Some(*name) } else { None })
    }

    /// For the mean timeline. A figure that is absent from a step takes no time there.
    pub(super) fn estimate(&self, figure: Figure<'a>) -> Estimate {
        let sums_ns = self.sums_ns.get(&figure);
        let in_step = |(step, &timelines): (&i64, &u32)| {
            sums_ns.and_then(|sums| sums.get(step)).map_or(0.0, |ns| ns / f64::from(timelines))
        };
        let values: Vec<f64> = self.timelines.iter().map(in_step).collect();
        Estimate {
            mean_ns: stats::mean(values.iter().copied()),
            variance_of_mean: stats::variance(&values) / values.len().max(1) as f64,
            steps: values.len(),
        }
    }
}

pub(super) struct Side<'a> {
    pub(super) job: Times<'a>,
    pub(super) hosts: BTreeMap<&'a str, Times<'a>>,
    pub(super) caveats: Vec<Caveat>,
}

impl<'a> Side<'a> {
    pub(super) fn read(selection: &Selection<'a>) -> Result<Self, QueryError> {
        let profile = selection.profile;
        let job = Job::read(profile, "diff")?;
        let caveats = [selection.caveats.clone(), job.caveats()].concat();
        let mut side = Self { job: Times::default(), hosts: BTreeMap::new(), caveats };
        for timeline in job.timelines.iter().filter(|timeline| selection.includes_worker(timeline.worker)) {
            for step in whole_steps(timeline) {
                side.job.add(step, &job.op_names);
                side.hosts.entry(&profile.host_of(timeline.worker).name).or_default().add(step, &job.op_names);
            }
        }
        if side.hosts.is_empty() {
            return Err(Absent::StepsToCompare.into());
        }
        Ok(side)
    }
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
