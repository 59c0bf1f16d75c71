//! The node and the meaning that each record's name stands for.

use fleetprof_common::{Kind, NodeId};
use fleetprof_vocabulary::{Meaning, tensorflow};
use foldhash::HashMap;

use crate::recorder::Recorder;

#[derive(Debug, Clone, Copy)]
pub(super) struct Named {
    /// The string id of the node's name, as in any record.
    pub(super) node: NodeId,
    pub(super) meaning: Meaning,
}

#[derive(Default)]
pub(super) struct Names {
    /// Only the graph's nodes that do something other than compute.
    nodes: HashMap<String, Meaning>,
    /// In the order in which their names were first seen.
    records: Vec<(Box<[u8]>, Named)>,
    places: HashMap<Box<[u8]>, usize>,
    /// Steps list their records in much the same order, so this place is tried before the map.
    likely: usize,
}

impl Names {
    pub(super) fn add_node(&mut self, name: &str, op_type: &str) {
        if let Some(meaning) = tensorflow::op(op_type) {
            self.nodes.insert(name.into(), meaning);
            // A graph may come after the first steps.
            self.records.clear();
            self.places.clear();
        }
    }

    #[inline]
    pub(super) fn of(&mut self, name: &[u8], label: &[u8], recorder: &mut Recorder) -> Named {
        let place = match self.records.get(self.likely) {
            Some((likely_name, _)) if **likely_name == *name => self.likely,
            _ => self.places.get(name).copied().unwrap_or_else(|| self.add_record(name, label, recorder)),
        };
        self.likely = place + 1;
        self.records[place].1
    }

    /// A kernel's record is named `node:type`, and an op's has a label like `node = type(inputs)`. So a worker with no
    /// graph of its own still has its op types.
    #[cold]
    fn add_record(&mut self, name: &[u8], label: &[u8], recorder: &mut Recorder) -> usize {
        let text = String::from_utf8_lossy(name);
        let label = String::from_utf8_lossy(label);
        let (node, type_in_name) = text.split_once(':').unwrap_or((&text, ""));
        let type_in_label = label.split_once(" = ").and_then(|(_, call)| call.split('(').next());
        let meaning = tensorflow::record(&text)
            .map(Meaning::of)
            .or_else(|| self.nodes.get(node).copied())
            .or_else(|| tensorflow::op(type_in_label.unwrap_or(type_in_name)))
            .unwrap_or(Meaning::of(Kind::Op));
        let named = Named { node: NodeId(recorder.intern(node.as_bytes()).0), meaning };
        self.places.insert(name.into(), self.records.len());
        self.records.push((name.into(), named));
        self.records.len() - 1
    }
}
