//! Finds the processes that only feed a job, such as the one that takes a model server's requests.
//!
//! What repeats in such a process is no step of the model, so comparing it with the ranks would mislead.

use std::collections::BTreeSet;

use super::trace::{Process, Trace};

pub(super) fn mark(processes: &mut [Process]) {
    let job_of = |process: &Process| (process.first().origin.folder_input, process.first().origin.format);
    let ranked = processes.iter().filter(|process| process.first().folded.identity.rank.is_some());
    let jobs_with_ranks: BTreeSet<_> = ranked.map(job_of).collect();
    for process in processes {
        process.is_front_end =
            jobs_with_ranks.contains(&job_of(process)) && process.cycles.iter().all(does_no_model_work);
    }
}

/// A trace may list devices that it never used, and a damaged one may have lost its rank.
fn does_no_model_work(Trace { folded, .. }: &Trace) -> bool {
    let uses_device = folded.worker.lanes.iter().any(|lane| lane.device.is_some());
    folded.identity.rank.is_none()
        && !uses_device
        && folded.calls.is_empty()
        && folded.info.events > 0
        && !folded.info.is_lossy()
}
