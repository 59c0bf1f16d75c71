//! The time and the flops of some pieces of work, and how near they come to their devices' peaks.

use fleetprof_common::{Caveat, Worker, caveat::AnswerCaveat};
use fleetprof_vocabulary::categories::Category;

use super::piece::Piece;
use crate::peaks;

const NS_PER_S: f64 = 1e9;
/// Flops are a lower bound if more than this share of the computing time has none and may be a matrix product, a
/// convolution or attention. Elementwise kernels and the like have too few flops to matter.
const MOST_UNCOUNTED: f64 = 0.1;
/// They are also if they cover less than this share, since the categories are then most of what they rest on.
const LEAST_COVERED: f64 = 0.5;
/// This share of the flops may be of types that have no known peak. They then count at the peak of the others.
const MOST_WITHOUT_PEAK: f64 = 0.01;

#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Sums {
    pub(crate) ns: i64,
    /// A large job's pass 64 bits within seconds.
    pub(crate) flops: i128,
    computing_ns: f64,
    covered_ns: f64,
    uncounted_ns: f64,
    flops_with_peak: f64,
    /// How long those would take at their peaks.
    seconds_at_peak: f64,
    flops_with_bytes: f64,
    /// The least that those move to and from memory.
    bytes: f64,
}

impl Sums {
    pub(crate) fn add_piece(&mut self, piece: &Piece, worker: &Worker, peaks: &mut peaks::Cache) {
        self.ns = self.ns.saturating_add(piece.ns);
        if piece.computes {
            let ns = piece.ns as f64;
            self.computing_ns += ns;
            if piece.is_covered {
                self.covered_ns += ns;
            } else if piece.category.is_heavy() || piece.category == Category::Other {
                self.uncounted_ns += ns;
            }
        }
        if piece.flops > 0 {
            self.flops += i128::from(piece.flops);
            if piece.bytes > 0 {
                self.flops_with_bytes += piece.flops as f64;
                self.bytes += piece.bytes as f64;
            }
            if let Some(peak) = peaks.of(worker, piece.lane, piece.element_type) {
                self.flops_with_peak += piece.flops as f64;
                self.seconds_at_peak += piece.flops as f64 / peak;
            }
        }
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.ns = self.ns.saturating_add(other.ns);
        self.flops += other.flops;
        self.computing_ns += other.computing_ns;
        self.covered_ns += other.covered_ns;
        self.uncounted_ns += other.uncounted_ns;
        self.flops_with_peak += other.flops_with_peak;
        self.seconds_at_peak += other.seconds_at_peak;
        self.flops_with_bytes += other.flops_with_bytes;
        self.bytes += other.bytes;
    }

    pub(crate) fn flops_per_byte(&self) -> Option<f64> {
        (self.bytes > 0.0).then(|| self.flops_with_bytes / self.bytes)
    }

    pub(crate) fn flops_per_s(&self, ns: f64) -> Option<f64> {
        (self.flops > 0 && ns > 0.0).then(|| self.flops as f64 * NS_PER_S / ns)
    }

    /// For this mix of element types and devices.
    pub(crate) fn peak_flops_per_s(&self) -> Option<f64> {
        let is_known = self.flops > 0 && self.flops_with_peak >= (1.0 - MOST_WITHOUT_PEAK) * self.flops as f64;
        is_known.then(|| self.flops_with_peak / self.seconds_at_peak)
    }

    pub(crate) fn peak_share(&self, ns: f64) -> Option<f64> {
        Some(self.flops_per_s(ns)? / self.peak_flops_per_s()?)
    }

    /// The share of the computing time that has known flops.
    pub(crate) fn covered(&self) -> Option<f64> {
        (self.computing_ns > 0.0).then(|| self.covered_ns / self.computing_ns)
    }

    /// Whether there are flops, and much more may have gone uncounted.
    pub(crate) fn is_lower_bound(&self) -> bool {
        let covers_little = self.covered_ns < LEAST_COVERED * self.computing_ns;
        self.flops > 0 && (covers_little || self.uncounted_ns > MOST_UNCOUNTED * self.computing_ns)
    }

    pub(crate) fn caveat(&self) -> Option<Caveat> {
        let covered_percent = (100.0 * self.covered()?).round() as u8;
        self.is_lower_bound().then(|| AnswerCaveat::FlopsUncounted { covered_percent }.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn flops_are_a_lower_bound_when_much_time_has_none() {
        let is_lower_bound = |covered_ns, uncounted_ns| {
            Sums { flops: 1, computing_ns: 100.0, covered_ns, uncounted_ns, ..Sums::default() }.is_lower_bound()
        };
        assert!(!is_lower_bound(51.0, 9.0));
        assert!(is_lower_bound(51.0, 11.0));
        assert!(is_lower_bound(49.0, 0.0));
    }

    #[test]
    fn the_peak_is_unknown_when_more_than_a_few_flops_have_none() {
        let peak = |flops_with_peak| {
            Sums { flops: 1000, flops_with_peak, seconds_at_peak: 1.0, ..Sums::default() }.peak_flops_per_s()
        };
        assert_eq!([peak(989.0), peak(991.0)], [None, Some(991.0)]);
    }
}
