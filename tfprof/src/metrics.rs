//! The numbers in a row.

use std::ops::{AddAssign, Index, IndexMut};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metric {
    /// The sum of the next two.
    Micros,
    AcceleratorMicros,
    CpuMicros,
    /// Requested from the allocator.
    Bytes,
    PeakBytes,
    ResidualBytes,
    OutputBytes,
    Params,
    FloatOps,
    Runs,
    /// How many nodes the graph defines.
    Definitions,
}

use Metric::*;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    Microseconds,
    Bytes,
    Count,
}

impl Metric {
    const COUNT: usize = Definitions as usize + 1;

    /// Those that options can name.
    pub(crate) const SELECTABLE: [Self; 10] =
        [Micros, AcceleratorMicros, CpuMicros, Bytes, PeakBytes, ResidualBytes, OutputBytes, Params, FloatOps, Runs];

    /// tfprof's name for it in options.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Micros => "micros",
            AcceleratorMicros => "accelerator_micros",
            CpuMicros => "cpu_micros",
            Bytes => "bytes",
            PeakBytes => "peak_bytes",
            ResidualBytes => "residual_bytes",
            OutputBytes => "output_bytes",
            Params => "params",
            FloatOps => "float_ops",
            Runs | Definitions => "occurrence",
        }
    }

    pub(crate) fn from_name(name: &str) -> Option<Self> {
        Self::SELECTABLE.into_iter().find(|metric| metric.name() == name)
    }

    pub(crate) fn unit(self) -> Unit {
        match self {
            Micros | AcceleratorMicros | CpuMicros => Unit::Microseconds,
            Bytes | PeakBytes | ResidualBytes | OutputBytes => Unit::Bytes,
            Params | FloatOps | Runs | Definitions => Unit::Count,
        }
    }

    /// A value as tfprof prints it, in powers of 1000. Programs parse that, so it is not our usual form of a time.
    pub(crate) fn format(self, value: i64) -> String {
        let suffixes: &[&str] = match self.unit() {
            Unit::Microseconds => &["us", "ms", "sec"],
            Unit::Bytes => &["B", "KB", "MB"],
            Unit::Count => &["", "k", "m", "b"],
        };
        match (1..suffixes.len()).take_while(|&power| value >= 1000i64.pow(power as u32)).last() {
            None => format!("{value}{}", suffixes[0]),
            Some(power) => format!("{:.2}{}", value as f64 / 1000f64.powi(power as i32), suffixes[power]),
        }
    }
}

/// A value for each [`Metric`]. Sums saturate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Metrics([i64; Metric::COUNT]);

impl Metrics {
    #[inline]
    pub(crate) fn add(&mut self, metric: Metric, value: i64) {
        self[metric] = self[metric].saturating_add(value);
    }

    /// Rounds down, as tfprof's averages do.
    pub(crate) fn divide_by(&mut self, divisor: i64) {
        self.0.iter_mut().for_each(|value| *value /= divisor);
    }

    pub(crate) fn reaches(&self, minimums: &Self) -> bool {
        self.0.iter().zip(minimums.0).all(|(&value, minimum)| value >= minimum)
    }
}

impl Index<Metric> for Metrics {
    type Output = i64;

    #[inline]
    fn index(&self, metric: Metric) -> &i64 {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Metrics {
    #[inline]
    fn index_mut(&mut self, metric: Metric) -> &mut i64 {
        &mut self.0[metric as usize]
    }
}

impl AddAssign for Metrics {
    fn add_assign(&mut self, other: Self) {
        for (sum, value) in self.0.iter_mut().zip(other.0) {
            *sum = sum.saturating_add(value);
        }
    }
}

impl std::iter::Sum for Metrics {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        let mut sum = Self::default();
        all.for_each(|metrics| sum += metrics);
        sum
    }
}

/// Rounds to the six digits that tfprof keeps of a real number.
pub(crate) fn six_digits(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}
