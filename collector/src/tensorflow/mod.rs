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
