//! A CPU that cannot keep its device fed: its ops and its Python take longer than the kernels that they launch.
//!
//! The price is a replay in which the CPU's work takes no time, less the edges of the capture.

use fleetprof_common::{
    TimelineId,
    phrase::{percent, time},
    stats,
};
use fleetprof_files::Result;

use super::{
    edges::edges_ns,
    search::{CPU_WORK, DEVICE_WORK, Search, bottleneck, without},
};
use crate::{
    model::Activity,
    rules::{
        context::Context,
        finding::{Cause, Finding},
    },
};

/// Where the trace shows nothing of the CPU, the device's own gaps between small kernels count as the CPU's. It then
/// takes this share of the step to blame it.
const LEAST_SAVING_UNSEEN: f64 = 0.25;
/// One op, or one gap, is the cause if it takes this share of the CPU's time.
const LEAST_DOMINANT_SHARE: f64 = 1.0 / 3.0;

const MANY_OPS_ADVICE: &str = "Launch fewer and larger kernels: compile the step or capture it as a graph, fuse small ops \
                               and the optimizer, or raise the batch size.";
const ONE_OP_ADVICE: &str = "Move that op to the device or out of the loop. If it is slow only on its first calls, as \
                             when a library picks its kernels, capture later steps with --start-step.";
const ONE_GAP_ADVICE: &str = "Look at the Python in that gap, such as logging or metrics. Do it less often, or on another \
                              thread while the device works.";

/// Where the CPU's time goes.
#[derive(Debug, PartialEq, Eq)]
enum Shape {
    ManyOps,
    OneOp,
    OneGap,
}

fn shape(cpu_ns: f64, heaviest_op_ns: f64, longest_gap_ns: f64) -> Shape {
    match heaviest_op_ns.max(longest_gap_ns) {
        most_ns if most_ns < LEAST_DOMINANT_SHARE * cpu_ns => Shape::ManyOps,
        _ if heaviest_op_ns >= longest_gap_ns => Shape::OneOp,
        _ => Shape::OneGap,
    }
}

fn is_sure(saving_ns: f64, step_ns: f64, sees_cpu: bool) -> bool {
    sees_cpu || saving_ns >= LEAST_SAVING_UNSEEN * step_ns
}

fn describe(search: &Search, member: TimelineId, saving_ns: f64) -> Result<Finding> {
    let job = search.cohort.job;
    let timeline = &job.timelines[member];
    let cpu_ns = search.mean_ns(member, CPU_WORK);
    let device = time(search.mean_ns(member, DEVICE_WORK));
    let summary = if timeline.has_cpu_lane() {
        format!("The CPU cannot keep the device fed: it works {} a step to launch {device} of kernels.", time(cpu_ns))
    } else {
        format!(
            "The CPU cannot keep the device fed: the device gets {device} of work a step, and is idle for {}.",
            time(cpu_ns)
        )
    };

    let ops = search.heaviest_ops(member, Activity::Host);
    let gaps: Vec<_> = search.cohort.steps_of(member).iter().map(|step| step.longest_gap).collect();
    // A gap that has its own finding, as untraced input, is no longer part of the CPU's time.
    let untraced_ns = search.mean_ns(member, &[Activity::BeforeFirstOp, Activity::BetweenOps]);
    let gap_ns =
        Some(stats::mean(gaps.iter().map(|gap| gap.duration_ns() as f64))).filter(|&ns| ns <= untraced_ns + 1.0);
    let mut finding = bottleneck(Cause::Launch, saving_ns, summary, MANY_OPS_ADVICE);
    finding.evidence.push(if ops.is_empty() {
        "The trace shows no op on the CPU in that time. Capture with --host-tracer-level 2 to see what it does.".into()
    } else {
        let share = percent(untraced_ns, cpu_ns);
        format!("{share} of the CPU's time is outside any op. Its longest ops are {}.", search.listed(&ops))
    });
    // Without ops, all that a CPU does is one gap.
    if ops.is_empty() && timeline.has_cpu_lane() {
        return Ok(finding);
    }
    let context = match shape(cpu_ns, ops.first().map_or(0.0, |op| op.ns), gap_ns.unwrap_or(0.0)) {
        Shape::ManyOps => return Ok(finding),
        Shape::OneOp => {
            let name = ops.first().map_or("", |it| job.op_names[it.op]);
            let context = Context::of_op(job.profile, timeline.worker, name)?;
            finding.op = Some(name.into());
            finding.advice = ONE_OP_ADVICE.into();
            finding.evidence.extend(context.sentence("The first of them"));
            context
        }
        Shape::OneGap => {
            let context = Context::during(job.profile, timeline.worker, &gaps)?;
            finding.advice = ONE_GAP_ADVICE.into();
            finding.evidence.push(format!("A step's longest gap takes {}.", time(gap_ns.unwrap_or(0.0))));
            finding.evidence.extend(context.sentence("It"));
            context
        }
    };
    Ok(context.locate(finding))
}

pub(super) fn finding(search: &mut Search) -> Result<Option<Finding>> {
    let cohort = search.cohort;
    let on_devices = cohort.members.iter().all(|&member| cohort.job.timelines[member].device.is_some());
    if !on_devices || !search.may_be_bottleneck(CPU_WORK) {
        return Ok(None);
    }
    let member = search.worst(CPU_WORK);
    let sees_cpu = cohort.job.timelines[member].has_cpu_lane() || search.mean_ns(member, &[Activity::Host]) > 0.0;
    let trial = search.fixes.try_out(without(CPU_WORK));
    let saving_ns = trial.saving_ns - edges_ns(cohort);
    if !search.is_bottleneck(saving_ns) || !is_sure(saving_ns, search.step_ns, sees_cpu) {
        return Ok(None);
    }
    search.fixes.keep(trial);
    describe(search, member, saving_ns).map(Some)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cpu_that_the_trace_does_not_show_is_blamed_from_a_quarter_of_the_step() {
        assert!(!is_sure(24.0, 100.0, false));
        assert!(is_sure(26.0, 100.0, false));
        assert!(is_sure(11.0, 100.0, true));
    }

    #[test]
    fn one_op_or_gap_is_named_from_a_third_of_the_cpus_time() {
        assert_eq!(shape(100.0, 33.0, 33.0), Shape::ManyOps);
        assert_eq!(shape(100.0, 34.0, 33.0), Shape::OneOp);
        assert_eq!(shape(100.0, 33.0, 34.0), Shape::OneGap);
    }
}
