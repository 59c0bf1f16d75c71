//! Adds each event of a plane to the timeline.

use std::{
    cell::Cell,
    io::{Read, Seek},
    num::NonZeroU32,
    ops::Range,
};

use fleetprof_common::{
    CollectiveCall, DeviceId, Group, GroupId, HostTime, Kind, Lane, LaneId, LaneKind, StringId, caveat::TraceCaveat,
    limits::MAX_DURATION_NS,
};
use fleetprof_proto::wire::{
    Value::{Bytes, Varint},
    WireError, fields,
};
use fleetprof_vocabulary::{
    Meaning, placement, tensorflow,
    xla::{self, Line},
};
use foldhash::HashMap;

use super::{
    classes::{classify, collective_op},
    flows::Flows,
    hlo,
    id_table::IdTable,
    plane::{Metadata, Plane, device_name, split_id},
    stats::{EventStats, integer},
    window::Window,
};
use crate::{
    fault::Fault,
    recorder::Recorder,
    timeline::{Allocator, ClassId, Details, DetailsId, DeviceRun, Marker, Timeline},
};

const PS_PER_NS: i64 = 1000;
/// The field of an XLine.
const EVENTS: u32 = 4;

/// What the events of one metadata id share.
struct Template<'p, 'a> {
    id: i64,
    metadata: &'p Metadata<'a>,
    stats: EventStats<'a>,
    /// 1 for an allocation, -1 for a release, and 0 for any other event.
    allocation_sign: i64,
    /// Of its last event that added no stat of its own, as most do not.
    plain: Cell<Option<Description>>,
}

impl<'p, 'a> Template<'p, 'a> {
    /// None for events that are only noise.
    fn new(plane: &Plane<'a>, id: i64, metadata: &'p Metadata<'a>) -> Option<Self> {
        let name = String::from_utf8_lossy(metadata.name);
        if xla::is_noise(&name) {
            return None;
        }
        let mut stats = EventStats::default();
        metadata.stats.iter().filter_map(|stat| plane.stat(stat)).for_each(|(key, value)| stats.set(key, value));
        let allocation_sign = xla::allocation_sign(&name).unwrap_or(0);
        Some(Self { id, metadata, stats, allocation_sign, plain: Cell::new(None) })
    }
}

/// What an event on this kind of line is, apart from its times.
#[derive(Clone, Copy)]
struct Description {
    line: Line,
    class: ClassId,
    details: DetailsId,
}

/// All that an event's class depends on.
#[derive(PartialEq, Eq, Hash)]
struct ClassKey {
    metadata_id: i64,
    line: Line,
    /// The op that an event on a thread runs, and the collective that one on a stream does.
    hlo_op: Option<StringId>,
    collective: Option<Meaning>,
    is_linked: bool,
}

/// The line that is being read.
struct Place {
    line: Line,
    lane: LaneId,
    origin: HostTime,
}

pub(super) struct LineReader<'p, 'a> {
    plane: &'p Plane<'a>,
    device: Option<DeviceId>,
    has_devices: bool,
    timeline: &'p mut Timeline,
    flows: Option<&'p mut Flows>,
    recorder: &'p mut Recorder,
    classes: HashMap<ClassKey, ClassId>,
    /// By the label of a kernel.
    collectives: HashMap<StringId, Option<Meaning>>,
    /// By their keys.
    groups: HashMap<i64, GroupId>,
    impossible: u64,
}

impl<'p, 'a> LineReader<'p, 'a> {
    pub(super) fn new(
        plane: &'p Plane<'a>,
        device: Option<DeviceId>,
        has_devices: bool,
        timeline: &'p mut Timeline,
        flows: Option<&'p mut Flows>,
        recorder: &'p mut Recorder,
    ) -> Self {
        Self {
            plane,
            device,
            has_devices,
            timeline,
            flows,
            recorder,
            classes: HashMap::default(),
            collectives: HashMap::default(),
            groups: HashMap::default(),
            impossible: 0,
        }
    }

    pub(super) fn read(mut self, window: &mut Window<impl Read + Seek>, lines: &[Range<u64>]) -> Result<(), Fault> {
        let plane = self.plane;
        let templates = IdTable::new(plane.metadata.iter().map(|(&id, it)| (id, Template::new(plane, id, it))));
        for mut line in lines.iter().cloned() {
            let place = self.read_place(window, &mut line)?;
            while let Some(bytes) = window.first_fields(&line)? {
                line.start += self.read_events(bytes, &templates, &place)? as u64;
            }
        }
        if self.impossible > 0 {
            self.recorder.lose(TraceCaveat::ImpossibleEvents { plane: plane.name.into() }, self.impossible);
        }
        Ok(())
    }

    /// Reads the whole fields at the start of a piece of a line, and returns their size.
    fn read_events(&mut self, bytes: &[u8], templates: &IdTable<Template>, place: &Place) -> Result<usize, Fault> {
        let mut fields = fields(bytes);
        loop {
            let unread = fields.rest().len();
            match fields.next() {
                Some(Ok((EVENTS, Bytes(event)))) => {
                    let (id, rest) = split_id(event);
                    if let Some(template) = templates.get(id) {
                        self.read_event(rest, template, place)?;
                    }
                }
                Some(Ok((..EVENTS, _)) | Err(WireError::Malformed)) => return Err(WireError::Malformed.into()),
                Some(Ok(_)) => {}
                Some(Err(WireError::CutShort)) | None => return Ok(bytes.len() - unread),
            }
        }
    }

    /// Takes the fields that describe a line off its start. Protobuf writes them before its events.
    fn read_place(&mut self, window: &mut Window<impl Read + Seek>, line: &mut Range<u64>) -> Result<Place, Fault> {
        let mut lane = Lane { device: self.device, ..Lane::default() };
        let mut origin = HostTime::default();
        let start = line.start;
        while let Some(field) = window.skip_field(&mut line.clone())?.filter(|field| field.number != EVENTS) {
            line.start = field.whole.end;
        }
        for field in fields(window.read(start..line.start)?) {
            match field? {
                (1, Varint(id)) => lane.number = id as i64,
                (2, Bytes(name)) => lane.name = String::from_utf8_lossy(Fault::check_name(name)?).into(),
                (3, Varint(time)) => origin = HostTime::from_unix_ns(time as i64),
                _ => {}
            }
        }
        let device = device_name(self.plane.name);
        let line = match device.starts_with("/device:") {
            true => xla::device_line(self.device.map(|id| self.timeline.devices[id].kind), &lane.name),
            false => Line::Thread,
        };
        lane.kind = match line {
            Line::Thread if tensorflow::is_input_thread(&lane.name) => LaneKind::InputThread,
            Line::Thread => LaneKind::Thread,
            Line::GpuStream | Line::TpuOps => LaneKind::Stream,
            Line::TpuSteps | Line::TpuPrograms | Line::Notes => LaneKind::Notes,
        };
        let placement =
            if line == Line::Thread { placement::CPU.into() } else { placement::on_device(&device, lane.kind) };
        lane.placement = self.recorder.intern(placement.as_bytes());
        Ok(Place { line, lane: self.timeline.lane(lane), origin })
    }

    #[inline(always)]
    fn read_event(&mut self, event: &[u8], template: &Template, place: &Place) -> Result<(), Fault> {
        let mut offset_ps = 0;
        let mut duration_ps = 0;
        let mut own_stats = None;
        for field in fields(event) {
            match field? {
                (2, Varint(time)) => offset_ps = time as i64,
                (3, Varint(time)) => duration_ps = time as i64,
                (4, Bytes(stat)) => {
                    if let Some((key, value)) = self.plane.stat(stat) {
                        #[allow(clippy::unnecessary_lazy_evaluations, reason = "the copy is hundreds of bytes")]
                        own_stats.get_or_insert_with(|| template.stats).set(key, value);
                    }
                }
                _ => {}
            }
        }
        if !(0..MAX_DURATION_NS * PS_PER_NS).contains(&duration_ps) {
            self.impossible += 1;
            return Ok(());
        }
        let start = place.origin + offset_ps / PS_PER_NS;
        let duration_ns = (duration_ps + PS_PER_NS / 2) / PS_PER_NS;
        let end = start + duration_ns;

        let Description { class, details, .. } = match (&own_stats, template.plain.get()) {
            (Some(stats), _) => self.describe(template, stats, place.line)?,
            (None, Some(plain)) if plain.line == place.line => plain,
            (None, _) => {
                let plain = self.describe(template, &template.stats, place.line)?;
                template.plain.set(Some(plain));
                plain
            }
        };
        let stats = own_stats.as_ref().unwrap_or(&template.stats);
        let link = NonZeroU32::new(stats.correlation as u32);
        let id = self.timeline.add(class, place.lane, start, duration_ns, link, details);
        match (place.line, self.device) {
            (Line::Thread, _) => {
                self.timeline.markers.extend(stats.step.map(|number| Marker { number, from_job: true, start, end }));
                if let Some(run) = stats.run_id.filter(|_| stats.hlo_op.is_some() && !self.has_devices) {
                    let program = Fault::check_name(stats.hlo_module)?;
                    self.timeline.cpu_runs.add_op(run, start..end, || (self.recorder.intern(program), program));
                }
                if let Some(flows) = &mut self.flows {
                    flows.add_host_event(id, place.lane, start, end, stats);
                }
            }
            (Line::TpuSteps, Some(device)) => {
                let number = stats.step.or_else(|| integer(Bytes(template.metadata.name)));
                self.timeline.device_steps.extend(number.map(|of| DeviceRun { device, start, end, link: None, of }));
            }
            (Line::TpuPrograms, Some(device)) => {
                let of = self.recorder.intern(template.metadata.name);
                self.timeline.program_runs.push(DeviceRun { device, start, end, link: None, of });
                if let Some(flows) = &mut self.flows {
                    flows.add_program_run(stats);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn describe(&mut self, template: &Template, stats: &EventStats, line: Line) -> Result<Description, Fault> {
        Fault::check_name(stats.shapes)?;
        Fault::check_name(stats.hlo_op.unwrap_or_default())?;
        let mut details = self.details(stats, line, template.allocation_sign);
        let class = self.class(template, stats, line, details.label);
        if template.allocation_sign != 0 {
            details.allocator = self.allocator(stats);
            details.in_use_bytes = stats.in_use_bytes.saturating_add(stats.reserved_bytes);
        } else if stats.float_ops > 0 && self.timeline.classes[class].kind == Kind::Op {
            details.payload_bytes = stats.accessed_bytes;
        }
        Ok(Description { line, class, details: self.timeline.details_id(details) })
    }

    fn allocator(&mut self, stats: &EventStats) -> Allocator {
        match stats.allocator_name {
            b"" => Allocator::Device(stats.allocator_device),
            name if xla::is_hosts_allocator(&String::from_utf8_lossy(name)) => Allocator::Host,
            name => Allocator::Device(self.recorder.intern(name).0),
        }
    }

    #[inline]
    fn details(&mut self, stats: &EventStats, line: Line, allocation_sign: i64) -> Details {
        let group = stats.group_key.map_or(GroupId::UNKNOWN, |key| {
            let group = || Group { name: key.to_string(), ..Group::default() };
            let id = *self.groups.entry(key).or_insert_with(|| self.timeline.add_group(group()));
            // Only some events of a group give its size.
            let size = &mut self.timeline.groups[id].size;
            *size = size.or(stats.group_size);
            id
        });
        let kernels_op = stats.hlo_op.filter(|_| line == Line::GpuStream);
        Details {
            shapes: self.recorder.intern(stats.shapes),
            label: self.recorder.intern(kernels_op.unwrap_or_default()),
            float_ops: stats.float_ops,
            payload_bytes: stats.copied_bytes().unwrap_or(stats.allocated_bytes.saturating_mul(allocation_sign)),
            call: CollectiveCall { group, sequence: stats.sequence.or(stats.run_id), ..CollectiveCall::default() },
            ..Details::default()
        }
    }

    #[inline]
    fn class(&mut self, template: &Template, stats: &EventStats, line: Line, label: StringId) -> ClassId {
        let kernels_op = stats.hlo_op.filter(|_| line == Line::GpuStream);
        let key = ClassKey {
            metadata_id: template.id,
            line,
            hlo_op: stats.hlo_op.filter(|_| line == Line::Thread).map(|op| self.recorder.intern(op)),
            collective: kernels_op.and_then(|op| *self.collectives.entry(label).or_insert_with(|| collective_op(op))),
            is_linked: stats.correlation != 0,
        };
        *self.classes.entry(key).or_insert_with(|| {
            let class = classify(line, template.metadata, stats, self.has_devices, self.recorder);
            if class.kind == Kind::Collective && line == Line::TpuOps {
                hlo::add_size_from_text(&class, stats.shapes, self.timeline, self.recorder);
            }
            self.timeline.add_class(class)
        })
    }
}
