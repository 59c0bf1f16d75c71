//! A slow link, between hosts or inside one.
//!
//! A transfer is timed from its last member's arrival, so a late worker does not make it slow. Its bus bandwidth is held
//! against `like_groups`, the `slowest_link` that a job is run on, and `other_steps`. The first of those that finds a
//! cost gives the finding, and `place` names the host that the slow groups share.

mod like_groups;
mod other_steps;
mod place;
mod sentences;
mod slowest_link;
mod slowness;
mod transfers;

use std::collections::BTreeSet;

use fleetprof_common::{CollectiveId, HostId, TimelineId, collectives::CallRef};
use foldhash::HashMap;

use self::{
    place::Place,
    slowness::{Slowness, Yardstick},
};
use super::{
    finding::Finding,
    fixes::{Fix, Fixes},
};
use crate::model::Job;

/// The least saving that is worth a finding, as a share of the step.
const LEAST_SAVING: f64 = 0.05;
/// A busy CPU delays its own collectives, so those must cost more.
const LEAST_SAVING_ON_CPU: f64 = 0.3;

fn is_worth_a_finding(saved_share: f64, on_device: bool) -> bool {
    saved_share >= if on_device { LEAST_SAVING } else { LEAST_SAVING_ON_CPU }
}

/// A trace that names no host is filed under its rank. Which ranks share a machine is then unknown.
fn knows_hosts(job: &Job) -> bool {
    job.participants().all(|id| {
        let host = &job.profile.summary.hosts[job.host_of(id)].name;
        job.info(id).rank.is_none_or(|rank| *host != format!("rank{rank}"))
    })
}

fn locate(job: &Job, slowness: &Slowness) -> Place {
    let slow = &slowness.slow_groups;
    let slowed: BTreeSet<TimelineId> = slow.iter().flat_map(|group| &group.members).copied().collect();
    // Each device may have its own network card, so only a member of a slow group can clear its host.
    let witnesses = slowness.sound_groups.iter().filter(|group| group.crosses_hosts()).flat_map(|group| &group.members);
    let cleared = witnesses.filter(|member| slowed.contains(member)).map(|&member| job.host_of(member)).collect();
    let all_hosts: BTreeSet<HostId> = job.participants().map(|id| job.host_of(id)).collect();
    Place::of(&slow.iter().map(|group| &group.hosts).collect::<Vec<_>>(), &cleared, all_hosts.len())
}

/// If most groups are slow and no host explains that, the few fast ones have a short cut, such as a shared switch.
fn is_the_topology(slowness: &Slowness, place: &Place) -> bool {
    let is_spread = match place {
        Place::Several(_) | Place::Anywhere => true,
        Place::Inside(hosts) => hosts.len() > 1,
        Place::Host(_) | Place::OneOf(_) | Place::Between(_) => false,
    };
    slowness.yardstick == Yardstick::LikeGroups && is_spread && slowness.slow_groups.len() > slowness.sound_groups.len()
}

/// Gives the slow transfers their expected times.
fn fix<'a>(job: &'a Job, slowness: &Slowness) -> Fix<'a> {
    let expected_ns: HashMap<CollectiveId, f64> =
        slowness.transfers.iter().map(|slow| (slow.transfer.collective, slow.expected_ns)).collect();
    Fix::transfers(move |CallRef { timeline, call }| {
        let timing = job.timelines[timeline].timings[call];
        Some(expected_ns.get(&timing.collective?)?.min(timing.transfer_ns as f64))
    })
}

/// It keeps its fix, so that the rules after it see a sound network.
pub(super) fn finding(fixes: &mut Fixes) -> Option<Finding> {
    let cohort = fixes.cohort;
    let job = cohort.job;
    let groups = transfers::by_group(cohort);
    let knows_hosts = knows_hosts(job);
    let steps = cohort.numbers.len();
    let candidates = [
        like_groups::find(&groups, fixes.step_ns * steps as f64, knows_hosts),
        slowest_link::find(job, &groups, &slowest_link::BETWEEN_DEVICES),
        slowest_link::find(job, &groups, &slowest_link::BETWEEN_CPUS),
        other_steps::find(&groups, fixes.step_ns, steps),
    ];
    for slowness in candidates.iter().flatten() {
        let place = locate(job, slowness);
        if is_the_topology(slowness, &place) {
            continue;
        }
        let trial = fixes.try_out(fix(job, slowness));
        let on_device = slowness.transfers.iter().any(|slow| slow.transfer.signature.on_device);
        if is_worth_a_finding(trial.saving_ns / fixes.step_ns, on_device) {
            let saving_ns = trial.saving_ns;
            fixes.keep(trial);
            return Some(Finding { saving_ns, ..sentences::finding(cohort, slowness, &place, knows_hosts) });
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_finding_needs_five_percent_of_a_step_and_thirty_on_a_cpu() {
        assert!(!is_worth_a_finding(0.049, true));
        assert!(is_worth_a_finding(0.051, true));
        assert!(!is_worth_a_finding(0.299, false));
        assert!(is_worth_a_finding(0.301, false));
    }
}
