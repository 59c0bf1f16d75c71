//! Writing `profile.pb`. Its bytes depend only on what was recorded: never on arrival order, threads or the time.

use std::{collections::BTreeMap, fs::File, io::Write, path::Path};

use fleetprof_proto::{
    tensorflow::tfprof::{CodeDef, ProfileNode, ProfileProto, Tuple, code_def::Trace},
    v1::{NodeDefinition, NodeShare, ProfileShares, WorkerStep},
    wire::{put_bytes, put_int, put_nested},
};
use foldhash::HashMap;
use prost::Message;
use rayon::prelude::*;

use super::{
    SHARES_FIELD,
    runs::{WorkerRuns, put_execs},
};
use crate::{
    Error, Profile, Result, device,
    merge::{Graph, GraphNode},
    node, phrase,
};

/// An event's time and memory entries, without the key that they come under.
const TYPICAL_EVENT_BYTES: usize = 72;
/// Nodes are encoded in pieces that come from about this many bytes of runs, a wave of pieces at a time.
const PIECE_BYTES: usize = 128 << 10;
const WAVE_PIECES: usize = 24;

/// Writes as many of the first steps as fit in `limit` bytes, and returns a caveat if that is not all of them.
/// With `only_step`, the others are not wanted.
pub fn write(profile: &Profile, path: &Path, limit: u64, only_step: Option<i64>) -> Result<Option<String>> {
    let workers: Vec<usize> = (0..profile.workers.len()).collect();
    let graph = Graph::new(profile, &workers, |_, _| true);
    let mut estimates: BTreeMap<i64, f64> = BTreeMap::new();
    for (index, worker) in profile.workers.iter().enumerate() {
        let device = worker.nodes.iter().map(|node| worker.string(node.device).len()).max().unwrap_or(0);
        let event_bytes = TYPICAL_EVENT_BYTES + profile.host_of(index).name.len() + device;
        for step in worker.steps.iter().filter(|step| only_step.is_none_or(|only| only == step.number)) {
            *estimates.entry(step.number).or_default() += step.events as f64 * event_bytes as f64;
        }
    }
    let (steps, estimates): (Vec<i64>, Vec<f64>) = estimates.into_iter().unzip();
    let fitting =
        |budget: f64| estimates.iter().scan(0.0, |sum, bytes| (*sum + bytes <= budget).then(|| *sum += bytes)).count();
    // Only writing tells the true size. When all steps might fit, they are tried.
    let mut count = if fitting(1.5 * limit as f64) == steps.len() {
        steps.len()
    } else {
        fitting(limit as f64).max(usize::from(limit > 0))
    };
    loop {
        let caveat = (count < steps.len()).then(|| {
            let held =
                if count == 0 { "none".into() } else { format!("only {count} ({})", phrase::ranges(&steps[..count])) };
            format!(
                "profile.pb holds {held} of the session's {}, to stay under its size limit. \
                 The session folder holds them all; raise max_profile_mb to keep more in profile.pb.",
                phrase::count(steps.len(), "step")
            )
        });
        let size = write_steps(&graph, &steps[..count], caveat.clone(), path)?;
        if size <= limit || count == 0 {
            return Ok(caveat);
        }
        count = fitting(estimates[..count].iter().sum::<f64>() * limit as f64 / size as f64).min(count - 1);
    }
}

/// Strings, frames and devices, numbered in the order in which the sorted nodes use them.
#[derive(Default)]
struct Numbering<'a> {
    strings: HashMap<&'a str, i64>,
    frames: HashMap<u32, (u32, Trace)>,
    devices: HashMap<&'a str, u32>,
}

impl<'a> Numbering<'a> {
    fn of(graph: &Graph<'a>, shares: &mut ProfileShares) -> Self {
        let (profile, mut numbering) = (graph.profile(), Self::default());
        for node in &graph.nodes {
            let mut before = std::ptr::null();
            for &member in &node.members {
                let definition = &*graph.own(member).definition;
                if std::ptr::eq(std::mem::replace(&mut before, definition), definition) {
                    continue;
                }
                for &id in &definition.frames {
                    numbering.frames.entry(id).or_insert_with(|| {
                        let frame = &profile.frames[id as usize];
                        shares.frames.push(frame.clone());
                        let [file_id, function_id, line_id] = [&frame.file, &frame.function, &frame.text].map(|text| {
                            let next = numbering.strings.len() as i64;
                            *numbering.strings.entry(text).or_insert(next)
                        });
                        let trace =
                            Trace { lineno: frame.line, func_start_line: frame.function_line, ..Trace::default() };
                        (shares.frames.len() as u32 - 1, Trace { file_id, function_id, line_id, ..trace })
                    });
                }
            }
        }
        let devices =
            profile.workers.iter().flat_map(|worker| &worker.strings).filter(|text| device::is_canonical(text));
        let devices: std::collections::BTreeSet<&str> = devices.map(String::as_str).chain([""]).collect();
        shares.devices = devices.iter().map(|&device| device.into()).collect();
        numbering.devices = devices.into_iter().zip(0..).collect();
        numbering
    }
}

fn write_steps(graph: &Graph, kept: &[i64], caveat: Option<String>, path: &Path) -> Result<u64> {
    let profile = graph.profile();
    let mut shares = ProfileShares::default();
    let gather = |index| WorkerRuns::gather(profile, index, kept);
    let (workers, numbering) = rayon::join(
        || (0..profile.workers.len()).into_par_iter().with_max_len(1).map(gather).collect::<Result<Vec<_>>>(),
        || Numbering::of(graph, &mut shares),
    );
    let workers = workers?;

    let mut pieces = Vec::new();
    let (mut first, mut bytes) = (0, 0);
    for (id, node) in graph.nodes.iter().enumerate() {
        bytes +=
            256 + node.members.iter().map(|member| workers[member.worker as usize].size_of(member.node)).sum::<usize>();
        if bytes >= PIECE_BYTES || id + 1 == graph.nodes.len() {
            pieces.push(first..id + 1);
            (first, bytes) = (id + 1, 0);
        }
    }
    let encode = |(ids, out): (&std::ops::Range<usize>, &mut Vec<u8>)| {
        let mut runs = Vec::new();
        for id in ids.clone() {
            runs.clear();
            graph.nodes[id]
                .members
                .iter()
                .for_each(|&member| workers[member.worker as usize].append(member, &mut runs));
            put_nested(out, 1, |out| {
                put_int(out, 1, id as i64);
                put_nested(out, 2, |out| {
                    put_definition(out, graph, id, &numbering);
                    put_execs(out, &mut runs, &workers, kept);
                });
            });
        }
    };
    let mut file = File::create(path).map_err(Error::writing(path))?;
    // One wave goes to the disk while the next is encoded.
    let (mut ready, mut next) = (vec![Vec::new(); WAVE_PIECES], vec![Vec::new(); WAVE_PIECES]);
    for wave in pieces.chunks(WAVE_PIECES).chain([&[][..]]) {
        let (written, ()) = rayon::join(
            || ready.iter_mut().try_for_each(|piece| file.write_all(piece).map(|()| piece.clear())),
            || wave.par_iter().zip(&mut next).with_max_len(1).for_each(encode),
        );
        written.map_err(Error::writing(path))?;
        std::mem::swap(&mut ready, &mut next);
    }

    shares.lanes = workers.into_iter().flat_map(|worker| worker.lanes).collect();
    describe_workers(&mut shares, profile, kept, caveat);
    // Ours comes first, so that a file cut at any field before it is known to be cut.
    let mut tail = Vec::new();
    put_bytes(&mut tail, SHARES_FIELD, &shares.encode_to_vec());
    let rest = ProfileProto {
        nodes: BTreeMap::new(),
        has_trace: !numbering.frames.is_empty(),
        steps: kept.to_vec(),
        id_to_string: numbering.strings.iter().map(|(&text, &id)| (id, text.into())).collect(),
        miss_accelerator_stream: (0..profile.workers.len()).any(|worker| profile.info(worker).lacks_kernel_times),
    };
    tail.extend(rest.encode_to_vec());
    file.write_all(&tail).and_then(|()| file.metadata()).map(|metadata| metadata.len()).map_err(Error::writing(path))
}

fn describe_workers(shares: &mut ProfileShares, profile: &Profile, kept: &[i64], caveat: Option<String>) {
    let is_kept = |number: &i64| kept.binary_search(number).is_ok();
    let mut summary = profile.summary.clone();
    summary.caveats.extend(caveat);
    summary.shares.retain(|shares| shares.caveat().is_some());
    summary.hosts.iter_mut().for_each(|host| host.tracers.clear());
    for (info, id) in summary.hosts.iter_mut().flat_map(|host| &mut host.workers).zip(0..) {
        info.id = id;
        info.steps.retain(is_kept);
    }
    shares.summary_json = serde_json::to_string(&summary).unwrap_or_default();
    for (worker, index) in profile.workers.iter().zip(0..) {
        shares.steps.extend(worker.steps.iter().filter(|step| is_kept(&step.number)).map(|step| WorkerStep {
            worker: index,
            step: step.number,
            local_step: step.local_number,
            from_job: step.from_job,
            start_ns: step.start_ns,
            end_ns: step.end_ns,
        }));
    }
}

/// Everything of a `ProfileNode` but its `execs`.
fn put_definition(out: &mut Vec<u8>, graph: &Graph, id: usize, numbering: &Numbering) {
    let node = &graph.nodes[id];
    // tfprof aborts on an input that is no node, so such inputs are only in our own field.
    let inputs = || {
        graph
            .inputs(node)
            .zip(0..)
            .filter_map(|((source, slot), position)| Some((position, source? as i64, slot as i32)))
    };
    let canonical = graph.devices(node).first().copied().unwrap_or_default();
    let traces: Vec<Trace> = graph.frames(node).iter().map(|id| numbering.frames[id].1.clone()).collect();
    let head = ProfileNode {
        name: node.name.to_string(),
        id: id as i64,
        op: node.op().into(),
        op_types: graph.op_types(node).into_iter().map(String::from).collect(),
        inputs: inputs().map(|(position, source, _)| (position, source)).collect(),
        src_output_index: inputs().map(|(_, source, slot)| (source, slot)).collect(),
        shape: node::shape(node.definition),
        output_shapes: (0..)
            .zip(node::output_shapes(node.definition))
            .map(|(slot, int64_values)| (slot, Tuple { int64_values }))
            .collect(),
        canonical_device: canonical.into(),
        host_device: device::host_device(canonical),
        float_ops: graph.float_ops(node),
        trace: (!traces.is_empty()).then_some(CodeDef { traces }),
        ..ProfileNode::default()
    };
    out.extend(head.encode_to_vec());
    node.definition.attrs.iter().for_each(|attr| put_bytes(out, 11, &attr.encode_to_vec()));
    shares_of(graph, node, numbering).iter().for_each(|share| put_bytes(out, SHARES_FIELD, &share.encode_to_vec()));
}

fn shares_of(graph: &Graph, node: &GraphNode, numbering: &Numbering) -> Vec<NodeShare> {
    let mut shares: Vec<NodeShare> = Vec::new();
    let mut known: HashMap<*const NodeDefinition, usize> = HashMap::default();
    for &member in &node.members {
        let definition = &*graph.own(member).definition;
        let index = *known.entry(definition).or_insert_with(|| {
            let frames = definition.frames.iter().map(|id| numbering.frames[id].0).collect();
            shares.push(NodeShare {
                definition: Some(NodeDefinition { frames, ..definition.clone() }),
                ..NodeShare::default()
            });
            shares.len() - 1
        });
        shares[index].workers.push(member.worker);
        shares[index].devices.push(numbering.devices.get(graph.device(member)).copied().unwrap_or(0));
    }
    shares
}
