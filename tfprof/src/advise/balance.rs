//! Whether a load is spread evenly over several workers or servers.

use fleetprof_common::stats;

use super::report::Report;
use crate::metrics::Metric;

/// The greatest load is uneven at this many times the median of the others.
const OVER_MEDIAN: f64 = 1.2;
/// It is also uneven at this many times the least, which finds one idle server among many busy ones.
const OVER_LEAST: f64 = 2.0;

pub(super) struct Load {
    pub(super) name: String,
    pub(super) amount: f64,
}

/// What is compared, in the words of the report.
pub(super) struct Comparison<'a> {
    pub(super) among: &'a str,
    pub(super) measure: &'a str,
    /// How an amount is printed.
    pub(super) metric: Metric,
    pub(super) fix: &'a str,
}

impl Comparison<'_> {
    /// None for fewer than two loads.
    pub(super) fn report(&self, mut loads: Vec<Load>) -> Option<Report> {
        let Self { among, measure, metric, fix } = self;
        loads.sort_by(|a, b| b.amount.total_cmp(&a.amount));
        let [most, .., least] = &loads[..] else { return None };
        let typical = stats::median(loads[1..].iter().map(|load| load.amount));
        let [most_text, least_text, typical_text] =
            [most.amount, least.amount, typical].map(|amount| metric.format(amount.round() as i64));

        let uneven = format!("uneven load among {among}, in {measure}");
        Some(Report::line(if most.amount > OVER_MEDIAN * typical {
            let ratio = if typical > 0.0 { format!(" ({:.1}x)", most.amount / typical) } else { String::new() };
            format!("{uneven}: {} has {most_text}, and the others typically {typical_text}{ratio}. {fix}", most.name)
        } else if most.amount > OVER_LEAST * least.amount {
            format!("{uneven}: {} has only {least_text}, and the busiest {most_text}. {fix}", least.name)
        } else {
            format!("balanced load among {} {among}, in {measure}: from {least_text} to {most_text}", loads.len())
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn report(amounts: &[f64]) -> Option<String> {
        let comparison = Comparison { among: "workers", measure: "time", metric: Metric::Micros, fix: "Fix it." };
        let loads = amounts.iter().zip('a'..).map(|(&amount, name)| Load { name: name.into(), amount });
        comparison.report(loads.collect()).map(|report| report.joined())
    }

    #[test]
    fn one_busy_or_one_idle_member_is_uneven() {
        assert_eq!(report(&[100.0]), None);
        assert_eq!(report(&[100.0, 119.0]).unwrap(), "balanced load among 2 workers, in time: from 100us to 119us");
        assert!(report(&[100.0, 150.0, 100.0]).unwrap().contains("b has 150us, and the others typically 100us (1.5x)"));
        assert!(report(&[100.0, 100.0, 40.0, 100.0]).unwrap().contains("c has only 40us, and the busiest 100us"));
    }
}
