//! The code around a slow op or a gap: its module or named range, and its Python frames.

use fleetprof_common::{Counts, Field, HostTime, Kind, LaneKind, LinkId, NodeId, Span, StringId, WorkerId};
use fleetprof_files::Result;
use fleetprof_proto::v1::NodeDefinition;
use fleetprof_store::Profile;
use fleetprof_vocabulary::node;

use crate::words;

const SHOWN_FRAMES: usize = 3;
const SHOWN_FRAME_BYTES: usize = 80;
const SHOWN_RANGE_BYTES: usize = 120;

#[derive(Default)]
pub(super) struct Context {
    /// The innermost module, scope or range that the job named.
    pub(super) range: Option<String>,
    /// The innermost Python frames, outermost first.
    frames: Vec<String>,
}

/// A runtime's own ranges count for nothing and have no label. A module has one.
fn is_named_by_the_job(span: &Span) -> bool {
    match span.kind {
        Kind::Annotation => span.counts == Counts::Cpu || span.label != StringId::EMPTY,
        Kind::Compile => true,
        _ => false,
    }
}

/// When the CPU began, or launched, the longest run of a node.
fn longest_run(profile: &Profile, worker: WorkerId, node: NodeId) -> Result<HostTime> {
    let fields = [Field::Node, Field::Kind, Field::Lane, Field::Start, Field::SelfTime, Field::Link];
    let mut longest = Span::default();
    profile.scan(worker, Some(&fields), None, |spans| {
        let runs = spans.rows.iter().filter(|span| span.node == node);
        longest = runs.copied().chain([longest]).max_by_key(|span| (span.self_ns, span.start)).unwrap_or_default();
    })?;
    let mut start = longest.start;
    if longest.link != LinkId::NONE && profile.workers[worker].lanes[longest.lane].kind == LaneKind::Stream {
        profile.scan(worker, Some(&fields), None, |spans| {
            if let Some(launch) = spans.rows.iter().find(|span| span.kind == Kind::Launch && span.link == longest.link)
            {
                start = launch.start;
            }
        })?;
    }
    Ok(start)
}

/// The stack that made a node of a graph.
fn frames_of_definition(profile: &Profile, definition: &NodeDefinition) -> Vec<String> {
    let innermost = &definition.frames[definition.frames.len().saturating_sub(SHOWN_FRAMES)..];
    let frames = innermost.iter().filter_map(|&id| profile.frames.get(id as usize));
    frames.map(|it| format!("{}:{} {}", it.file.rsplit('/').next().unwrap_or_default(), it.line, it.function)).collect()
}

impl Context {
    /// What was open on a worker's threads at one instant.
    pub(super) fn at(profile: &Profile, id: WorkerId, instant: HostTime) -> Result<Self> {
        let worker = &profile.workers[id];
        let fields =
            [Field::Node, Field::Kind, Field::Counts, Field::Lane, Field::Label, Field::Start, Field::Duration];
        let mut open = Vec::<Span>::new();
        profile.scan(id, Some(&fields), None, |spans| {
            let around = spans.rows.iter().filter(|span| span.start <= instant && instant < span.end());
            open.extend(around.filter(|span| worker.lanes[span.lane].kind == LaneKind::Thread));
        })?;
        open.sort_by_key(|span| span.start);
        let name = |span: &Span| &worker.nodes[span.node].definition.name;
        let frames: Vec<&Span> = open.iter().filter(|span| span.kind == Kind::Frame).collect();
        let innermost = frames[frames.len().saturating_sub(SHOWN_FRAMES)..].iter();
        Ok(Self {
            range: open.iter().rfind(|span| is_named_by_the_job(span)).map(name).cloned(),
            frames: innermost.map(|span| words::short(name(span).trim_start_matches('$'), SHOWN_FRAME_BYTES)).collect(),
        })
    }

    /// Where an op's longest run was called from.
    pub(super) fn of_op(profile: &Profile, worker: WorkerId, name: &str) -> Result<Self> {
        let nodes = &profile.workers[worker].nodes;
        let Some(place) = nodes.iter().position(|node| node.definition.name == name) else {
            return Ok(Self::default());
        };
        let mut context = Self::at(profile, worker, longest_run(profile, worker, NodeId::at(place))?)?;
        // A compiled op knows better where it came from than what ran at the time.
        let definition = &nodes[place].definition;
        context.range = node::scope(definition).or(context.range);
        if !definition.frames.is_empty() {
            context.frames = frames_of_definition(profile, definition);
        }
        Ok(context)
    }

    pub(super) fn sentence(&self, subject: &str) -> Option<String> {
        let range = self.range.iter().map(|range| format!("in {}", words::short(range, SHOWN_RANGE_BYTES)));
        let frames = (!self.frames.is_empty()).then(|| format!("under {}", self.frames.join(" > ")));
        let places: Vec<String> = range.chain(frames).collect();
        (!places.is_empty()).then(|| format!("{subject} is {}.", places.join(", ")))
    }
}
