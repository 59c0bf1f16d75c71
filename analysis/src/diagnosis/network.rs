//! Slow transfers: in some groups, in some steps, or everywhere.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::phrase;
use foldhash::HashMap;

use super::{
    Cause, Finding, Verdict,
    cohort::Cohort,
    replay::{Scenario, replay},
    stragglers::Stragglers,
};
use crate::{
    stats::{mean, median, quantile},
    words::{self, time},
};

/// How many times longer than its like a slow transfer takes.
const SLOW: f64 = 2.0;
/// The least cost that is worth a finding, as a part of the step. A busy CPU delays its own collectives.
const LEAST_COST: f64 = 0.05;
const LEAST_CPU_COST: f64 = 0.3;
/// No working link in a cluster is slower than this.
const WORST_LATENCY_NS: f64 = 20e6;
const WORST_BYTES_PER_NS: f64 = 0.05;

/// One collective.
struct Transfer {
    meeting: usize,
    step: usize,
    ns: f64,
    bytes: Option<f64>,
    on_device: bool,
}

/// A collective's kind, size and number of members, and whether it crosses hosts.
type Like<'a> = (&'a str, i64, &'a str, usize, bool);
/// The transfers that are alike, by their workers.
type Table<'a> = BTreeMap<Like<'a>, BTreeMap<Vec<usize>, Vec<Transfer>>>;

/// Shapes as PyTorch writes them, at four bytes an element.
fn bytes_of(shapes: &str) -> Option<f64> {
    let tensors: Vec<Vec<f64>> = serde_json::from_str(shapes).ok()?;
    Some(4.0 * tensors.first()?.iter().product::<f64>())
}

fn table<'a>(cohort: &Cohort<'a>) -> Table<'a> {
    let (job, mut table, mut seen) = (cohort.job, Table::new(), BTreeSet::new());
    for (member, &at) in cohort.members.iter().enumerate() {
        let activity = &job.workers[at];
        for (step, call) in
            (0..cohort.numbers.len()).flat_map(|step| cohort.calls(member, step).map(move |it| (step, it)))
        {
            let Some(meeting) = job.timings[at][call].meeting.filter(|&meeting| seen.insert(meeting)) else { continue };
            let members = &job.meetings[meeting];
            let mut workers: Vec<usize> = members.iter().map(|member| job.workers[member.0].worker).collect();
            workers.sort_unstable();
            let host = |worker: usize| job.profile.workers[worker].host;
            let crosses = host(workers[0]) != host(workers[workers.len() - 1]);
            let ((payload, shapes), first) = (activity.queueing[call].size, activity.caller.calls[call]);
            let (kind, shapes) = (
                &activity.caller.channels[first.channel as usize].kind,
                job.profile.workers[activity.worker].string(shapes),
            );
            let waiting = members.iter().map(|&(at, call)| job.timings[at][call]).filter(|timing| timing.waits_for_all);
            let ns =
                quantile(waiting.map(|timing| timing.transfer_ns as f64), if first.is_pairwise() { 1.0 } else { 0.5 });
            let bytes = if payload > 0 { Some(payload as f64) } else { bytes_of(shapes) };
            let alike = table.entry((kind, payload, shapes, workers.len(), crosses)).or_default();
            alike.entry(workers).or_default().push(Transfer { meeting, step, ns, bytes, on_device: first.on_device });
        }
    }
    table
}

/// Transfers to blame, each with the time that it should take, and the workers of their groups.
#[derive(Default)]
struct Slow<'t> {
    transfers: Vec<(&'t Transfer, f64)>,
    groups: Vec<&'t [usize]>,
    /// The groups that are like those, and fast.
    fast_groups: Vec<&'t [usize]>,
}

fn in_some_groups<'t>(cohort: &Cohort, table: &'t Table) -> Slow<'t> {
    let mut slow = Slow::default();
    let mut role_of = HashMap::default();
    cohort
        .roles
        .iter()
        .zip(0..)
        .for_each(|(members, role)| role_of.extend(members.iter().map(|&it| (cohort.worker(it), role))));
    let usual = |transfers: &[Transfer]| median(transfers.iter().map(|it| it.ns));
    for (like, groups) in table.iter().filter(|(like, _)| like.4) {
        // Where sizes are unknown, only groups of the same stages are sure to move the same.
        let mut comparable = BTreeMap::<BTreeSet<_>, Vec<_>>::new();
        for group in groups.iter().filter(|(_, transfers)| transfers.len() >= super::cohort::LEAST_STEPS) {
            let roles = group.0.iter().map(|worker| role_of.get(worker)).filter(|_| like.1 == 0 && like.2.is_empty());
            comparable.entry(roles.collect()).or_default().push(group);
        }
        for groups in comparable.into_values() {
            let typical = median(groups.iter().map(|(_, transfers)| usual(transfers)));
            let (late, fast): (Vec<_>, Vec<_>) =
                groups.into_iter().partition(|(_, transfers)| usual(transfers) > SLOW * typical);
            if !late.is_empty() {
                slow.transfers.extend(late.iter().flat_map(|(_, transfers)| transfers.iter().map(|it| (it, typical))));
                slow.groups.extend(late.iter().map(|(workers, _)| &workers[..]));
                slow.fast_groups.extend(fast.iter().map(|(workers, _)| &workers[..]));
            }
        }
    }
    slow
}

/// `bound` gives the longest that each of one group's transfers may take, and what it should take.
fn past<'t>(table: &'t Table, bound: impl Fn(&[Transfer]) -> Option<(f64, f64)>) -> Slow<'t> {
    let mut slow = Slow::default();
    for (workers, transfers) in table.iter().filter(|(like, _)| like.4).flat_map(|(_, groups)| groups) {
        let Some((most, typical)) = bound(transfers) else { continue };
        let before = slow.transfers.len();
        slow.transfers.extend(transfers.iter().filter(|it| it.ns > most).map(|it| (it, typical)));
        if slow.transfers.len() > before { &mut slow.groups } else { &mut slow.fast_groups }.push(workers);
    }
    slow
}

pub(super) fn finding(cohort: &Cohort, stragglers: &Stragglers, mended: f64) -> Option<Finding> {
    // Waiting for a rank that has no trace looks like transfer.
    if cohort.job.absent_ranks().is_some() || !cohort.job.profile.summary.is_complete() {
        return None;
    }
    let (table, steps) = (table(cohort), cohort.numbers.len());
    let in_some_steps = |transfers: &[Transfer]| {
        let longest_by_step = transfers.iter().fold(vec![0.0f64; steps], |mut longest, it| {
            longest[it.step] = longest[it.step].max(it.ns);
            longest
        });
        let typical = quantile(longest_by_step.into_iter().filter(|&ns| ns > 0.0), 0.25);
        Some(((1.5 * SLOW * typical).max(typical + 0.1 * mended), typical))
    };
    let everywhere = |transfers: &[Transfer]| {
        let worst = WORST_LATENCY_NS + transfers[0].bytes? / WORST_BYTES_PER_NS;
        (quantile(transfers.iter().map(|it| it.ns), 0.25) > worst).then_some((0.0, worst / 20.0))
    };
    let rules = [
        (in_some_groups(cohort, &table), "in other groups"),
        (past(&table, everywhere), "on a gigabit link"),
        (past(&table, in_some_steps), "in other steps"),
    ];
    rules.into_iter().find_map(|(slow, yardstick)| {
        let typical: HashMap<usize, f64> = slow.transfers.iter().map(|(it, typical)| (it.meeting, *typical)).collect();
        let least = if slow.transfers.first()?.0.on_device { LEAST_COST } else { LEAST_CPU_COST };
        let transfer = |member: usize, call: usize| {
            let timing = cohort.job.timings[cohort.members[member]][call];
            Some(typical.get(&timing.meeting?)?.min(timing.transfer_ns as f64))
        };
        let work = |member, step, work: &_| stragglers.fixed(member, step, work);
        let saving_ns = mended - replay(cohort, Scenario { work: &work, transfer: &transfer });
        (saving_ns >= least * mended).then(|| Finding { saving_ns, ..describe(cohort, &slow, yardstick) })
    })
}

fn describe(cohort: &Cohort, slow: &Slow, yardstick: &str) -> Finding {
    let profile = cohort.job.profile;
    let host = |worker: &usize| profile.workers[*worker].host;
    let in_all =
        |worker: &&usize| slow.groups.iter().all(|group| group.iter().any(|other| host(other) == host(worker)));
    let is_cleared = |worker: &&usize| slow.fast_groups.iter().any(|group| group.contains(worker));
    let involved: BTreeSet<&usize> = slow.groups.iter().copied().flatten().collect();
    let common: Vec<&usize> = involved.iter().copied().filter(in_all).collect();
    let narrowed =
        [common.iter().copied().filter(|it| !is_cleared(it)).collect(), common, involved.into_iter().collect()];
    let workers: Vec<usize> =
        narrowed.into_iter().find(|it: &Vec<_>| !it.is_empty()).into_iter().flatten().copied().collect();
    let steps: BTreeSet<i64> = slow.transfers.iter().map(|(it, _)| cohort.numbers[it.step]).collect();
    let steps: Vec<i64> = steps.into_iter().collect();
    let when = if steps.len() < cohort.numbers.len() {
        format!(" in steps {}", phrase::ranges(&steps))
    } else {
        String::new()
    };
    let (took, typical) = (mean(slow.transfers.iter().map(|it| it.0.ns)), mean(slow.transfers.iter().map(|it| it.1)));
    let is_placed = workers.len() < cohort.members.len();
    let whose =
        if is_placed { format!("Transfers of {}", words::workers(profile, &workers)) } else { "Transfers".into() };
    let summary = format!("{whose} take {} each{when}, against {} {yardstick}.", time(took), time(typical));
    let mut finding = Finding { steps, ..Finding::new(Verdict::Network, Cause::Network, summary) };
    finding
        .evidence
        .push("That is from the last member's arrival on, so it is not time spent waiting for a late worker.".into());
    if let Some(bytes) = slow.transfers.iter().map(|it| it.0.bytes).sum::<Option<f64>>() {
        finding.evidence.push(format!("They move {:.1} MB/s.", 1e3 * bytes / (took * slow.transfers.len() as f64)));
    }
    if is_placed {
        return finding.blaming(profile, &workers);
    }
    finding.evidence.push("Every worker takes part in them, so the trace cannot tell which link is slow.".into());
    finding
}
