//! A first look at the rows of one role: how noisy they are, and which of them stand out in every step.

use fleetprof_common::stats;

use super::{Confidence, Table, robust_deviation};

/// Few steps tell the noise badly, so an excess must pass this many more standard errors, over the number of steps.
const STANDARD_ERRORS_FOR_FEW_STEPS: f64 = 6.0;
/// An excess is steady if this share of the steps have the next share of its usual size.
const STEADY_SHARE_OF_STEPS: f64 = 0.8;
const STEADY_SHARE_OF_EXCESS: f64 = 1.0 / 3.0;
/// Up to this many steps, a member may be unlucky in all of them. The spread among the members then counts as noise too.
const FEW_STEPS: usize = 6;
/// It takes this many steps or this many members to measure the noise.
pub(crate) const ENOUGH_STEPS: usize = 3;
const ENOUGH_MEMBERS: usize = 8;
/// Sound devices with equal work differ by about a percent. A spread above this share of a step is wide, and up to the
/// next number of steps one of many such members may pass the bar by chance.
const WIDE_SPREAD: f64 = 0.02;
const MOST_STEPS_OF_CHANCE: usize = 12;

pub(super) struct Comparison<'a> {
    pub(super) table: &'a Table,
    /// Places in the table, rising.
    pub(super) rows: Vec<usize>,
    pub(super) steps: usize,
    /// The whole rows that do not stand out, rising. There is at least one.
    pub(super) usual_rows: Vec<usize>,
    /// Those that stand out from the faster half in every step, rising.
    pub(super) odd_rows: Vec<usize>,
    /// A usual row's standard deviation, with and without its slow steps.
    noise_ns: f64,
    pub(super) calm_noise_ns: f64,
    /// The standard deviation among the rows in one step.
    spread_ns: f64,
}

impl<'a> Comparison<'a> {
    pub(super) fn of(table: &'a Table, rows: Vec<usize>, steps: usize) -> Self {
        let all_are_lossy = rows.iter().all(|&row| !table.rows[row].is_whole);
        let whole: Vec<usize> = rows.iter().copied().filter(|&row| all_are_lossy || table.rows[row].is_whole).collect();
        let in_step = |step: usize| whole.iter().map(|&row| table.rows[row].own_ns[step]).collect::<Vec<f64>>();
        let spread_ns = stats::median((0..steps).map(|step| robust_deviation(&in_step(step))));
        let mut comparison = Self {
            table,
            rows,
            steps,
            usual_rows: whole,
            odd_rows: Vec::new(),
            noise_ns: 0.0,
            calm_noise_ns: 0.0,
            spread_ns,
        };
        comparison.compare_with_faster_half();
        comparison
    }

    pub(super) fn own_ns(&self, row: usize) -> &'a [f64] {
        &self.table.rows[row].own_ns[..self.steps]
    }

    /// For each of `rows`, by step: its own time less the mean of the `peers` other than itself. `peers` are rising.
    pub(super) fn excesses(&self, rows: &[usize], peers: &[usize]) -> Vec<Vec<f64>> {
        let mut sums_ns = vec![0.0; self.steps];
        for &peer in peers {
            sums_ns.iter_mut().zip(self.own_ns(peer)).for_each(|(sum, own)| *sum += own);
        }
        let of_row = |&row: &usize| {
            let own_weight = f64::from(peers.len() > 1 && peers.binary_search(&row).is_ok());
            let excess = |(own, sum): (&f64, &f64)| own - (sum - own_weight * own) / (peers.len() as f64 - own_weight);
            self.own_ns(row).iter().zip(&sums_ns).map(excess).collect()
        };
        rows.iter().map(of_row).collect()
    }

    /// Whether an excess is in nearly every step, and above both the noise and this share of a step.
    pub(super) fn is_steady(&self, excess_ns: &[f64], least_share: f64) -> bool {
        let steps = self.steps as f64;
        let usual_ns = stats::median(excess_ns.iter().copied());
        let errors = self.table.thresholds.standard_errors + STANDARD_ERRORS_FOR_FEW_STEPS / steps;
        let steps_with_it = excess_ns.iter().filter(|&&ns| ns > STEADY_SHARE_OF_EXCESS * usual_ns).count();
        let least_ns = least_share * self.table.step_ns;
        usual_ns >= least_ns
            && (!self.table.thresholds.in_every_step || excess_ns.iter().all(|&ns| ns >= least_ns))
            && usual_ns > errors * self.noise_ns / steps.sqrt()
            && steps_with_it as f64 >= STEADY_SHARE_OF_STEPS * steps
    }

    pub(super) fn confidence(&self) -> Confidence {
        if self.steps <= MOST_STEPS_OF_CHANCE && self.spread_ns > WIDE_SPREAD * self.table.step_ns {
            Confidence::WideSpread
        } else if self.steps < ENOUGH_STEPS && self.rows.len() < ENOUGH_MEMBERS {
            Confidence::FewValues
        } else {
            Confidence::Firm
        }
    }

    /// As many as half of the rows may be slow together.
    fn compare_with_faster_half(&mut self) {
        let total_ns = |&row: &usize| (self.own_ns(row).iter().sum::<f64>(), row);
        let mut totals: Vec<(f64, usize)> = self.usual_rows.iter().map(total_ns).collect();
        totals.sort_by(|(a, _), (b, _)| a.total_cmp(b));
        let mut faster: Vec<usize> = totals[..totals.len().div_ceil(2)].iter().map(|&(_, row)| row).collect();
        faster.sort_unstable();

        let excesses = self.excesses(&self.rows, &faster);
        let compared = || self.rows.iter().zip(&excesses).filter(|(row, _)| faster != [**row]).map(|(_, it)| it);
        let calm_ns = stats::median(compared().map(|excess| robust_deviation(excess)));
        // A slow member's own unevenness is no noise, unless there is no third member to tell.
        let noise_ns = match self.rows.len() {
            ..=2 => calm_ns,
            _ => stats::median(compared().map(|excess| stats::variance(excess).sqrt())),
        };
        let least_noise_ns = if self.steps <= FEW_STEPS { self.spread_ns } else { 0.0 };
        self.noise_ns = noise_ns.max(least_noise_ns);
        self.calm_noise_ns = calm_ns.max(least_noise_ns);

        let stands_out = |(_, excess): &(&usize, &Vec<f64>)| self.is_steady(excess, self.table.thresholds.least_excess);
        let odd: Vec<usize> = self.rows.iter().zip(&excesses).filter(stands_out).map(|(&row, _)| row).collect();
        if self.usual_rows.iter().any(|row| odd.binary_search(row).is_err()) {
            self.usual_rows.retain(|row| odd.binary_search(row).is_err());
            self.odd_rows = odd;
        }
    }
}
