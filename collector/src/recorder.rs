//! Turns one worker's trace into bounded records, in which each string, lane, group and graph node travels once.

use std::io::{self, Read};

use fleetprof_common::{
    Caveat, Device, DeviceId, Group, GroupId, Lane, LaneId, Record, Sink, Spans, StringId, Usage, caveat::TraceLimit,
};
use fleetprof_proto::{
    tensorflow::tfprof::{OpLogEntry, OpLogProto},
    v1::{Frame, GraphNode, LaneDefinition, NodeStack, StackLog, StepNumber, StepRecord, WorkerIdentity},
};
use foldhash::{HashMap, HashSet};
use prost::Message;

/// A record holds at most this many spans, and about this many bytes of anything else.
const RECORD_SPANS: usize = 1 << 14;
const RECORD_BYTES: usize = 1 << 20;
/// XLA names an op by its whole text, and C++ templates give kernels names of many kilobytes.
pub(crate) const MAX_NAME_BYTES: usize = 1 << 20;
pub(crate) const NAME_LIMIT: TraceLimit = TraceLimit::Name { mebibytes: (MAX_NAME_BYTES >> 20) as u32 };

/// One for each worker in each session, so that a new session gets the whole graph again.
#[derive(Default)]
pub struct Recorder {
    string_ids: HashMap<Box<[u8]>, StringId>,
    unsent_strings: Vec<String>,
    sent_strings: u32,
    sent_nodes: HashSet<String>,
    lane_ids: HashMap<Lane, LaneId>,
    /// A lane names a string, so it waits until that has been sent.
    unsent_lanes: Vec<LaneDefinition>,
    group_ids: HashMap<Group, GroupId>,
    devices: Vec<Device>,
    device_ids: HashMap<String, DeviceId>,
    /// What the next record will carry, and roughly its size.
    head: StepRecord,
    head_bytes: usize,
}

impl Recorder {
    pub fn identify(&mut self, identity: WorkerIdentity) {
        self.head.identity = Some(identity);
    }

    /// Bytes that are not UTF-8 are replaced.
    pub fn intern(&mut self, text: &[u8]) -> StringId {
        if text.is_empty() {
            return StringId::EMPTY;
        }
        if let Some(&id) = self.string_ids.get(text) {
            return id;
        }
        let id = StringId::at(self.string_ids.len() + 1);
        self.string_ids.insert(text.into(), id);
        self.unsent_strings.push(String::from_utf8_lossy(text).into());
        id
    }

    /// Equal lanes get one id. The lane's device and placement must come from this recorder.
    pub fn lane(&mut self, lane: Lane) -> LaneId {
        if lane == Lane::default() {
            return LaneId::UNKNOWN;
        }
        let next = LaneId::at(self.lane_ids.len() + 1);
        *self.lane_ids.entry(lane).or_insert_with_key(|lane| {
            self.unsent_lanes.push(lane.clone().into_definition(next));
            next
        })
    }

    /// Equal groups get one id.
    pub fn group(&mut self, group: Group) -> GroupId {
        if group == Group::default() {
            return GroupId::UNKNOWN;
        }
        let next = GroupId::at(self.group_ids.len() + 1);
        *self.group_ids.entry(group).or_insert_with_key(|group| {
            let definition = group.clone().into_definition(next);
            self.head_bytes += definition.encoded_len();
            self.head.groups.push(definition);
            next
        })
    }

    /// A device is known by its kind and index. A later call adds the properties that earlier ones left out.
    pub fn device(&mut self, device: Device) -> DeviceId {
        let next = DeviceId::at(self.devices.len());
        let id = *self.device_ids.entry(device.name()).or_insert(next);
        if id == next {
            self.devices.push(device);
        } else {
            let completed = complete(self.devices[id].clone(), device);
            if completed == self.devices[id] {
                return id;
            }
            self.devices[id] = completed;
        }
        let definition = self.devices[id].clone().into_definition(id);
        self.head_bytes += definition.encoded_len();
        self.head.devices.push(definition);
        id
    }

    /// For a step whose spans have been added.
    pub fn add_usage(&mut self, step: StepNumber, usage: Usage) {
        if usage != Usage::default() {
            self.head.usages.push(usage.of_step(step));
        }
    }

    /// Says what is missing, and counts the spans that were seen but are not sent.
    pub fn lose(&mut self, loss: impl Into<Caveat>, spans: u64) {
        self.head.losses.push(loss.into().into());
        self.head.dropped += spans;
    }

    pub fn caveat(&mut self, caveat: impl Into<Caveat>) {
        self.head.caveats.push(caveat.into().into());
    }

    /// Counts spans that were lost before, and whose loss has been told already.
    pub fn count_dropped(&mut self, spans: u64) {
        self.head.dropped += spans;
    }

    fn grow(&mut self, bytes: usize, sink: Sink) {
        self.head_bytes += bytes;
        self.flush_if_full(sink);
    }

    /// For a reader that defines many groups or devices in a row.
    pub(crate) fn flush_if_full(&mut self, sink: Sink) {
        if self.head_bytes >= RECORD_BYTES {
            self.emit(Spans::default(), sink);
        }
    }

    pub fn add_node(&mut self, node: GraphNode, sink: Sink) {
        if self.sent_nodes.insert(node.name.clone()) {
            let bytes = node.encoded_len();
            self.head.nodes.push(node);
            self.grow(bytes, sink);
        }
    }

    /// Splits the log into parts that each hold the strings of their own entries.
    pub fn add_op_log(&mut self, log: OpLogProto, sink: Sink) {
        let mut entries = log.log_entries.into_iter().peekable();
        while entries.peek().is_some() {
            let mut bytes = 0;
            let fits = |entry: &OpLogEntry, bytes: &mut usize| {
                std::mem::replace(bytes, *bytes + entry.encoded_len()) < RECORD_BYTES
            };
            let log_entries: Vec<_> = std::iter::from_fn(|| entries.next_if(|entry| fits(entry, &mut bytes))).collect();
            let frames = log_entries.iter().flat_map(|entry| &entry.code_def).flat_map(|code| &code.traces);
            let used: HashSet<i64> =
                frames.flat_map(|frame| [frame.file_id, frame.function_id, frame.line_id]).collect();
            let id_to_string =
                used.into_iter().filter_map(|id| Some((id, log.id_to_string.get(&id)?.clone()))).collect();
            self.head.op_logs.push(OpLogProto { log_entries, id_to_string });
            self.grow(bytes, sink);
        }
    }

    /// Each stack is a node's name and places in `frames`. They are split into logs that each hold their own frames.
    pub fn add_stacks<'a>(&mut self, frames: &[Frame], stacks: impl Iterator<Item = (&'a str, &'a [u32])>, sink: Sink) {
        let mut stacks = stacks.peekable();
        while stacks.peek().is_some() {
            let mut log = StackLog::default();
            let mut places = vec![None; frames.len()];
            let mut bytes = 0;
            while let Some((node, stack)) = stacks.next_if(|_| bytes < RECORD_BYTES) {
                let place_in_log = |&id: &u32| {
                    *places[id as usize].get_or_insert_with(|| {
                        bytes += frames[id as usize].encoded_len();
                        log.frames.push(frames[id as usize].clone());
                        log.frames.len() as u32 - 1
                    })
                };
                let stack = NodeStack { node: node.into(), frames: stack.iter().map(place_in_log).collect() };
                bytes += stack.encoded_len();
                log.stacks.push(stack);
            }
            self.head.stack_logs.push(log);
            self.grow(bytes, sink);
        }
    }

    /// The ids in `spans` must come from this recorder, and a span's node is the string id of its name. A step with no spans is still listed.
    pub fn add_spans(&mut self, step: Option<StepNumber>, spans: Spans, sink: Sink) {
        for text in std::mem::take(&mut self.unsent_strings) {
            let bytes = text.len();
            self.head.strings.push(text);
            self.grow(bytes, sink);
        }
        for lane in std::mem::take(&mut self.unsent_lanes) {
            let bytes = lane.encoded_len();
            self.head.lanes.push(lane);
            self.grow(bytes, sink);
        }
        if spans.rows.len() <= RECORD_SPANS && spans.detail_bytes() <= RECORD_BYTES {
            self.head.step = step;
            return self.emit(spans, sink);
        }
        let mut part = Spans::default();
        for (index, span) in spans.rows.iter().enumerate() {
            part.push(*span, spans.outputs(span), spans.allocations(span));
            if part.rows.len() == RECORD_SPANS || part.detail_bytes() >= RECORD_BYTES || index + 1 == spans.rows.len() {
                self.head.step = step;
                self.emit(std::mem::take(&mut part), sink);
            }
        }
    }

    pub fn add_xspace(&mut self, space: &[u8], sink: Sink) {
        // Reading from memory cannot fail.
        let _ = self.copy_xspace(space, space.len() as u64, sink);
    }

    /// Sends the first `size` bytes of the stream. After an error, the merge sees that pieces are missing.
    pub(crate) fn copy_xspace(&mut self, mut stream: impl Read, size: u64, sink: Sink) -> io::Result<()> {
        for offset in (0..size).step_by(RECORD_BYTES) {
            let mut piece = Vec::with_capacity(RECORD_BYTES.min((size - offset) as usize));
            stream.by_ref().take(piece.capacity() as u64).read_to_end(&mut piece)?;
            self.head.xspace = piece.into();
            self.head.xspace_offset = offset;
            self.head.xspace_bytes = size;
            self.flush(sink);
        }
        Ok(())
    }

    /// Sends what is waiting, if anything is.
    pub fn flush(&mut self, sink: Sink) {
        if self.head != StepRecord::default() {
            self.emit(Spans::default(), sink);
        }
    }

    fn emit(&mut self, spans: Spans, sink: Sink) {
        let mut head = std::mem::take(&mut self.head);
        head.first_string_id = self.sent_strings + 1;
        self.sent_strings += head.strings.len() as u32;
        self.head_bytes = 0;
        sink(Record { head, spans });
    }
}

fn complete(known: Device, told: Device) -> Device {
    Device {
        model: known.model.or(told.model),
        uuid: known.uuid.or(told.uuid),
        memory_bytes: known.memory_bytes.or(told.memory_bytes),
        multiprocessors: known.multiprocessors.or(told.multiprocessors),
        compute_capability: known.compute_capability.or(told.compute_capability),
        peak_flops_per_s: known.peak_flops_per_s.or(told.peak_flops_per_s),
        peak_bytes_per_s: known.peak_bytes_per_s.or(told.peak_bytes_per_s),
        ..known
    }
}

#[cfg(test)]
mod tests {
    use fleetprof_common::{NodeId, Span};

    use super::*;

    #[test]
    fn nodes_and_strings_travel_once_and_large_steps_in_parts() {
        let mut recorder = Recorder::default();
        let mut records = Vec::new();
        let sink = &mut |record| records.push(record);
        for (number, names, runs) in [(1, ["a", "b"], 1), (2, ["b", "c"], RECORD_SPANS)] {
            let mut spans = Spans::default();
            for name in names {
                recorder.add_node(GraphNode { name: name.into(), op: "Add".into(), ..GraphNode::default() }, sink);
                let node = NodeId(recorder.intern(name.as_bytes()).0);
                (0..runs).for_each(|_| spans.push(Span { node, ..Span::default() }, &[], &[]));
            }
            recorder.add_spans(Some(StepNumber { number, from_job: true }), spans, sink);
        }
        let shape = |record: &Record| {
            let nodes: String = record.head.nodes.iter().map(|node| node.name.as_str()).collect();
            (record.head.step.unwrap().number, nodes, record.head.strings.concat(), record.spans.rows.len())
        };
        let expected = [(1, "ab", 2), (2, "c", RECORD_SPANS), (2, "", RECORD_SPANS)];
        assert_eq!(
            records.iter().map(shape).collect::<Vec<_>>(),
            expected.map(|(step, new, n)| (step, new.into(), new.into(), n))
        );
    }

    #[test]
    fn a_device_keeps_its_id_and_gathers_what_each_source_says_of_it() {
        let mut recorder = Recorder::default();
        let first = recorder.device(Device { index: 3, uuid: Some("GPU-1".into()), ..Device::default() });
        let other = recorder.device(Device { index: 4, ..Device::default() });
        let again = recorder.device(Device { index: 3, multiprocessors: Some(132), ..Device::default() });
        assert_eq!([first, other, again], [DeviceId(0), DeviceId(1), DeviceId(0)]);
        let latest = recorder.head.devices.last().unwrap();
        assert_eq!((latest.id, latest.uuid.as_deref(), latest.multiprocessors), (0, Some("GPU-1"), Some(132)));
    }
}
