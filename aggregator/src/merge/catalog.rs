//! What replicas have in common, kept once.

use std::sync::{Arc, Mutex};

use dashmap::DashMap;
use fleetprof_common::lock;
use fleetprof_proto::v1::{Frame, NodeDefinition};
use foldhash::{HashMap, fast::RandomState};

/// Shared by all folds of one merge.
#[derive(Default)]
pub(super) struct Catalog {
    frames: Mutex<HashMap<Frame, u32>>,
    definitions: DashMap<Arc<NodeDefinition>, (), RandomState>,
}

impl Catalog {
    /// The id depends on the threads' timing, so it must never reach profile.pb.
    pub(super) fn frame_id(&self, frame: Frame) -> u32 {
        let mut frames = lock(&self.frames);
        let next = frames.len() as u32;
        *frames.entry(frame).or_insert(next)
    }

    /// Replaces a definition by the catalog's copy. One that has several owners is that copy already.
    pub(super) fn share(&self, definition: &mut Arc<NodeDefinition>) {
        if Arc::strong_count(definition) == 1 {
            *definition = self.definitions.entry(definition.clone()).or_default().key().clone();
        }
    }

    pub(super) fn frames(&self) -> Vec<Frame> {
        let mut frames: Vec<_> = lock(&self.frames).clone().into_iter().collect();
        frames.sort_unstable_by_key(|(_, id)| *id);
        frames.into_iter().map(|(frame, _)| frame).collect()
    }
}
