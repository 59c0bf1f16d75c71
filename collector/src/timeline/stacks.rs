//! The Python stack of each node, with each frame kept once.

use std::{collections::BTreeMap, sync::Arc};

use fleetprof_common::Sink;
use fleetprof_proto::v1::Frame;
use foldhash::HashMap;

use crate::recorder::Recorder;

#[derive(Default)]
pub(crate) struct Stacks {
    frames: Vec<Frame>,
    frame_ids: HashMap<Frame, u32>,
    /// By node name, outermost frame first.
    by_node: BTreeMap<String, Arc<[u32]>>,
}

impl Stacks {
    pub(crate) fn frame_id(&mut self, frame: Frame) -> u32 {
        *self.frame_ids.entry(frame).or_insert_with_key(|frame| {
            self.frames.push(frame.clone());
            self.frames.len() as u32 - 1
        })
    }

    /// A node keeps its first stack, so `frame_ids` is called only if it has none.
    pub(crate) fn add(&mut self, node: &str, frame_ids: impl FnOnce(&mut Self) -> Arc<[u32]>) {
        if !self.by_node.contains_key(node) {
            let stack = frame_ids(self);
            self.by_node.insert(node.into(), stack);
        }
    }

    pub(super) fn send<'a>(&self, nodes: impl Iterator<Item = &'a str>, recorder: &mut Recorder, sink: Sink) {
        let stacks = nodes.filter_map(|node| Some((node, &self.by_node.get(node)?[..])));
        recorder.add_stacks(&self.frames, stacks, sink);
    }
}
