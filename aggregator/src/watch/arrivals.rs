//! Finds who holds a job up from when its ranks enqueue the same collectives, on the common clock.
//!
//! That needs no rank to be seen waiting. A rank that comes late may itself have waited for another, in another group.
//! So it is charged only with its lateness less its own longest wait.

use std::collections::BTreeMap;

use fleetprof_common::CommonTime;

use super::{
    sampled::{Arrival, Collective},
    worker::Worker,
};

/// One worker's arrival, by its place among the workers.
type Placed = (usize, Arrival);

/// The most that a worker came after its peers, and before the last of them, at any collective of one step.
#[derive(Clone, Copy, Default)]
struct Timing {
    late_ns: i64,
    early_ns: i64,
}

impl Timing {
    fn held_up_ns(self) -> i64 {
        (self.late_ns - self.early_ns).max(0)
    }
}

/// Gives each worker its lead in the steps that all have reported by now.
pub(super) fn compare(workers: &mut [&mut Worker]) {
    let Some(reported) = workers.iter().filter_map(|worker| worker.sampled.last_step).min() else { return };
    let mut steps = BTreeMap::<i64, Vec<(usize, Vec<Arrival>)>>::new();
    for (place, worker) in workers.iter_mut().enumerate() {
        while let Some(sample) = worker.sampled.pending.pop_front_if(|sample| sample.step <= reported) {
            steps.entry(sample.step).or_default().push((place, sample.arrivals));
        }
    }
    // Ranks may sample different steps, and one that is left out may be the late one.
    steps.retain(|_, samples| samples.len() == workers.len());
    for (step, samples) in steps {
        let arrivals = samples.into_iter().flat_map(|(place, all)| all.into_iter().map(move |one| (place, one)));
        let timings = timings(arrivals.collect());
        let mut worst_by_role = BTreeMap::<usize, i64>::new();
        for (&place, timing) in &timings {
            let worst_ns = worst_by_role.entry(workers[place].role).or_default();
            *worst_ns = timing.held_up_ns().max(*worst_ns);
        }
        for (place, timing) in timings {
            let worker = &mut workers[place];
            worker.sampled.add_lead(step, worst_by_role[&worker.role] - timing.held_up_ns());
        }
    }
}

/// By place, for the workers that have a collective in common with another.
fn timings(mut arrivals: Vec<Placed>) -> BTreeMap<usize, Timing> {
    let collective = |(_, arrival): &Placed| -> Collective { arrival.collective };
    arrivals.sort_unstable_by_key(collective);
    let mut timings = BTreeMap::<usize, Timing>::new();
    for members in arrivals.chunk_by(|a, b| collective(a) == collective(b)).filter(|members| members.len() > 1) {
        let usual = lower_median(members.iter().map(|(_, arrival)| arrival.time));
        let last = members.iter().filter(|(_, arrival)| !arrival.is_hidden).map(|(_, arrival)| arrival.time).max();
        for (place, arrival) in members {
            let timing = timings.entry(*place).or_default();
            timing.early_ns = timing.early_ns.max(last.map_or(0, |last| last - arrival.time));
            if !arrival.is_hidden {
                timing.late_ns = timing.late_ns.max(arrival.time - usual);
            }
        }
    }
    timings
}

/// Of two ranks, the earlier is the usual one.
fn lower_median(times: impl Iterator<Item = CommonTime>) -> CommonTime {
    let mut times: Vec<CommonTime> = times.collect();
    let middle = (times.len() - 1) / 2;
    *times.select_nth_unstable(middle).1
}
