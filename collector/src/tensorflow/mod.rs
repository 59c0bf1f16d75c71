//! TensorFlow's graph mode: GraphDef, OpLogProto and RunMetadata, from files or from the hook.

mod memory;
mod names;
mod run_metadata;

use std::hash::{BuildHasher, Hash, Hasher};

use fleetprof_common::{Sink, Spans, caveat::TraceCaveat};
use fleetprof_proto::{
    tensorflow::tfprof::OpLogProto,
    v1::{GraphNode, StepNumber},
    wire::{Value, WireError, fields},
};
use fleetprof_vocabulary::node;
use foldhash::HashMap;
use prost::Message;

use crate::{fault::Fault, recorder::Recorder};

/// A constant's value can be the size of a model, and no view reads it.
const MAX_ATTR_BYTES: usize = 4 << 10;

/// Reads one worker's messages. A message that does not parse leaves no trace in the records.
#[derive(Default)]
pub(crate) struct Reader {
    pub(crate) recorder: Recorder,
    names: names::Names,
    /// The steps under which each RunMetadata has been seen, by its fingerprint.
    seen: HashMap<u64, Vec<StepNumber>>,
    unnumbered: i64,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Outcome {
    Added,
    /// The same runs were read before, and are not counted twice.
    Repeat,
    /// It has no `step_stats`.
    Untraced,
}

impl Reader {
    pub(crate) fn add_graph(&mut self, graph: &[u8], sink: Sink) -> Result<(), Fault> {
        let mut nodes = Vec::new();
        for field in fields(graph) {
            if let (1, Value::Bytes(bytes)) = field? {
                let node = GraphNode::decode(bytes).ok().filter(|node| !node.name.is_empty() && !node.op.is_empty());
                let node = node.ok_or(WireError::Malformed)?;
                Fault::check_names([&node.name, &node.op].into_iter().chain(&node.inputs))?;
                nodes.push(node);
            }
        }
        for mut node in nodes {
            node.attrs.retain(|attr| attr.value.len() <= MAX_ATTR_BYTES || attr.name == node::OUTPUT_SHAPES_ATTR);
            // Map order differs between processes, and replicas' nodes should compare equal.
            node.attrs.sort_by(|a, b| a.name.cmp(&b.name));
            self.names.add_node(&node.name, &node.op);
            self.recorder.add_node(node, sink);
        }
        Ok(())
    }

    pub(crate) fn add_op_log(&mut self, log: &[u8], sink: Sink) -> Result<(), Fault> {
        fields(log).try_for_each(|field| field.map(drop))?;
        let log = OpLogProto::decode(log).map_err(|_| WireError::Malformed)?;
        Fault::check_names(log.log_entries.iter().map(|entry| &entry.name).chain(log.id_to_string.values()))?;
        self.recorder.add_op_log(log, sink);
        Ok(())
    }

    /// With no `step`, it takes the next number of this reader's own count. `source` names it in a loss.
    pub(crate) fn add_run(
        &mut self,
        run: &[u8],
        step: Option<StepNumber>,
        source: &str,
        sink: Sink,
    ) -> Result<Outcome, Fault> {
        let Some(parsed) = run_metadata::parse(run, &mut self.names, &mut self.recorder)? else {
            return Ok(Outcome::Untraced);
        };
        let seen = self.seen.entry(fingerprint(&parsed.spans)).or_default();
        if !parsed.spans.rows.is_empty() && step.map_or(!seen.is_empty(), |step| seen.contains(&step)) {
            return Ok(Outcome::Repeat);
        }
        let step = step.unwrap_or_else(|| {
            self.unnumbered += 1;
            StepNumber { number: self.unnumbered - 1, from_job: false }
        });
        seen.push(step);
        if parsed.impossible > 0 {
            let records = parsed.impossible;
            self.recorder.lose(TraceCaveat::ImpossibleRecords { source: source.into(), records }, records);
        }
        self.recorder.add_spans(Some(step), parsed.spans, sink);
        Ok(Outcome::Added)
    }
}

fn fingerprint(spans: &Spans) -> u64 {
    let mut hasher = foldhash::quality::FixedState::default().build_hasher();
    spans.rows.iter().for_each(|span| (span.node, span.lane, span.start, span.duration_ns).hash(&mut hasher));
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use fleetprof_common::{CollectiveKind, Kind, LaneKind};
    use fleetprof_proto::tensorflow::{DeviceStepStats, GraphDef, NodeDef, NodeExecStats, RunMetadata, StepStats};

    use super::*;
    use crate::timeline::sent::Sent;

    /// Each record is a device, a name and a label.
    fn read(records: &[[&str; 3]]) -> Sent {
        let stats = |(&[device, name, label], start): (&[&str; 3], i64)| DeviceStepStats {
            device: device.into(),
            node_stats: vec![NodeExecStats {
                node_name: name.into(),
                timeline_label: label.into(),
                all_start_micros: start,
                ..NodeExecStats::default()
            }],
        };
        let run =
            RunMetadata { step_stats: Some(StepStats { dev_stats: records.iter().zip(1..).map(stats).collect() }) };
        let sum = NodeDef { name: "sum".into(), op: "CollectiveReduceV2".into(), ..NodeDef::default() };
        Sent::by(|sink| {
            let mut reader = Reader::default();
            reader.add_graph(&GraphDef { node: vec![sum] }.encode_to_vec(), sink).unwrap();
            reader.add_run(&run.encode_to_vec(), None, "", sink).unwrap();
        })
    }

    #[test]
    fn records_get_their_kinds_from_the_graph_or_their_labels() {
        let sent = read(&[["/cpu:0", "sum", ""], ["/job:ps/task:1/cpu:0", "batch", "batch = QueueDequeueV2(queue)"]]);
        let [(sum, _), (batch, _)] = sent.spans[..] else { panic!() };
        assert_eq!(
            (sum.kind, sum.call.kind, &*sent.strings[sum.label]),
            (Kind::Collective, CollectiveKind::AllReduce, "sum")
        );
        assert_eq!((batch.kind, &*sent.lanes[batch.lane].task), (Kind::Dequeue, "ps-1"));
    }

    #[test]
    fn a_gpus_work_is_on_its_lane_of_all_streams_and_its_op_only_launches_it() {
        let sent =
            read(&["/device:GPU:1", "/device:GPU:1/stream:all", "/device:GPU:1/stream:14"].map(|it| [it, "sum", ""]));
        let found: Vec<_> = sent.spans.iter().map(|(span, _)| (span.kind, sent.lanes[span.lane].kind)).collect();
        let expected = [
            (Kind::Enqueue, LaneKind::Thread),
            (Kind::Collective, LaneKind::Stream),
            (Kind::Collective, LaneKind::Notes),
        ];
        assert_eq!(found, expected);
        assert_eq!(sent.devices.iter().map(|device| device.name()).collect::<Vec<_>>(), ["gpu:1"]);
    }
}
