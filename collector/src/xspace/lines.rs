//! What each event of a plane means.

use fleetprof_common::{Counts, INPUT_PIPELINE, Kind, collectives::is_collective};
use fleetprof_proto::wire::{
    Value::{Bytes, Varint},
    fields,
};
use foldhash::HashMap;

use super::plane::{Metadata, Plane, integer};
use crate::{
    fault::Fault,
    recorder::Recorder,
    timeline::{CPU, Class, Details, Marker, Timeline},
};

const MAX_DURATION_PS: i64 = 1_000_000_000_000_000_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Thread,
    GpuStream,
    TpuOps,
    TpuSteps,
    /// Lines that repeat or sum up others.
    Notes,
}

/// The stats that we use, of an event and of its metadata.
#[derive(Default, Clone, Copy)]
struct Stats<'a> {
    hlo_op: Option<&'a [u8]>,
    hlo_category: Option<&'a [u8]>,
    step: Option<i64>,
    link: i64,
    shapes: &'a [u8],
    group: Option<i64>,
    sequence: Option<i64>,
    float_ops: i64,
    allocated: i64,
    is_copy: bool,
}

impl<'a> Stats<'a> {
    #[inline]
    fn add(&mut self, plane: &Plane<'a>, stat: &'a [u8]) {
        match plane.stat(stat) {
            Some(("hlo_op", Bytes(name))) => self.hlo_op = Some(name),
            Some(("hlo_category", Bytes(name))) => self.hlo_category = Some(name),
            Some(("shape" | "shape_with_layout", Bytes(shapes))) => self.shapes = shapes,
            Some(("step_num", value)) => self.step = integer(value),
            Some(("correlation_id", value)) => self.link = integer(value).unwrap_or(0),
            Some(("group_key", value)) => self.group = integer(value),
            Some(("instance_key" | "run_id" | "all_reduce_unique_id", value)) => self.sequence = integer(value),
            Some(("flops", value)) => self.float_ops = integer(value).unwrap_or(0),
            Some(("allocation_bytes", value)) => self.allocated = integer(value).unwrap_or(0),
            Some(("memcpy_details" | "memset_details", _)) => self.is_copy = true,
            _ => {}
        }
    }
}

fn classify(role: Role, metadata: &Metadata, stats: &Stats) -> Class {
    let [name, shown] = [metadata.name, metadata.display_name].map(String::from_utf8_lossy);
    let op = |name: &str, op: &str, counts| {
        let kind = match op {
            _ if is_collective(op) => Kind::Collective,
            _ if op.starts_with("IteratorGetNext") => Kind::Input,
            _ => Kind::Op,
        };
        Class { op: op.into(), ..Class::new(name, kind, counts) }
    };
    // Until a program says better, `fusion.12` is a `fusion`.
    let xla = |name: &str, counts| {
        let category = stats.hlo_category.map(String::from_utf8_lossy);
        op(name, category.as_deref().unwrap_or(name.split('.').next().unwrap_or(name)), counts)
    };
    let mut class = match (role, stats.hlo_op, name.rsplit_once(':')) {
        (Role::GpuStream, ..) if stats.is_copy => Class::new(&name, Kind::Copy, Counts::Accelerator),
        (Role::GpuStream, ..) => {
            Class::new(&name, if is_collective(&name) { Kind::Collective } else { Kind::Kernel }, Counts::Accelerator)
        }
        (Role::TpuOps, ..) => xla(if shown.is_empty() { &name } else { &shown }, Counts::Accelerator),
        (Role::TpuSteps | Role::Notes, ..) => Class::new(&name, Kind::Annotation, Counts::Nothing),
        _ if stats.link != 0 => Class::new(&name, Kind::Launch, Counts::Nothing),
        (_, Some(hlo_op), _) => xla(&String::from_utf8_lossy(hlo_op), Counts::Cpu),
        (_, _, Some((node, kind))) if !node.is_empty() && kind == shown => op(node, kind, Counts::Cpu),
        _ if name.starts_with('$') => Class::new(&name, Kind::Frame, Counts::Nothing),
        _ if name.starts_with("IteratorGetNext") => Class::new(&name, Kind::Input, Counts::Nothing),
        // The runtime's own ranges wait for ops on other threads, so views would count that time twice.
        _ => Class::new(&name, Kind::Annotation, Counts::Nothing),
    };
    class.is_call = name.starts_with("PjitFunction(") || name == "FunctionRun" || name == "SessionRun";
    class.is_allocation = name == "MemoryAllocation" || name == "MemoryDeallocation";
    for text in [&mut class.name, &mut class.op].into_iter().filter(|text| text.is_empty()) {
        *text = "(unnamed)".into();
    }
    class
}

pub(super) fn read<'a>(plane: &Plane<'a>, timeline: &mut Timeline, recorder: &mut Recorder) -> Result<(), Fault> {
    let device = plane.name.split(' ').next().unwrap_or_default().to_ascii_lowercase();
    let is_noise = |name: &[u8]| name.starts_with(b"ThreadpoolListener::") || name.starts_with(b"end: ");
    let kinds = plane.metadata.iter().filter(|(_, metadata)| !is_noise(metadata.name)).map(|(&id, metadata)| {
        let mut shared = Stats::default();
        metadata.stats.iter().for_each(|stat| shared.add(plane, stat));
        (id, (metadata, shared))
    });
    let (kinds, mut classes, mut impossible) = (kinds.collect::<HashMap<_, _>>(), HashMap::default(), 0);
    for line in &plane.lines {
        let (mut thread, mut name, mut origin_ns) = (0, &[][..], 0);
        for field in fields(line) {
            match field? {
                (1, Varint(id)) => thread = id as i64,
                (2, Bytes(text)) => name = text,
                (3, Varint(time)) => origin_ns = time as i64,
                _ => {}
            }
        }
        let (role, lane) = match name {
            _ if !device.starts_with("/device:") => (Role::Thread, CPU.into()),
            _ if name.starts_with(b"Stream #") => (Role::GpuStream, format!("{device}/stream:all")),
            b"XLA Ops" if device.contains("tpu") => (Role::TpuOps, format!("{device}/stream:all")),
            b"Steps" if device.contains("tpu") => (Role::TpuSteps, format!("{device}/notes")),
            _ => (Role::Notes, format!("{device}/notes")),
        };
        let lane = timeline.lane(recorder.intern(lane.as_bytes()), thread);
        let label = if name.starts_with(b"tf_data") { recorder.intern(INPUT_PIPELINE.as_bytes()) } else { 0 };
        for field in fields(line) {
            let (4, Bytes(event)) = field? else { continue };
            // The id comes first, so noise is known without reading on.
            let id = if let Some(Ok((1, Varint(id)))) = fields(event).next() { id as i64 } else { 0 };
            let Some(&(metadata, mut stats)) = kinds.get(&id) else { continue };
            let (mut offset_ps, mut duration_ps) = (0, 0);
            for field in fields(event) {
                match field? {
                    (2, Varint(time)) => offset_ps = time as i64,
                    (3, Varint(time)) => duration_ps = time as i64,
                    (4, Bytes(stat)) => stats.add(plane, stat),
                    _ => {}
                }
            }
            if !(0..MAX_DURATION_PS).contains(&duration_ps) {
                impossible += 1;
                continue;
            }
            let (start_ns, duration) = (origin_ns.saturating_add(offset_ps / 1000), (duration_ps + 500) / 1000);
            let numbered = || stats.step.or_else(|| integer(Bytes(metadata.name)));
            if let Some(number) =
                if role == Role::TpuSteps { numbered() } else { stats.step.filter(|_| role == Role::Thread) }
            {
                timeline.markers.push(Marker {
                    number,
                    from_job: true,
                    start_ns,
                    end_ns: start_ns.saturating_add(duration),
                });
            }
            Fault::check_name(stats.shapes).and(Fault::check_name(stats.hlo_op.unwrap_or_default()))?;
            let key = (id, role, stats.hlo_op.filter(|_| role == Role::Thread), stats.link != 0);
            let class = *classes.entry(key).or_insert_with(|| timeline.class(classify(role, metadata, &stats)));
            let details = Details {
                shapes: recorder.intern(stats.shapes),
                group: stats.group.map_or(0, |group| recorder.intern(group.to_string().as_bytes())),
                label: stats.hlo_op.filter(|_| role == Role::GpuStream).map_or(label, |op| recorder.intern(op)),
                sequence: stats.sequence.map_or(0, |sequence| sequence.wrapping_add(1)),
                float_ops: stats.float_ops,
                payload_bytes: if metadata.name == b"MemoryDeallocation" {
                    stats.allocated.saturating_neg()
                } else {
                    stats.allocated
                },
            };
            timeline.add(class, lane, start_ns, duration, stats.link, details);
        }
    }
    if impossible > 0 {
        recorder.lose(
            format!("Plane {} has events of a negative or impossible duration, which were left out.", plane.name),
            impossible,
        );
    }
    Ok(())
}
