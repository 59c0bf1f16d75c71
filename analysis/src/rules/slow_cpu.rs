//! A straggler whose CPU cannot keep its device fed, while its peers' CPUs can. The device is sound.
//!
//! A CPU that is slower than its peers' and still ahead of its device costs nothing in the replay, and is not reported.

use fleetprof_common::{phrase::time, stats};
use fleetprof_files::Result;

use super::{
    excess::Excess,
    finding::{Cause, Finding},
};
use crate::{model::Activity, short_names};

const ADVICE: &str = "Check that the process has cores of its own on its device's NUMA node, and that no other load, such as \
                      loader workers, takes them. Look for hooks, logging or debug settings on that rank alone.";
const CPU_WORK: &[Activity] = &[Activity::Host, Activity::Sync, Activity::BetweenOps];

pub(super) fn explain(excess: &Excess) -> Result<Finding> {
    let mut finding = match excess.worst_op(CPU_WORK) {
        Some((name, times)) => {
            let times = excess.against_peers(times);
            let predicate = format!("leaves its device idle while its CPU is in {}: {times}", short_names::of(name));
            excess.at_op(name, excess.finding(Cause::Launch, &predicate, ADVICE))?
        }
        None => {
            let times = excess.against_peers(excess.times_of(CPU_WORK));
            let predicate = format!("has a CPU that cannot keep its device fed: launching the work takes {times}");
            excess.context_of_gaps()?.locate(excess.finding(Cause::Launch, &predicate, ADVICE))
        }
    };
    let kernels = excess.times_of(excess.computing());
    let idle_ns = stats::mean(excess.members().into_iter().map(|member| excess.cohort.mean_parts(member).idle_ns));
    finding.evidence.push(format!(
        "Its kernels take {} and the others' {}. Its device has nothing to do for {} a step.",
        time(kernels.own_ns),
        time(kernels.peers_ns),
        time(idle_ns)
    ));
    Ok(finding)
}
