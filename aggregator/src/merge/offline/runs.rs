//! Of a job that was restarted, only the latest run is merged: its ranks cannot be compared with those of another run.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::PathBuf,
};

use fleetprof_collector::files::FolderName;
use fleetprof_common::caveat::MergeCaveat;
use fleetprof_files::content::Format;

use super::trace::{Period, Process};

/// A restart takes at least this long. Processes with no rank that follow each other sooner may well be of one job.
const LEAST_RESTART_NS: i64 = 5_000_000_000;
const KEPT_PATHS: usize = 32;

/// What only one process of a run can be at a time.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Role {
    Rank(i64),
    /// The host that the trace itself names.
    Host(Format, String),
    /// The file's path without its timestamp.
    Series(PathBuf),
}

impl Role {
    fn of(process: &Process, is_beside_ranks: bool) -> Option<Self> {
        let trace = process.first();
        match (trace.rank_among_several(), &trace.folded.identity.host) {
            (Some(rank), _) => Some(Self::Rank(rank)),
            // Helpers come and go while a job runs.
            _ if is_beside_ranks => None,
            (None, host) if host.is_empty() => trace.origin.series().map(Self::Series),
            (None, host) => Some(Self::Host(trace.origin.format, host.clone())),
        }
    }

    fn least_gap_ns(&self) -> i64 {
        if matches!(self, Self::Rank(_)) { 0 } else { LEAST_RESTART_NS }
    }
}

/// A process that has a time, and its place among all.
#[derive(Clone, Copy)]
struct Timed<'a> {
    place: usize,
    process: &'a Process,
    period: Period,
}

/// A process, and the latest one in its role, which began after its end.
struct Restart<'a> {
    old: Timed<'a>,
    new: Timed<'a>,
}

impl Restart<'_> {
    /// The line is drawn halfway through the restart, which leaves the most room for hosts whose clocks are off.
    fn comes_after(&self, other: Period) -> bool {
        let halfway = self.old.period.end + (self.new.period.start - self.old.period.end) / 2;
        other.start < halfway && other.end < self.new.period.start
    }
}

/// Removes and returns the processes of earlier runs. Adds the folders that tell the runs apart to `run_folders`.
pub(super) fn take_earlier(processes: &mut Vec<Process>, run_folders: &mut BTreeSet<FolderName>) -> Vec<Process> {
    let mut by_input = BTreeMap::<_, Vec<Timed>>::new();
    for (place, process) in processes.iter().enumerate() {
        by_input.entry(process.input()).or_default().extend(process.period().map(|period| Timed {
            place,
            process,
            period,
        }));
    }
    let mut is_earlier = vec![false; processes.len()];
    for timed in by_input.into_values() {
        let restarts = restarts_among(&timed);
        for Restart { old, new } in &restarts {
            is_earlier[old.place] = true;
            run_folders.extend(old.process.first().origin.differing_folders(&new.process.first().origin));
        }
        // The latest run may lack some ranks, and an earlier run's must not stand in for them.
        if let Some(last) = restarts.iter().max_by_key(|restart| restart.old.period.end) {
            timed.iter().filter(|it| last.comes_after(it.period)).for_each(|it| is_earlier[it.place] = true);
        }
    }
    let mut is_earlier = is_earlier.into_iter();
    processes.extract_if(.., |_| is_earlier.next() == Some(true)).collect()
}

fn restarts_among<'a>(processes: &[Timed<'a>]) -> Vec<Restart<'a>> {
    let has_ranks = processes.iter().any(|it| it.process.first().rank_among_several().is_some());
    let mut by_role = BTreeMap::<Role, Vec<Timed>>::new();
    for &timed in processes {
        if let Some(role) = Role::of(timed.process, has_ranks) {
            by_role.entry(role).or_default().push(timed);
        }
    }
    let mut restarts = Vec::new();
    for (role, holders) in by_role {
        let Some(&new) = holders.iter().max_by_key(|it| it.period.start) else { continue };
        let replaced = holders.into_iter().filter(|old| new.period.start - old.period.end > role.least_gap_ns());
        restarts.extend(replaced.map(|old| Restart { old, new }));
    }
    restarts
}

pub(super) fn caveat(earlier: &[Process]) -> Option<MergeCaveat> {
    let traces = earlier.iter().flat_map(|process| &process.cycles);
    let paths: BTreeSet<&String> = traces.map(|trace| &trace.origin.path).collect();
    let files = paths.len() as u64;
    (files > 0).then(|| MergeCaveat::EarlierRunsLeftOut {
        files,
        paths: paths.into_iter().take(KEPT_PATHS).cloned().collect(),
    })
}
