//! TensorFlow 2's and JAX's traces: an XSpace with CPU, GPU and TPU planes.

mod classes;
mod flows;
mod hlo;
mod id_table;
mod lines;
mod outline;
mod plane;
mod stats;
#[cfg(test)]
mod tests;
mod window;

use std::{
    io::{Cursor, Read, Seek},
    ops::Range,
};

use fleetprof_common::{Device, DeviceKind, caveat::TraceCaveat};
use fleetprof_proto::wire::Value::Bytes;
use fleetprof_vocabulary::xla;
use flows::Flows;
use lines::LineReader;
use outline::PlaneOutline;
use plane::Plane;
use stats::{Key, float, integer};
use window::{FieldPlace, Window};

use crate::{
    fault::Fault,
    recorder::{NAME_LIMIT, Recorder},
    timeline::{Spares, Timeline, Trace},
};

/// Room for the events is reserved at once, since growing leaves each smaller buffer behind in the allocator.
const USUAL_EVENT_BYTES: u64 = 24;

/// For an XSpace that is in memory.
pub(crate) fn read(space: &[u8], source: &str, recorder: &mut Recorder) -> Trace {
    read_stream(Cursor::new(space), space.len() as u64, &Spares::default(), source, recorder)
}

/// What cannot be read becomes a loss in `recorder`, under the name `source`. The stream has `size` bytes.
pub(crate) fn read_stream(
    stream: impl Read + Seek,
    size: u64,
    spares: &Spares,
    source: &str,
    recorder: &mut Recorder,
) -> Trace {
    let window = Window::new(stream, size);
    let timeline = Timeline::with_room((size / USUAL_EVENT_BYTES) as usize, spares);
    let trace = Trace { timeline, ..Trace::default() };
    let mut reader = Reader { window, recorder, trace, flows: None, programs: Vec::new(), base_ns: 0 };
    let mut planes = Vec::new();
    let outlined = reader.outline(size, &mut planes);
    let outcome = outlined.and(reader.read_planes(&planes));
    let Reader { window, mut trace, flows, mut programs, base_ns, .. } = reader;

    match outcome {
        Ok(()) => {}
        Err(Fault::LongName) => {
            recorder.lose(TraceCaveat::PlanePastLimit { source: source.into(), limit: NAME_LIMIT }, 0)
        }
        Err(fault) => {
            let error = window.error.map_or(fault.to_string(), |error| error.to_string());
            recorder.lose(TraceCaveat::PlaneDamaged { source: source.into(), error }, 0)
        }
    }
    if let Some(flows) = flows {
        flows.link_program_runs(&mut trace.timeline);
    }
    // They come from a map, in no fixed order.
    programs.sort_unstable();
    if !hlo::add_programs(&programs, &mut trace.timeline, recorder) {
        recorder.caveat(TraceCaveat::ProgramDamaged { source: source.into() });
    }
    let framework = trace.timeline.classes.iter().find_map(|class| xla::framework_of_call(&class.name));
    trace.framework = framework.unwrap_or_default().into();
    trace.set_base(base_ns, recorder);
    trace
}

struct Reader<'a, 'r, R> {
    window: Window<R>,
    recorder: &'r mut Recorder,
    trace: Trace,
    /// Only a TPU's work needs them, since a GPU's has correlation ids.
    flows: Option<Flows>,
    programs: Vec<&'a [u8]>,
    base_ns: i64,
}

/// Each pass reads all that it can, and returns a fault if it met any.
impl<'a, R: Read + Seek> Reader<'a, '_, R> {
    fn outline(&mut self, size: u64, planes: &mut Vec<PlaneOutline>) -> Result<(), Fault> {
        let mut outcome = Ok(());
        let mut space = 0..size;
        while let Some(FieldPlace { number, body, .. }) = self.window.skip_field(&mut space)? {
            outcome = outcome.and(match (number, body) {
                (1, Some(plane)) => {
                    PlaneOutline::read(&mut self.window, plane).map(|plane| planes.push(plane)).map_err(Fault::from)
                }
                (2..=4, Some(text)) => self.read_text(number, text),
                _ => Ok(()),
            });
        }
        outcome
    }

    fn read_text(&mut self, field: u32, text: Range<u64>) -> Result<(), Fault> {
        let text = String::from_utf8_lossy(Fault::check_name(self.window.read(text)?)?).into_owned();
        match field {
            2 => self.recorder.lose(TraceCaveat::ProfilerError { text }, 0),
            3 => self.recorder.caveat(TraceCaveat::ProfilerWarning { text }),
            _ if self.trace.host.is_none() && !text.is_empty() => self.trace.host = Some(text),
            _ => {}
        }
        Ok(())
    }

    fn read_planes(&mut self, planes: &'a [PlaneOutline]) -> Result<(), Fault> {
        let devices: Vec<DeviceKind> =
            planes.iter().filter_map(|plane| Some(plane::device_of(&plane.tables)?.0)).collect();
        self.flows = devices.contains(&DeviceKind::Tpu).then(Flows::default);
        let has_devices = devices.iter().any(|&kind| kind != DeviceKind::Other);
        let mut outcome = Ok(());
        for plane in planes {
            outcome = outcome.and(self.read_plane(plane, has_devices));
        }
        outcome
    }

    fn read_plane(&mut self, outline: &'a PlaneOutline, has_devices: bool) -> Result<(), Fault> {
        let plane = Plane::read(&outline.tables, self.flows.is_some())?;
        let timeline = &mut self.trace.timeline;
        let device = plane::device_of(&outline.tables).map(|(kind, index)| timeline.device(kind, index));
        let stats = plane.stats.iter().chain(plane.metadata.values().flat_map(|metadata| &metadata.stats));
        for stat in stats.filter_map(|stat| plane.stat(stat)) {
            match stat {
                (Key::StartTime, time) => self.base_ns = integer(time).unwrap_or(0),
                (Key::ProcessId, id) => self.trace.process_id = integer(id),
                (Key::Program, Bytes(program)) => self.programs.push(program),
                _ => {}
            }
        }
        if let Some(device) = device {
            describe_device(&plane, &mut timeline.devices[device]);
        }
        let lines = LineReader::new(&plane, device, has_devices, timeline, self.flows.as_mut(), self.recorder);
        lines.read(&mut self.window, &outline.lines)
    }
}

fn describe_device(plane: &Plane, device: &mut Device) {
    let mut major = None;
    let mut minor = 0;
    for (key, value) in plane.stats.iter().filter_map(|stat| plane.stat(stat)) {
        let amount = float(value).filter(|amount| amount.is_finite() && *amount > 0.0);
        match (key, value) {
            (Key::DeviceModel, Bytes(name)) => {
                device.model = Fault::check_name(name).ok().map(|name| String::from_utf8_lossy(name).into());
            }
            (Key::MemoryBytes, _) => device.memory_bytes = amount.map(|bytes| bytes as u64),
            (Key::Multiprocessors, _) => device.multiprocessors = amount.map(|count| count as u32),
            (Key::ComputeMajor, _) => major = integer(value),
            (Key::ComputeMinor, _) => minor = integer(value).unwrap_or(0),
            (Key::PeakTeraflops, _) => device.peak_flops_per_s = amount.map(|it| it * 1e12).filter(|it| it.is_finite()),
            (Key::PeakGigabytes, _) => device.peak_bytes_per_s = amount.map(|it| it * 1e9).filter(|it| it.is_finite()),
            (Key::PeakBytes, _) => device.peak_bytes_per_s = amount,
            _ => {}
        }
    }
    if let Some(major) = major {
        device.compute_capability = Some(format!("{major}.{minor}"));
    }
}
