//! A profile's workers and counters as rows.

use std::{path::Path, sync::Arc};

use fleetprof_common::{Counter, HostTime, StepId, Worker, WorkerId};
use fleetprof_files::Result;
use fleetprof_proto::v1::{Frame, NodeDefinition};
use foldhash::HashMap;
use prost::Message;

use super::rows::*;
use crate::{
    file::StoredFile,
    ids::SessionIds,
    profile::Profile,
    table::{cell::Text, row::write_rows},
};

pub(crate) fn write_counters(folder: &Path, counters: &[Counter]) -> Result<StoredFile> {
    write_rows(folder, counters.iter().map(counter_row))
}

/// All small tables but the counters.
pub(crate) fn write_all(profile: &Profile) -> Result<Vec<StoredFile>> {
    let folder = profile.path();
    let workers = || {
        profile.worker_ids().map(|id| {
            let ids = SessionIds::of_worker(profile.info(id).table_key);
            WorkerRows { profile, id, worker: &profile.workers[id], ids }
        })
    };
    let definitions = Definitions::of(&profile.workers);
    Ok(vec![
        write_rows(folder, workers().map(WorkerRows::worker))?,
        write_rows(folder, workers().flat_map(WorkerRows::devices))?,
        write_rows(folder, workers().flat_map(WorkerRows::lanes))?,
        write_rows(folder, workers().flat_map(WorkerRows::groups))?,
        write_rows(folder, workers().flat_map(WorkerRows::steps))?,
        write_rows(folder, workers().flat_map(|worker| worker.nodes(&definitions)))?,
        write_rows(folder, definitions.rows())?,
        write_rows(folder, workers().flat_map(WorkerRows::strings))?,
        write_rows(folder, (0..).zip(&profile.frames).map(|(id, frame)| frame_row(id, frame)))?,
    ])
}

/// In memory, an empty text and a zero stand for "not known".
fn text_or_null(text: &str) -> Option<Text<'_>> {
    (!text.is_empty()).then(|| text.into())
}

fn number_or_null(number: i64) -> Option<i64> {
    (number != 0).then_some(number)
}

fn time_or_null(time: HostTime) -> Option<i64> {
    time.is_known().then(|| time.unix_ns())
}

/// The distinct definitions, in the order of their first use. Workers that define a node alike share one `Arc`.
#[derive(Default)]
struct Definitions<'a> {
    listed: Vec<&'a NodeDefinition>,
    ids: HashMap<*const NodeDefinition, i64>,
}

impl<'a> Definitions<'a> {
    fn of(workers: &'a [Worker]) -> Self {
        let mut definitions = Self::default();
        for node in workers.iter().flat_map(|worker| &worker.nodes) {
            definitions.ids.entry(Arc::as_ptr(&node.definition)).or_insert_with(|| {
                definitions.listed.push(&node.definition);
                definitions.listed.len() as i64 - 1
            });
        }
        definitions
    }

    fn rows(&self) -> impl Iterator<Item = DefinitionRow<'a>> {
        (0..)
            .zip(&self.listed)
            .map(|(id, listed)| DefinitionRow { definition: id, encoded: listed.encode_to_vec().into() })
    }
}

/// One worker's rows of each table.
#[derive(Clone, Copy)]
struct WorkerRows<'a> {
    profile: &'a Profile,
    id: WorkerId,
    worker: &'a Worker,
    ids: SessionIds,
}

impl<'a> WorkerRows<'a> {
    fn worker(self) -> WorkerRow<'a> {
        let host = self.profile.host_of(self.id);
        let info = self.profile.info(self.id);
        WorkerRow {
            worker: self.ids.worker(),
            host: Text::from(&host.name),
            host_status: host.status.name().into(),
            name: Text::from(&info.name),
            rank: info.rank,
            world_size: info.world_size,
            job: text_or_null(&info.job),
            task: text_or_null(&info.task),
            command: (!info.command.is_empty()).then(|| info.command.iter().map(Text::from).collect()),
            framework: text_or_null(&info.framework),
            framework_version: text_or_null(&info.framework_version),
            clock_offset_ns: host.clock_offset_ns,
            clock_error_ns: host.clock_error_ns,
            events: info.events.try_into().unwrap_or(i64::MAX),
            dropped: info.dropped.try_into().unwrap_or(i64::MAX),
        }
    }

    fn devices(self) -> impl Iterator<Item = DeviceRow<'a>> {
        self.worker.devices.iter().enumerate().map(move |(id, device)| DeviceRow {
            device: self.ids.stored(id),
            worker: self.ids.worker(),
            kind: device.kind.name().into(),
            number: device.index,
            model: device.model.as_ref().map(Text::from),
            uuid: device.uuid.as_ref().map(Text::from),
            memory_bytes: device.memory_bytes.map(u64::cast_signed),
            multiprocessors: device.multiprocessors.map(i64::from),
            compute_capability: device.compute_capability.as_ref().map(Text::from),
            peak_flops_per_s: device.peak_flops_per_s,
            peak_bytes_per_s: device.peak_bytes_per_s,
        })
    }

    /// The first lane, group and string stand for "none". They have no rows, and are null where they are referred to.
    fn lanes(self) -> impl Iterator<Item = LaneRow<'a>> {
        let lanes = self.worker.lanes.iter().zip(self.profile.clock_offsets(self.id));
        lanes.enumerate().skip(1).map(move |(id, (lane, clock_offset_ns))| LaneRow {
            lane: self.ids.stored(id),
            worker: self.ids.worker(),
            kind: lane.kind.name().into(),
            device: lane.device.map(|device| self.ids.stored(device.index())),
            number: lane.number,
            name: text_or_null(&lane.name),
            placement: self.ids.stored_or_null(lane.placement.index()),
            task: text_or_null(&lane.task),
            clock_offset_ns,
        })
    }

    fn groups(self) -> impl Iterator<Item = GroupRow<'a>> {
        self.worker.groups.iter().enumerate().skip(1).map(move |(id, group)| GroupRow {
            group_id: self.ids.stored(id),
            worker: self.ids.worker(),
            name: text_or_null(&group.name),
            description: text_or_null(&group.description),
            members: (!group.members.is_empty()).then(|| group.members.clone()),
            size: group.size.map(i64::from),
        })
    }

    fn strings(self) -> impl Iterator<Item = StringRow<'a>> {
        self.worker.strings.iter().enumerate().skip(1).map(move |(id, text)| StringRow {
            id: self.ids.stored(id),
            worker: self.ids.worker(),
            text: text.into(),
        })
    }

    fn steps(self) -> impl Iterator<Item = StepRow> {
        self.worker.steps.iter().enumerate().map(move |(place, step)| StepRow {
            step_id: self.ids.stored(StepId::of_step(place).index()),
            worker: self.ids.worker(),
            step: step.number,
            local_step: step.local_number,
            from_job: step.from_job,
            start_ns: time_or_null(step.start),
            end_ns: time_or_null(step.end),
            events: step.events.cast_signed(),
            peak_device_memory_bytes: step.usage.peak_device_memory_bytes,
            peak_process_memory_bytes: step.usage.peak_process_memory_bytes,
            throttled_ns: step.usage.throttled_ns,
        })
    }

    fn nodes(self, definitions: &Definitions) -> impl Iterator<Item = NodeRow<'a>> {
        self.worker.nodes.iter().enumerate().map(move |(id, node)| NodeRow {
            node: self.ids.stored(id),
            worker: self.ids.worker(),
            name: Text::from(&node.definition.name),
            op: text_or_null(&node.definition.op),
            placement: self.ids.stored_or_null(node.placement.index()),
            float_ops: number_or_null(node.definition.float_ops),
            definition: definitions.ids[&Arc::as_ptr(&node.definition)],
        })
    }
}

fn frame_row(id: i64, frame: &Frame) -> FrameRow<'_> {
    FrameRow {
        frame: id,
        file: Text::from(&frame.file),
        line: number_or_null(frame.line.into()),
        function: Text::from(&frame.function),
        function_line: number_or_null(frame.function_line.into()),
        text: text_or_null(&frame.text),
    }
}

fn counter_row(counter: &Counter) -> CounterRow<'_> {
    CounterRow {
        host: Text::from(&counter.host),
        device: Text::from(&counter.device),
        name: Text::from(&counter.name),
        time_ns: counter.time.unix_ns(),
        value: counter.value,
    }
}
