//! The finding on slow transfers, in words.

use std::collections::BTreeSet;

use fleetprof_common::{
    HostId, TimelineId,
    phrase::{self, rate, time},
    stats,
};

use super::{
    place::Place,
    slowness::{Slowness, Yardstick},
};
use crate::{
    model::{Cohort, Job},
    rules::finding::{Cause, Finding, Verdict},
};

const SHOWN_HOSTS: usize = 4;
const INSIDE_ADVICE: &str = "Check the links between the devices for errors and a low width or speed, see whether the \
                             slow groups' devices are linked as the others' are, and look for other jobs on the host.";
const LINK_ADVICE: &str = "Check its network cards, cables and switch ports for errors, a low negotiated speed and other \
                           traffic. If that shows nothing, move its ranks to another host.";
const PATH_ADVICE: &str = "Check the switches and routes between these hosts for errors and other traffic.";
const SEARCH_ADVICE: &str = "Run the backend's own bandwidth test between pairs of hosts to find the slow link. Then check \
                             it for errors, a low negotiated speed and other traffic.";
const INTERFACE_ADVICE: &str = " Also check that the backend uses the fast network, and not the management interface.";
const UNNAMED_HOSTS: &str =
    "The traces name no hosts, so each rank counts as one. Merge them with --ranks-per-host to place the link.";

fn names(job: &Job, hosts: &BTreeSet<HostId>) -> String {
    phrase::list(hosts.iter().map(|&host| &job.profile.summary.hosts[host].name), SHOWN_HOSTS)
}

fn summary(cohort: &Cohort, slowness: &Slowness, place: &Place, blamed: &[TimelineId], steps: &[i64]) -> String {
    let job = cohort.job;
    let which = match place {
        Place::Inside(hosts) => format!(" inside {}", names(job, hosts)),
        Place::Host(_) => format!(" to and from {}", job.who(blamed)),
        Place::OneOf(hosts) | Place::Between(hosts) => format!(" between the hosts {}", names(job, hosts)),
        Place::Several(hosts) => format!(" to and from {}", names(job, hosts)),
        Place::Anywhere => String::new(),
    };
    let when = match steps.len() {
        count if count == cohort.numbers.len() => String::new(),
        count => format!(" in step{} {}", if count == 1 { "" } else { "s" }, phrase::ranges(steps)),
    };
    let yardstick = match slowness.yardstick {
        Yardstick::LikeGroups => "in like groups".into(),
        Yardstick::OtherSteps => "in other steps".into(),
        Yardstick::SlowestLink { gigabits_per_s } => format!("even on a link of {gigabits_per_s} Gbit/s"),
    };
    let took = time(stats::mean(slowness.transfers.iter().map(|slow| slow.transfer.ns)));
    let expected = time(stats::mean(slowness.transfers.iter().map(|slow| slow.expected_ns)));
    format!("Transfers{which} take {took} each{when}, against {expected} {yardstick}.")
}

/// None if no slow transfer has a size.
fn bandwidths(slowness: &Slowness) -> Option<String> {
    let sized = || slowness.transfers.iter().filter(|slow| slow.transfer.bus_bytes.is_some());
    let bytes: f64 = sized().map(|slow| slow.transfer.amount()).sum();
    let took_ns: f64 = sized().map(|slow| slow.transfer.ns).sum();
    let expected_ns: f64 = sized().map(|slow| slow.expected_ns).sum();
    let [actual, expected] = [took_ns, expected_ns].map(|ns| rate(1e9 * bytes / ns));
    (expected_ns > 0.0).then(|| format!("Their bus bandwidth is {actual}, against {expected}."))
}

/// None if no group is known to be sound.
fn group_counts(slowness: &Slowness) -> Option<String> {
    let slow = slowness.slow_groups.len();
    let all = slow + slowness.sound_groups.len();
    (slow < all).then(|| format!("{slow} of {all} groups {} slow.", if slow == 1 { "is" } else { "are" }))
}

fn reasoning(job: &Job, place: &Place) -> String {
    let hosts = names(job, &place.hosts());
    match place {
        Place::Inside(_) => "No slow group leaves its host.".into(),
        Place::Host(_) => format!("{hosts} is the only host whose link explains all slow groups."),
        Place::OneOf(_) => {
            format!("These hosts are in every slow group, so the trace cannot tell whose link is slow: {hosts}.")
        }
        Place::Between(_) => format!("These hosts are in every slow group, but each is fast with others: {hosts}."),
        Place::Several(_) => {
            format!(
                "No host is in every slow group, and the trace cannot tell which of these have a slow link: {hosts}."
            )
        }
        Place::Anywhere => "No host stands out in the slow groups, so the trace cannot tell which link is slow.".into(),
    }
}

/// A host may have a network card for each device, and only one of them may be slow.
fn only_some_ranks(job: &Job, slowness: &Slowness, blamed: &[TimelineId]) -> Option<String> {
    let slowed: BTreeSet<TimelineId> = slowness.slow_groups.iter().flat_map(|group| &group.members).copied().collect();
    let suspects: Vec<TimelineId> = if blamed.is_empty() { job.participants().collect() } else { blamed.into() };
    let slowed: Vec<TimelineId> = suspects.iter().copied().filter(|member| slowed.contains(member)).collect();
    (slowed.len() < suspects.len())
        .then(|| format!("Only the groups of {} are slow, so look at those devices' links first.", job.who(&slowed)))
}

pub(super) fn finding(cohort: &Cohort, slowness: &Slowness, place: &Place, knows_hosts: bool) -> Finding {
    let job = cohort.job;
    let hosts = place.hosts();
    let blamed: Vec<TimelineId> = job.participants().filter(|&id| hosts.contains(&job.host_of(id))).collect();
    let steps: BTreeSet<i64> = slowness.transfers.iter().map(|slow| cohort.numbers[slow.transfer.step]).collect();
    let steps: Vec<i64> = steps.into_iter().collect();

    let mut evidence = Vec::from_iter(bandwidths(slowness));
    evidence
        .push("That is from the last member's arrival on, so it is not time spent waiting for a late worker.".into());
    evidence.extend(group_counts(slowness));
    evidence.push(reasoning(job, place));
    evidence.extend(only_some_ranks(job, slowness, &blamed));
    evidence.extend((!knows_hosts).then(|| UNNAMED_HOSTS.into()));

    let mut advice = String::from(match place {
        Place::Inside(_) => INSIDE_ADVICE,
        Place::Host(_) => LINK_ADVICE,
        Place::Between(_) => PATH_ADVICE,
        Place::OneOf(_) | Place::Several(_) | Place::Anywhere => SEARCH_ADVICE,
    });
    if matches!(slowness.yardstick, Yardstick::SlowestLink { .. }) && !matches!(place, Place::Inside(_)) {
        advice += INTERFACE_ADVICE;
    }
    let summary = summary(cohort, slowness, place, &blamed, &steps);
    Finding { steps, evidence, ..Finding::new(Verdict::Network, Cause::Network, summary, advice) }.blaming(job, &blamed)
}
