//! Parents, self times, Python stacks and allocations, from how one thread's spans lie inside each other.

use fleetprof_common::{Counts, Kind};
use fleetprof_proto::tensorflow::tfprof::code_def::Trace;
use foldhash::HashMap;

use super::{Details, Event, NONE, Timeline};

/// Clocks round, so a child may end this much after its parent.
const SLACK_NS: i64 = 1000;
/// The innermost of these are kept. Python's own limit is 1,000.
const MAX_FRAMES: usize = 1024;

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Allocated {
    pub(super) requested: i64,
    pub(super) peak: i64,
    pub(super) held: i64,
}

/// Reads PyTorch's `file.py(12): name` and XLA's `$file.py:12 name`.
fn frame(name: &str) -> Option<Trace> {
    let (place, function) = name.split_once("): ").or_else(|| name.strip_prefix('$')?.split_once(' '))?;
    let (file, line) = place.rsplit_once(['(', ':'])?;
    Some(Trace { file: file.into(), function: function.into(), lineno: line.parse().ok()?, ..Trace::default() })
        .filter(|_| !file.is_empty())
}

/// The events must be sorted by lane and start, longest first. Returns what each op allocated, by its index.
pub(super) fn nest(timeline: &mut Timeline, details: &[Details]) -> HashMap<u32, Allocated> {
    let Timeline { events, classes, stacks, .. } = timeline;
    let end = |event: &Event| event.start.saturating_add(event.duration);
    let (mut allocated, mut has_stack) = (HashMap::<u32, Allocated>::default(), vec![false; classes.len()]);
    // The open spans: those that views count, Python frames, and the rest. Only the first take time from each other.
    let mut open: [Vec<u32>; 3] = Default::default();
    for index in 0..events.len() {
        let (event, class) = (events[index], &classes[events[index].class as usize]);
        for open in &mut open {
            while open
                .pop_if(|&mut outer| {
                    events[outer as usize].lane != event.lane || end(&events[outer as usize]) <= event.start
                })
                .is_some()
            {}
        }
        let holds = |&&outer: &&u32| end(&events[outer as usize]).saturating_add(SLACK_NS) >= end(&event);
        let [op, call, other] = [0, 1, 2].map(|family| open[family].iter().rev().take(8).find(holds).copied());
        if class.is_allocation {
            if let (Some(op), Some(details)) = (op, details.get(event.details as usize)) {
                let (memory, bytes) = (allocated.entry(op).or_default(), details.payload_bytes);
                memory.held = memory.held.saturating_add(bytes);
                (memory.requested, memory.peak) =
                    (memory.requested.saturating_add(bytes.max(0)), memory.peak.max(memory.held));
            }
            continue;
        }
        // Work on a GPU's stream does not nest: what overlaps there runs side by side.
        if event.start == 0 || (class.counts == Counts::Accelerator && class.kind != Kind::Op) {
            continue;
        }
        let family = if class.counts != Counts::Nothing { 0 } else { 1 + usize::from(class.kind != Kind::Frame) };
        events[index].parent = if family == 1 { call } else { op.max(other) }.unwrap_or(NONE);
        if let (0, Some(outer)) = (family, op) {
            let outer = &mut events[outer as usize];
            outer.self_ns = (outer.self_ns - event.duration).max(0);
        }
        if family == 0 && call.is_some() && !std::mem::replace(&mut has_stack[event.class as usize], true) {
            let frames = open[1][open[1].len().saturating_sub(MAX_FRAMES)..]
                .iter()
                .filter_map(|&call| frame(&classes[events[call as usize].class as usize].name));
            stacks.entry(class.name.clone()).or_insert_with(|| frames.collect());
        }
        open[family].push(index as u32);
    }
    allocated
}
