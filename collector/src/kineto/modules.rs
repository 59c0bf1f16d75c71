//! Gives the ranges of modules their whole paths, and puts each backward op in a range of its forward op's module.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{Counts, HostTime, Innermost, Kind, LaneId, StringId, TimeRange};
use fleetprof_vocabulary::{
    Meaning,
    python::{self, Frame},
};
use foldhash::HashMap;

use super::{json::integer, raw::Raw};
use crate::{
    recorder::Recorder,
    timeline::{Class, ClassId, Details, DetailsId, Timeline},
};

/// A path stops growing here, so that modules that call themselves cannot fill the memory.
const MAX_PATH_BYTES: usize = 512;
/// A job runs forward passes on few threads. The ops of any more are tied to none.
const MAX_THREADS: usize = 64;

struct ModuleCall {
    lane: LaneId,
    range: TimeRange,
    class: ClassId,
}

/// Each thread numbers the autograd nodes that it makes, and a node's backward op carries that number.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct ForwardOp {
    sequence: i64,
    start: HostTime,
    middle: HostTime,
}

struct BackwardOp {
    lane: LaneId,
    range: TimeRange,
    sequence: i64,
}

/// A module's call as a backward op needs it. `path` is a place in [`Paths`].
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Module {
    class: ClassId,
    path: usize,
}

#[derive(Default)]
struct Paths {
    all: Vec<(String, StringId)>,
    /// By the path of the module around it, and its own class.
    places: HashMap<(Option<usize>, ClassId), usize>,
}

#[derive(Default)]
pub(super) struct Modules {
    calls: Vec<ModuleCall>,
    /// By lane.
    forward_ops: Vec<Vec<ForwardOp>>,
    /// By the profiler's own number for the thread of their forward ops, which is not that thread's id.
    backward_ops: BTreeMap<i64, Vec<BackwardOp>>,
}

impl Paths {
    /// The hook gives whole paths. PyTorch's tracer gives only each module's own name.
    fn place(&mut self, outer: Option<usize>, class: ClassId, name: &str, recorder: &mut Recorder) -> usize {
        *self.places.entry((outer, class)).or_insert_with(|| {
            let path = match (Frame::parse(name), outer.map(|outer| &self.all[outer].0)) {
                (Some(Frame::Forward { path, .. }), _) | (Some(Frame::Instance(path)), None) => path.to_owned(),
                (Some(Frame::Instance(own)), Some(outer)) if outer.len() < MAX_PATH_BYTES => format!("{outer}.{own}"),
                _ => return outer.unwrap_or_default(),
            };
            let label = recorder.intern(path.as_bytes());
            self.all.push((path, label));
            self.all.len() - 1
        })
    }
}

impl Modules {
    /// The timeline gets the call only at the end, when the modules around it are known.
    pub(super) fn hold_call(&mut self, class: ClassId, lane: LaneId, range: TimeRange) {
        self.calls.push(ModuleCall { lane, range, class });
    }

    #[inline]
    pub(super) fn note_op(&mut self, raw: &Raw, lane: LaneId, range: TimeRange) {
        let Some(sequence) = integer(raw.autograd_sequence) else { return };
        if let Some(thread) = integer(raw.forward_thread).filter(|&thread| thread > 0) {
            self.backward_ops.entry(thread).or_default().push(BackwardOp { lane, range, sequence });
            return;
        }
        if self.forward_ops.len() <= lane.index() {
            self.forward_ops.resize_with(lane.index() + 1, Vec::new);
        }
        self.forward_ops[lane].push(ForwardOp { sequence, start: range.start, middle: range.middle() });
    }

    pub(super) fn finish(mut self, timeline: &mut Timeline, recorder: &mut Recorder) {
        let mut paths = Paths::default();
        let by_thread = self.add_calls(&mut paths, timeline, recorder);
        let mut threads = Vec::new();
        for (lane, modules) in by_thread.into_iter().take(MAX_THREADS) {
            let mut ops = self.forward_ops.get_mut(lane.index()).map(std::mem::take).unwrap_or_default();
            // Ops that make no node carry the number of the next, so the last op with a number is the one that made it.
            ops.sort_unstable_by_key(|&op| Reverse(op));
            ops.dedup_by_key(|op| op.sequence);
            let made_in = ops.iter().filter_map(|op| Some((op.sequence, modules.at(op.middle)?)));
            threads.push(made_in.collect::<HashMap<i64, Module>>());
        }
        let mut classes = HashMap::default();
        for mut ops in self.backward_ops.into_values() {
            let ties =
                |thread: &&HashMap<i64, Module>| ops.iter().filter(|op| thread.contains_key(&op.sequence)).count();
            let Some(thread) = threads.iter().rev().max_by_key(ties) else { return };
            // The engine's range and the op inside it both carry the number.
            ops.sort_unstable_by_key(|op| (op.lane, op.sequence, op.range.start, Reverse(op.range.end)));
            ops.dedup_by(|op, kept| {
                op.lane == kept.lane && op.sequence == kept.sequence && kept.range.contains(op.range.start)
            });
            for BackwardOp { lane, range, sequence } in ops {
                let Some(&module) = thread.get(&sequence) else { continue };
                let class = *classes.entry(module).or_insert_with(|| backward_class(module, &paths, timeline));
                timeline.add(class, lane, range.start, range.duration_ns(), None, DetailsId::EMPTY);
            }
        }
    }

    fn add_calls(
        &mut self,
        paths: &mut Paths,
        timeline: &mut Timeline,
        recorder: &mut Recorder,
    ) -> Vec<(LaneId, Innermost<Module>)> {
        // A live capture that traces Python has each call twice, and the hook's names are the better ones.
        let is_from_hook: Vec<bool> = timeline
            .classes
            .iter()
            .map(|class| matches!(Frame::parse(&class.name), Some(Frame::Forward { .. })))
            .collect();
        let has_hook = self.calls.iter().any(|call| is_from_hook[call.class]);
        self.calls.sort_by_key(|call| (call.lane, call.range.start, Reverse(call.range.end)));
        let mut by_thread = Vec::new();
        for calls in self.calls.chunk_by(|a, b| a.lane == b.lane) {
            let mut open = Vec::<(TimeRange, usize)>::new();
            let mut ranges = Vec::new();
            for &ModuleCall { lane, range, class } in calls {
                let mut details = Details::default();
                if is_from_hook[class] == has_hook {
                    while open.pop_if(|(outer, _)| outer.end <= range.start).is_some() {}
                    let outer = open.last().map(|&(_, path)| path).filter(|_| !has_hook);
                    let path = paths.place(outer, class, &timeline.classes[class].name, recorder);
                    details.label = paths.all[path].1;
                    open.push((range, path));
                    ranges.push((range, Module { class, path }));
                }
                let details = timeline.details_id(details);
                timeline.add(class, lane, range.start, range.duration_ns(), None, details);
            }
            by_thread.push((calls[0].lane, Innermost::of(ranges)));
        }
        by_thread
    }
}

fn backward_class(module: Module, paths: &Paths, timeline: &mut Timeline) -> ClassId {
    let (path, label) = &paths.all[module.path];
    let line = match Frame::parse(&timeline.classes[module.class].name) {
        Some(Frame::Forward { line, .. }) => line,
        _ => None,
    };
    let class = Class::new(&python::backward_name(path, line), Meaning::of(Kind::Frame), Counts::Nothing);
    timeline.add_class(Class { label: *label, never_nests: true, ..class })
}
