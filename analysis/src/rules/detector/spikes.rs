//! Rows that are slow in some steps, and whether that is their own fault or moves between them.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::stats;

use super::{Confidence, Outlier, SlowSteps, Table, comparison::Comparison};

/// The least that a slow step must add to count as one, and the least to name a member if it is its only one. Both
/// are shares of a step.
const LEAST_SPIKE: f64 = 0.2;
const LEAST_LONE_SPIKE: f64 = 0.8;
/// A slow step stands out by this many deviations. To name a member, it must also add the next times the most that a
/// peer's step does.
const SPIKE_DEVIATIONS: f64 = 5.0;
const SPIKE_OVER_PEERS: f64 = 2.0;
/// Slow steps move if this share of the lost time lies outside those of the member that loses most. A stray slow step
/// of a peer stays below it, and one pause in three elsewhere does not.
const MOVING_SHARE: f64 = 0.3;
/// More hosts than this do not fail in the same steps by chance. It is then something that the job does.
const MOST_SPIKING_HOSTS: usize = 2;

/// The slow steps of one role's rows.
pub(super) struct Spikes {
    /// By row, then by step: the own time less the role's median.
    excess_ns: BTreeMap<usize, Vec<f64>>,
    /// The rows that others may be compared with.
    usual_rows: Vec<usize>,
    /// The least that a slow step adds.
    bar_ns: f64,
    confidence: Confidence,
}

/// One row's slow steps.
struct Spiking {
    row: usize,
    steps: Vec<usize>,
    lost_ns: f64,
    confidence: Confidence,
}

impl Spiking {
    fn outlier(self, kind: fn(Vec<usize>) -> SlowSteps) -> Outlier {
        let excess_ns = self.lost_ns / self.steps.len() as f64;
        Outlier { row: self.row, steps: kind(self.steps), excess_ns, confidence: self.confidence }
    }

    fn is_worth_a_name(&self, table: &Table, steps: usize) -> bool {
        let stands_out = self.steps.len() > 1 || self.lost_ns >= LEAST_LONE_SPIKE * table.step_ns;
        stands_out && self.lost_ns >= table.thresholds.least_excess * table.step_ns * steps as f64
    }
}

pub(super) fn find(comparison: &Comparison) -> Spikes {
    let usual_in = |step: usize| stats::median(comparison.usual_rows.iter().map(|&row| comparison.own_ns(row)[step]));
    let usual_ns: Vec<f64> = (0..comparison.steps).map(usual_in).collect();
    let excess = |row: usize| comparison.own_ns(row).iter().zip(&usual_ns).map(|(own, usual)| own - usual).collect();
    // One step has no others to stand out from.
    let rows = comparison.rows.iter().filter(|_| comparison.steps > 1);
    Spikes {
        excess_ns: rows.map(|&row| (row, excess(row))).collect(),
        usual_rows: comparison.usual_rows.clone(),
        bar_ns: (SPIKE_DEVIATIONS * comparison.calm_noise_ns).max(LEAST_SPIKE * comparison.table.step_ns),
        confidence: comparison.confidence(),
    }
}

impl Spikes {
    pub(super) fn has(&self, row: usize) -> bool {
        self.excess_ns.get(&row).is_some_and(|excess_ns| excess_ns.iter().any(|&ns| ns > self.bar_ns))
    }

    pub(super) fn leave_out(&mut self, outliers: &[Outlier]) {
        for outlier in outliers {
            self.excess_ns.remove(&outlier.row);
        }
    }

    /// Rising.
    fn above(&self, bar_ns: f64) -> impl Iterator<Item = Spiking> {
        self.excess_ns.iter().filter_map(move |(&row, excess_ns)| {
            let steps: Vec<usize> = (0..excess_ns.len()).filter(|&step| excess_ns[step] > bar_ns).collect();
            let lost_ns = steps.iter().map(|&step| excess_ns[step]).sum();
            (!steps.is_empty()).then_some(Spiking { row, steps, lost_ns, confidence: self.confidence })
        })
    }

    /// The rows whose slow steps stand far above any that their peers have.
    fn at_fault(&self, table: &Table, steps: usize) -> Vec<Spiking> {
        let named = |bar_ns| self.above(bar_ns).filter(|spiking| spiking.is_worth_a_name(table, steps));
        let odd: BTreeSet<usize> = named(self.bar_ns).map(|spiking| spiking.row).collect();
        let peers = self.usual_rows.iter().filter(|row| !odd.contains(row));
        let peers_ns = stats::most(peers.filter_map(|row| self.excess_ns.get(row)).flatten().copied());
        named(self.bar_ns.max(SPIKE_OVER_PEERS * peers_ns)).collect()
    }
}

fn take_turns(spiking: &[Spiking]) -> bool {
    let Some(worst) = spiking.iter().max_by(|a, b| a.lost_ns.total_cmp(&b.lost_ns)) else { return false };
    // Members that stop together cost the job that step once.
    let mut lost_by_step = BTreeMap::<usize, f64>::new();
    for one in spiking {
        for &step in &one.steps {
            let lost_ns = lost_by_step.entry(step).or_default();
            *lost_ns = lost_ns.max(one.lost_ns / one.steps.len() as f64);
        }
    }
    let elsewhere = lost_by_step.iter().filter(|(step, _)| worst.steps.binary_search(step).is_err());
    elsewhere.map(|(_, ns)| ns).sum::<f64>() >= MOVING_SHARE * lost_by_step.values().sum::<f64>()
}

/// Judges all roles together, since a pause may fall on another pipeline stage each time.
pub(super) fn judge(table: &Table, steps: usize, roles: &[Spikes]) -> Vec<Outlier> {
    let spiking: Vec<Spiking> = roles.iter().flat_map(|role| role.above(role.bar_ns)).collect();
    let at_fault: Vec<Spiking> = roles.iter().flat_map(|role| role.at_fault(table, steps)).collect();
    let hosts: BTreeSet<usize> = at_fault.iter().map(|spiking| table.rows[spiking.row].host).collect();
    if at_fault.is_empty() || take_turns(&spiking) || hosts.len() > MOST_SPIKING_HOSTS {
        spiking.into_iter().map(|spiking| spiking.outlier(SlowSteps::Moving)).collect()
    } else {
        at_fault.into_iter().map(|spiking| spiking.outlier(SlowSteps::Only)).collect()
    }
}
