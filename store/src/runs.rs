//! How often and how long each of a worker's nodes ran.

use fleetprof_common::{Counts, Field, Spans, WorkerId};
use fleetprof_files::Result;
use serde::Serialize;
use ts_rs::TS;

use crate::{Events, Profile};

/// The sums over some runs of an op.
#[derive(Debug, Clone, Copy, Default, Serialize, TS)]
pub struct Runs {
    pub count: u64,
    pub total_ns: i64,
    pub self_ns: i64,
}

impl Runs {
    #[inline]
    pub fn add(&mut self, other: Self) {
        self.count += other.count;
        self.total_ns = self.total_ns.saturating_add(other.total_ns);
        self.self_ns = self.self_ns.saturating_add(other.self_ns);
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct NodeRuns {
    pub on_cpu: Runs,
    pub on_device: Runs,
}

/// By node, up to the last one that has a span.
#[derive(Debug, Clone, Default)]
pub struct RunsByNode(pub Vec<NodeRuns>);

impl RunsByNode {
    const FIELDS: [Field; 4] = [Field::Node, Field::Counts, Field::Duration, Field::SelfTime];

    pub fn add(&mut self, spans: &Spans) {
        for span in &spans.rows {
            if self.0.len() <= span.node.index() {
                self.0.resize(span.node.index() + 1, NodeRuns::default());
            }
            let run = Runs { count: 1, total_ns: span.duration_ns, self_ns: span.self_ns };
            match span.counts {
                Counts::Cpu => self.0[span.node].on_cpu.add(run),
                Counts::Accelerator => self.0[span.node].on_device.add(run),
                Counts::Presence | Counts::Nothing => {}
            }
        }
    }
}

impl Profile {
    pub fn runs_by_node(&self, worker: WorkerId) -> Result<RunsByNode> {
        if let Events::Summed(runs) = &self.events[worker] {
            return Ok(runs.clone());
        }
        let mut runs = RunsByNode::default();
        self.scan(worker, Some(&RunsByNode::FIELDS), None, |spans| runs.add(spans))?;
        Ok(runs)
    }
}
