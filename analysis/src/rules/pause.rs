//! A straggler that stops outside any op, mostly in some steps only.

use fleetprof_common::phrase;

use super::{
    excess::Excess,
    finding::{Cause, Finding},
};
use crate::model::Activity;

const ADVICE: &str = "Look for garbage collection, logging or checkpoints that only this worker does. A capture with \
                      --python-tracer-level 1 shows the code.";

/// `activity` is the kind of untraced time that adds most.
pub(super) fn explain(excess: &Excess, activity: Activity) -> Finding {
    let lost = phrase::time(excess.times_of(activity).excess_ns());
    excess.finding(Cause::Pause, &format!("pauses for {lost} {}, outside any op", excess.when()), ADVICE)
}
