//! Transfers between hosts that are slow: in some groups, everywhere, or in some steps.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{
    CollectiveId, TimelineId,
    collectives::CallRef,
    phrase::{self, time},
    stats,
};
use foldhash::HashMap;

use super::{
    baseline::Baseline,
    finding::{Cause, Finding, Verdict},
    transfers::{self, Transfer, Transfers},
};
use crate::model::{Cohort, LEAST_STEPS, Scenario, Work};

const ADVICE: &str =
    "Check the links for errors, a low negotiated speed and other traffic, and run the backend's own bandwidth test.";
/// A group is slow if its transfers take this many times as long as those of like groups.
const SLOW_GROUP_FACTOR: f64 = 2.0;
/// A transfer is slow if it takes this many times as long as in other steps, and the next share of a step more.
const SLOW_STEP_FACTOR: f64 = 3.0;
const SLOW_STEP_SHARE: f64 = 0.1;
/// The quantile of a group's transfers that stands for its good ones.
const GOOD_QUANTILE: f64 = 0.25;
/// No working link in a cluster is slower than this. A gigabit link is the last times as fast.
const WORST_LATENCY_NS: f64 = 20e6;
const WORST_BYTES_PER_NS: f64 = 0.05;
const GIGABIT_FACTOR: f64 = 20.0;
/// The least cost that is worth a finding, as a share of the step. A busy CPU delays its own collectives.
const LEAST_COST: f64 = 0.05;
const LEAST_COST_ON_CPU: f64 = 0.3;

struct SlowTransfer<'a> {
    transfer: &'a Transfer,
    expected_ns: f64,
}

struct Slowness<'a> {
    /// Where transfers take the expected time, as the end of a sentence.
    reference: &'static str,
    transfers: Vec<SlowTransfer<'a>>,
    groups: Vec<&'a [TimelineId]>,
    /// The groups that are like those, and fast.
    fast_groups: Vec<&'a [TimelineId]>,
}

/// What one group's transfers may take at most, and what they should take.
struct Limit {
    most_ns: f64,
    expected_ns: f64,
}

impl<'a> Slowness<'a> {
    fn against(reference: &'static str) -> Self {
        Self { reference, transfers: Vec::new(), groups: Vec::new(), fast_groups: Vec::new() }
    }

    fn past_limits(all: &'a Transfers, reference: &'static str, limit: impl Fn(&[Transfer]) -> Option<Limit>) -> Self {
        let mut slowness = Self::against(reference);
        for (group, transfers) in all.values().flatten() {
            let Some(Limit { most_ns, expected_ns }) = limit(transfers) else { continue };
            if transfers.iter().any(|transfer| transfer.ns > most_ns) {
                slowness.add(group, transfers.iter().filter(|transfer| transfer.ns > most_ns), expected_ns);
            } else {
                slowness.fast_groups.push(group);
            }
        }
        slowness
    }

    fn add(&mut self, group: &'a [TimelineId], transfers: impl IntoIterator<Item = &'a Transfer>, expected_ns: f64) {
        self.groups.push(group);
        self.transfers.extend(transfers.into_iter().map(|transfer| SlowTransfer { transfer, expected_ns }));
    }
}

fn in_some_groups<'a>(cohort: &Cohort, all: &'a Transfers) -> Slowness<'a> {
    let mut slowness = Slowness::against("in other groups");
    let usual_ns = |transfers: &[Transfer]| stats::median(transfers.iter().map(|transfer| transfer.ns));
    for (signature, groups) in all {
        // Where sizes are unknown, only groups of the same stages are sure to move the same.
        let mut comparable = BTreeMap::<BTreeSet<usize>, Vec<_>>::new();
        for (group, transfers) in groups.iter().filter(|(_, transfers)| transfers.len() >= LEAST_STEPS) {
            let roles = group.iter().filter(|_| !signature.has_size()).map(|&member| cohort.role_of(member));
            comparable.entry(roles.collect()).or_default().push((group, transfers));
        }
        for groups in comparable.into_values() {
            let expected_ns = stats::median(groups.iter().map(|(_, transfers)| usual_ns(transfers)));
            let (slow, fast): (Vec<_>, Vec<_>) =
                groups.into_iter().partition(|(_, transfers)| usual_ns(transfers) > SLOW_GROUP_FACTOR * expected_ns);
            if !slow.is_empty() {
                slow.into_iter().for_each(|(group, transfers)| slowness.add(group, transfers, expected_ns));
                slowness.fast_groups.extend(fast.into_iter().map(|(group, _)| &group[..]));
            }
        }
    }
    slowness
}

fn everywhere<'a>(all: &'a Transfers) -> Slowness<'a> {
    Slowness::past_limits(all, "on a gigabit link", |transfers| {
        let worst_ns = WORST_LATENCY_NS + transfers[0].bytes? / WORST_BYTES_PER_NS;
        let good_ns = stats::quantile(transfers.iter().map(|transfer| transfer.ns), GOOD_QUANTILE);
        (good_ns > worst_ns).then_some(Limit { most_ns: 0.0, expected_ns: worst_ns / GIGABIT_FACTOR })
    })
}

fn in_some_steps<'a>(baseline: &Baseline, all: &'a Transfers) -> Slowness<'a> {
    Slowness::past_limits(all, "in other steps", |transfers| {
        let mut longest_ns = BTreeMap::<usize, f64>::new();
        for transfer in transfers.iter().filter(|transfer| transfer.ns > 0.0) {
            let longest = longest_ns.entry(transfer.step).or_default();
            *longest = longest.max(transfer.ns);
        }
        let expected_ns = stats::quantile(longest_ns.into_values(), GOOD_QUANTILE);
        let most_ns = (SLOW_STEP_FACTOR * expected_ns).max(expected_ns + SLOW_STEP_SHARE * baseline.fixed_ns);
        Some(Limit { most_ns, expected_ns })
    })
}

/// None if the saving is not worth a finding.
fn saving_ns(baseline: &Baseline, slowness: &Slowness) -> Option<f64> {
    let least_cost = if slowness.transfers.first()?.transfer.on_device { LEAST_COST } else { LEAST_COST_ON_CPU };
    let expected_ns: HashMap<CollectiveId, f64> =
        slowness.transfers.iter().map(|slow| (slow.transfer.collective, slow.expected_ns)).collect();
    let transfer = |CallRef { timeline, call }| {
        let timing = baseline.cohort.job.timelines[timeline].timings[call];
        Some(expected_ns.get(&timing.collective?)?.min(timing.transfer_ns as f64))
    };
    let work = |member, step, work: &Work| baseline.work_ns(member, step, work);
    let saving_ns = baseline.fixed_ns
        - baseline.replay.step_ns(Scenario { work: &work, transfer: &transfer, ..Scenario::default() });
    (saving_ns >= least_cost * baseline.fixed_ns).then_some(saving_ns)
}

/// The timelines whose host is in every slow group and that are in no fast one, or as near to that as there are any.
fn culprits(cohort: &Cohort, slowness: &Slowness) -> Vec<TimelineId> {
    let job = cohort.job;
    let involved: BTreeSet<TimelineId> = slowness.groups.iter().copied().flatten().copied().collect();
    let is_in_all = |&member: &TimelineId| {
        slowness.groups.iter().all(|group| group.iter().any(|&other| job.host_of(other) == job.host_of(member)))
    };
    let common: Vec<TimelineId> = involved.iter().copied().filter(is_in_all).collect();
    let is_cleared = |member: &TimelineId| slowness.fast_groups.iter().any(|group| group.binary_search(member).is_ok());
    let uncleared = common.iter().copied().filter(|member| !is_cleared(member)).collect();
    [uncleared, common]
        .into_iter()
        .find(|members| !members.is_empty())
        .unwrap_or_else(|| involved.into_iter().collect())
}

fn describe(cohort: &Cohort, slowness: &Slowness) -> Finding {
    let culprits = culprits(cohort, slowness);
    let is_placed = culprits.len() < cohort.members.len();
    let steps: BTreeSet<i64> = slowness.transfers.iter().map(|slow| cohort.numbers[slow.transfer.step]).collect();
    let steps: Vec<i64> = steps.into_iter().collect();
    let whose = if is_placed { format!(" of {}", cohort.job.who(&culprits)) } else { String::new() };
    let when = if steps.len() < cohort.numbers.len() {
        format!(" in steps {}", phrase::ranges(&steps))
    } else {
        String::new()
    };
    let took_ns = stats::mean(slowness.transfers.iter().map(|slow| slow.transfer.ns));
    let expected_ns = stats::mean(slowness.transfers.iter().map(|slow| slow.expected_ns));
    let summary = format!(
        "Transfers{whose} take {} each{when}, against {} {}.",
        time(took_ns),
        time(expected_ns),
        slowness.reference
    );

    let mut evidence =
        vec!["That is from the last member's arrival on, so it is not time spent waiting for a late worker.".into()];
    if let Some(bytes) = slowness.transfers.iter().map(|slow| slow.transfer.bytes).sum::<Option<f64>>() {
        evidence.push(format!("They move {:.1} MB/s.", 1e3 * bytes / (took_ns * slowness.transfers.len() as f64)));
    }
    if !is_placed {
        evidence.push("Every worker takes part in them, so the trace cannot tell which link is slow.".into());
    }
    let finding = Finding { steps, evidence, ..Finding::new(Verdict::Network, Cause::Network, summary, ADVICE) };
    if is_placed { finding.blaming(cohort.job, &culprits) } else { finding }
}

pub(super) fn finding(baseline: &Baseline) -> Option<Finding> {
    let cohort = baseline.cohort;
    let job = cohort.job;
    // Waiting for a member whose calls were not traced looks like transfer.
    let lacks_calls = cohort.left_out.iter().any(|&id| job.timelines[id].lacks_device_events());
    if lacks_calls || job.absent_ranks().is_some() || !job.profile.summary.is_complete() {
        return None;
    }
    let all = transfers::between_hosts(cohort);
    let candidates = [in_some_groups(cohort, &all), everywhere(&all), in_some_steps(baseline, &all)];
    candidates.iter().find_map(|slowness| {
        let saving_ns = saving_ns(baseline, slowness)?;
        Some(Finding { saving_ns, ..describe(cohort, slowness) })
    })
}
