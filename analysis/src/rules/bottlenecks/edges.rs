//! The edges of a capture: its time before the first kernel and after the last.
//!
//! The profiler starts and stops there, a device may be set up, or it may still run work that the trace lacks. A job
//! does not pay that in every step.

use fleetprof_common::{TimelineId, stats};

use crate::model::Cohort;

/// What the `edge` has more than the other steps have at the same place.
fn excess_ns(edge_ns: i64, others_ns: &[i64]) -> f64 {
    (edge_ns - stats::median(others_ns.iter().copied())).max(0) as f64
}

/// A member's idle time at the edges, spread over the steps. It is 0 without devices.
pub(in crate::rules) fn edges_ns(cohort: &Cohort) -> f64 {
    let of_member = |&member: &TimelineId| {
        let steps = cohort.steps_of(member);
        let before_ns: Vec<i64> = steps.iter().map(|step| step.margins.before_ns).collect();
        let after_ns: Vec<i64> = steps.iter().map(|step| step.margins.after_ns).collect();
        let start_ns = before_ns.split_first().map_or(0.0, |(&first, others)| excess_ns(first, others));
        let end_ns = after_ns.split_last().map_or(0.0, |(&last, others)| excess_ns(last, others));
        if cohort.job.timelines[member].device.is_some() { start_ns + end_ns } else { 0.0 }
    };
    stats::mean(cohort.members.iter().map(of_member)) / cohort.numbers.len().max(1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_every_step_has_is_no_edge() {
        assert_eq!(excess_ns(80, &[]), 80.0);
        assert_eq!(excess_ns(80, &[30, 30, 900]), 50.0);
        assert_eq!(excess_ns(20, &[30, 30]), 0.0);
    }
}
