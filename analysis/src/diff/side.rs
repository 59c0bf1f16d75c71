//! One profile's times, by step.

use std::collections::BTreeMap;

use fleetprof_common::Profile;
use foldhash::HashMap;

use super::LEAST_STEPS;
use crate::{
    QueryError,
    job::{Class, Job},
    selection::{Filter, Selection},
    stats::{mean, variance},
};

/// Mean times of some workers, by step.
#[derive(Default, Clone)]
pub(super) struct Series(pub(super) BTreeMap<i64, f64>);

/// The mean of a series, the variance of that mean, and the number of steps.
#[derive(Default, Clone, Copy)]
pub(super) struct Estimate(pub(super) f64, pub(super) f64, pub(super) usize);

/// The time of some workers' steps, as the mean over those workers.
#[derive(Default)]
pub(super) struct Times<'a> {
    pub(super) workers: Series,
    pub(super) step: Series,
    pub(super) parts: [Series; 5],
    pub(super) ops: HashMap<&'a str, Series>,
}

impl Times<'_> {
    pub(super) fn estimate(&self, series: Option<&Series>) -> Estimate {
        let of = |(step, workers): (&i64, &f64)| series.and_then(|it| it.0.get(step)).map_or(0.0, |ns| ns / workers);
        let values: Vec<f64> = self.workers.0.iter().map(of).collect();
        Estimate(mean(values.iter().copied()), variance(&values) / values.len().max(1) as f64, values.len())
    }
}

pub(super) struct Side<'a> {
    pub(super) all: Times<'a>,
    pub(super) hosts: BTreeMap<&'a str, Times<'a>>,
    pub(super) caveats: Vec<String>,
}

impl<'a> Side<'a> {
    pub(super) fn read(profile: &'a Profile, filter: &Filter) -> Result<Self, QueryError> {
        let (selection, job) = (Selection::new(profile, filter)?, Job::read(profile, "diff")?);
        let mut side = Self {
            all: Times::default(),
            hosts: BTreeMap::new(),
            caveats: [selection.caveats.clone(), job.caveats()].concat(),
        };
        let workers = job.workers.iter().zip(&job.parts).filter(|(it, _)| selection.includes_worker(it.worker));
        for (activity, parts) in workers {
            let host = side.hosts.entry(&profile.host_of(activity.worker).name).or_default();
            // A first step lacks what came before its first span.
            let is_cut = activity.steps.len() > LEAST_STEPS
                && activity.steps[1].early_ns.is_some_and(|ns| ns > activity.steps[1].duration_ns / 50);
            for (step, parts) in activity.steps.iter().zip(parts).skip(usize::from(is_cut)) {
                let add = |series: &mut Series, ns: f64| *series.0.entry(step.number).or_default() += ns;
                for times in [&mut side.all, &mut *host] {
                    add(&mut times.workers, 1.0);
                    add(&mut times.step, step.duration_ns as f64);
                    times.parts.iter_mut().zip(parts.0).for_each(|(series, ns)| add(series, ns as f64));
                    for work in step.work.iter().filter(|work| work.key.class.is_op() && work.key.class != Class::Host)
                    {
                        add(times.ops.entry(job.ops[work.key.op as usize]).or_default(), work.ns);
                    }
                }
            }
        }
        if side.all.workers.0.is_empty() {
            return Err(QueryError::NotInProfile(
                "one of the profiles has no timed step, so there is nothing to compare".into(),
            ));
        }
        Ok(side)
    }
}
