//! A whole profile from the fields of a `ProfileProto`.

use std::{ops::Range, path::Path};

use fleetprof_common::{HostTime, Spans, StepId, Summary, Worker};
use fleetprof_proto::v1::{ProfileShares, SpanColumns};
use fleetprof_store::{Events, Profile, summary_from_format_1};
use rayon::prelude::*;

use super::{
    damage::Damage,
    foreign,
    layout::{Shares, lay_out},
    raw::RawProfile,
    spans::{SpanReader, Writer},
};
use crate::profile_pb::{pieces, schema::SUMMARY_FORMAT};

/// About this many bytes of runs are one task, and their spans one batch for each worker.
const PIECE_BYTES: usize = 4 << 20;

/// One worker's spans from one piece of the file.
struct Batch {
    worker: usize,
    packed: SpanColumns,
    /// Empty for our own files, which state when each step began and ended.
    timed_spans: Vec<TimedSpan>,
}

struct TimedSpan {
    step: StepId,
    start: HostTime,
    end: HostTime,
}

/// `default_host` is for a file that names no host.
pub(super) fn assemble(path: &Path, mut raw: RawProfile, default_host: &str) -> Result<Profile, Damage> {
    let writer = if raw.shares.is_some() { Writer::Fleetprof } else { Writer::Tfprof };
    let Shares { summary, of_profile, of_nodes } = take_shares(&mut raw, default_host)?;
    let (workers, layout) = lay_out(&summary, &of_profile, of_nodes)?;
    // The clock offsets are needed to read the events, so the profile is built once without them.
    let tables = Profile::new(path, summary, workers, Vec::new(), Vec::new());
    let clock_offsets_ns: Vec<Vec<i64>> = tables.worker_ids().map(|worker| tables.clock_offsets(worker)).collect();
    let Profile { mut summary, mut workers, .. } = tables;

    let read_piece = |piece: Range<usize>| {
        let mut reader = SpanReader::new(&layout, &clock_offsets_ns, writer);
        piece.into_iter().try_for_each(|index| reader.read_node(index, &raw.nodes[index]))?;
        let by_worker = reader.spans.iter().enumerate().filter(|(_, spans)| !spans.rows.is_empty());
        Ok(by_worker.map(|(worker, spans)| Batch::new(worker, spans, writer)).collect())
    };
    let node_bytes = raw.nodes.iter().map(|node| node.execs.iter().map(|exec| exec.bytes.len()).sum());
    let pieces = pieces::split(node_bytes, PIECE_BYTES);
    let batches = pieces.into_par_iter().map(read_piece).collect::<Result<Vec<Vec<_>>, Damage>>()?;
    let mut events = vec![Vec::new(); workers.len()];
    for batch in batches.into_iter().flatten() {
        if writer == Writer::Tfprof {
            batch.add_to_totals(&mut summary, &mut workers[batch.worker]);
        }
        events[batch.worker].push(batch.packed);
    }

    let events = events.into_iter().map(Events::Packed).collect();
    let profile = Profile::new(path, summary, workers, of_profile.frames.clone(), events);
    let keys_name_hosts = of_profile.lanes.iter().any(|owner| owner.key != owner.device);
    Ok(if writer == Writer::Tfprof && !keys_name_hosts { profile.with_guessed_host() } else { profile })
}

fn take_shares(raw: &mut RawProfile, default_host: &str) -> Result<Shares, Damage> {
    match raw.shares.take() {
        Some(of_profile) => {
            let summary = read_summary(&of_profile).map_err(|_| Damage::WorkersDoNotFit)?;
            let of_nodes = raw.nodes.iter_mut().map(|node| std::mem::take(&mut node.shares)).collect();
            Ok(Shares { summary, of_profile, of_nodes })
        }
        None if raw.rest.is_empty() && raw.nodes.iter().any(|node| !node.shares.is_empty()) => {
            Err(Damage::EndsAfterNodes)
        }
        None => foreign::shares(raw, default_host),
    }
}

fn read_summary(shares: &ProfileShares) -> serde_json::Result<Summary> {
    if shares.format_version < SUMMARY_FORMAT {
        return summary_from_format_1(serde_json::from_str(&shares.summary_json)?);
    }
    serde_json::from_str(&shares.summary_json)
}

impl Batch {
    fn new(worker: usize, spans: &Spans, writer: Writer) -> Self {
        let mut timed_spans = Vec::new();
        if writer == Writer::Tfprof {
            let timed = spans.rows.iter().filter(|span| span.start.is_known());
            timed_spans.extend(timed.map(|span| TimedSpan { step: span.step, start: span.start, end: span.end() }));
        }
        Self { worker, packed: spans.pack(), timed_spans }
    }

    /// Counts its events, and widens each step to hold its spans.
    fn add_to_totals(&self, summary: &mut Summary, worker: &mut Worker) {
        summary.hosts[worker.host].workers[worker.place].events += u64::from(self.packed.count);
        for span in &self.timed_spans {
            let Some(place) = span.step.step() else { continue };
            let step = &mut worker.steps[place];
            step.start = if step.start.is_known() { step.start.min(span.start) } else { span.start };
            step.end = step.end.max(span.end);
        }
    }
}
