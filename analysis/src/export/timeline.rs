//! All selected workers on one timeline, as Chrome's JSON or Perfetto's protobuf. It is written a worker at a time.

use std::io::{self, Write};

use fleetprof_common::{Error, Kind, Worker, phrase};
use fleetprof_proto::wire::{put_bytes, put_int, put_nested, put_varint};
use foldhash::HashSet;
use serde_json::{Value, json};

use crate::lanes::{self, Lane, Slice};
use crate::{QueryError, selection::Selection};

/// One process of the timeline.
struct Process<'a> {
    pid: usize,
    name: String,
    worker: &'a Worker,
    lanes: Vec<Lane>,
    /// The links that have both their launch and their device work here.
    flows: HashSet<i64>,
}

impl Process<'_> {
    /// Workers number their launches alike, so each has its own range of ids.
    fn flow_of(&self, slice: &Slice) -> Option<u64> {
        (self.flows.contains(&slice.link) && (slice.on_device || slice.kind == Kind::Launch))
            .then_some((self.pid as u64) << 32 | slice.link as u32 as u64)
    }
}

pub(super) fn write(
    selection: &mut Selection,
    step: Option<i64>,
    perfetto: bool,
    out: &mut dyn Write,
    path: &std::path::Path,
) -> Result<(), QueryError> {
    let (profile, mut untimed) = (selection.profile, 0);
    if !profile.is_folder() {
        return Err(QueryError::NotInProfile(
            "a timeline needs the session folder: a profile.pb holds only what tfprof's views use".into(),
        ));
    }
    // Whole seconds before the earliest step: a float holds nanoseconds only for times near 0.
    let starts = selection
        .workers
        .iter()
        .flat_map(|&worker| &profile.workers[worker].steps)
        .map(|step| step.start_ns)
        .filter(|&start| start > 0);
    let origin_ns = (starts.min().unwrap_or(0) / 1_000_000_000 - 60).max(0) * 1_000_000_000;
    if !perfetto {
        let head = format!(r#"{{"displayTimeUnit":"ns","baseTimeNanoseconds":{origin_ns},"traceEvents":["#);
        out.write_all(head.as_bytes()).map_err(Error::writing(path))?;
    }
    for (&index, pid) in selection.workers.iter().zip(1..) {
        let ((lanes, without_time), info) = (lanes::of_worker(selection, index, step)?, profile.info(index));
        untimed += without_time;
        let links = |wanted: fn(&Slice) -> bool| {
            lanes
                .iter()
                .flat_map(|lane| &lane.slices)
                .filter(move |slice| slice.link != 0 && wanted(slice))
                .map(|slice| slice.link)
        };
        let launched: HashSet<i64> = links(|slice| slice.kind == Kind::Launch).collect();
        let flows = links(|slice| slice.on_device).filter(|link| launched.contains(link)).collect();
        let name = format!(
            "{} {}",
            profile.host_of(index).name,
            info.rank.map_or_else(|| info.name.clone(), |rank| format!("rank {rank}"))
        );
        let process = Process { pid, name, worker: &profile.workers[index], lanes, flows };
        if perfetto { write_perfetto(&process, out) } else { write_chrome(&process, origin_ns, out) }
            .map_err(Error::writing(path))?;
    }
    if untimed > 0 {
        selection
            .caveats
            .push(format!("The timeline leaves out {} with no start time.", phrase::count(untimed, "event")));
    }
    if !perfetto {
        writeln!(out, "],\n\"caveats\":{}}}", Value::from(selection.caveats.clone())).map_err(Error::writing(path))?;
    }
    Ok(())
}

fn category(kind: Kind) -> &'static str {
    ["op", "transfer", "copy", "kernel", "launch", "collective", "input", "annotation", "python"][kind as usize]
}

fn write_chrome(process: &Process, origin_ns: i64, out: &mut dyn Write) -> io::Result<()> {
    let (pid, worker) = (process.pid, process.worker);
    let micros = |ns: i64| {
        format!("{}{}.{:03}", if ns < 0 { "-" } else { "" }, ns.unsigned_abs() / 1000, ns.unsigned_abs() % 1000)
    };
    let names: Vec<String> =
        worker.nodes.iter().map(|node| Value::from(node.definition.name.as_str()).to_string()).collect();
    write!(
        out,
        "{}\n{}",
        if pid > 1 { "," } else { "" },
        json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": process.name}})
    )?;
    for (lane, tid) in process.lanes.iter().zip(1..) {
        write!(
            out,
            ",\n{}",
            json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": lane.name}})
        )?;
        for slice in &lane.slices {
            let place = format!(r#""pid":{pid},"tid":{tid},"ts":{}"#, micros(slice.start_ns - origin_ns));
            let (name, category, dur) =
                (&names[slice.node as usize], category(slice.kind), micros(slice.end_ns - slice.start_ns));
            let shapes = if slice.shapes == 0 {
                String::new()
            } else {
                format!(r#","shapes":{}"#, Value::from(worker.string(slice.shapes)))
            };
            let step = Value::from(slice.step);
            write!(
                out,
                ",\n{{\"ph\":\"X\",\"name\":{name},\"cat\":\"{category}\",{place},\"dur\":{dur},\"args\":{{\"step\":{step}{shapes}}}}}"
            )?;
            if let Some(id) = process.flow_of(slice) {
                let phase = if slice.on_device { r#""f","bp":"e""# } else { r#""s""# };
                write!(out, ",\n{{\"ph\":{phase},\"name\":\"launch\",\"cat\":\"launch\",\"id\":{id},{place}}}")?;
            }
        }
    }
    Ok(())
}

/// The numbers are those of Perfetto's `TracePacket`, `TrackDescriptor` and `TrackEvent`.
fn write_perfetto(process: &Process, out: &mut dyn Write) -> io::Result<()> {
    let mut buffer = Vec::new();
    let mut packet = |time_ns: i64, field: u32, body: &dyn Fn(&mut Vec<u8>)| {
        buffer.clear();
        put_nested(&mut buffer, 1, |packet| {
            put_int(packet, 8, time_ns);
            put_int(packet, 10, process.pid as i64);
            put_nested(packet, field, body);
        });
        out.write_all(&buffer)
    };
    let parent = (process.pid as i64) << 32;
    packet(0, 60, &|track| {
        put_int(track, 1, parent);
        put_nested(track, 3, |about| {
            put_int(about, 1, process.pid as i64);
            put_bytes(about, 6, process.name.as_bytes());
        });
    })?;
    for (lane, uuid) in process.lanes.iter().zip(parent + 1..) {
        packet(0, 60, &|track| {
            put_int(track, 1, uuid);
            put_bytes(track, 2, lane.name.as_bytes());
            put_int(track, 5, parent);
        })?;
        let mut open: Vec<i64> = Vec::new();
        for slice in lane.slices.iter().map(Some).chain([None]) {
            while let Some(end_ns) = open.pop_if(|end| slice.is_none_or(|slice| *end <= slice.start_ns)) {
                packet(end_ns, 11, &|event| {
                    [(9, 2), (11, uuid)].into_iter().for_each(|(field, value)| put_int(event, field, value))
                })?;
            }
            let Some(slice) = slice else { break };
            open.push(slice.end_ns);
            packet(slice.start_ns, 11, &|event| {
                put_int(event, 9, 1);
                put_int(event, 11, uuid);
                put_bytes(event, 22, category(slice.kind).as_bytes());
                put_bytes(event, 23, process.worker.nodes[slice.node as usize].definition.name.as_bytes());
                if let Some(id) = process.flow_of(slice) {
                    put_varint(event, 47 << 3 | 1);
                    event.extend(id.to_le_bytes());
                }
            })?;
        }
    }
    Ok(())
}
