//! Waits that left no span, such as a barrier outside the traced backend. They show as gaps that begin at different
//! times on several workers and end together, step after step.

use std::collections::{BTreeMap, BTreeSet};

use super::Job;

/// How far apart the ends of one wait may lie, and how many times farther its starts must.
const TOGETHER_NS: i64 = 2_000_000;
const SPREAD: i64 = 20;
/// In how many steps, of one, a gap must be seen to end so. It then counts as a wait in all.
const LEAST_SEEN: f64 = 0.3;

/// Takes such gaps out of the workers' own time. Returns whether there were any.
pub(super) fn find_waits(job: &mut Job) -> bool {
    // Each gap's end and start on the common clock, then its worker, step and place there.
    let mut gaps = BTreeMap::<i64, Vec<(i64, i64, [usize; 3])>>::new();
    for (at, worker) in job.workers.iter().enumerate().filter(|(at, _)| job.clocks[*at].is_some()) {
        for (index, step) in worker.steps.iter().enumerate() {
            let common = |time: i64| time.saturating_sub(job.offset_ns(at));
            let own = step
                .long_gaps
                .iter()
                .zip(0..)
                .map(|(gap, place)| (common(gap.end), common(gap.start), [at, index, place]));
            gaps.entry(step.number).or_default().extend(own);
        }
    }
    let mut found = vec![Vec::new(); job.workers.len()];
    for gaps in gaps.values_mut() {
        gaps.sort_unstable();
        for together in gaps.chunk_by(|a, b| b.0.saturating_sub(a.0) <= TOGETHER_NS) {
            let starts = together.iter().map(|gap| gap.1);
            let apart = starts.clone().max().unwrap_or(0).saturating_sub(starts.min().unwrap_or(0));
            if apart / SPREAD > together[together.len() - 1].0.saturating_sub(together[0].0).max(TOGETHER_NS / 10) {
                together.iter().for_each(|&(.., [at, index, place])| found[at].push((index, place)));
            }
        }
    }
    let mut any = false;
    for (worker, found) in job.workers.iter_mut().zip(found) {
        let mut seen = BTreeMap::<u32, BTreeSet<usize>>::new();
        found
            .into_iter()
            .for_each(|(step, gap)| _ = seen.entry(worker.steps[step].long_gaps[gap].before).or_default().insert(step));
        seen.retain(|_, steps| steps.len() > 1 && steps.len() as f64 >= LEAST_SEEN * worker.steps.len() as f64);
        if !seen.is_empty() {
            worker.steps.iter_mut().for_each(|step| step.count_as_waits(|before| seen.contains_key(&before)));
            any = true;
        }
    }
    any
}
