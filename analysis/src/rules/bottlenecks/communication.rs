//! Transfers of collectives that no compute hides.
//!
//! Each way to divide a job has its own traffic and its own remedy, so the finding is about the axis with most exposed
//! time, and those that come near it. The price is a replay in which their transfers take no time.

use std::collections::BTreeMap;

use fleetprof_common::{
    Axis, CallId, TimelineId,
    collectives::CallRef,
    phrase::{self, time},
    stats,
};

use super::search::{Search, bottleneck};
use crate::{
    model::{Activity, Cohort},
    rules::{
        doubt::Doubt,
        finding::{Cause, Finding, Verdict},
        fixes::Fix,
    },
};

/// An axis is part of the finding if it has this share of the worst one's exposed time.
const LEAST_SHARE_OF_WORST: f64 = 0.25;
/// The members of a role make the same calls, so more than this many add nothing to a mean.
const SAMPLED_MEMBERS: usize = 8;
const SHOWN_KINDS: usize = 3;

const TOO_MUCH_ADVICE: &str = "There is less compute than transfer, so overlap cannot hide it. Send less, as with 16-bit \
                               gradients, or compute more for each exchange: raise the batch size or accumulate gradients.";
const ABSENT_ADVICE: &str = "Capture all ranks, to tell transfer from waiting for a slow one.";

/// Calls of one kind along one axis.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Traffic {
    axis: Option<Axis>,
    kind: &'static str,
}

/// In one member's step.
#[derive(Clone, Copy, Default)]
struct Exposure {
    calls: f64,
    ns: f64,
}

fn exposures(cohort: &Cohort) -> BTreeMap<Traffic, Exposure> {
    let sample = |role: &Vec<TimelineId>| -> Vec<TimelineId> {
        role.iter().copied().step_by(role.len().div_ceil(SAMPLED_MEMBERS).max(1)).collect()
    };
    let members: Vec<TimelineId> = cohort.roles.iter().flat_map(sample).collect();
    let weight = 1.0 / (members.len() * cohort.numbers.len()) as f64;
    let mut all = BTreeMap::<Traffic, Exposure>::new();
    for member in members {
        let timeline = &cohort.job.timelines[member];
        let exposed_ns = timeline.exposed_by_call_ns();
        let transfer_ns = |call: CallId| exposed_ns[call].min(timeline.timings[call].transfer_ns) as f64;
        let calls = || cohort.steps_of(member).iter().flat_map(|step| step.calls());
        // Calls that run side by side share the time.
        let all_ns = cohort.mean_parts(member).transfer_ns * cohort.numbers.len() as f64;
        let share = (all_ns / calls().map(transfer_ns).sum::<f64>().max(1.0)).min(1.0);
        for call in calls() {
            let kind = timeline.caller.channels[timeline.caller.calls[call].channel].kind.name();
            let axis = cohort.layout.axis_of(CallRef { timeline: member, call });
            let exposure = all.entry(Traffic { axis, kind }).or_default();
            exposure.calls += weight;
            exposure.ns += weight * share * transfer_ns(call);
        }
    }
    all
}

/// The worst axis first.
fn notable_axes(exposures: &BTreeMap<Traffic, Exposure>) -> Vec<Option<Axis>> {
    let mut by_axis_ns = BTreeMap::<Option<Axis>, f64>::new();
    exposures.iter().for_each(|(traffic, exposure)| *by_axis_ns.entry(traffic.axis).or_default() += exposure.ns);
    let least_ns = LEAST_SHARE_OF_WORST * stats::most(by_axis_ns.values().copied());
    let mut axes: Vec<_> = by_axis_ns.into_iter().filter(|&(_, ns)| ns >= least_ns).collect();
    axes.sort_by(|(_, a), (_, b)| b.total_cmp(a));
    axes.into_iter().map(|(axis, _)| axis).collect()
}

fn advice(axis: Option<Axis>, exposed_ns: f64, compute_ns: f64) -> &'static str {
    match axis {
        Some(Axis::Tensor) => {
            "Keep each tensor-parallel group within one host, make the groups smaller, or overlap their collectives with \
             the matrix products."
        }
        Some(Axis::Pipeline) => {
            "Post each receive before the compute ahead of it, and cut the stages where the activations are small."
        }
        Some(Axis::Expert) => {
            "Keep each expert group on as few hosts as it fits, and overlap the exchange with another microbatch."
        }
        Some(Axis::Data) | None if exposed_ns > compute_ns => TOO_MUCH_ADVICE,
        Some(Axis::Data) | None => {
            "Overlap it with compute: reduce gradients in buckets during the backward pass, prefetch sharded parameters \
             a layer ahead, and wait for a collective only where its result is used."
        }
    }
}

fn name(traffic: Traffic) -> String {
    match traffic.axis {
        Some(axis) => format!("{}-parallel {}", axis.name(), traffic.kind),
        None => traffic.kind.into(),
    }
}

pub(super) fn finding(search: &mut Search, knows_waits: bool) -> Option<Finding> {
    let cohort = search.cohort;
    let worst_ns = |role: &Vec<TimelineId>| stats::most(role.iter().map(|&it| cohort.mean_parts(it).transfer_ns));
    if !search.is_bottleneck(cohort.roles.iter().map(worst_ns).sum()) {
        return None;
    }
    let exposures = exposures(cohort);
    let axes = notable_axes(&exposures);
    let worst_axis = *axes.first()?;
    let mut rows: Vec<_> = exposures.into_iter().filter(|(traffic, _)| axes.contains(&traffic.axis)).collect();
    rows.sort_by(|(_, a), (_, b)| b.ns.total_cmp(&a.ns));
    let fix = Fix::transfers(move |call| axes.contains(&cohort.layout.axis_of(call)).then_some(0.0));
    let saving_ns = search.price(vec![fix])?;

    let summary = format!("Compute does not hide the job's communication, above all its {}.", name(rows.first()?.0));
    let compute_ns = stats::mean(cohort.members.iter().map(|&member| search.mean_ns(member, &[Activity::Compute])));
    let mut finding = bottleneck(Cause::Communication, saving_ns, summary, advice(worst_axis, saving_ns, compute_ns));
    finding.evidence.extend(rows.iter().take(SHOWN_KINDS).filter(|(_, it)| it.ns > 0.0).map(|&(traffic, it)| {
        let calls = phrase::count(it.calls.round().max(1.0), "call");
        format!("The {} is exposed for {} a step, in {calls}.", name(traffic), time(it.ns))
    }));
    finding
        .evidence
        .push("The saving is for transfers that are wholly hidden. `collectives` has their bandwidth.".into());
    if !knows_waits || Doubt::missing_data(cohort).is_some() {
        finding.verdict = Verdict::Unknown;
        finding.evidence.insert(0, "Some of that may be waiting for a worker whose calls were not seen.".into());
        finding.advice = format!("{ABSENT_ADVICE} {}", finding.advice);
    }
    Some(finding)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_counts_from_a_quarter_of_the_worst() {
        let axes_with = |tensor_ns| {
            let row = |axis, kind, ns| (Traffic { axis: Some(axis), kind }, Exposure { calls: 1.0, ns });
            notable_axes(&BTreeMap::from([
                row(Axis::Data, "all_gather", 60.0),
                row(Axis::Data, "reduce_scatter", 40.0),
                row(Axis::Tensor, "all_reduce", tensor_ns),
            ]))
        };
        assert_eq!(axes_with(24.0), [Some(Axis::Data)]);
        assert_eq!(axes_with(26.0), [Some(Axis::Data), Some(Axis::Tensor)]);
        assert_eq!(axes_with(101.0), [Some(Axis::Tensor), Some(Axis::Data)]);
    }

    #[test]
    fn overlap_is_advised_only_while_there_is_compute_to_hide_behind() {
        assert_ne!(advice(Some(Axis::Data), 99.0, 100.0), TOO_MUCH_ADVICE);
        assert_eq!(advice(Some(Axis::Data), 101.0, 100.0), TOO_MUCH_ADVICE);
    }
}
