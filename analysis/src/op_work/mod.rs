//! Each piece of a worker's work, with the op, module and category that it belongs to, and its flops.

mod calls;
mod names;
mod piece;
mod reader;
mod sums;

use calls::Event;
pub(crate) use calls::is_op;
use fleetprof_common::{Counts, Field, Kind, LaneKind, StringId, Worker, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::{Modules, Profile};
pub(crate) use names::Names;
pub(crate) use piece::{Inputs, Piece};
use reader::Reader;
pub(crate) use sums::Sums;

const FIELDS: [Field; 16] = [
    Field::Node,
    Field::Kind,
    Field::Counts,
    Field::Lane,
    Field::Step,
    Field::Start,
    Field::Duration,
    Field::SelfTime,
    Field::Id,
    Field::Parent,
    Field::Link,
    Field::Label,
    Field::Shapes,
    Field::InputTypes,
    Field::PayloadBytes,
    Field::FloatOps,
];

/// Whether a worker's pieces are the work of devices.
pub(crate) fn is_on_devices(worker: &Worker) -> bool {
    worker.lanes.iter().any(|lane| lane.kind == LaneKind::Stream)
}

/// The pieces of one run come together. Without `modules`, a piece has only its scope or range.
pub(crate) fn read<'a>(
    profile: &'a Profile,
    id: WorkerId,
    names: &'a Names,
    modules: Option<&Modules>,
) -> Result<Vec<Piece<'a>>> {
    let worker = &profile.workers[id];
    let mut on_threads = Vec::new();
    let mut on_streams = Vec::new();
    profile.scan(id, Some(&FIELDS), None, |spans| {
        for span in spans.rows.iter().filter(|span| span.kind != Kind::Frame) {
            let event = || Event::new(span, modules.map_or(StringId::EMPTY, |modules| modules.of(span)));
            match worker.lanes[span.lane].kind {
                LaneKind::Thread => on_threads.push(event()),
                LaneKind::Stream if span.counts == Counts::Accelerator => on_streams.push(event()),
                _ => {}
            }
        }
    })?;
    let facts = worker.nodes.iter().map(|node| names.facts(&node.definition)).collect();
    let reader = Reader::new(worker, facts, on_threads);
    Ok(if is_on_devices(worker) { reader.device_pieces(&on_streams) } else { reader.cpu_pieces() })
}
