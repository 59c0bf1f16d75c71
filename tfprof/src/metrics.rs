//! The numbers in a row.

use std::ops::{AddAssign, Index, IndexMut};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Metric {
    Micros,
    AcceleratorMicros,
    CpuMicros,
    Bytes,
    PeakBytes,
    ResidualBytes,
    OutputBytes,
    Params,
    FloatOps,
    Runs,
    Definitions,
}

use Metric::*;

impl Metric {
    /// Those that every view has, with tfprof's name for each as an option and as a field.
    pub(super) const NAMED: [(Self, &str, &str); 9] = [
        (Micros, "micros", "exec_micros"),
        (AcceleratorMicros, "accelerator_micros", "accelerator_exec_micros"),
        (CpuMicros, "cpu_micros", "cpu_exec_micros"),
        (Bytes, "bytes", "requested_bytes"),
        (PeakBytes, "peak_bytes", "peak_bytes"),
        (ResidualBytes, "residual_bytes", "residual_bytes"),
        (OutputBytes, "output_bytes", "output_bytes"),
        (Params, "params", "parameters"),
        (FloatOps, "float_ops", "float_ops"),
    ];

    /// tfprof calls the number of runs `occurrence`.
    pub(super) fn from_option(name: &str) -> Option<Self> {
        Self::NAMED.iter().find(|named| named.1 == name).map(|named| named.0).or((name == "occurrence").then_some(Runs))
    }

    pub(super) fn option_name(self) -> &'static str {
        Self::NAMED.iter().find(|named| named.0 == self).map_or("occurrence", |named| named.1)
    }

    pub(super) fn unit(self) -> &'static str {
        match self {
            Micros | AcceleratorMicros | CpuMicros => "microseconds",
            Bytes | PeakBytes | ResidualBytes | OutputBytes => "bytes",
            Params | FloatOps | Runs | Definitions => "count",
        }
    }

    /// A value in powers of 1000.
    pub(super) fn format(self, value: i64) -> String {
        let units: &[&str] = match self {
            Micros | AcceleratorMicros | CpuMicros => &["us", "ms", "sec"],
            Bytes | PeakBytes | ResidualBytes | OutputBytes => &["B", "KB", "MB"],
            Params | FloatOps | Runs | Definitions => &["", "k", "m", "b"],
        };
        match (1..units.len()).take_while(|&power| value >= 1000i64.pow(power as u32)).last() {
            None => format!("{value}{}", units[0]),
            Some(power) => format!("{:.2}{}", value as f64 / 1000f64.powi(power as i32), units[power]),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Metrics(pub(super) [i64; 11]);

impl Index<Metric> for Metrics {
    type Output = i64;

    fn index(&self, metric: Metric) -> &i64 {
        &self.0[metric as usize]
    }
}

impl IndexMut<Metric> for Metrics {
    fn index_mut(&mut self, metric: Metric) -> &mut i64 {
        &mut self.0[metric as usize]
    }
}

impl AddAssign for Metrics {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum = sum.saturating_add(value));
    }
}

impl std::iter::Sum for Metrics {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, metrics| {
            sum += metrics;
            sum
        })
    }
}
