//! The parameter servers that one worker used: their ops, which the worker also records, and the tensors that it moved.

use fleetprof_common::{HostTime, Kind, Span, StepId, StringId, TimeRange, Worker, WorkerId, limits::MAX_INSTANT_NS};
use fleetprof_store::Profile;
use fleetprof_vocabulary::placement;
use foldhash::HashMap;

use super::{
    activity::Activity,
    fragments::{Fragment, ServerId},
};

/// A server's ops may seem to start a step's length before the worker's, or this much, before its clock is doubted.
const LEAST_LEEWAY_NS: i64 = 10_000_000;
/// They may truly start long after the worker's, so that way there is this many times the leeway.
const LATE_LEEWAYS: i64 = 10;

#[derive(Debug, Clone)]
pub(crate) struct Server {
    pub(crate) id: ServerId,
    /// As `ps-0`.
    pub(crate) task: String,
    /// What the worker moved to or from it, in all steps.
    pub(crate) bytes: i64,
}

pub(super) struct ServerSpan {
    pub(super) fragment: Fragment,
    pub(super) step: StepId,
    has_servers_clock: bool,
}

pub(super) struct Servers<'a> {
    worker: &'a Worker,
    own_task: &'a str,
    /// By lane: the server that it belongs to, and what to add to its times to have them by the worker's clock.
    of_lane: Vec<Option<ServerId>>,
    shifts_ns: Vec<i64>,
    of_label: HashMap<StringId, Option<ServerId>>,
    pub(super) used: Vec<Server>,
    pub(super) spans: Vec<ServerSpan>,
}

impl<'a> Servers<'a> {
    pub(super) fn new(profile: &'a Profile, id: WorkerId) -> Self {
        let worker = &profile.workers[id];
        let own_offset_ns = profile.host_of(id).clock_offset_ns;
        let mut servers = Self {
            worker,
            own_task: &profile.info(id).task,
            of_lane: Vec::new(),
            shifts_ns: profile.clock_offsets(id).into_iter().map(|ns| own_offset_ns.saturating_sub(ns)).collect(),
            of_label: HashMap::default(),
            used: Vec::new(),
            spans: Vec::new(),
        };
        servers.of_lane = worker.lanes.iter().map(|lane| servers.id_of(&lane.task)).collect();
        servers
    }

    /// None for the worker's own task.
    fn id_of(&mut self, task: &str) -> Option<ServerId> {
        let is_other = if self.own_task.is_empty() { placement::only_serves(task) } else { task != self.own_task };
        if task.is_empty() || !is_other {
            return None;
        }
        if let Some(known) = self.used.iter().find(|server| server.task == task) {
            return Some(known.id);
        }
        let id = ServerId(self.used.len().try_into().ok()?);
        self.used.push(Server { id, task: task.into(), bytes: 0 });
        Some(id)
    }

    fn other_end(&mut self, label: StringId) -> Option<ServerId> {
        if let Some(&known) = self.of_label.get(&label) {
            return known;
        }
        let server = placement::tasks_in(self.worker.string(label)).find_map(|task| self.id_of(&task));
        self.of_label.insert(label, server);
        server
    }

    /// Whether the span is a transfer or another task's op, and so not the worker's own work.
    #[inline]
    pub(super) fn owns(&self, span: &Span) -> bool {
        span.kind == Kind::Transfer || self.of_lane[span.lane].is_some()
    }

    pub(super) fn add(&mut self, span: &Span) {
        let (activity, server) = match span.kind {
            Kind::Transfer => (Activity::ServerTransfer, self.other_end(span.label)),
            // The server waits for other workers there, which is not its fault.
            Kind::Dequeue => (Activity::Server, None),
            _ => (Activity::Server, self.of_lane[span.lane]),
        };
        if let (Kind::Transfer, Some(ServerId(place))) = (span.kind, server) {
            let moved = &mut self.used[usize::from(place)].bytes;
            *moved = moved.saturating_add(span.payload_bytes);
        }
        let fragment = Fragment { node: span.node, server, ..Fragment::new(span.start, span.end(), activity) };
        self.spans.push(ServerSpan {
            fragment: shifted(fragment, self.shifts_ns[span.lane]),
            step: span.step,
            has_servers_clock: self.of_lane[span.lane].is_some(),
        });
    }

    /// A server whose clock was not measured may seem to run a step long before or after the worker asked. Its spans
    /// then start with the worker's own, whose range `own` gives. Returns whether any moved.
    pub(super) fn correct_clocks(&mut self, own: impl Fn(StepId) -> Option<TimeRange>) -> bool {
        let source = |span: &ServerSpan| (span.step, span.has_servers_clock, span.fragment.server);
        self.spans.sort_by_key(|span| (source(span), span.fragment.start));
        let mut has_moved = false;
        for spans in self.spans.chunk_by_mut(|a, b| source(a) == source(b)) {
            let Some(own) = own(spans[0].step).filter(|_| spans[0].has_servers_clock) else { continue };
            let served = spans.iter().fold(spans[0].fragment.range(), |all, span| all.hull(span.fragment.range()));
            let leeway_ns = served.duration_ns().saturating_add(own.duration_ns().max(LEAST_LEEWAY_NS));
            if served.start < own.start - leeway_ns || served.start > own.end + leeway_ns.saturating_mul(LATE_LEEWAYS) {
                spans.iter_mut().for_each(|span| span.fragment = shifted(span.fragment, own.start - served.start));
                has_moved = true;
            }
        }
        has_moved
    }
}

/// Its start stays within the limits that all later arithmetic relies on.
fn shifted(fragment: Fragment, shift_ns: i64) -> Fragment {
    let start = (fragment.start + shift_ns).clamp(HostTime::UNKNOWN, HostTime::from_unix_ns(MAX_INSTANT_NS));
    Fragment { start, end: start + fragment.duration_ns(), ..fragment }
}
