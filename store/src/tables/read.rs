//! Rows back into workers, frames and counters. Every id is checked, so that later code can index by it.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use fleetprof_common::{
    Counter, Device, DeviceId, DeviceKind, Group, HostTime, Lane, LaneKind, Node, Step, StringId, Summary, Usage,
    Worker, WorkerId,
};
use fleetprof_files::Result;
use fleetprof_proto::v1::{Frame, NodeDefinition};
use foldhash::HashMap;
use prost::Message;

use super::rows::*;
use crate::{
    file::StoredFile,
    ids::SessionIds,
    table::{
        cell::Text,
        row::{Row, read_rows},
    },
};

fn text_or_empty(text: Option<Text>) -> String {
    text.unwrap_or_default().into_owned()
}

fn time_or_unknown(ns: Option<i64>) -> HostTime {
    ns.map_or(HostTime::UNKNOWN, HostTime::from_unix_ns)
}

/// Format 1 has the same columns for frames and for counters.
pub(crate) fn frames(folder: &Path, files: &[StoredFile]) -> Result<Vec<Frame>> {
    let mut frames = Vec::new();
    read_rows(folder, files, |row: FrameRow| {
        frames.push(Frame {
            file: row.file.into_owned(),
            function: row.function.into_owned(),
            text: text_or_empty(row.text),
            line: row.line.unwrap_or(0).try_into().ok()?,
            function_line: row.function_line.unwrap_or(0).try_into().ok()?,
        });
        Some(())
    })?;
    Ok(frames)
}

pub(crate) fn counters(folder: &Path, files: &[StoredFile]) -> Result<Vec<Counter>> {
    let mut counters = Vec::new();
    read_rows(folder, files, |row: CounterRow| {
        counters.push(Counter {
            host: row.host.into_owned(),
            device: row.device.into_owned(),
            name: row.name.into_owned(),
            time: HostTime::from_unix_ns(row.time_ns),
            value: row.value,
        });
        Some(())
    })?;
    Ok(counters)
}

/// None if the bytes are no definition, or name a frame that is not stored.
pub(crate) fn decode_definition(encoded: Vec<u8>, frame_count: usize) -> Option<Arc<NodeDefinition>> {
    let definition = NodeDefinition::decode(Bytes::from(encoded)).ok()?;
    definition.frames.iter().all(|&frame| (frame as usize) < frame_count).then(|| Arc::new(definition))
}

/// Fills in the workers that a manifest lists.
pub(crate) struct Loader<'a> {
    folder: &'a Path,
    files: &'a [StoredFile],
    workers: &'a mut [Worker],
    by_table_key: HashMap<u32, WorkerId>,
    pub(crate) frame_count: usize,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(
        folder: &'a Path,
        files: &'a [StoredFile],
        summary: &Summary,
        workers: &'a mut [Worker],
        frame_count: usize,
    ) -> Self {
        let table_keys = summary.hosts.iter().flat_map(|host| &host.workers).map(|info| info.table_key);
        let by_table_key = table_keys.zip(WorkerId::all(workers.len())).collect();
        Self { folder, files, workers, by_table_key, frame_count }
    }

    /// Each worker's parts of the event tables, and its XSpace.
    pub(crate) fn files_by_worker(&self) -> Vec<Vec<StoredFile>> {
        let mut files = vec![Vec::new(); self.workers.len()];
        for file in self.files {
            if let Some(&worker) = file.worker.or(file.xspace_of).and_then(|key| self.by_table_key.get(&key)) {
                files[worker].push(file.clone());
            }
        }
        files
    }

    /// Gives each row of a table to `add`, with the worker that `owner` names. `add` gives None if it does not fit.
    pub(crate) fn each_row<R: Row>(
        &mut self,
        owner: impl Fn(&R) -> i64,
        mut add: impl FnMut(&mut Worker, SessionIds, R) -> Option<()>,
    ) -> Result<()> {
        read_rows(self.folder, self.files, |row: R| {
            let table_key = u32::try_from(owner(&row)).ok()?;
            add(&mut self.workers[*self.by_table_key.get(&table_key)?], SessionIds::of_worker(table_key), row)
        })
    }

    /// Reads the tables of format 2, each after those that it refers to.
    pub(crate) fn load(&mut self) -> Result<()> {
        self.each_row(|row: &StringRow| row.worker, add_string)?;
        self.each_row(|row: &DeviceRow| row.worker, add_device)?;
        self.each_row(|row: &LaneRow| row.worker, add_lane)?;
        self.each_row(|row: &GroupRow| row.worker, add_group)?;
        self.each_row(|row: &StepRow| row.worker, add_step)?;
        let mut definitions = Vec::new();
        read_rows(self.folder, self.files, |row: DefinitionRow| {
            let definition = decode_definition(row.encoded.into_owned(), self.frame_count)?;
            append(&mut definitions, row.definition as usize, definition)
        })?;
        self.each_row(|row: &NodeIdsRow| row.worker, |worker, ids, row| add_node(worker, ids, row, &definitions))
    }
}

/// Rows are written in the order of their ids, so each must be the next of its table.
fn append<T>(table: &mut Vec<T>, place: usize, entry: T) -> Option<()> {
    (place == table.len()).then(|| table.push(entry))
}

fn string_id(worker: &Worker, ids: SessionIds, stored: Option<i64>) -> Option<StringId> {
    let place = stored.map_or(0, |stored| ids.own(stored));
    (place < worker.strings.len()).then(|| StringId::at(place))
}

fn add_string(worker: &mut Worker, ids: SessionIds, row: StringRow) -> Option<()> {
    append(&mut worker.strings, ids.own(row.id), row.text.into_owned())
}

fn add_device(worker: &mut Worker, ids: SessionIds, row: DeviceRow) -> Option<()> {
    let device = Device {
        kind: DeviceKind::from_name(&row.kind).unwrap_or(DeviceKind::Other),
        index: row.number,
        model: row.model.map(Text::into_owned),
        uuid: row.uuid.map(Text::into_owned),
        memory_bytes: row.memory_bytes.map(i64::cast_unsigned),
        multiprocessors: row.multiprocessors.and_then(|count| count.try_into().ok()),
        compute_capability: row.compute_capability.map(Text::into_owned),
        peak_flops_per_s: row.peak_flops_per_s,
        peak_bytes_per_s: row.peak_bytes_per_s,
    };
    append(&mut worker.devices, ids.own(row.device), device)
}

fn add_lane(worker: &mut Worker, ids: SessionIds, row: LaneRow) -> Option<()> {
    let device = row.device.map(|device| ids.own(device));
    if device.is_some_and(|device| device >= worker.devices.len()) {
        return None;
    }
    let lane = Lane {
        kind: LaneKind::from_name(&row.kind).unwrap_or_default(),
        device: device.map(DeviceId::at),
        number: row.number,
        name: text_or_empty(row.name),
        placement: string_id(worker, ids, row.placement)?,
        task: text_or_empty(row.task),
    };
    append(&mut worker.lanes, ids.own(row.lane), lane)
}

fn add_group(worker: &mut Worker, ids: SessionIds, row: GroupRow) -> Option<()> {
    let group = Group {
        name: text_or_empty(row.name),
        description: text_or_empty(row.description),
        members: row.members.unwrap_or_default(),
        size: row.size.and_then(|size| size.try_into().ok()),
    };
    append(&mut worker.groups, ids.own(row.group_id), group)
}

fn add_step(worker: &mut Worker, ids: SessionIds, row: StepRow) -> Option<()> {
    let step = Step {
        number: row.step,
        local_number: row.local_step,
        from_job: row.from_job,
        start: time_or_unknown(row.start_ns),
        end: time_or_unknown(row.end_ns),
        events: row.events.cast_unsigned(),
        usage: Usage {
            peak_device_memory_bytes: row.peak_device_memory_bytes,
            peak_process_memory_bytes: row.peak_process_memory_bytes,
            throttled_ns: row.throttled_ns,
        },
    };
    append(&mut worker.steps, ids.own(row.step_id).checked_sub(1)?, step)
}

fn add_node(worker: &mut Worker, ids: SessionIds, row: NodeIdsRow, definitions: &[Arc<NodeDefinition>]) -> Option<()> {
    let definition = definitions.get(row.definition as usize)?.clone();
    let placement = string_id(worker, ids, row.placement)?;
    append(&mut worker.nodes, ids.own(row.node), Node { definition, placement })
}
