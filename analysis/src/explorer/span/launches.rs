//! The ties between a CPU's ops and the work that they start on a device.

use fleetprof_common::{Field, LaneKind, LinkId, Span, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::Profile;
use foldhash::HashSet;

use crate::op_work;

/// All that the details show of a span.
const FIELDS: [Field; 15] = [
    Field::Node,
    Field::Step,
    Field::Lane,
    Field::Kind,
    Field::Counts,
    Field::Start,
    Field::Duration,
    Field::SelfTime,
    Field::Link,
    Field::Shapes,
    Field::InputTypes,
    Field::FloatOps,
    Field::PayloadBytes,
    Field::RequestedBytes,
    Field::CollectiveKind,
];

/// One worker's stored spans. Each question reads them again, so that none need be held.
#[derive(Clone, Copy)]
pub(super) struct Spans<'a> {
    pub(super) profile: &'a Profile,
    pub(super) worker: WorkerId,
}

fn holds(outer: &Span, inner: &Span) -> bool {
    outer.lane == inner.lane && outer.start <= inner.start && inner.end() <= outer.end()
}

impl Spans<'_> {
    pub(super) fn find(self, is_wanted: impl Fn(&Span) -> bool) -> Result<Vec<Span>> {
        let mut found = Vec::new();
        self.profile.scan(self.worker, Some(&FIELDS), None, |spans| {
            found.extend(spans.rows.iter().filter(|span| is_wanted(span)));
        })?;
        Ok(found)
    }

    pub(super) fn is_on_stream(self, span: &Span) -> bool {
        self.profile.workers[self.worker].lanes[span.lane].kind == LaneKind::Stream
    }

    /// The CPU's call that started some work of a device.
    pub(super) fn launch_of(self, work: &Span) -> Result<Option<Span>> {
        if work.link == LinkId::NONE || !self.is_on_stream(work) {
            return Ok(None);
        }
        let lanes = &self.profile.workers[self.worker].lanes;
        Ok(self.find(|span| span.link == work.link && lanes[span.lane].device.is_none())?.pop())
    }

    /// The innermost op that a call lies in.
    pub(super) fn op_around(self, call: &Span) -> Result<Option<Span>> {
        let ops = self.find(|span| op_work::is_op(span.kind, span.counts) && holds(span, call))?;
        Ok(ops.into_iter().min_by_key(|op| op.duration_ns))
    }

    /// The device work that was started inside a thread's span, in order.
    pub(super) fn launched_in(self, outer: &Span) -> Result<Vec<Span>> {
        if self.is_on_stream(outer) {
            return Ok(Vec::new());
        }
        let launches = self.find(|span| span.link != LinkId::NONE && holds(outer, span))?;
        let links: HashSet<LinkId> = launches.into_iter().map(|launch| launch.link).collect();
        if links.is_empty() {
            return Ok(Vec::new());
        }
        let mut work = self.find(|span| links.contains(&span.link) && self.is_on_stream(span))?;
        work.sort_by_key(|span| span.start);
        Ok(work)
    }
}
