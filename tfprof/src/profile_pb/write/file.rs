//! One `ProfileProto` with a given list of steps: its nodes, then our own field, then the rest of tfprof's.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, Write},
    ops::Range,
    path::Path,
};

use fleetprof_common::{Caveat, Summary, WorkerId};
use fleetprof_files::{Error, Result};
use fleetprof_proto::{
    tensorflow::tfprof::ProfileProto,
    v1::{ProfileShares, WorkerStep},
    wire::{put_bytes, put_int, put_nested},
};
use fleetprof_store::Profile;
use prost::Message;
use rayon::prelude::*;

use super::{
    definitions::{Tables, put_definition},
    execs::put_execs,
    runs::WorkerRuns,
};
use crate::{
    merged_graph::{Graph, GraphNode},
    profile_pb::{
        pieces,
        schema::{SHARES, SUMMARY_FORMAT, map_entry, profile_proto},
    },
};

/// One task encodes the nodes that have about this many bytes of gathered runs.
const PIECE_BYTES: usize = 128 << 10;
/// What a node's definition adds to its piece, and what each frame of its stack does.
const DEFINITION_BYTES: usize = 256;
const FRAME_BYTES: usize = 8;
/// One batch of pieces is encoded while another goes to the disk. That bounds the memory that writing takes.
const BATCH_PIECES: usize = 24;

/// `kept` lists the numbers of the steps to write, rising. Returns the size of the file.
pub(super) fn write(graph: &Graph, kept: &[i64], caveat: Option<Caveat>, path: &Path) -> Result<u64> {
    let profile = graph.profile();
    let gather = |index: usize| WorkerRuns::gather(profile, WorkerId::at(index), kept);
    let (workers, tables) = rayon::join(
        || (0..profile.workers.len()).into_par_iter().with_max_len(1).map(gather).collect::<Result<Vec<_>>>(),
        || Tables::of(graph),
    );
    let contents = Contents { graph, kept, workers: workers?, tables };
    let write_all = || {
        let mut file = File::create(path)?;
        contents.write_nodes(&mut file)?;
        file.write_all(&contents.tail(caveat))?;
        file.metadata()
    };
    Ok(write_all().map_err(Error::writing(path))?.len())
}

struct Contents<'a> {
    graph: &'a Graph<'a>,
    kept: &'a [i64],
    workers: Vec<WorkerRuns>,
    tables: Tables<'a>,
}

impl Contents<'_> {
    fn write_nodes(&self, file: &mut File) -> io::Result<()> {
        let sizes: Vec<usize> = self.graph.nodes.iter().map(|node| self.bytes_to_encode(node)).collect();
        let pieces = pieces::split(sizes.iter().copied(), PIECE_BYTES);
        // A node is never split, so its piece may count as many. Each thread still gets one.
        let heaviest = BATCH_PIECES.div_ceil(rayon::current_num_threads());
        let weight =
            |piece: &Range<usize>| (sizes[piece.clone()].iter().sum::<usize>() / PIECE_BYTES).clamp(1, heaviest);
        let batches = pieces::split(pieces.iter().map(weight), BATCH_PIECES);
        let mut encoded = vec![Vec::new(); BATCH_PIECES];
        let mut next = vec![Vec::new(); BATCH_PIECES];
        // The empty batch at the end lets the last real one be written.
        for batch in batches.into_iter().map(|batch| &pieces[batch]).chain([&[][..]]) {
            let (written, ()) = rayon::join(
                || encoded.iter().try_for_each(|bytes| file.write_all(bytes)),
                || batch.par_iter().zip(&mut next).with_max_len(1).for_each(|(piece, out)| self.put_nodes(out, piece)),
            );
            written?;
            encoded.iter_mut().for_each(Vec::clear);
            std::mem::swap(&mut encoded, &mut next);
        }
        Ok(())
    }

    fn bytes_to_encode(&self, node: &GraphNode) -> usize {
        let runs = node.members.iter().map(|&member| self.workers[member.worker].of_member(member).bytes());
        DEFINITION_BYTES + FRAME_BYTES * self.graph.frames(node).len() + runs.sum::<usize>()
    }

    /// A node's id in the file is its place in the graph.
    fn put_nodes(&self, out: &mut Vec<u8>, piece: &Range<usize>) {
        for index in piece.clone() {
            put_nested(out, profile_proto::NODES, |out| {
                put_int(out, map_entry::KEY, index as i64);
                put_nested(out, map_entry::VALUE, |out| {
                    put_definition(out, self.graph, index, &self.tables);
                    put_execs(out, &self.graph.nodes[index].members, &self.workers, self.kept);
                });
            });
        }
    }

    /// All that follows the nodes.
    fn tail(&self, caveat: Option<Caveat>) -> Vec<u8> {
        let profile = self.graph.profile();
        let summary = stored_summary(profile, self.kept, caveat);
        let shares = ProfileShares {
            summary_json: serde_json::to_string(&summary).expect("a summary has only text for keys"),
            lanes: self.workers.iter().flat_map(|worker| worker.keys.iter().map(|key| key.owner.clone())).collect(),
            frames: self.tables.frames.clone(),
            devices: self.tables.placements.iter().map(|placement| placement.to_string()).collect(),
            steps: stored_steps(profile, self.kept),
            format_version: SUMMARY_FORMAT,
        };
        let rest = ProfileProto {
            nodes: BTreeMap::new(),
            has_trace: !self.tables.frames.is_empty(),
            steps: self.kept.to_vec(),
            id_to_string: self.tables.strings_by_id(),
            miss_accelerator_stream: profile.worker_ids().any(|worker| profile.info(worker).lacks_kernel_times),
        };
        // Ours comes first, so that a file that was cut at any field before it is known to be cut.
        let mut tail = Vec::new();
        put_bytes(&mut tail, SHARES, &shares.encode_to_vec());
        tail.extend(rest.encode_to_vec());
        tail
    }
}

/// The summary, less what would differ between two merges of the same traces.
fn stored_summary(profile: &Profile, kept: &[i64], caveat: Option<Caveat>) -> Summary {
    let mut summary = profile.summary.clone();
    summary.caveats.extend(caveat);
    summary.shares.retain(|shares| shares.caveat().is_some());
    summary.hosts.iter_mut().for_each(|host| host.tracers.clear());
    for (info, key) in summary.hosts.iter_mut().flat_map(|host| &mut host.workers).zip(0..) {
        info.table_key = key;
        info.steps.retain(|step| kept.binary_search(step).is_ok());
    }
    summary
}

fn stored_steps(profile: &Profile, kept: &[i64]) -> Vec<WorkerStep> {
    let mut stored = Vec::new();
    for id in profile.worker_ids() {
        let steps = profile.workers[id].steps.iter().filter(|step| kept.binary_search(&step.number).is_ok());
        stored.extend(steps.map(|step| WorkerStep {
            worker: id.0,
            step: step.number,
            local_step: step.local_number,
            from_job: step.from_job,
            start_ns: step.start.unix_ns(),
            end_ns: step.end.unix_ns(),
        }));
    }
    stored
}
