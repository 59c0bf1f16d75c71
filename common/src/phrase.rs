//! Small pieces of the sentences that users read.

use std::fmt::Display;

pub use crate::terminal::printable;

/// `1 step`, `2 steps`.
pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// Joins the first `most` items with commas, and counts the rest. The items are mostly names, and are made printable.
pub fn list(items: impl IntoIterator<Item: Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown =
        items.by_ref().take(most).map(|item| printable(&item.to_string()).into_owned()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Rising numbers with runs folded: `1-3, 7`.
pub fn ranges(numbers: &[i64]) -> String {
    let runs = numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    list(runs, 8)
}

/// A length of time, as three digits and a unit.
pub fn time(ns: f64) -> String {
    let units = [(0.9995e9, 1e9, "s"), (0.9995e6, 1e6, "ms"), (0.9995e3, 1e3, "µs")];
    let Some((_, scale, unit)) = units.into_iter().find(|unit| ns.abs() >= unit.0) else {
        return format!("{ns:.0} ns");
    };
    let value = ns / scale;
    format!("{value:.*} {unit}", usize::from(value.abs() < 99.95) + usize::from(value.abs() < 9.995))
}

/// A size, as three digits and a decimal unit.
pub fn bytes(bytes: f64) -> String {
    let units = [(1e12, "TB"), (1e9, "GB"), (1e6, "MB"), (1e3, "kB")];
    let Some((scale, unit)) = units.into_iter().find(|(scale, _)| bytes >= 0.9995 * scale) else {
        return format!("{bytes:.0} B");
    };
    let value = bytes / scale;
    format!("{value:.*} {unit}", usize::from(value < 99.95) + usize::from(value < 9.995))
}

pub fn rate(bytes_per_s: f64) -> String {
    bytes(bytes_per_s) + "/s"
}

pub fn percent(part: f64, whole: f64) -> String {
    format!("{:.0}%", 100.0 * part / whole.max(1.0))
}

/// The innermost cause of an error. gRPC's own message is rarely more than "transport error".
pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_have_three_digits() {
        let expected = ["200 ns", "1.00 ms", "80.5 ms", "-172 ms", "46.6 s"];
        assert_eq!([200.0, 999_700.0, 80.51e6, -172.2e6, 46.56e9].map(time), expected);
    }

    #[test]
    fn sizes_have_three_digits() {
        assert_eq!([20.0, 999_700.0, 17_632_384.0, 4.5e11].map(bytes), ["20 B", "1.00 MB", "17.6 MB", "450 GB"]);
    }

    #[test]
    fn phrases() {
        assert_eq!(ranges(&[1, 2, 3, 7, 9, 10]), "1-3, 7, 9-10");
        assert_eq!(list(["a", "b", "c"], 2), "a, b and 1 more");
        assert_eq!(list(["a\nb"], 2), "a\\nb");
    }
}
