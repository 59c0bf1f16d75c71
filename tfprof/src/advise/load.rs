//! What one worker recorded in its average step: its own op time, its parameter servers', and the traffic between tasks.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, Field, Kind, LaneId, Span, StepId, StringId, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::Selection;
use fleetprof_vocabulary::{node, placement};

use super::traffic::{Route, Traffic};
use crate::rounder::NS_PER_MICRO;

const FIELDS: &[Field] = &[
    Field::Node,
    Field::Step,
    Field::Kind,
    Field::Counts,
    Field::Lane,
    Field::SelfTime,
    Field::Label,
    Field::PayloadBytes,
];

#[derive(Default)]
pub(super) struct WorkerLoad {
    pub(super) worker: WorkerId,
    pub(super) own_micros: f64,
    /// By the task of a parameter server.
    pub(super) served_micros: BTreeMap<String, f64>,
    pub(super) traffic: BTreeMap<Route, Traffic>,
}

impl WorkerLoad {
    pub(super) fn measure(selection: &Selection, id: WorkerId) -> Result<Self> {
        let worker = &selection.profile.workers[id];
        let mut work_ns = vec![0.0; worker.nodes.len()];
        let mut transfers: BTreeMap<(StringId, LaneId), Traffic> = BTreeMap::new();
        selection.profile.scan(id, Some(FIELDS), None, |spans| {
            for span in spans.rows.iter().filter(|span| span.step != StepId::NONE) {
                if span.kind == Kind::Transfer {
                    let micros = span.self_ns as f64 / NS_PER_MICRO as f64;
                    *transfers.entry((span.label, span.lane)).or_default() +=
                        Traffic { tensors: 1.0, bytes: span.payload_bytes as f64, micros };
                } else if is_work(span) {
                    work_ns[span.node] += span.self_ns as f64;
                }
            }
        })?;

        let steps = worker.steps.len().max(1) as f64;
        let mut load = Self { worker: id, ..Self::default() };
        for (node, ns) in worker.nodes.iter().zip(work_ns) {
            if node::is_hidden(&node.definition) || !selection.includes(id, node) {
                continue;
            }
            let micros = ns / NS_PER_MICRO as f64 / steps;
            match placement::task(worker.string(node.placement)).filter(|task| placement::only_serves(task)) {
                Some(server) => *load.served_micros.entry(server).or_default() += micros,
                None => load.own_micros += micros,
            }
        }
        for ((label, lane), traffic) in transfers {
            if selection.includes_lane(id, lane)
                && let Some(route) = Route::parse(worker.string(label))
            {
                *load.traffic.entry(route).or_default() += traffic.per_step(steps);
            }
        }
        Ok(load)
    }
}

/// Waiting is no load: the workers that wait for a slow one would look as busy as it is.
fn is_work(span: &Span) -> bool {
    let waits = matches!(span.kind, Kind::Collective | Kind::Enqueue | Kind::Wrapper | Kind::Sync);
    matches!(span.counts, Counts::Cpu | Counts::Accelerator) && !waits
}
