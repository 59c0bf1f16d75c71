//! Finds kernels that communicate although the collector does not know their names.
//!
//! Such a kernel begins at different times on different devices and ends on them together, call after call, since each
//! spins until the last has come. An ordinary kernel that follows a collective may end together too, but it also begins
//! together, and so does not count.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{CommonTime, OpId, StepId, TimeRange, Worker, stats};

use super::{activity::Activity, events::DeviceEvents, timeline::Timeline};

/// Only a job's first timelines are sampled. That many hold whole groups in any usual layout.
pub(super) const SAMPLED_TIMELINES: usize = 64;
const RUNS_IN_A_STEP: usize = 6;
const MOST_RUNS: usize = 96;
const LEAST_RUNS: usize = 6;
/// A kernel that takes less than this share of every device's kernel time could hide no wait that matters.
const LEAST_SHARE: f64 = 0.005;
/// A partner is sought for this many timelines. All but a quarter of them must have one.
const PROBES: usize = 4;
/// This share of the runs must end within the next limit of their partner's.
const TOGETHER_SHARE: f64 = 0.9;
const MOST_END_SPREAD_NS: i64 = 1_000_000;
/// A run waited, or was waited for, if the starts lie this many times further apart than ends do, and than a tracer
/// can tell.
const START_SPREAD_FACTOR: i64 = 5;
const RESOLUTION_NS: i64 = 4_000;
/// This many runs must show that, and this share of them.
const LEAST_WAITS: usize = 3;
const LEAST_WAITING_SHARE: f64 = 0.1;

/// Where a run stands in the job's program.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Position {
    step: i64,
    ordinal: usize,
}

/// What one device ran of one kernel.
#[derive(Clone, Default)]
struct Runs {
    total_ns: f64,
    /// The step of its latest run, and how many runs that has had.
    step: StepId,
    in_step: usize,
    sampled: BTreeMap<Position, TimeRange>,
}

/// Some runs of each of one device's kernels.
#[derive(Default)]
pub(super) struct KernelSample {
    kernels: BTreeMap<OpId, Runs>,
    total_ns: f64,
}

impl KernelSample {
    /// `ops` is by node.
    pub(super) fn of(device: &DeviceEvents, worker: &Worker, ops: &[OpId]) -> Self {
        let mut call_ends: Vec<_> = device.calls.iter().map(|event| event.call.end).collect();
        call_ends.sort_unstable();
        // A kernel may be started early and held up by a known collective, with whose end it then ends.
        let spans_a_calls_end = |run: TimeRange| {
            let next = call_ends.get(call_ends.partition_point(|&end| end <= run.start + RESOLUTION_NS));
            next.is_some_and(|&end| end <= run.end)
        };
        let mut by_node = vec![Runs::default(); ops.len()];
        for work in device.work.iter().filter(|work| work.fragment.activity == Activity::Compute) {
            let Some(place) = work.step.step() else { continue };
            let runs = &mut by_node[work.fragment.node];
            runs.in_step = if runs.step == work.step { runs.in_step + 1 } else { 1 };
            runs.step = work.step;
            runs.total_ns += work.fragment.duration_ns() as f64;
            let range = work.fragment.range();
            if runs.in_step <= RUNS_IN_A_STEP && runs.sampled.len() < MOST_RUNS && !spans_a_calls_end(range) {
                runs.sampled.insert(Position { step: worker.steps[place].number, ordinal: runs.in_step }, range);
            }
        }
        let total_ns = by_node.iter().map(|runs| runs.total_ns).sum();
        let kernels = ops.iter().copied().zip(by_node).filter(|(_, runs)| runs.sampled.len() >= LEAST_RUNS).collect();
        Self { kernels, total_ns }
    }
}

/// How much later one run starts and ends than the same run on another device.
#[derive(Clone, Copy)]
struct Lag {
    start_ns: i64,
    end_ns: i64,
}

fn shows_waits(lags: &[Lag]) -> bool {
    let end_spread_ns = stats::quantile(lags.iter().map(|lag| lag.end_ns.saturating_abs()), TOGETHER_SHARE);
    if end_spread_ns > MOST_END_SPREAD_NS {
        return false;
    }
    let apart_ns = START_SPREAD_FACTOR * end_spread_ns.max(RESOLUTION_NS);
    let is_wait = |lag: &&Lag| lag.end_ns.saturating_abs() <= end_spread_ns && lag.start_ns.saturating_abs() > apart_ns;
    let waits = lags.iter().filter(is_wait).count();
    waits >= LEAST_WAITS && waits as f64 >= LEAST_WAITING_SHARE * lags.len() as f64
}

type AlignedRuns = BTreeMap<Position, TimeRange<CommonTime>>;

fn wait_for_each_other(ours: &AlignedRuns, theirs: &AlignedRuns) -> bool {
    let lag = |(position, own): (&Position, &TimeRange<CommonTime>)| {
        theirs.get(position).map(|other| Lag { start_ns: own.start - other.start, end_ns: own.end - other.end })
    };
    let lags: Vec<Lag> = ours.iter().filter_map(lag).collect();
    if lags.len() < LEAST_RUNS {
        return false;
    }
    // With no known collective, the clocks may be far apart. Then it is only the changes from run to run that tell. The
    // starts lose their own usual lag, or a kernel that is always slower on one device would seem to wait.
    let usual_start_ns = stats::median(lags.iter().map(|lag| lag.start_ns));
    let usual_end_ns = stats::median(lags.iter().map(|lag| lag.end_ns));
    let change = |lag: &Lag| Lag {
        start_ns: lag.start_ns.saturating_sub(usual_start_ns),
        end_ns: lag.end_ns.saturating_sub(usual_end_ns),
    };
    shows_waits(&lags) || shows_waits(&lags.iter().map(change).collect::<Vec<_>>())
}

fn communicates(op: OpId, sampled: &[(&Timeline, &KernelSample)]) -> bool {
    let aligned = |(timeline, sample): &(&Timeline, &KernelSample)| {
        let runs = sample.kernels.get(&op)?.sampled.iter();
        Some(runs.map(|(&position, &range)| (position, timeline.aligned_range(range))).collect())
    };
    let all: Vec<AlignedRuns> = sampled.iter().filter_map(aligned).collect();
    let probes = (0..all.len()).step_by(all.len().div_ceil(PROBES).max(1));
    let may_fail = probes.len() / 4;
    let has_partner =
        |probe: usize| (0..all.len()).any(|other| other != probe && wait_for_each_other(&all[probe], &all[other]));
    all.len() > 1 && probes.filter(|&probe| !has_partner(probe)).nth(may_fail).is_none()
}

/// Rising. The timelines must have their clocks.
pub(super) fn find(sampled: &[(&Timeline, &KernelSample)]) -> Vec<OpId> {
    let mut candidates = BTreeSet::new();
    for (_, sample) in sampled {
        let heavy = sample.kernels.iter().filter(|(_, runs)| runs.total_ns >= LEAST_SHARE * sample.total_ns);
        candidates.extend(heavy.map(|(&op, _)| op));
    }
    candidates.into_iter().filter(|&op| communicates(op, sampled)).collect()
}
