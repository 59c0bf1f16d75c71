//! The small tables of a session folder: nodes, steps, strings, frames and counters.

use std::{path::Path, sync::Arc};

use bytes::Bytes;
use fleetprof_proto::v1::{Frame, NodeDefinition};
use foldhash::HashMap;
use parquet::data_type::{ByteArray, ByteArrayType, DoubleType};
use prost::Message;

use super::{
    MANIFEST, Manifest, StoredFile,
    table::{Cells, TableReader, TableWriter, bytes_of},
};
use crate::{Counter, Error, Node, Profile, Result, Step, Worker};

const GROUP_ROWS: usize = 1 << 17;

fn ints<R>(rows: &[R], cell: impl Fn(&R) -> i64) -> Cells {
    Cells::Int(rows.iter().map(cell).collect())
}

fn texts<'r, R>(rows: &'r [R], cell: impl Fn(&'r R) -> &'r str) -> Cells {
    Cells::Text(rows.iter().map(|row| ByteArray::from(cell(row))).collect())
}

fn write_table<R>(
    folder: &Path,
    name: &str,
    rows: &[R],
    columns: impl Fn(&[R]) -> Vec<(&'static str, Cells)>,
) -> Result<StoredFile> {
    let mut table = TableWriter::new(folder.join(format!("{name}.parquet")), &columns(&[]))?;
    rows.chunks(GROUP_ROWS).try_for_each(|rows| table.write_group(&columns(rows)))?;
    table.finish()
}

/// Each item of each worker, with the worker's id and the item's index.
fn rows_of<'p, T>(profile: &'p Profile, items: impl Fn(&'p Worker) -> &'p [T]) -> Vec<(i64, i64, &'p T)> {
    let workers =
        profile.workers.iter().enumerate().map(|(index, worker)| (i64::from(profile.info(index).id), items(worker)));
    workers.flat_map(|(id, items)| items.iter().zip(0..).map(move |(item, index)| (id, index, item))).collect()
}

pub(super) fn write_all(folder: &Path, profile: &Profile, counters: &[Counter]) -> Result<Vec<StoredFile>> {
    let nodes = rows_of(profile, |worker| &worker.nodes);
    let mut encoded: HashMap<*const NodeDefinition, [ByteArray; 3]> = HashMap::default();
    for (_, _, node) in &nodes {
        let definition = &*node.definition;
        encoded
            .entry(definition)
            .or_insert_with(|| [(*definition.name).into(), (*definition.op).into(), definition.encode_to_vec().into()]);
    }
    let frames: Vec<(i64, &Frame)> = (0..).zip(&profile.frames).collect();
    [
        write_table(folder, "nodes", &nodes, |rows| {
            let part =
                |index: usize| rows.iter().map(|row| encoded[&Arc::as_ptr(&row.2.definition)][index].clone()).collect();
            vec![
                ("worker", ints(rows, |row| row.0)),
                ("node", ints(rows, |row| row.1)),
                ("name", Cells::Text(part(0))),
                ("op", Cells::Text(part(1))),
                ("device", ints(rows, |row| row.2.device.into())),
                ("float_ops", ints(rows, |row| row.2.definition.float_ops)),
                ("definition", Cells::SharedBlob(part(2))),
            ]
        }),
        write_table(folder, "steps", &rows_of(profile, |worker| &worker.steps), |rows| {
            vec![
                ("worker", ints(rows, |row| row.0)),
                ("step_id", ints(rows, |row| row.1 + 1)),
                ("step", ints(rows, |row| row.2.number)),
                ("local_step", ints(rows, |row| row.2.local_number)),
                ("from_job", ints(rows, |row| row.2.from_job.into())),
                ("start_ns", ints(rows, |row| row.2.start_ns)),
                ("end_ns", ints(rows, |row| row.2.end_ns)),
                ("events", ints(rows, |row| row.2.events as i64)),
            ]
        }),
        write_table(folder, "strings", &rows_of(profile, |worker| &worker.strings), |rows| {
            vec![
                ("worker", ints(rows, |row| row.0)),
                ("id", ints(rows, |row| row.1)),
                ("text", texts(rows, |row| row.2)),
            ]
        }),
        write_table(folder, "frames", &frames, |rows| {
            vec![
                ("frame", ints(rows, |row| row.0)),
                ("file", texts(rows, |row| &row.1.file)),
                ("line", ints(rows, |row| row.1.line.into())),
                ("function", texts(rows, |row| &row.1.function)),
                ("function_line", ints(rows, |row| row.1.function_line.into())),
                ("text", texts(rows, |row| &row.1.text)),
            ]
        }),
        write_table(folder, "counters", counters, |rows| {
            vec![
                ("host", texts(rows, |row| &row.host)),
                ("device", texts(rows, |row| &row.device)),
                ("name", texts(rows, |row| &row.name)),
                ("time_ns", ints(rows, |row| row.time_ns)),
                ("value", Cells::Real(rows.iter().map(|row| row.value).collect())),
            ]
        }),
    ]
    .into_iter()
    .collect()
}

fn open(folder: &Path, manifest: &Manifest, name: &str) -> Result<TableReader> {
    let file = manifest.files.iter().find(|file| file.path.strip_suffix(".parquet") == Some(name));
    TableReader::open(
        folder,
        file.ok_or_else(|| Error::damaged(&folder.join(MANIFEST), format!("it lists no {name} table")))?,
    )
}

/// Fills in the profile's frames and its workers' strings, nodes and steps. Rows were written in the order of their ids.
pub(super) fn read_all(folder: &Path, manifest: &Manifest, profile: &mut Profile) -> Result<()> {
    let mismatch = || Error::damaged(folder, "its tables do not belong with its manifest.json");
    let index_of: HashMap<i64, usize> =
        (0..profile.workers.len()).map(|index| (profile.info(index).id.into(), index)).collect();
    let owners = |table: &TableReader| -> Result<Vec<usize>> {
        table.ints("worker")?.iter().map(|id| index_of.get(id).copied().ok_or_else(mismatch)).collect()
    };

    let table = open(folder, manifest, "frames")?;
    let (lines, function_lines) = (table.ints("line")?, table.ints("function_line")?);
    let names = table.texts("file")?.into_iter().zip(table.texts("function")?).zip(table.texts("text")?);
    profile.frames = (names.enumerate())
        .map(|(row, ((file, function), text))| Frame {
            file,
            function,
            text,
            line: lines[row] as i32,
            function_line: function_lines[row] as i32,
        })
        .collect();

    let table = open(folder, manifest, "strings")?;
    for ((worker, id), text) in owners(&table)?.into_iter().zip(table.ints("id")?).zip(table.texts("text")?) {
        profile.workers[worker].strings.extend((id > 0).then_some(text));
    }

    let table = open(folder, manifest, "steps")?;
    let columns = ["step", "local_step", "from_job", "start_ns", "end_ns", "events"].map(|name| table.ints(name));
    let columns = columns.into_iter().collect::<Result<Vec<_>>>()?;
    for (row, worker) in owners(&table)?.into_iter().enumerate() {
        let [number, local_number, from_job, start_ns, end_ns, events] =
            std::array::from_fn(|column| columns[column][row]);
        let step = Step { number, local_number, from_job: from_job != 0, start_ns, end_ns, events: events as u64 };
        profile.workers[worker].steps.push(step);
    }

    let table = open(folder, manifest, "nodes")?;
    let blobs = table.column::<ByteArrayType>("definition")?;
    let mut decoded: HashMap<&[u8], Arc<NodeDefinition>> = HashMap::default();
    for ((worker, device), blob) in
        owners(&table)?.into_iter().zip(table.ints("device")?).zip(blobs.iter().map(bytes_of))
    {
        let definition = match decoded.get(blob) {
            Some(known) => known.clone(),
            None => {
                let new = NodeDefinition::decode(Bytes::copy_from_slice(blob)).ok();
                let new = new
                    .filter(|new| new.frames.iter().all(|&id| (id as usize) < profile.frames.len()))
                    .ok_or_else(mismatch)?;
                decoded.entry(blob).or_insert(Arc::new(new)).clone()
            }
        };
        let worker = &mut profile.workers[worker];
        worker.strings.get(device as usize).ok_or_else(mismatch)?;
        worker.nodes.push(Node { definition, device: device as u32 });
    }
    Ok(())
}

pub(crate) fn read_counters(folder: &Path, manifest: &Manifest) -> Result<Vec<Counter>> {
    let table = open(folder, manifest, "counters")?;
    let (times, values) = (table.ints("time_ns")?, table.column::<DoubleType>("value")?);
    let names = table.texts("host")?.into_iter().zip(table.texts("device")?).zip(table.texts("name")?).enumerate();
    Ok(names
        .map(|(row, ((host, device), name))| Counter { host, device, name, time_ns: times[row], value: values[row] })
        .collect())
}
