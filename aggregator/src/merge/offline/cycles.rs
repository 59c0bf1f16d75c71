//! Finds the traces that one process wrote. A profiler on a schedule writes a file for each of its cycles.

use std::{collections::BTreeMap, ops::RangeInclusive};

use fleetprof_common::Step;
use fleetprof_files::content::Format;

use super::trace::{Process, Trace};

/// What all traces of one process have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Signature {
    format: Format,
    given_host: Option<String>,
    /// Empty if the file names none.
    own_host: String,
    rank: Option<i64>,
    world_size: Option<i64>,
    process_id: Option<i64>,
}

impl Signature {
    fn of(trace: &Trace) -> Self {
        let identity = &trace.folded.identity;
        Self {
            format: trace.origin.format,
            given_host: trace.origin.given_host().map(String::from),
            own_host: identity.host.clone(),
            rank: identity.rank,
            world_size: identity.world_size,
            process_id: identity.process_id,
        }
    }
}

/// Every trace is in one process. The processes keep the order in which their first cycles were found.
pub(super) fn group(traces: Vec<Trace>) -> Vec<Process> {
    let mut by_time: Vec<(usize, Trace)> = traces.into_iter().enumerate().collect();
    by_time.sort_by_key(|(_, trace)| trace.period.map(|period| period.start));
    let mut alike: BTreeMap<Signature, Vec<(usize, Process)>> = BTreeMap::new();
    for (place, trace) in by_time {
        let processes = alike.entry(Signature::of(&trace)).or_default();
        let candidates = processes.iter_mut().filter(|(_, process)| continues(process.last(), &trace));
        // Of equally near ones this takes the latest, which is right: a process that was restarted writes no more.
        match candidates.max_by_key(|(_, process)| shared_folders(process.last(), &trace)) {
            Some((_, process)) => process.cycles.push(trace),
            None => processes.push((place, Process { cycles: vec![trace], is_front_end: false })),
        }
    }
    let by_place: BTreeMap<usize, Process> = alike.into_values().flatten().collect();
    by_place.into_values().collect()
}

/// Whether `later` is a further cycle of the process that wrote `earlier`. Their signatures are equal, but that proves
/// little: an XSpace has no process id, and a job in a container gets the same one at every start.
fn continues(earlier: &Trace, later: &Trace) -> bool {
    if !starts_after(earlier, later) {
        return false;
    }
    let identity = &later.folded.identity;
    let has_process_id = identity.process_id.is_some();
    let is_same_place = later.rank_among_several().is_some()
        || !identity.host.is_empty()
        || later.origin.given_host().is_some()
        || later.origin.folder() == earlier.origin.folder();
    let are_inferred = earlier.folded.info.has_inferred_steps() && later.folded.info.has_inferred_steps();
    if !are_inferred && numbers_advance(earlier.steps(), later.steps()) {
        return is_same_place || has_process_id;
    }
    // A second profiler in one process counts its steps anew. The job's own numbers must stay, so they cannot repeat.
    let can_renumber = later.steps().iter().all(|step| !step.from_job);
    is_same_place && has_process_id && can_renumber && (are_inferred || links_advance(earlier, later))
}

fn shared_folders(one: &Trace, other: &Trace) -> usize {
    one.origin.folder().iter().zip(other.origin.folder()).take_while(|(own, others)| own == others).count()
}

/// The device may still be at work on one cycle's last step when the next begins.
fn starts_after(earlier: &Trace, later: &Trace) -> bool {
    let last_step = earlier.steps().iter().filter(|step| step.start.is_known()).max_by_key(|step| step.end);
    last_step.zip(later.period).is_some_and(|(step, later)| later.start > step.start + (step.end - step.start) / 2)
}

fn numbers(steps: &[Step]) -> Option<RangeInclusive<i64>> {
    let numbers = steps.iter().map(|step| step.local_number);
    Some(numbers.clone().min()?..=numbers.max()?)
}

/// The step during which one cycle ends and the next begins may be in both.
pub(super) fn numbers_advance(earlier: &[Step], later: &[Step]) -> bool {
    let both = numbers(earlier).zip(numbers(later));
    both.is_some_and(|(earlier, later)| later.start() > earlier.start() && later.start() >= earlier.end())
}

/// A device's runtime numbers its launches from the start of the process, across all profilers.
pub(super) fn links_advance(earlier: &Trace, later: &Trace) -> bool {
    let both = earlier.folded.links.as_ref().zip(later.folded.links.as_ref());
    both.is_some_and(|(earlier, later)| later.start() > earlier.end())
}
