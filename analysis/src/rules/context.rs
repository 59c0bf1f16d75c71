//! Where in the user's code an op ran or the CPU stood: its module, its named range, and its file and line.
//!
//! A line comes from the best source that the trace has: the hook's samples of the stack, then traced Python calls,
//! then the line that the module is known by.

use std::collections::BTreeMap;

use fleetprof_common::{
    Counts, Field, HostTime, Innermost, Kind, LaneId, LaneKind, LinkId, Node, NodeId, Span, StringId, TimeRange,
    Worker, WorkerId,
};
use fleetprof_files::Result;
use fleetprof_proto::v1::NodeDefinition;
use fleetprof_store::{Modules, Profile};
use fleetprof_vocabulary::{
    node,
    python::{self, Frame, Line},
    pytorch,
};

use super::finding::Finding;
use crate::words;

const SHOWN_FRAMES: usize = 3;
const SHOWN_FRAME_BYTES: usize = 80;
const SHOWN_RANGE_BYTES: usize = 120;
const SHOWN_SOURCE_BYTES: usize = 200;

#[derive(Default)]
pub(crate) struct Context {
    /// A path such as `transformer.h.1.mlp`. A trace with no modules gives a scope, or a range that the user named.
    pub(crate) module: Option<String>,
    /// `file:line`, in the user's own code.
    pub(crate) source: Option<String>,
    /// The innermost module, scope or named range.
    pub(super) range: Option<String>,
    /// The innermost traced Python calls, outermost first.
    frames: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Sample<'a> {
    line: Line<'a>,
    module: Option<&'a str>,
}

/// What a worker's threads show of some ranges of time.
struct Seen<'a> {
    worker: &'a Worker,
    /// The frames and named ranges that were open at one instant, outermost first.
    open: Vec<Span>,
    /// How often the stack was found at each place.
    samples: BTreeMap<Sample<'a>, usize>,
}

fn is_module(span: &Span) -> bool {
    span.kind == Kind::Frame && span.label != StringId::EMPTY
}

/// A runtime's own ranges count for nothing and have no label.
fn is_named_range(span: &Span) -> bool {
    match span.kind {
        Kind::Annotation => span.counts == Counts::Cpu || span.label != StringId::EMPTY,
        Kind::Compile => true,
        _ => is_module(span),
    }
}

fn range_of(span: &Span) -> TimeRange {
    TimeRange { start: span.start, end: span.end() }
}

impl<'a> Seen<'a> {
    /// What was open on `thread`, or on any, at one instant, and the samples in `ranges`.
    fn read(
        profile: &'a Profile,
        id: WorkerId,
        thread: Option<LaneId>,
        instant: HostTime,
        ranges: &[TimeRange],
    ) -> Result<Self> {
        let worker = &profile.workers[id];
        let frames: Vec<Option<Frame>> = worker.nodes.iter().map(|node| Frame::parse(&node.definition.name)).collect();
        let ranges = Innermost::of(ranges.iter().map(|&range| (range, ())).collect());
        let mut seen = Self { worker, open: Vec::new(), samples: BTreeMap::new() };
        let mut trains = vec![false; worker.lanes.len()];
        let fields =
            [Field::Node, Field::Kind, Field::Counts, Field::Lane, Field::Label, Field::Start, Field::Duration];
        profile.scan(id, Some(&fields), None, |spans| {
            for span in spans.rows.iter().filter(|span| worker.lanes[span.lane].kind == LaneKind::Thread) {
                let frame = frames[span.node].filter(|_| span.kind == Kind::Frame);
                trains[span.lane] |= matches!(frame, Some(Frame::Sample { .. } | Frame::Backward { .. }))
                    || matches!(span.kind, Kind::StepMarker | Kind::Launch);
                if thread.is_some_and(|thread| thread != span.lane) {
                    continue;
                }
                match frame {
                    Some(Frame::Sample { line, module }) if ranges.at(span.start).is_some() => {
                        *seen.samples.entry(Sample { line, module }).or_default() += 1;
                    }
                    _ if range_of(span).contains(instant) => seen.open.push(*span),
                    _ => {}
                }
            }
        })?;
        // Other threads, such as one that prepares batches, run Python and modules of their own meanwhile.
        if thread.is_none() && trains.contains(&true) {
            seen.open.retain(|span| span.kind != Kind::Frame || trains[span.lane]);
        }
        seen.open.sort_by_key(|span| (span.start, -span.duration_ns));
        Ok(seen)
    }

    fn name(&self, span: &Span) -> &'a str {
        &self.worker.nodes[span.node].definition.name
    }

    fn title(&self, span: &Span) -> String {
        if is_module(span) { self.worker.string(span.label) } else { self.name(span) }.to_owned()
    }

    fn frames(&self) -> impl DoubleEndedIterator<Item = &Span> {
        self.open.iter().filter(|span| span.kind == Kind::Frame)
    }

    fn usual_sample(&self) -> Option<Sample<'a>> {
        self.samples.iter().max_by_key(|&(_, count)| count).map(|(&sample, _)| sample)
    }

    fn line(&self) -> Option<Line<'a>> {
        let innermost_first = || self.frames().rev().filter_map(|span| Frame::parse(self.name(span)));
        let sampled = self.usual_sample().map(|sample| sample.line);
        let traced = innermost_first().find_map(|frame| match frame {
            Frame::Call(line) if python::is_users_file(line.file) => Some(line),
            _ => None,
        });
        match innermost_first().find(|frame| frame.is_module()) {
            // The stack only shows the call that began the backward pass.
            Some(Frame::Backward { line, .. }) => line.or(sampled).or(traced),
            Some(Frame::Forward { line, .. }) => sampled.or(traced).or(line),
            _ => sampled.or(traced),
        }
    }

    fn into_context(self) -> Context {
        let is_users_range = |span: &&Span| {
            span.kind == Kind::Annotation && is_named_range(span) && !pytorch::is_own_range(self.name(span))
        };
        let sampled = self.usual_sample().and_then(|sample| sample.module).map(String::from);
        let module = self.frames().rfind(|span| is_module(span)).map(|span| self.title(span)).or(sampled.clone());
        let calls: Vec<&Span> = self.frames().filter(|span| !is_module(span)).collect();
        let innermost = calls[calls.len().saturating_sub(SHOWN_FRAMES)..].iter();
        let shown = |span: &&Span| words::short(self.name(span).trim_start_matches('$'), SHOWN_FRAME_BYTES);
        Context {
            module: module.or_else(|| self.open.iter().rfind(is_users_range).map(|span| self.title(span))),
            source: self.line().map(|line| line.to_string()),
            range: sampled.or_else(|| self.open.iter().rfind(|span| is_named_range(span)).map(|span| self.title(span))),
            frames: innermost.map(shown).collect(),
        }
    }
}

/// The span on the CPU that is, or that launched, the longest run of a node.
fn longest_run(profile: &Profile, worker: WorkerId, node: NodeId) -> Result<Span> {
    let fields = [Field::Node, Field::Kind, Field::Lane, Field::Start, Field::Duration, Field::SelfTime, Field::Link];
    let mut longest = Span::default();
    profile.scan(worker, Some(&fields), None, |spans| {
        let runs = spans.rows.iter().filter(|span| span.node == node);
        longest = runs.copied().chain([longest]).max_by_key(|span| (span.self_ns, span.start)).unwrap_or_default();
    })?;
    let link = longest.link;
    if link != LinkId::NONE && profile.workers[worker].lanes[longest.lane].kind == LaneKind::Stream {
        profile.scan(worker, Some(&fields), None, |spans| {
            longest =
                *spans.rows.iter().find(|span| span.kind == Kind::Launch && span.link == link).unwrap_or(&longest);
        })?;
    }
    Ok(longest)
}

/// The time around an instant in which the sampled thread stayed in one call or one gap. None if no thread was sampled.
fn stretch_around(profile: &Profile, id: WorkerId, instant: HostTime) -> Result<Option<TimeRange>> {
    let worker = &profile.workers[id];
    let is_sample = |node: &Node| matches!(Frame::parse(&node.definition.name), Some(Frame::Sample { .. }));
    let samples: Vec<bool> = worker.nodes.iter().map(is_sample).collect();
    if !samples.contains(&true) {
        return Ok(None);
    }
    let mut sampled = None;
    let mut gaps = vec![TimeRange { start: HostTime::UNKNOWN, end: HostTime::MAX }; worker.lanes.len()];
    let mut calls: Vec<Option<TimeRange>> = vec![None; worker.lanes.len()];
    profile.scan(id, Some(&[Field::Node, Field::Kind, Field::Lane, Field::Start, Field::Duration]), None, |spans| {
        for span in &spans.rows {
            let range = range_of(span);
            let gap = &mut gaps[span.lane];
            match span.kind {
                Kind::Frame if samples[span.node] => sampled = Some(span.lane),
                Kind::Frame | Kind::Annotation | Kind::StepMarker => {}
                _ if range.end <= instant => gap.start = gap.start.max(range.end),
                _ if instant < range.start => gap.end = gap.end.min(range.start),
                _ => calls[span.lane] = Some(calls[span.lane].map_or(range, |call| call.hull(range))),
            }
        }
    })?;
    Ok(sampled.map(|lane| calls[lane].unwrap_or(gaps[lane])))
}

impl Context {
    /// Where the CPU was at one instant of a gap or a call.
    pub(super) fn at(profile: &Profile, worker: WorkerId, instant: HostTime) -> Result<Self> {
        let around = stretch_around(profile, worker, instant)?;
        Ok(Seen::read(profile, worker, None, instant, around.as_slice())?.into_context())
    }

    /// Where the CPU was during the runs of one gap or call. The longest gives the module, and all give samples.
    pub(super) fn during(profile: &Profile, worker: WorkerId, ranges: &[TimeRange]) -> Result<Self> {
        let Some(&longest) = ranges.iter().max_by_key(|range| range.duration_ns()) else { return Ok(Self::default()) };
        let mut seen = Seen::read(profile, worker, None, longest.middle(), &[longest])?;
        // The others may lie in other modules, so their samples count only if the longest has none.
        if seen.samples.is_empty() && ranges.len() > 1 {
            seen = Seen::read(profile, worker, None, longest.middle(), ranges)?;
        }
        Ok(seen.into_context())
    }

    /// Where an op's longest run was called from.
    pub(super) fn of_op(profile: &Profile, worker: WorkerId, name: &str) -> Result<Self> {
        let tables = &profile.workers[worker];
        let Some(place) = tables.nodes.iter().position(|node| node.definition.name == name) else {
            return Ok(Self::default());
        };
        let node = NodeId::at(place);
        Self::of_run(profile, worker, node, &longest_run(profile, worker, node)?)
    }

    /// Where one run of a node was called from. `run` is its span, or that of its launch.
    pub(crate) fn of_run(profile: &Profile, worker: WorkerId, node: NodeId, run: &Span) -> Result<Self> {
        let tables = &profile.workers[worker];
        let mut context = Self::default();
        // What the CPU did while a device ran says nothing of a kernel whose launch is not known.
        if tables.lanes[run.lane].kind == LaneKind::Thread {
            // A runtime may run its ops on threads of its own, while the job's thread waits inside its ranges.
            let has_modules = Modules::exist_in(tables);
            let thread = has_modules.then_some(run.lane);
            context = Seen::read(profile, worker, thread, range_of(run).middle(), &[range_of(run)])?.into_context();
        }
        context.add_definition(profile, &tables.nodes[node].definition);
        Ok(context)
    }

    /// An op of a graph knows better where it came from than what ran at the time.
    fn add_definition(&mut self, profile: &Profile, definition: &NodeDefinition) {
        if let Some(scope) = node::scope(definition) {
            self.module = Some(scope.clone());
            self.range = Some(scope);
        }
        // An eager op's definition has the stack of its first run, which need not be the slow one.
        if definition.frames.is_empty() || self.source.is_some() {
            return;
        }
        let stack: Vec<_> = definition.frames.iter().filter_map(|&id| profile.frames.get(id as usize)).collect();
        let users = stack.iter().rfind(|frame| python::is_users_file(&frame.file));
        self.source = users.map(|frame| format!("{}:{}", frame.file, frame.line));
        let innermost = stack[stack.len().saturating_sub(SHOWN_FRAMES)..].iter();
        self.frames = innermost
            .map(|it| format!("{}:{} {}", it.file.rsplit('/').next().unwrap_or_default(), it.line, it.function))
            .collect();
    }

    pub(super) fn locate(&self, finding: Finding) -> Finding {
        Finding { module: self.module.clone(), source: self.source.clone(), ..finding }
    }

    pub(super) fn sentence(&self, subject: &str) -> Option<String> {
        let range = self.range.iter().map(|range| format!("in {}", words::module(range, SHOWN_RANGE_BYTES)));
        let code = match self.frames.is_empty() {
            true => self.source.as_ref().map(|source| format!("at {}", words::short(source, SHOWN_SOURCE_BYTES))),
            false => Some(format!("under {}", self.frames.join(" > "))),
        };
        let places: Vec<String> = range.chain(code).collect();
        (!places.is_empty()).then(|| format!("{subject} is {}.", places.join(", ")))
    }
}
