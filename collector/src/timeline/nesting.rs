//! Parents, self times, Python stacks and allocations, from how one thread's spans lie inside each other.

use std::sync::Arc;

use fleetprof_common::{Counts, Kind, Memory};
use fleetprof_proto::v1::Frame;
use foldhash::HashMap;

use super::{
    class::ClassId,
    events::{Allocator, Details, Event, EventId, Timeline},
};

/// Clocks round, so a child may end this much after its parent.
const SLACK_NS: i64 = 1000;
/// A parent is looked for among this many open spans. The others overlap the span without holding it.
const NEARBY_SPANS: usize = 8;
/// The innermost of these are kept. Python's own limit is 1,000.
const MAX_FRAMES: usize = 1024;
const LONGEST_HOLDER_OF_A_RELEASE_NS: i64 = 1_000_000;

/// The spans of one lane that have begun and not ended, outermost first.
#[derive(Default)]
struct Open(Vec<EventId>);

impl Open {
    /// Closes what ended before `event`, and finds the innermost span that holds it.
    #[inline]
    #[allow(clippy::ptr_arg, reason = "event ids index the vector")]
    fn advance(&mut self, events: &Vec<Event>, event: &Event) -> Option<EventId> {
        let has_ended =
            |&mut outer: &mut EventId| events[outer].lane != event.lane || events[outer].end() <= event.start;
        while self.0.pop_if(has_ended).is_some() {}
        self.0.iter().rev().take(NEARBY_SPANS).copied().find(|&outer| events[outer].end() + SLACK_NS >= event.end())
    }
}

/// The events must be sorted. Returns what each op allocated.
pub(super) fn nest(timeline: &mut Timeline) -> HashMap<EventId, Memory> {
    let mut allocated = HashMap::<EventId, Memory>::default();
    let fullest = fullest_allocator(timeline);
    // By class, once it has been in a stack: its frame, if its name is that of one.
    let mut frame_ids: Vec<Option<Option<u32>>> = vec![None; timeline.classes.len()];
    let mut has_stack = vec![false; timeline.classes.len()];
    // The ops under one frame share their stack. This is the last one made, with that frame.
    let mut last_stack: Option<(EventId, Arc<[u32]>)> = None;
    // Only the spans that views count take time from each other.
    let [mut counted, mut frames, mut ranges] = <[Open; 3]>::default();
    for id in (0..timeline.events.len()).map(EventId::at) {
        let event = timeline.events[id];
        let class = &timeline.classes[event.class];
        if class.never_nests {
            continue;
        }
        let op = counted.advance(&timeline.events, &event);
        let frame = frames.advance(&timeline.events, &event);
        let range = ranges.advance(&timeline.events, &event);
        if class.is_allocation {
            let allocation = timeline.details(&event);
            if let Some(op) = op {
                add_allocation(allocated.entry(op).or_default(), allocation.payload_bytes);
            }
            // XLA allocates inside its runtime's ranges, and not inside ops.
            let holder = op.max(range).filter(|&holder| dates_level(&timeline.events[holder], allocation));
            if let Some(holder) = holder.filter(|_| allocation.allocator == fullest && allocation.in_use_bytes > 0) {
                let level = &mut allocated.entry(holder).or_default().allocator_bytes_in_use;
                *level = allocation.in_use_bytes.max(*level);
            }
            continue;
        }
        if !event.start.is_known() {
            continue;
        }
        if class.kind == Kind::Frame {
            timeline.events[id].parent = frame;
            frames.0.push(id);
            continue;
        }
        timeline.events[id].parent = op.max(range);
        if class.counts == Counts::Nothing {
            ranges.0.push(id);
            continue;
        }
        counted.0.push(id);
        if let Some(op) = op {
            let outer = &mut timeline.events[op];
            outer.self_ns = (outer.self_ns - event.duration_ns).max(0);
        }
        if frame.is_some() && !has_stack[event.class] {
            has_stack[event.class] = true;
            let innermost = &frames.0[frames.0.len().saturating_sub(MAX_FRAMES)..];
            let calls = innermost.iter().map(|&frame| timeline.events[frame].class);
            last_stack.take_if(|(frame, _)| innermost.last() != Some(frame));
            timeline.stacks.add(&class.name, |stacks| {
                let mut new_id = |call: ClassId| Some(stacks.frame_id(parse_frame(&timeline.classes[call].name)?));
                let stack = calls.filter_map(|call| *frame_ids[call].get_or_insert_with(|| new_id(call)));
                let (_, stack) = last_stack.get_or_insert_with(|| (innermost[innermost.len() - 1], stack.collect()));
                stack.clone()
            });
        }
    }
    // An op may free more than it allocated.
    allocated.values_mut().for_each(|memory| memory.residual_bytes = memory.residual_bytes.max(0));
    allocated
}

/// A span has room for the level of one allocator. That is the fullest device's, or with no device the host's.
fn fullest_allocator(timeline: &Timeline) -> Allocator {
    let levels = timeline.all_details().filter(|details| details.in_use_bytes > 0);
    let fullest = levels.max_by_key(|details| (details.allocator != Allocator::Host, details.in_use_bytes));
    fullest.map(|details| details.allocator).unwrap_or_default()
}

/// A level is stored without its own instant, so a long span gets only those that may be the peak.
fn dates_level(holder: &Event, allocation: &Details) -> bool {
    allocation.payload_bytes > 0 || holder.duration_ns <= LONGEST_HOLDER_OF_A_RELEASE_NS
}

/// `bytes` is negative for a release.
fn add_allocation(memory: &mut Memory, bytes: i64) {
    memory.requested_bytes = memory.requested_bytes.saturating_add(bytes.max(0));
    memory.residual_bytes = memory.residual_bytes.saturating_add(bytes);
    memory.peak_bytes = memory.peak_bytes.max(memory.residual_bytes);
}

/// Reads PyTorch's `file.py(12): name` and XLA's `$file.py:12 name`.
fn parse_frame(name: &str) -> Option<Frame> {
    let (place, function) = name.split_once("): ").or_else(|| name.strip_prefix('$')?.split_once(' '))?;
    let (file, line) = place.rsplit_once(['(', ':']).filter(|(file, _)| !file.is_empty())?;
    Some(Frame { file: file.into(), function: function.into(), line: line.parse().ok()?, ..Frame::default() })
}
