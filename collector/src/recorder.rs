//! Turns one worker's trace into bounded records, in which each string and each graph node travels once.

use fleetprof_common::{Record, Sink, Spans};
use fleetprof_proto::{
    tensorflow::tfprof::{OpLogEntry, OpLogProto},
    v1::{GraphNode, StepNumber, StepRecord, WorkerIdentity},
};
use foldhash::{HashMap, HashSet};
use prost::Message;

/// A record holds at most this many spans, and about this many bytes of anything else.
const RECORD_SPANS: usize = 1 << 14;
const RECORD_BYTES: usize = 1 << 20;
/// XLA names an op by its whole text, and C++ templates give kernels names of many kilobytes.
pub(crate) const MAX_NAME_BYTES: usize = 1 << 20;

/// The fault of input with a name past the limit, as the rest of a sentence.
pub(crate) fn long_name() -> String {
    format!("has a name longer than the limit of {} MiB. Shorten it in the job, and trace again", MAX_NAME_BYTES >> 20)
}

/// One for each worker in each session, so that a new session gets the whole graph again.
#[derive(Default)]
pub(crate) struct Recorder {
    string_ids: HashMap<Box<[u8]>, u32>,
    unsent_strings: Vec<String>,
    sent_strings: u32,
    sent_nodes: HashSet<String>,
    /// What the next record will carry, and roughly its size.
    head: StepRecord,
    head_bytes: usize,
}

impl Recorder {
    pub(crate) fn identify(&mut self, identity: WorkerIdentity) {
        self.head.identity = Some(identity);
    }

    /// Bytes that are not UTF-8 are replaced.
    pub(crate) fn intern(&mut self, text: &[u8]) -> u32 {
        if text.is_empty() {
            return 0;
        }
        if let Some(&id) = self.string_ids.get(text) {
            return id;
        }
        let id = self.string_ids.len() as u32 + 1;
        self.string_ids.insert(text.into(), id);
        self.unsent_strings.push(String::from_utf8_lossy(text).into());
        id
    }

    pub(crate) fn lose(&mut self, sentence: String, spans: u64) {
        self.head.losses.push(sentence);
        self.head.dropped += spans;
    }

    pub(crate) fn caveat(&mut self, sentence: String) {
        self.head.caveats.push(sentence);
    }

    /// Counts spans that were lost before, and whose loss has its sentence already.
    pub(crate) fn count_dropped(&mut self, spans: u64) {
        self.head.dropped += spans;
    }

    fn grow(&mut self, bytes: usize, sink: Sink) {
        self.head_bytes += bytes;
        if self.head_bytes >= RECORD_BYTES {
            self.emit(Spans::default(), sink);
        }
    }

    pub(crate) fn add_node(&mut self, node: GraphNode, sink: Sink) {
        if self.sent_nodes.insert(node.name.clone()) {
            let bytes = node.encoded_len();
            self.head.nodes.push(node);
            self.grow(bytes, sink);
        }
    }

    /// Splits the log into parts that each hold the strings of their own entries.
    pub(crate) fn add_op_log(&mut self, log: OpLogProto, sink: Sink) {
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

    /// The ids in `spans` must come from [`Self::intern`]. A step with no spans is still listed.
    pub(crate) fn add_spans(&mut self, step: Option<StepNumber>, spans: Spans, sink: Sink) {
        for text in std::mem::take(&mut self.unsent_strings) {
            let bytes = text.len();
            self.head.strings.push(text);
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

    pub(crate) fn add_xspace(&mut self, space: &[u8], sink: Sink) {
        for (piece, offset) in space.chunks(RECORD_BYTES).zip((0..).step_by(RECORD_BYTES)) {
            (self.head.xspace, self.head.xspace_offset, self.head.xspace_bytes) =
                (piece.to_vec().into(), offset, space.len() as u64);
            self.flush(sink);
        }
    }

    /// Sends what is waiting, if anything is.
    pub(crate) fn flush(&mut self, sink: Sink) {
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

#[cfg(test)]
mod tests {
    use fleetprof_common::Span;

    use super::*;

    #[test]
    fn nodes_and_strings_travel_once_and_large_steps_in_parts() {
        let (mut recorder, mut records) = (Recorder::default(), Vec::new());
        let sink = &mut |record| records.push(record);
        for (number, names, runs) in [(1, ["a", "b"], 1), (2, ["b", "c"], RECORD_SPANS)] {
            let mut spans = Spans::default();
            for name in names {
                recorder.add_node(GraphNode { name: name.into(), op: "Add".into(), ..GraphNode::default() }, sink);
                let node = recorder.intern(name.as_bytes());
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
}
