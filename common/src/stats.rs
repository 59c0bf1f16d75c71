//! The few statistics that the whole product shares. Each is 0 for no values.

use std::cmp::Ordering;

/// A number that can be ranked. Instants need the integer, since a float would round them.
pub trait Sample: Copy + Default {
    fn order(&self, other: &Self) -> Ordering;
}

impl Sample for f64 {
    fn order(&self, other: &Self) -> Ordering {
        self.total_cmp(other)
    }
}

impl Sample for i64 {
    fn order(&self, other: &Self) -> Ordering {
        self.cmp(other)
    }
}

pub fn mean(values: impl IntoIterator<Item = f64>) -> f64 {
    let (sum, count) = values.into_iter().fold((0.0, 0u32), |(sum, count), value| (sum + value, count + 1));
    sum / f64::from(count.max(1))
}

/// The value that this part of the values lies below, rounded down to one of them.
pub fn quantile<T: Sample>(values: impl IntoIterator<Item = T>, part: f64) -> T {
    let mut values: Vec<T> = values.into_iter().collect();
    let Some(last) = values.len().checked_sub(1) else { return T::default() };
    *values.select_nth_unstable_by((last as f64 * part) as usize, T::order).1
}

/// The lower of the two in the middle, so that of two workers the quicker is the usual one.
pub fn median<T: Sample>(values: impl IntoIterator<Item = T>) -> T {
    quantile(values, 0.5)
}

pub fn most(values: impl IntoIterator<Item = f64>) -> f64 {
    values.into_iter().reduce(f64::max).unwrap_or(0.0)
}

/// The sample's variance.
pub fn variance(values: &[f64]) -> f64 {
    let mean = mean(values.iter().copied());
    values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (values.len().max(2) - 1) as f64
}
