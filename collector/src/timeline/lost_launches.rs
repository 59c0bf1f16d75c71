//! Finds the last steps of a trace in which the launches are missing along with their kernels.
//!
//! CUPTI records both in the same buffers. Once those are full, only the framework's own ops go on.

use fleetprof_common::{Kind, LaneKind, StepId};

use super::{events::Timeline, launches::Launches};

/// A step with no launches has lost them only if it has this share of the ops of the fullest step. The stub that a
/// profiler leaves after its last step has fewer.
const LEAST_OPS_SHARE: f64 = 0.5;
/// The loss began inside the step before those, if that has less than this share of the usual launches for each op.
const LEAST_LAUNCHES_SHARE: f64 = 0.9;

#[derive(Clone, Copy, Default)]
struct Step {
    /// Only those of the classes that launch.
    ops: u64,
    launches: u64,
}

/// The steps that lack launches, each with about how many. The events must have their steps.
pub(super) fn find(timeline: &Timeline, launches: &Launches, step_count: usize) -> Vec<(StepId, u64)> {
    let mut steps = vec![Step::default(); step_count + 1];
    let mut launching = vec![false; timeline.classes.len()];
    for call in &launches.calls {
        let event = &timeline.events[call.event];
        if timeline.classes[event.class].kind == Kind::Launch {
            steps[event.step].launches += 1;
            if let Some(class) = event.parent.map(|parent| timeline.events[parent].class) {
                launching[class] = timeline.classes[class].kind == Kind::Op;
            }
        }
    }
    let last_with_launches = StepId::all(steps.len()).skip(1).rfind(|&step| steps[step].launches > 0);
    let Some(last) = last_with_launches.filter(|last| last.index() < step_count) else { return Vec::new() };
    for (_, event) in timeline.events_on(&[LaneKind::Thread]) {
        steps[event.step].ops += u64::from(launching[event.class]);
    }

    let fullest = steps[1..].iter().copied().max_by_key(|step| step.launches).unwrap_or_default();
    if fullest.ops == 0 {
        return Vec::new();
    }
    let usual_launches = |step: StepId| steps[step].ops as f64 * fullest.launches as f64 / fullest.ops as f64;
    let later = StepId::all(steps.len()).skip(last.index() + 1);
    let mut lacking: Vec<StepId> =
        later.filter(|&step| steps[step].ops as f64 >= LEAST_OPS_SHARE * fullest.ops as f64).collect();
    if !lacking.is_empty() && (steps[last].launches as f64) < LEAST_LAUNCHES_SHARE * usual_launches(last) {
        lacking.insert(0, last);
    }
    lacking
        .into_iter()
        .map(|step| (step, (usual_launches(step).ceil() as u64).saturating_sub(steps[step].launches)))
        .collect()
}
