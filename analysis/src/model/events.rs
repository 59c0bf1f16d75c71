//! Sorts one worker's spans by where they ran, and by what they mean for its time.

use std::collections::BTreeMap;

use fleetprof_common::{
    Counts, DeviceId, Field, HostTime, Kind, LaneId, LaneKind, LinkId, NodeId, Span, StepId, StringId, TimeRange,
    Worker, WorkerId, collectives::Call,
};
use fleetprof_files::Result;
use fleetprof_store::Profile;
use foldhash::{HashMap, HashSet};

use super::{activity::Activity, background::Background, fragments::Fragment, servers::Servers, threads::Threads};

/// A call into a device's runtime that may have waited.
#[derive(Debug, Clone, Copy)]
pub(super) struct RuntimeCall {
    pub(super) range: TimeRange,
    pub(super) kind: Kind,
    pub(super) lane: LaneId,
    pub(super) node: NodeId,
}

/// From the start of a usual launch until an idle device starts the work.
pub(super) const LAUNCH_LATENCY_NS: i64 = 20_000;
/// Any call into the runtime may block, as a launch does on a full queue and a copy does on pageable memory. One that
/// is shorter than this did not.
const LEAST_BLOCKING_NS: i64 = 200_000;

const FIELDS: &[Field] = {
    use Field::*;
    &[
        Node,
        Step,
        Kind,
        Counts,
        Lane,
        Start,
        Duration,
        SelfTime,
        Id,
        Link,
        Label,
        Shapes,
        PayloadBytes,
        ElementType,
        CollectiveKind,
        Group,
        Sequence,
        Peer,
    ]
};

/// What a call moved.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Payload {
    /// 0 if unknown.
    pub(crate) bytes: i64,
    pub(crate) shapes: StringId,
    pub(crate) element_type: StringId,
}

#[derive(Clone, Copy)]
pub(super) struct CallEvent {
    pub(super) call: Call,
    pub(super) payload: Payload,
    pub(super) link: LinkId,
}

/// A kernel, copy or op on a stream.
pub(super) struct DeviceWork {
    pub(super) fragment: Fragment,
    pub(super) link: LinkId,
    pub(super) step: StepId,
}

/// One device's share of one step.
#[derive(Clone, Copy, Default)]
pub(super) struct DeviceStep {
    pub(super) range: Option<TimeRange>,
    pub(super) summed_op_ns: i64,
}

pub(super) struct DeviceEvents {
    pub(super) work: Vec<DeviceWork>,
    pub(super) calls: Vec<CallEvent>,
    /// By step id.
    pub(super) steps: Vec<DeviceStep>,
}

/// One step of the worker as a whole.
#[derive(Clone, Copy, Default)]
pub(super) struct WorkerStep {
    /// Of all its spans, wherever they ran.
    pub(super) range: Option<TimeRange>,
    pub(super) marker: Option<TimeRange>,
    /// Of its spans on threads.
    pub(super) on_cpu: Option<TimeRange>,
    /// The end of its last op or collective that ran on no device.
    pub(super) last_cpu_work: Option<HostTime>,
    pub(super) summed_cpu_op_ns: i64,
    pub(super) has_launches: bool,
}

pub(super) struct Events<'a> {
    worker: &'a Worker,
    /// By step id.
    pub(super) steps: Vec<WorkerStep>,
    pub(super) devices: BTreeMap<DeviceId, DeviceEvents>,
    pub(super) threads: Threads,
    pub(super) servers: Servers<'a>,
    pub(super) inputs: Vec<TimeRange>,
    /// Compiling and saving.
    pub(super) stalls: Vec<Fragment>,
    /// Each with its thread. Those of the training loop become stalls.
    saves: Vec<(LaneId, Fragment)>,
    /// By lane.
    span_counts: Vec<usize>,
    pub(super) cpu_calls: Vec<CallEvent>,
    /// When each launch began.
    pub(super) launches: HashMap<LinkId, HostTime>,
    /// When those that took longer than usual ended.
    pub(super) slow_launch_ends: HashMap<LinkId, HostTime>,
    /// All launches as CPU time. A kernel of the job's own may be launched outside any op.
    pub(super) launch_calls: Vec<Fragment>,
    pub(super) launch_counts: HashMap<LaneId, usize>,
    pub(super) marking_threads: HashSet<LaneId>,
    pub(super) runtime_calls: Vec<RuntimeCall>,
    /// When the CPU told a stream to wait for another, in order.
    pub(super) stream_waits: Vec<HostTime>,
    /// When each collective was handed to its backend, in order.
    pub(super) enqueues: Vec<(StepId, HostTime)>,
    enqueuing_threads: HashSet<LaneId>,
    /// Whether the spans of a background thread were left out.
    pub(super) has_background: bool,
}

/// Widens `all` to hold `range`.
#[inline]
pub(super) fn cover(all: &mut Option<TimeRange>, range: TimeRange) {
    *all = Some(all.map_or(range, |all| all.hull(range)));
}

/// None for a span that only frames or starts other work.
#[inline]
fn activity_of(span: &Span) -> Option<Activity> {
    Some(match span.kind {
        Kind::Input | Kind::Dequeue => Activity::Input,
        Kind::StepMarker | Kind::Annotation | Kind::Frame => return None,
        Kind::Launch | Kind::Sync | Kind::StreamWait | Kind::Runtime => return None,
        Kind::Compile => Activity::Compile,
        Kind::Checkpoint => Activity::Checkpoint,
        _ if span.counts == Counts::Presence => return None,
        Kind::Collective => Activity::Collective,
        Kind::Copy => Activity::Copy,
        Kind::Transfer => Activity::ServerTransfer,
        Kind::Enqueue | Kind::Wrapper => Activity::Host,
        Kind::Op | Kind::Kernel | Kind::Callback => Activity::Compute,
    })
}

fn call_event(span: &Span) -> CallEvent {
    CallEvent {
        call: Call::new(span),
        payload: Payload { bytes: span.payload_bytes, shapes: span.shapes, element_type: span.call.element_type },
        link: span.link,
    }
}

impl<'a> Events<'a> {
    /// `communicates` tells, by node, which kernels count as collectives although they are not marked so.
    pub(super) fn read(profile: &'a Profile, id: WorkerId, communicates: &[bool]) -> Result<Self> {
        let events = Self::read_without(&Background::default(), profile, id, communicates)?;
        // The search reads the events again, so it is made only for the few workers that can have such a thread.
        if events.enqueuing_threads.len() > 1 && !events.cpu_calls.is_empty() {
            let background = Background::of(profile, id)?;
            if !background.is_empty() {
                return Self::read_without(&background, profile, id, communicates);
            }
        }
        Ok(events)
    }

    fn read_without(
        background: &Background,
        profile: &'a Profile,
        id: WorkerId,
        communicates: &[bool],
    ) -> Result<Self> {
        let worker = &profile.workers[id];
        let mut events = Self {
            worker,
            steps: vec![WorkerStep::default(); worker.steps.len() + 1],
            devices: BTreeMap::new(),
            threads: Threads::default(),
            servers: Servers::new(profile, id),
            inputs: Vec::new(),
            stalls: Vec::new(),
            saves: Vec::new(),
            span_counts: vec![0; worker.lanes.len()],
            cpu_calls: Vec::new(),
            launches: HashMap::default(),
            slow_launch_ends: HashMap::default(),
            launch_calls: Vec::new(),
            launch_counts: HashMap::default(),
            marking_threads: HashSet::default(),
            runtime_calls: Vec::new(),
            stream_waits: Vec::new(),
            enqueues: Vec::new(),
            enqueuing_threads: HashSet::default(),
            has_background: !background.is_empty(),
        };
        profile.scan(id, Some(FIELDS), None, |spans| {
            for span in spans.rows.iter().filter(|span| span.start.is_known() && span.kind != Kind::Frame) {
                let lane = &worker.lanes[span.lane];
                match lane.kind {
                    _ if events.servers.owns(span) => events.servers.add(span),
                    LaneKind::Stream => events.add_on_device(span, lane.device.unwrap_or_default(), communicates),
                    LaneKind::Thread if background.is_empty() || !background.holds(span) => events.add_on_cpu(span),
                    LaneKind::Thread | LaneKind::InputThread | LaneKind::Notes => {}
                }
            }
        })?;
        events.enqueues.sort_unstable();
        events.stream_waits.sort_unstable();
        events.add_saves_of_the_loop();
        Ok(events)
    }

    /// A save on another thread holds nobody up. The loop's thread marks the steps, or else has the most spans.
    fn add_saves_of_the_loop(&mut self) {
        let most_spans = self.span_counts.iter().copied().max().unwrap_or(0);
        let runs_the_loop = |lane: &LaneId| match self.marking_threads.is_empty() {
            true => self.span_counts[*lane] == most_spans,
            false => self.marking_threads.contains(lane),
        };
        self.stalls.extend(self.saves.iter().filter(|(lane, _)| runs_the_loop(lane)).map(|&(_, save)| save));
    }

    fn add_on_device(&mut self, span: &Span, device: DeviceId, communicates: &[bool]) {
        let range = TimeRange { start: span.start, end: span.end() };
        cover(&mut self.steps[span.step].range, range);
        let is_work = |activity: &Activity| !matches!(activity, Activity::Compile | Activity::Checkpoint);
        let Some(activity) = activity_of(span).filter(is_work) else { return };
        let device = self.devices.entry(device).or_insert_with(|| DeviceEvents {
            work: Vec::new(),
            calls: Vec::new(),
            steps: vec![DeviceStep::default(); self.worker.steps.len() + 1],
        });
        let step = &mut device.steps[span.step];
        cover(&mut step.range, range);
        if activity == Activity::Collective || communicates[span.node] {
            return device.calls.push(call_event(span));
        }
        if matches!(activity, Activity::Compute | Activity::Host) {
            step.summed_op_ns = step.summed_op_ns.saturating_add(span.self_ns);
        }
        let fragment = Fragment { node: span.node, ..Fragment::new(range.start, range.end, activity) };
        device.work.push(DeviceWork { fragment, link: span.link, step: span.step });
    }

    fn add_on_cpu(&mut self, span: &Span) {
        let range = TimeRange { start: span.start, end: span.end() };
        let step = &mut self.steps[span.step];
        cover(&mut step.range, range);
        cover(&mut step.on_cpu, range);
        self.span_counts[span.lane] += 1;
        let may_block = matches!(span.kind, Kind::Launch | Kind::Runtime) && span.duration_ns >= LEAST_BLOCKING_NS;
        if may_block || span.kind == Kind::Sync {
            self.runtime_calls.push(RuntimeCall { range, kind: span.kind, lane: span.lane, node: span.node });
        }
        match span.kind {
            Kind::StepMarker => {
                step.marker = step.marker.or(Some(range));
                self.marking_threads.insert(span.lane);
            }
            Kind::StreamWait => self.stream_waits.push(span.start),
            Kind::Launch if span.link != LinkId::NONE => {
                step.has_launches = true;
                self.launches.insert(span.link, span.start);
                if span.duration_ns > LAUNCH_LATENCY_NS {
                    self.slow_launch_ends.insert(span.link, range.end);
                }
                self.launch_calls
                    .push(Fragment { node: span.node, ..Fragment::new(range.start, range.end, Activity::Host) });
                *self.launch_counts.entry(span.lane).or_default() += 1;
            }
            Kind::Enqueue => {
                self.enqueues.push((span.step, span.start));
                self.enqueuing_threads.insert(span.lane);
            }
            _ => {}
        }
        let Some(activity) = activity_of(span) else { return };
        let fragment = Fragment { node: span.node, ..Fragment::new(range.start, range.end, activity) };
        match activity {
            Activity::Input => self.inputs.push(range),
            Activity::Compile => self.stalls.push(fragment),
            Activity::Checkpoint => self.saves.push((span.lane, fragment)),
            Activity::Collective => {
                step.last_cpu_work = step.last_cpu_work.max(Some(range.end));
                self.cpu_calls.push(call_event(span));
            }
            Activity::Compute | Activity::Host => {
                step.summed_cpu_op_ns = step.summed_cpu_op_ns.saturating_add(span.self_ns)
            }
            _ => {}
        }
        self.threads.add(span, fragment);
    }
}
