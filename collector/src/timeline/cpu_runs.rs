//! Steps of a job whose programs run on the CPU's other threads, while the loop goes on and queues more.
//!
//! The host's markers then time only the queueing. As on a device, a step lasts until its work is done. But no event
//! ties a run to the call that queued it, so the two are matched by their order.

use std::ops::Range;

use fleetprof_common::{HostTime, StringId};
use foldhash::HashMap;

use super::marker::Marker;

/// One run of one program, as far as the trace has it.
#[derive(Debug, Clone, Copy)]
struct Run {
    id: i64,
    program: StringId,
    start: HostTime,
    end: HostTime,
    ops: usize,
}

#[derive(Default)]
pub(crate) struct CpuRuns {
    /// A run's ops lie on several threads, so it has several of these.
    pieces: Vec<Run>,
    names: HashMap<StringId, String>,
}

impl Run {
    fn extend(&mut self, piece: &Run) {
        self.start = self.start.min(piece.start);
        self.end = self.end.max(piece.end);
        self.ops += piece.ops;
    }
}

impl CpuRuns {
    /// `program` gives its id and its name, and is called only at the start of a piece.
    #[inline]
    pub(crate) fn add_op<'a>(&mut self, id: i64, op: Range<HostTime>, program: impl FnOnce() -> (StringId, &'a [u8])) {
        let mut piece = Run { id, program: StringId::EMPTY, start: op.start, end: op.end, ops: 1 };
        if let Some(last) = self.pieces.last_mut().filter(|last| last.id == id) {
            return last.extend(&piece);
        }
        let (program, name) = program();
        self.names.entry(program).or_insert_with(|| String::from_utf8_lossy(name).into());
        piece.program = program;
        self.pieces.push(piece);
    }

    pub(super) fn shift(&mut self, ns: i64) {
        for piece in &mut self.pieces {
            piece.start = piece.start + ns;
            piece.end = piece.end + ns;
        }
    }

    /// The name of the program that takes the most time, and its runs in order.
    fn main_program(&self) -> Option<(&str, Vec<Run>)> {
        let mut runs = HashMap::<(StringId, i64), Run>::default();
        for piece in &self.pieces {
            runs.entry((piece.program, piece.id)).and_modify(|run| run.extend(piece)).or_insert(*piece);
        }
        let mut total_ns = HashMap::<StringId, i64>::default();
        for run in runs.values() {
            let total = total_ns.entry(run.program).or_default();
            *total = total.saturating_add(run.end - run.start);
        }
        let (main, _) = total_ns.into_iter().max_by_key(|&(program, ns)| (ns, program))?;
        let mut runs: Vec<Run> = runs.into_values().filter(|run| run.program == main).collect();
        runs.sort_by_key(|run| (run.start, run.id));
        Some((&self.names[&main], runs))
    }
}

/// How many runs were queued before the first of the calls. No run starts before its call, so this is exact if the
/// queue was ever empty, and else the least that it can be.
fn backlog(calls: &[HostTime], runs: &[Run]) -> usize {
    let started_by = |call: HostTime| runs.partition_point(|run| run.start < call);
    let least = calls.iter().enumerate().map(|(place, &call)| started_by(call).saturating_sub(place)).max();
    let first_is_cut = matches!(runs, [first, second, ..] if first.ops < second.ops);
    least.unwrap_or(0).max(first_is_cut.into())
}

/// Moves the steps to where their work ran, if most end before it does. Those whose work the trace lacks are left out.
/// `calls_of` gives the calls that run the program of a name, in order.
pub(super) fn follow_work(
    cpu_runs: &CpuRuns,
    calls_of: impl FnOnce(&str) -> Vec<Range<HostTime>>,
    steps: &mut Vec<Marker>,
) {
    let Some((program, runs)) = cpu_runs.main_program() else { return };
    let calls: Vec<HostTime> = calls_of(program).into_iter().map(|call| call.start).collect();
    let backlog = backlog(&calls, &runs);
    // The last run that was queued before an instant. It is in the trace unless the second option is None.
    let last_run_before = |instant: HostTime| {
        let queued = backlog + calls.partition_point(|&call| call < instant);
        Some(runs.get(queued.checked_sub(1)?))
    };
    let next_starts = steps.iter().skip(1).map(|next| next.start);
    let ends: Vec<HostTime> = next_starts.chain(steps.last().map(|last| last.end)).collect();
    let is_behind = |&&end: &&HostTime| last_run_before(end).flatten().is_some_and(|run| run.end > end);
    if calls.is_empty() || 2 * ends.iter().filter(is_behind).count() <= ends.len() {
        return;
    }
    let done_by = |instant: HostTime| match last_run_before(instant) {
        Some(run) => run.map(|run| run.end.max(instant)),
        None => Some(instant),
    };
    let moved = steps
        .iter()
        .zip(ends)
        .map_while(|(step, end)| Some(Marker { start: done_by(step.start)?, end: done_by(end)?, ..*step }));
    *steps = moved.collect();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn runs(starts: &[i64]) -> Vec<Run> {
        let run = |&ns: &i64| {
            let start = HostTime::from_unix_ns(ns);
            Run { id: ns, program: StringId::EMPTY, start, end: start + 10, ops: 3 }
        };
        starts.iter().map(run).collect()
    }

    #[test]
    fn runs_that_were_queued_before_the_trace_show_once_the_queue_has_been_empty() {
        let calls = |times: &[i64]| times.iter().map(|&ns| HostTime::from_unix_ns(ns)).collect::<Vec<_>>();
        assert_eq!(backlog(&calls(&[1, 2, 3]), &runs(&[5, 15, 25])), 0);
        assert_eq!(backlog(&calls(&[1, 2, 100]), &runs(&[5, 15, 25, 35, 101])), 2);
        let mut cut = runs(&[5, 15, 25]);
        cut[0].ops = 1;
        assert_eq!(backlog(&calls(&[1, 2]), &cut), 1);
    }
}
