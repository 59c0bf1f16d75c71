//! Copies to, from or within a device that no compute hides. They are transfer too, but the network has no part in them.

use fleetprof_common::phrase::time;

use super::search::{Search, bottleneck};
use crate::{
    model::Activity,
    rules::finding::{Cause, Finding},
};

const ADVICE: &str = "Copy less: keep arrays on the device between steps, and send inputs in their smallest type. Start \
                      the copies that remain earlier, from pinned memory, so that compute hides them.";

pub(super) fn finding(search: &mut Search) -> Option<Finding> {
    let copy = &[Activity::Copy];
    let saving_ns = search.price_without(copy)?;
    let member = search.worst(copy);
    let summary = format!(
        "The device waits {} a step for memory copies, and computes for {}.",
        time(search.mean_ns(member, copy)),
        time(search.mean_ns(member, &[Activity::Compute]))
    );
    let ops = search.heaviest_ops(member, Activity::Copy);
    let evidence = vec![
        format!("The longest are {}.", search.listed(&ops)),
        "These are no collectives, so the links between hosts have no part in them.".into(),
    ];
    let op = ops.first().map(|it| search.cohort.job.op_names[it.op].into());
    Some(Finding { op, evidence, ..bottleneck(Cause::Communication, saving_ns, summary, ADVICE) })
}
