//! Finds the members of a job whose own time is longer than their peers', by more than noise explains.
//!
//! It works on plain numbers, so that a diagnosis can feed it traces and the live watch step summaries. Its time is
//! linear in the size of the table.

mod comparison;
mod spikes;
mod steady;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use fleetprof_common::stats;

use self::comparison::Comparison;
pub(crate) use self::comparison::ENOUGH_STEPS;

/// The least excess that is worth a name, as a share of the step.
const LEAST_EXCESS: f64 = 0.05;
/// Few sound members pass this many standard errors, even among a thousand.
const STANDARD_ERRORS: f64 = 3.5;

/// One member: a worker, a device, or the CPU that feeds one.
#[derive(Debug, Clone)]
pub struct Row {
    /// By step: the time that it spent on anything but waiting for others.
    pub own_ns: Vec<f64>,
    /// Rows of one role should take equally long.
    pub role: usize,
    pub host: usize,
    /// One that lost events may look faster than it is, so others are not compared with it.
    pub is_whole: bool,
}

/// What an excess in every step must pass.
#[derive(Debug, Clone, Copy)]
pub struct Thresholds {
    /// As a share of the step.
    pub least_excess: f64,
    pub standard_errors: f64,
    /// Whether each step must have `least_excess`, and not only a usual one.
    pub in_every_step: bool,
}

impl Default for Thresholds {
    fn default() -> Self {
        Self { least_excess: LEAST_EXCESS, standard_errors: STANDARD_ERRORS, in_every_step: false }
    }
}

#[derive(Debug, Clone)]
pub struct Table {
    /// Steps beyond the shortest row's are ignored.
    pub rows: Vec<Row>,
    /// A step in which nobody is slow.
    pub step_ns: f64,
    pub thresholds: Thresholds,
}

/// Steps are places in a row, rising.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum SlowSteps {
    All,
    Only(Vec<usize>),
    /// Other members are slow too, in other steps or many at once, or one slow step is too little to blame this one.
    Moving(Vec<usize>),
}

impl SlowSteps {
    pub fn holds(&self, step: usize) -> bool {
        match self {
            Self::All => true,
            Self::Only(steps) | Self::Moving(steps) => steps.binary_search(&step).is_ok(),
        }
    }
}

/// How well the table alone tells an excess from noise.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Confidence {
    Firm,
    /// There are too few steps and peers to measure the noise.
    FewValues,
    /// The members differ widely among themselves, and there are few steps.
    WideSpread,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Outlier {
    /// A place in the table.
    pub row: usize,
    pub steps: SlowSteps,
    /// The mean over those steps.
    pub excess_ns: f64,
    pub confidence: Confidence,
}

impl Table {
    /// In the order of their rows.
    pub fn outliers(&self) -> Vec<Outlier> {
        let steps = self.rows.iter().map(|row| row.own_ns.len()).min().unwrap_or(0);
        let mut roles = BTreeMap::<usize, Vec<usize>>::new();
        for (place, row) in self.rows.iter().enumerate() {
            roles.entry(row.role).or_default().push(place);
        }
        let mut outliers = Vec::new();
        let mut spikes = Vec::new();
        for rows in roles.into_values().filter(|rows| rows.len() > 1 && steps > 0) {
            let comparison = Comparison::of(self, rows, steps);
            let mut found = spikes::find(&comparison);
            let steady = steady::find(&comparison, |row| found.has(row));
            found.leave_out(&steady);
            outliers.extend(steady);
            spikes.push(found);
        }
        outliers.extend(spikes::judge(self, steps, &spikes));
        outliers.sort_by_key(|outlier| outlier.row);
        outliers
    }
}

/// A standard deviation that a minority of outliers does not raise.
pub(crate) fn robust_deviation(values: &[f64]) -> f64 {
    /// Turns a median absolute deviation into a standard deviation.
    const SCALE: f64 = 1.48;
    let usual = stats::median(values.iter().copied());
    SCALE * stats::median(values.iter().map(|value| (value - usual).abs()))
}
