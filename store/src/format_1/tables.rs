//! Format 1's strings, steps and nodes. No column has nulls, and rows are in the order of their ids.

use std::sync::Arc;

use fleetprof_common::{HostTime, Node, Step, StringId, Worker};
use fleetprof_files::Result;
use fleetprof_proto::v1::NodeDefinition;
use foldhash::HashMap;

use crate::{
    ids::SessionIds,
    table::{
        cell::{Blob, Text},
        row::rows,
    },
    tables::read::{Loader, decode_definition},
};

rows! {
    StringRow<'a> in "strings" {
        worker: i64,
        /// The empty string has a row too, as id 0.
        id: i64,
        text: Text<'a>,
    }

    StepRow in "steps" {
        worker: i64,
        step: i64,
        local_step: i64,
        /// 0 or 1.
        from_job: i64,
        start_ns: i64,
        end_ns: i64,
        events: i64,
    }

    NodeRow<'a> in "nodes" {
        worker: i64,
        /// The string id of its placement.
        device: i64,
        /// A `fleetprof.v1.NodeDefinition`.
        definition: Blob<'a>,
    }
}

pub(crate) fn load(loader: &mut Loader) -> Result<()> {
    loader.each_row(|row: &StringRow| row.worker, add_string)?;
    loader.each_row(|row: &StepRow| row.worker, add_step)?;
    let frame_count = loader.frame_count;
    let mut definitions: HashMap<Vec<u8>, Arc<NodeDefinition>> = HashMap::default();
    let add_node = |worker: &mut Worker, _: SessionIds, row: NodeRow| {
        if !definitions.contains_key(&*row.definition) {
            definitions.insert(row.definition.to_vec(), decode_definition(row.definition.to_vec(), frame_count)?);
        }
        worker.strings.get(row.device as usize)?;
        let definition = definitions[&*row.definition].clone();
        worker.nodes.push(Node { definition, placement: StringId::at(row.device as usize) });
        Some(())
    };
    loader.each_row(|row: &NodeRow| row.worker, add_node)
}

fn add_string(worker: &mut Worker, _: SessionIds, row: StringRow) -> Option<()> {
    if row.id > 0 {
        worker.strings.push(row.text.into_owned());
    }
    Some(())
}

fn add_step(worker: &mut Worker, _: SessionIds, row: StepRow) -> Option<()> {
    worker.steps.push(Step {
        number: row.step,
        local_number: row.local_step,
        from_job: row.from_job != 0,
        start: HostTime::from_unix_ns(row.start_ns),
        end: HostTime::from_unix_ns(row.end_ns),
        events: row.events.cast_unsigned(),
        ..Step::default()
    });
    Some(())
}
