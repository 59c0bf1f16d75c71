//! Opening a `ProfileProto`: ours, one of today's tfprof, or one of its 2017 release.

use std::{path::Path, sync::Arc};

use fleetprof_proto::{
    tensorflow::tfprof::ProfileProto,
    v1::{NodeShare, ProfileShares},
    wire::{Value, WireError, fields, int_entry, put_bytes, put_varint},
};
use foldhash::HashMap;
use prost::Message;
use rayon::prelude::*;

use super::{
    SHARES_FIELD,
    execs::{ExecReader, Layout},
    foreign,
};
use crate::{
    Error, Node, Profile, Result, Step, Summary, Worker,
    content::{self, Format},
    profile::Events,
    record,
};

/// About this many bytes of nodes are one task, and their spans one batch for each worker.
const PIECE_BYTES: usize = 4 << 20;

/// A `ProfileNode` with its parts found, but not yet read.
pub(super) struct RawNode<'a> {
    pub(super) id: i64,
    /// The fields that are neither of those below.
    pub(super) head: Vec<u8>,
    pub(super) attrs: Vec<&'a [u8]>,
    pub(super) execs: Vec<(i64, &'a [u8])>,
    shares: Vec<NodeShare>,
}

/// Why a profile cannot be opened.
pub(super) struct Damage(pub(super) String);

impl From<WireError> for Damage {
    fn from(error: WireError) -> Self {
        Self(error.to_string())
    }
}

impl From<prost::DecodeError> for Damage {
    fn from(_: prost::DecodeError) -> Self {
        WireError::Malformed.into()
    }
}

pub(crate) fn open(path: &Path) -> Result<Profile> {
    let format = content::detect(path)?;
    if let Some(other) = format.filter(|&format| format != Format::Profile) {
        let name = other.short_name();
        return Err(Error::unusable(
            path,
            format!("is a {name}, not a profile. Make one with `fleetprof merge FILE... --out PROFILE`"),
        ));
    }
    let mut bytes = Vec::new();
    content::read_message(path, Format::Profile, &mut bytes)?;
    if bytes.is_empty() {
        return Err(Error::unusable(path, "is empty. Save the profile again"));
    }
    if format.is_none() && !fields(&bytes).any(|field| matches!(field, Ok((SHARES_FIELD, _)))) {
        return Err(Error::unusable(
            path,
            "is not a profile. Give a session folder, a profile.pb or a profile that tfprof saved",
        ));
    }
    let profile = parse(&bytes, &host_named_by(path)).map_err(|Damage(cause)| Error::damaged(path, cause))?;
    Ok(Profile { path: path.into(), ..profile })
}

/// tfprof's own files name no host. `profile.worker0.pb.gz` is `worker0`, and a plain `profile.pb` is its folder.
fn host_named_by(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = [".gz", ".zst", ".pb"].iter().fold(&*name, |name, suffix| name.strip_suffix(suffix).unwrap_or(name));
    let folder = || Some(path.canonicalize().ok()?.parent()?.file_name()?.to_string_lossy().into_owned());
    stem.strip_prefix("profile.")
        .filter(|host| !host.is_empty())
        .map(String::from)
        .or_else(folder)
        .unwrap_or_else(|| "localhost".into())
}

/// Keeps a field for prost to decode. Neither message that this serves has a fixed-width field.
fn keep_field(out: &mut Vec<u8>, number: u32, value: Value) {
    match value {
        Value::Bytes(bytes) => put_bytes(out, number, bytes),
        Value::Varint(value) => [u64::from(number) << 3, value].into_iter().for_each(|part| put_varint(out, part)),
        _ => {}
    }
}

fn split_node(entry: &[u8]) -> Result<RawNode<'_>, Damage> {
    let (id, bytes) = int_entry(entry)?;
    let mut node = RawNode { id, head: Vec::new(), attrs: Vec::new(), execs: Vec::new(), shares: Vec::new() };
    for field in fields(bytes) {
        match field? {
            (11, Value::Bytes(attr)) => node.attrs.push(attr),
            (12, Value::Bytes(entry)) => node.execs.push(int_entry(entry)?),
            (SHARES_FIELD, Value::Bytes(share)) => node.shares.push(NodeShare::decode(share)?),
            (number, value) => keep_field(&mut node.head, number, value),
        }
    }
    node.execs.sort_by_key(|(step, _)| *step);
    Ok(node)
}

fn parse(bytes: &[u8], default_host: &str) -> Result<Profile, Damage> {
    let (mut entries, mut tail, mut shares) = (Vec::new(), Vec::new(), None);
    for field in fields(bytes) {
        match field? {
            (1, Value::Bytes(entry)) => entries.push(entry),
            (SHARES_FIELD, Value::Bytes(bytes)) => shares = Some(ProfileShares::decode(bytes)?),
            (number, value) => keep_field(&mut tail, number, value),
        }
    }
    let mut nodes = entries.into_par_iter().map(split_node).collect::<Result<Vec<_>, _>>()?;
    nodes.sort_by_key(|node| node.id);
    let ours = shares.is_some();
    let (shares, node_shares) = match shares {
        Some(shares) => (shares, nodes.iter_mut().map(|node| std::mem::take(&mut node.shares)).collect()),
        None if tail.is_empty() && nodes.iter().any(|node| !node.shares.is_empty()) => {
            return Err(Damage("it ends after its nodes, and so is cut short".into()));
        }
        None => foreign::shares(&ProfileProto::decode(&tail[..])?, &nodes, default_host)?,
    };
    let (mut profile, layout) = lay_out(&shares, node_shares, ours)
        .ok_or_else(|| Damage("its list of workers does not fit its nodes".into()))?;
    profile.host_guessed = !ours && !shares.lanes.iter().any(|lane| lane.key != lane.device);

    let (mut pieces, mut first, mut size) = (Vec::new(), 0, 0);
    for (index, node) in nodes.iter().enumerate() {
        size += node.execs.iter().map(|(_, exec)| exec.len()).sum::<usize>();
        if size >= PIECE_BYTES || index + 1 == nodes.len() {
            pieces.push(first..index + 1);
            (first, size) = (index + 1, 0);
        }
    }
    let read_piece = |piece: std::ops::Range<usize>| {
        let mut reader = ExecReader::new(&profile, &layout);
        piece.into_iter().try_for_each(|index| reader.read_node(index, &nodes[index].execs))?;
        let batches = reader.spans.iter().enumerate().filter(|(_, spans)| !spans.rows.is_empty());
        let step_reaches = |spans: &crate::Spans| {
            spans.rows.iter().map(|span| (span.step_id, span.start_ns, span.end_ns())).collect::<Vec<_>>()
        };
        Ok(batches
            .map(|(worker, spans)| (worker, record::pack(spans), if ours { Vec::new() } else { step_reaches(spans) }))
            .collect())
    };
    let batches = pieces.into_par_iter().map(read_piece).collect::<Result<Vec<Vec<_>>, Damage>>()?;
    for (worker, packed, reaches) in batches.into_iter().flatten() {
        let worker = &mut profile.workers[worker];
        if !ours {
            profile.summary.hosts[worker.host].workers[worker.place].events += u64::from(packed.count);
        }
        for (step_id, start_ns, end_ns) in reaches.into_iter().filter(|reach| reach.1 > 0) {
            let step = &mut worker.steps[step_id as usize - 1];
            step.start_ns = if step.start_ns == 0 { start_ns } else { step.start_ns.min(start_ns) };
            step.end_ns = step.end_ns.max(end_ns);
        }
        worker.events.push(Events::Packed(packed));
    }
    Ok(profile)
}

/// Builds all of the profile but its events. None if an index in the shares is out of range.
fn lay_out(shares: &ProfileShares, node_shares: Vec<Vec<NodeShare>>, ours: bool) -> Option<(Profile, Layout<'_>)> {
    let summary: Summary = serde_json::from_str(&shares.summary_json).ok()?;
    let mut workers = Worker::listed_in(&summary);
    let mut layout = Layout { ours, ..Layout::default() };
    let mut string_ids: HashMap<(u32, &str), u32> = HashMap::default();
    let mut string_id = |workers: &mut [Worker], worker: u32, text| {
        let strings = &mut workers.get_mut(worker as usize)?.strings;
        Some(*string_ids.entry((worker, text)).or_insert_with(|| {
            strings.extend((!text.is_empty()).then(|| text.to_string()));
            if text.is_empty() { 0 } else { strings.len() as u32 - 1 }
        }))
    };
    for lane in &shares.lanes {
        layout.lanes.insert(lane.key.as_bytes(), (lane.worker, string_id(&mut workers, lane.worker, &lane.device)?));
    }
    for step in &shares.steps {
        let steps = &mut workers.get_mut(step.worker as usize)?.steps;
        let (start_ns, end_ns) = (step.start_ns, step.end_ns);
        steps.push(Step {
            number: step.step,
            local_number: step.local_step,
            from_job: step.from_job,
            start_ns,
            end_ns,
            events: 0,
        });
        layout.step_ids.insert((step.worker, step.step), steps.len() as u32);
    }
    for node_shares in node_shares {
        let mut members = Vec::new();
        for share in node_shares {
            let definition = Arc::new(
                share.definition.filter(|it| it.frames.iter().all(|&id| (id as usize) < shares.frames.len()))?,
            );
            for (&worker, &device) in share.workers.iter().zip(&share.devices) {
                let device = string_id(&mut workers, worker, shares.devices.get(device as usize)?)?;
                let nodes = &mut workers[worker as usize].nodes;
                members.push((worker, nodes.len() as u32));
                nodes.push(Node { definition: definition.clone(), device });
            }
        }
        layout.members.push(members);
    }
    let profile = Profile { summary, workers, frames: shares.frames.clone(), ..Profile::default() };
    layout.clock_offsets = (0..profile.workers.len()).map(|worker| profile.clock_offsets(worker)).collect();
    Some((profile, layout))
}
