//! The module of the user's model that each of a worker's spans belongs to.

use fleetprof_common::{Field, Innermost, Kind, LaneId, LaneKind, LinkId, Span, StringId, TimeRange, Worker, WorkerId};
use fleetprof_files::Result;
use fleetprof_vocabulary::python::Frame;
use foldhash::HashMap;

use crate::Profile;

#[derive(Clone, Copy)]
struct Call {
    path: StringId,
    duration_ns: i64,
}

/// A module's range is a frame whose label is the module's path.
pub struct Modules<'a> {
    worker: &'a Worker,
    by_thread: HashMap<LaneId, Innermost<Call>>,
    by_launch: HashMap<LinkId, StringId>,
}

impl<'a> Modules<'a> {
    /// What [`Self::of`] reads of a span.
    pub const FIELDS: [Field; 4] = [Field::Lane, Field::Start, Field::Duration, Field::Link];

    /// Whether the worker has any module's range. This reads no events.
    pub fn exist_in(worker: &Worker) -> bool {
        worker.nodes.iter().any(|node| Frame::parse(&node.definition.name).is_some_and(Frame::is_module))
    }

    pub fn read(profile: &'a Profile, id: WorkerId) -> Result<Self> {
        let worker = &profile.workers[id];
        let mut ranges = HashMap::<LaneId, Vec<(TimeRange, Call)>>::default();
        let mut launches = Vec::new();
        if Self::exist_in(worker) {
            let fields = [&Self::FIELDS[..], &[Field::Kind, Field::Label]].concat();
            profile.scan(id, Some(&fields), None, |spans| {
                for span in &spans.rows {
                    if span.kind == Kind::Frame && span.label != StringId::EMPTY {
                        let call = Call { path: span.label, duration_ns: span.duration_ns };
                        ranges.entry(span.lane).or_default().push((range_of(span), call));
                    } else if span.link != LinkId::NONE && worker.lanes[span.lane].kind == LaneKind::Thread {
                        launches.push((span.link, span.lane, range_of(span)));
                    }
                }
            })?;
        }
        let by_thread = ranges.into_iter().map(|(lane, ranges)| (lane, Innermost::of(ranges))).collect();
        let mut modules = Self { worker, by_thread, by_launch: HashMap::default() };
        modules.by_launch =
            launches.into_iter().map(|(link, lane, range)| (link, modules.around(lane, range))).collect();
        Ok(modules)
    }

    /// The path of the innermost module that ran or launched the span. Empty if there is none.
    #[inline]
    pub fn of(&self, span: &Span) -> StringId {
        match self.worker.lanes[span.lane].kind {
            LaneKind::Stream => self.by_launch.get(&span.link).copied().unwrap_or_default(),
            _ => self.around(span.lane, range_of(span)),
        }
    }

    /// The hook and the profiler read different clocks, so a span's ends may stick out of its module's range, and its
    /// middle is the safer instant. But a span may also hold modules, as a backward op that recomputes them does.
    fn around(&self, thread: LaneId, range: TimeRange) -> StringId {
        let Some(calls) = self.by_thread.get(&thread) else { return StringId::EMPTY };
        let at_middle = calls.at(range.middle()).filter(|call| call.duration_ns >= range.duration_ns());
        at_middle.or_else(|| calls.at(range.start)).map_or(StringId::EMPTY, |call| call.path)
    }
}

fn range_of(span: &Span) -> TimeRange {
    TimeRange { start: span.start, end: span.end() }
}
