//! Finds the workers whose own work takes longer than their peers', by more than noise explains.

use super::cohort::Cohort;
use crate::stats::{mean, median, most, variance};

/// The least excess that is worth a name, as a part of the step.
const LEAST_EXCESS: f64 = 0.05;
/// The same where most of the workers have it, and the odd ones out are the fast ones.
const LEAST_EXCESS_OF_MOST: f64 = 0.2;
/// The least that a slow step must add to count as one, and the least if it is the only one.
const LEAST_SPIKE: f64 = 0.2;
const LEAST_LONE_SPIKE: f64 = 0.8;

pub(super) struct Suspect {
    pub(super) member: usize,
    /// The steps in which it is slow. None for all.
    pub(super) steps: Option<Vec<usize>>,
}

/// Own time by worker and step.
struct Table {
    own: Vec<Vec<f64>>,
    step_ns: f64,
}

impl Table {
    /// Each worker's own time less the mean of the others among `peers`.
    fn excesses(&self, peers: &[usize]) -> Vec<Vec<f64>> {
        let sums: Vec<f64> =
            (0..self.own[0].len()).map(|s| peers.iter().map(|&peer| self.own[peer][s]).sum()).collect();
        let of = |(worker, own): (usize, &Vec<f64>)| {
            let is_peer = f64::from(peers.len() > 1 && peers.contains(&worker));
            own.iter()
                .zip(&sums)
                .map(|(own, sum)| own - (sum - is_peer * own) / (peers.len() as f64 - is_peer))
                .collect()
        };
        self.own.iter().enumerate().map(of).collect()
    }

    /// `noise` is a usual worker's standard deviation, and `spike` the most that a usual step adds.
    fn judge(&self, excess: &[f64], noise: f64, spike: f64, least: f64) -> Option<Option<Vec<usize>>> {
        let (count, usual) = (excess.len() as f64, median(excess.iter().copied()));
        let is_steady = excess.iter().filter(|&&ns| ns > usual / 3.0).count() as f64 >= 0.8 * count;
        if usual >= least * self.step_ns && is_steady && usual > (3.5 + 6.0 / count) * noise / count.sqrt() {
            return Some(None);
        }
        let bar = spike.max(LEAST_SPIKE * self.step_ns);
        let steps: Vec<usize> = (0..excess.len()).filter(|&step| excess[step] > bar).collect();
        let lost: f64 = steps.iter().map(|&step| excess[step]).sum();
        let is_enough =
            lost >= least * self.step_ns * count && (steps.len() > 1 || lost >= LEAST_LONE_SPIKE * self.step_ns);
        is_enough.then_some(Some(steps))
    }
}

/// Returns the suspects among the members of one role, and the rest whose data is whole.
pub(super) fn find(cohort: &Cohort, role: &[usize]) -> (Vec<Suspect>, Vec<usize>) {
    let own = role.iter().map(|&member| (0..cohort.numbers.len()).map(|step| cohort.own_ns(member, step)).collect());
    let table = Table { own: own.collect(), step_ns: crate::stats::quantile(cohort.durations(), 0.25) };
    // A worker that lost events may look faster or slower than it is, and is no yardstick.
    let mut whole: Vec<usize> = (0..role.len()).filter(|&worker| !cohort.is_lossy(role[worker])).collect();
    if whole.is_empty() {
        whole.extend(0..role.len());
    }
    let means: Vec<f64> = table.own.iter().map(|own| mean(own.iter().copied())).collect();
    whole.sort_by(|&a, &b| means[a].total_cmp(&means[b]));

    // As many as half may be slow together, so the first yardstick is the faster half.
    let faster = &whole[..whole.len().div_ceil(2)];
    let first = table.excesses(faster);
    let compared = || (0..role.len()).filter(|&worker| faster != [worker]).map(|worker| &first[worker]);
    let deviation = |excess: &Vec<f64>| {
        let usual = median(excess.iter().copied());
        1.48 * median(excess.iter().map(|ns| (ns - usual).abs()))
    };
    let calm = median(compared().map(deviation));
    // A slow worker's own unevenness is no noise, unless there is no third worker to tell.
    let noise = if role.len() > 2 { median(compared().map(|excess| variance(excess).sqrt())) } else { calm };
    let is_odd = |&worker: &usize| table.judge(&first[worker], noise, 5.0 * calm, LEAST_EXCESS).is_some();
    let odd: Vec<usize> = (0..role.len()).filter(is_odd).collect();
    let peers: Vec<usize> = whole.iter().copied().filter(|worker| !odd.contains(worker)).collect();
    let members = |workers: &[usize]| workers.iter().map(|&worker| role[worker]).collect();
    if peers.is_empty() {
        return (Vec::new(), members(&whole));
    }

    let second = table.excesses(&peers);
    let others_spike = match peers[..] {
        [_] => most(odd.iter().flat_map(|&worker| &second[worker]).map(|ns| -ns)),
        _ => most(peers.iter().flat_map(|&peer| second[peer].iter().copied())),
    };
    let least = if 2 * odd.len() > role.len() { LEAST_EXCESS_OF_MOST } else { LEAST_EXCESS };
    let judged = odd.iter().filter_map(|&worker| {
        Some(Suspect { member: role[worker], steps: table.judge(&second[worker], noise, 2.0 * others_spike, least)? })
    });
    let mut suspects: Vec<Suspect> = judged.collect();
    // Slow steps that go round the workers are the job's, not a host's.
    let now_and_then: Vec<usize> = suspects.iter().filter(|it| it.steps.is_some()).map(|it| it.member).collect();
    let mut hosts: Vec<usize> =
        now_and_then.iter().map(|&it| cohort.job.profile.workers[cohort.worker(it)].host).collect();
    hosts.dedup();
    if hosts.len() > 2 || 2 * now_and_then.len() > role.len() {
        suspects.retain(|suspect| suspect.steps.is_none());
    }
    whole.retain(|&worker| suspects.iter().all(|suspect| suspect.member != role[worker]));
    (suspects, members(&whole))
}
