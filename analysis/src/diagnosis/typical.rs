//! Typical durations, to replay with in place of the measured ones.

use foldhash::HashMap;

use super::{
    cohort::Cohort,
    replay::{Scenario, replay},
};
use crate::{
    job::{Class, Key, Work},
    stats,
};

/// More peers than this add nothing to a mean.
const SAMPLED_PEERS: usize = 32;

/// Each key's time in a step.
#[derive(Default)]
pub(super) struct Typical(pub(super) HashMap<Key, f64>);

impl Typical {
    /// The mean over the members and steps, counting those that lack the key.
    pub(super) fn over(cohort: &Cohort, members: &[usize], steps: std::ops::Range<usize>) -> Self {
        let sample: Vec<usize> =
            members.iter().copied().step_by(members.len().div_ceil(SAMPLED_PEERS).max(1)).collect();
        let (mut means, count) = (HashMap::<Key, f64>::default(), (sample.len() * steps.len()) as f64);
        for work in
            sample.iter().flat_map(|&member| steps.clone().flat_map(move |step| &cohort.step(member, step).work))
        {
            *means.entry(work.key).or_default() += work.ns / count;
        }
        Self(means)
    }

    /// The mean over the steps that have the key.
    pub(super) fn where_present(cohort: &Cohort, members: &[usize]) -> Self {
        let mut sums = HashMap::<Key, (f64, f64)>::default();
        for work in members.iter().flat_map(|&member| cohort.steps(member)).flat_map(|step| &step.work) {
            let sum = sums.entry(work.key).or_default();
            *sum = (sum.0 + work.ns, sum.1 + f64::from(work.of_runs));
        }
        Self(sums.into_iter().map(|(key, (ns, steps))| (key, ns / steps.max(1.0))).collect())
    }

    pub(super) fn of(&self, key: Key) -> f64 {
        self.0.get(&key).copied().unwrap_or(0.0)
    }

    pub(super) fn total(&self, includes: impl Fn(Class) -> bool) -> f64 {
        self.0.iter().filter(|(key, _)| includes(key.class)).map(|(_, ns)| ns).sum()
    }

    /// With all runs of the op equally long.
    pub(super) fn evenly(&self, work: &Work) -> f64 {
        self.of(work.key) * f64::from(work.of_runs)
    }
}

/// By member and call: the median transfer time of the calls at the same place in the steps of its channel.
pub(super) fn transfers(cohort: &Cohort) -> impl Fn(usize, usize) -> Option<f64> + use<> {
    let (mut kinds, mut times, mut kind_of) = (HashMap::default(), Vec::<Vec<f64>>::new(), HashMap::default());
    for (member, &at) in cohort.members.iter().enumerate() {
        let caller = &cohort.job.workers[at].caller;
        for step in 0..cohort.numbers.len() {
            let mut seen = vec![0; caller.channels.len()];
            for call in cohort.calls(member, step) {
                let channel = caller.calls[call].channel as usize;
                seen[channel] += 1;
                let place = (&caller.channels[channel], seen[channel]);
                let kind = *kinds.entry(place).or_insert_with(|| (times.push(Vec::new()), times.len() - 1).1);
                times[kind].push(cohort.job.timings[at][call].transfer_ns as f64);
                kind_of.insert((member, call), kind);
            }
        }
    }
    let medians: Vec<f64> = times.into_iter().map(stats::median).collect();
    move |member, call| kind_of.get(&(member, call)).map(|&kind| medians[kind])
}

/// By member and class: the median time in a step, over the members of its role.
pub(super) fn medians(cohort: &Cohort) -> Vec<[f64; Class::ALL.len()]> {
    let mut medians = vec![[0.0; Class::ALL.len()]; cohort.members.len()];
    for role in &cohort.roles {
        let of_class = Class::ALL.map(|class| {
            let steps = role.iter().flat_map(|&member| cohort.steps(member));
            stats::median(steps.map(|step| step.work.iter().filter(|it| it.key.class == class).map(|it| it.ns).sum()))
        });
        role.iter().for_each(|&member| medians[member] = of_class);
    }
    medians
}

/// The step time if all ops' time were spread evenly over workers and steps, and all else took its median.
pub(super) fn ideal(cohort: &Cohort) -> f64 {
    let (all, steps): (Vec<usize>, _) = ((0..cohort.members.len()).collect(), cohort.numbers.len());
    let means = Typical::where_present(cohort, &all);
    let ops = |member: usize, step: usize| cohort.step(member, step).work.iter().filter(|work| work.key.class.is_op());
    let cells = || all.iter().flat_map(|&member| (0..steps).map(move |step| (member, step)));
    let share = stats::mean(cells().map(|(member, step)| ops(member, step).map(|work| work.ns).sum()));
    // Stages may run different ops, so each worker's are scaled to an equal share.
    let scales: Vec<f64> =
        cells().map(|(m, step)| share / ops(m, step).map(|work| means.evenly(work)).sum::<f64>().max(1.0)).collect();
    let medians = medians(cohort);
    let work = |member: usize, step: usize, work: &Work| match work.key.class {
        class if class.is_op() => means.evenly(work) * scales[member * steps + step],
        class => medians[member][class as usize] * f64::from(work.of_time),
    };
    replay(cohort, Scenario { work: &work, transfer: &transfers(cohort) })
}
