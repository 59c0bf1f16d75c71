//! The workers of a profile become records again, so that they can be merged like any others.

use fleetprof_collector::Recorder;
use fleetprof_common::{
    Caveat, DeviceId, GroupId, Lane, LaneId, LinkId, NodeId, Sink, Span, SpanId, Spans, StringId, Worker, WorkerId,
    caveat::TraceCaveat,
};
use fleetprof_files::Result;
use fleetprof_proto::{
    tensorflow::tfprof::{OpLogEntry, OpLogProto},
    v1::{GraphNode, StepNumber, WorkerIdentity},
};
use fleetprof_store::Profile;

/// What keeps one cycle of a process from clashing with the others.
#[derive(Clone, Copy)]
pub(super) struct Changes {
    pub(super) steps: Steps,
    pub(super) link_offset: i64,
    pub(super) keeps_xspace: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Steps {
    /// The job's own numbers stay.
    CountMovedBy(i64),
    Removed,
}

impl Changes {
    pub(super) const NONE: Self = Self { steps: Steps::CountMovedBy(0), link_offset: 0, keeps_xspace: true };

    /// By step id.
    fn step_numbers(self, worker: &Worker) -> Vec<Option<StepNumber>> {
        let numbers = worker.steps.iter().map(|step| {
            let Steps::CountMovedBy(offset) = self.steps else { return None };
            let number = if step.from_job { step.local_number } else { step.local_number.saturating_add(offset) };
            Some(StepNumber { number, from_job: step.from_job })
        });
        [None].into_iter().chain(numbers).collect()
    }

    fn applied_to(self, remark: &Caveat, worker: &Worker) -> Caveat {
        let mut remark = remark.clone();
        if let Caveat::Trace(TraceCaveat::DeviceEventsLost { steps, .. }) = &mut remark
            && let Steps::CountMovedBy(offset) = self.steps
            && worker.steps.iter().all(|step| !step.from_job)
        {
            steps.iter_mut().for_each(|number| *number = number.saturating_add(offset));
        }
        remark
    }
}

/// Sends one or more workers of a profile as one worker.
pub(super) struct Replay<'a> {
    profile: &'a Profile,
    recorder: Recorder,
    /// Each worker's span ids are moved past those that have been sent.
    greatest_span_id: SpanId,
}

/// The recorder's ids, by the stored worker's.
struct NewIds {
    node_names: Vec<StringId>,
    strings: Vec<StringId>,
    lanes: Vec<LaneId>,
    groups: Vec<GroupId>,
    span_offset: i64,
    link_offset: i64,
}

impl NewIds {
    #[inline]
    fn of(&self, mut span: Span) -> Span {
        span.node = NodeId(self.node_names[span.node].0);
        span.lane = self.lanes[span.lane];
        span.call.group = self.groups[span.call.group];
        span.string_ids_mut().into_iter().for_each(|id| *id = self.strings[*id]);
        for id in [&mut span.id, &mut span.parent].into_iter().filter(|id| **id != SpanId::NONE) {
            id.0 = id.0.wrapping_add(self.span_offset);
        }
        if span.link != LinkId::NONE {
            span.link.0 = span.link.0.wrapping_add(self.link_offset);
        }
        span
    }
}

impl<'a> Replay<'a> {
    pub(super) fn new(profile: &'a Profile, identity: WorkerIdentity) -> Self {
        let mut recorder = Recorder::default();
        recorder.identify(identity);
        Self { profile, recorder, greatest_span_id: SpanId::NONE }
    }

    pub(super) fn caveat(&mut self, caveat: impl Into<Caveat>) {
        self.recorder.caveat(caveat);
    }

    pub(super) fn lose(&mut self, loss: impl Into<Caveat>) {
        self.recorder.lose(loss, 0);
    }

    /// After an error, the events that could not be read have been counted as dropped.
    pub(super) fn add(&mut self, id: WorkerId, changes: Changes, sink: Sink) -> Result<()> {
        let profile = self.profile;
        let worker = &profile.workers[id];
        let info = profile.info(id);
        self.recorder.count_dropped(info.dropped);
        info.losses.iter().for_each(|loss| self.lose(changes.applied_to(loss, worker)));
        info.caveats.iter().for_each(|caveat| self.caveat(changes.applied_to(caveat, worker)));
        self.send_nodes(worker, sink);
        let ids = self.define_tables(worker, changes);
        // This also lists the steps that have no events.
        let steps = changes.step_numbers(worker);
        steps.iter().for_each(|&step| self.recorder.add_spans(step, Spans::default(), sink));
        for (number, step) in steps.iter().flatten().zip(&worker.steps) {
            self.recorder.add_usage(*number, step.usage);
        }

        let mut unread = info.events;
        let scanned = profile.scan(id, None, None, |spans| {
            unread = unread.saturating_sub(spans.rows.len() as u64);
            // A profile.pb lists events by node, and a record holds one step.
            if profile.path().is_file() {
                spans.rows.sort_by_key(|span| span.step);
            }
            for rows in spans.rows.chunk_by(|a, b| a.step == b.step) {
                let mut part = Spans::default();
                part.rows.reserve(rows.len());
                for row in rows {
                    let span = ids.of(*row);
                    self.greatest_span_id = self.greatest_span_id.max(span.id);
                    part.push(span, spans.outputs(row), spans.allocations(row));
                }
                self.recorder.add_spans(steps[rows[0].step], part, sink);
            }
        });
        scanned.inspect_err(|_| self.recorder.count_dropped(unread))?;
        if changes.keeps_xspace {
            self.recorder.add_xspace(&profile.xspace(id)?.unwrap_or_default(), sink);
        }
        Ok(())
    }

    pub(super) fn finish(mut self, sink: Sink) {
        self.recorder.flush(sink);
    }

    fn define_tables(&mut self, worker: &Worker, changes: Changes) -> NewIds {
        let recorder = &mut self.recorder;
        let strings: Vec<StringId> = worker.strings.iter().map(|text| recorder.intern(text.as_bytes())).collect();
        let devices: Vec<DeviceId> = worker.devices.iter().map(|device| recorder.device(device.clone())).collect();
        let with_new_ids = |lane: &Lane| Lane {
            device: lane.device.map(|device| devices[device]),
            placement: strings[lane.placement],
            ..lane.clone()
        };
        NewIds {
            node_names: worker.nodes.iter().map(|node| recorder.intern(node.definition.name.as_bytes())).collect(),
            lanes: worker.lanes.iter().map(|lane| recorder.lane(with_new_ids(lane))).collect(),
            groups: worker.groups.iter().map(|group| recorder.group(group.clone())).collect(),
            strings,
            span_offset: self.greatest_span_id.0,
            link_offset: changes.link_offset,
        }
    }

    fn send_nodes(&mut self, worker: &Worker, sink: Sink) {
        let mut log = OpLogProto::default();
        for definition in worker.nodes.iter().map(|node| &*node.definition) {
            if !definition.op.is_empty() {
                let node = GraphNode {
                    name: definition.name.clone(),
                    op: definition.op.clone(),
                    inputs: definition.inputs.clone(),
                    attrs: definition.attrs.clone(),
                };
                self.recorder.add_node(node, sink);
            }
            if definition.float_ops != 0 || !definition.types.is_empty() {
                log.log_entries.push(OpLogEntry {
                    name: definition.name.clone(),
                    float_ops: definition.float_ops,
                    types: definition.types.clone(),
                    code_def: None,
                });
            }
        }
        self.recorder.add_op_log(log, sink);
        let stacks = worker.nodes.iter().map(|node| (node.definition.name.as_str(), &node.definition.frames[..]));
        self.recorder.add_stacks(&self.profile.frames, stacks.filter(|(_, stack)| !stack.is_empty()), sink);
    }
}
