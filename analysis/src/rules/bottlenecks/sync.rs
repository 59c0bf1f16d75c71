//! Calls in which the CPU waits for the device, such as reading a tensor's value.
//!
//! The wait itself costs nothing, since the device is at work. But the CPU loses its lead, and the device then stands
//! idle until the next kernels are launched. So the price is a replay in which the CPU goes on, and not the wait's length.
//!
//! Nearly every loop copies its batch and reads its loss once a step. Such a call is the cause only if the CPU could
//! keep ahead without it. Otherwise the CPU is simply slow, and `launch` says so.

use fleetprof_common::{
    OpId, TimeRange, TimelineId,
    phrase::{self, time},
};
use fleetprof_files::Result;
use foldhash::{HashMap, HashSet};

use super::search::{CPU_WORK, DEVICE_WORK, Search, bottleneck, without};
use crate::{
    model::{Activity, DeviceSync, Timeline},
    rules::{
        context::Context,
        finding::{Cause, Finding},
        fixes::Fix,
    },
    short_names,
};

/// A loop needs a call up to this often in a step, as for its samples and their labels.
const MOST_NEEDED_IN_A_STEP: f64 = 2.5;
const SHOWN_OTHERS: usize = 3;

const ADVICE: &str = "Keep the values on the device, and read them once in many steps. Replace branches on a tensor's \
                      value with masks, and copy from pinned memory without blocking.";
const SLOW_CALL_ADVICE: &str = "The call is slow even on an idle device, as freeing device memory is. Reuse buffers, do \
                                not empty the allocator's cache in the loop, and leave enough memory free for that cache.";

/// A call into the runtime, and the op around it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Site {
    op: Option<OpId>,
    call: OpId,
}

/// One site's calls on one timeline.
#[derive(Default)]
struct Calls {
    ranges: Vec<TimeRange>,
    is_explicit: bool,
    wait_ns: f64,
    /// What they took once the device was done.
    own_ns: f64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Dropped {
    Repeated,
    All,
}

impl Site {
    fn of(sync: &DeviceSync) -> Self {
        Self { op: sync.op, call: sync.call }
    }

    /// One op may block in several calls, as in a copy and then in the wait for it. They go or stay together.
    fn owner(self) -> OpId {
        self.op.unwrap_or(self.call)
    }

    fn name(self, names: &[&str]) -> String {
        let call = short_names::of(names[self.call]);
        self.op.map_or_else(|| call.clone(), |op| format!("{call} in {}", short_names::of(names[op])))
    }
}

fn is_repeated(calls: usize, steps: usize) -> bool {
    calls as f64 > MOST_NEEDED_IN_A_STEP * steps as f64
}

fn can_keep_ahead(cpu_ns: f64, device_ns: f64) -> bool {
    cpu_ns < device_ns
}

fn sites(timeline: &Timeline) -> HashMap<Site, Calls> {
    let mut sites = HashMap::<Site, Calls>::default();
    for sync in timeline.syncs.iter() {
        let calls = sites.entry(Site::of(sync)).or_default();
        calls.ranges.push(sync.range);
        calls.is_explicit = sync.is_explicit;
        calls.wait_ns += sync.wait().duration_ns() as f64;
        if sync.is_explicit {
            calls.own_ns += (sync.range.end - sync.wait().end) as f64;
        }
    }
    sites
}

/// The owners of the sites that a step passes more often than a loop needs.
fn repeated_owners(timeline: &Timeline) -> HashSet<OpId> {
    let repeated = sites(timeline).into_iter().filter(|(_, it)| is_repeated(it.ranges.len(), timeline.steps.len()));
    repeated.map(|(site, _)| site.owner()).collect()
}

fn price(search: &mut Search) -> Option<(f64, Dropped)> {
    let cohort = search.cohort;
    let repeated: Vec<HashSet<OpId>> = cohort.job.timelines.iter().map(repeated_owners).collect();
    if repeated.iter().any(|owners| !owners.is_empty()) || search.may_be_bottleneck(&[Activity::Sync]) {
        let drop = Fix::DropSyncs(Box::new(move |member, sync| repeated[member].contains(&Site::of(sync).owner())));
        if let Some(saving_ns) = search.price(vec![drop, without(&[Activity::Sync])]) {
            return Some((saving_ns, Dropped::Repeated));
        }
    }
    let total_ns = |activities| cohort.members.iter().map(|&member| search.mean_ns(member, activities)).sum();
    if !can_keep_ahead(total_ns(CPU_WORK), total_ns(DEVICE_WORK)) {
        return None;
    }
    let drop = Fix::DropSyncs(Box::new(|_, _| true));
    Some((search.price(vec![drop, without(&[Activity::Sync])])?, Dropped::All))
}

/// The dropped sites of a timeline, the likeliest cause first. A launch that blocks on a full queue may wait longest,
/// but it leaves the device with plenty to do, so explicit syncs come first.
fn ranked_sites(timeline: &Timeline, dropped: Dropped) -> Vec<(Site, Calls)> {
    let repeated = repeated_owners(timeline);
    let cost_ns = |(site, calls): &(Site, Calls)| {
        let is_dropped = dropped == Dropped::All || repeated.contains(&site.owner());
        calls.own_ns + if is_dropped { calls.wait_ns } else { 0.0 }
    };
    let mut ranked: Vec<(Site, Calls)> = sites(timeline).into_iter().collect();
    ranked.sort_by(|a, b| {
        b.1.is_explicit.cmp(&a.1.is_explicit).then(cost_ns(b).total_cmp(&cost_ns(a))).then(a.0.cmp(&b.0))
    });
    ranked
}

fn describe(search: &Search, member: TimelineId, saving_ns: f64, dropped: Dropped) -> Result<Option<Finding>> {
    let job = search.cohort.job;
    let timeline = &job.timelines[member];
    let steps = timeline.steps.len() as f64;
    let ranked = ranked_sites(timeline, dropped);
    let Some(((site, calls), others)) = ranked.split_first() else { return Ok(None) };
    let often = match (calls.ranges.len() as f64 / steps).round() as u64 {
        0 => format!("{} in the capture", phrase::count(calls.ranges.len(), "time")),
        1 => "once a step".into(),
        times => format!("{times} times a step"),
    };
    let summary = format!("The CPU stops for the device {often}, at {}.", site.name(&job.op_names));
    let (evidence, advice) = if calls.own_ns > calls.wait_ns {
        let own = time(calls.own_ns / steps);
        (format!("Those calls take {own} a step after the device has finished its work."), SLOW_CALL_ADVICE)
    } else {
        let wait = time(calls.wait_ns / steps);
        (format!("It waits {wait} a step there. Afterwards the device is idle until more is launched."), ADVICE)
    };
    let context = Context::during(job.profile, timeline.worker, &calls.ranges)?;
    let mut finding = context.locate(bottleneck(Cause::Sync, saving_ns, summary, advice));
    finding.op = Some(job.op_names[site.owner()].into());
    finding.evidence.push(evidence);
    finding.evidence.extend(context.sentence("The longest of them"));
    if !others.is_empty() {
        let names = others.iter().map(|(site, _)| site.name(&job.op_names));
        finding.evidence.push(format!("It also stops at {}.", phrase::list(names, SHOWN_OTHERS)));
    }
    Ok(Some(finding))
}

pub(super) fn finding(search: &mut Search) -> Result<Option<Finding>> {
    let cohort = search.cohort;
    let syncs_of = |member: &TimelineId| cohort.job.timelines[*member].syncs.len();
    let Some(member) = cohort.members.iter().rev().copied().max_by_key(syncs_of) else { return Ok(None) };
    // A sync costs no more than the CPU's work that it exposes.
    let exposed = [CPU_WORK, &[Activity::Sync, Activity::Input]].concat();
    if syncs_of(&member) == 0 || !search.may_be_bottleneck(&exposed) {
        return Ok(None);
    }
    let Some((saving_ns, dropped)) = price(search) else { return Ok(None) };
    describe(search, member, saving_ns, dropped)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_calls_a_step_are_needed_and_three_are_repeated() {
        assert!(!is_repeated(10, 4));
        assert!(is_repeated(11, 4));
    }

    #[test]
    fn a_needed_sync_is_blamed_only_if_the_cpu_is_quicker_than_the_device() {
        assert!(can_keep_ahead(99.0, 100.0));
        assert!(!can_keep_ahead(101.0, 100.0));
    }
}
