//! TensorFlow 2's and JAX's traces: an XSpace with CPU, GPU and TPU planes.

mod classes;
mod flows;
mod hlo;
mod lines;
mod plane;
mod stats;
#[cfg(test)]
mod tests;

use fleetprof_common::{Device, DeviceKind, caveat::TraceCaveat};
use fleetprof_proto::wire::{Value::Bytes, fields};
use fleetprof_vocabulary::xla;
use flows::Flows;
use lines::LineReader;
use plane::Plane;
use stats::{Key, float, integer};

use crate::{
    fault::Fault,
    recorder::{NAME_LIMIT, Recorder},
    timeline::Trace,
};

/// Room for the events is reserved at once, since growing leaves each smaller buffer behind in the allocator.
const USUAL_EVENT_BYTES: usize = 24;

/// What cannot be read becomes a loss in `recorder`, under the name `source`.
pub(crate) fn read(space: &[u8], source: &str, recorder: &mut Recorder) -> Trace {
    let mut reader = Reader { recorder, trace: Trace::default(), flows: None, programs: Vec::new(), base_ns: 0 };
    reader.trace.timeline.reserve(space.len() / USUAL_EVENT_BYTES);
    let outcome = reader.read(space);
    let Reader { mut trace, flows, mut programs, base_ns, .. } = reader;

    match outcome {
        Ok(()) => {}
        Err(Fault::LongName) => {
            recorder.lose(TraceCaveat::PlanePastLimit { source: source.into(), limit: NAME_LIMIT }, 0)
        }
        Err(error) => recorder.lose(TraceCaveat::PlaneDamaged { source: source.into(), error: error.to_string() }, 0),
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

struct Reader<'a, 'r> {
    recorder: &'r mut Recorder,
    trace: Trace,
    /// Only a TPU's work needs them, since a GPU's has correlation ids.
    flows: Option<Flows>,
    programs: Vec<&'a [u8]>,
    base_ns: i64,
}

impl<'a> Reader<'a, '_> {
    /// Reads all that it can, and returns the first fault.
    fn read(&mut self, space: &'a [u8]) -> Result<(), Fault> {
        let mut outcome = Ok(());
        let mut planes = Vec::new();
        for field in fields(space) {
            outcome = outcome.and(match field {
                Ok((1, Bytes(plane))) => {
                    planes.push(plane);
                    Ok(())
                }
                Ok((number @ 2..=4, Bytes(text))) => self.read_text(number, text),
                Ok(_) => Ok(()),
                Err(error) => Err(error.into()),
            });
        }
        let devices: Vec<DeviceKind> = planes.iter().filter_map(|plane| Some(plane::device_of(plane)?.0)).collect();
        self.flows = devices.contains(&DeviceKind::Tpu).then(Flows::default);
        let has_devices = devices.iter().any(|&kind| kind != DeviceKind::Other);
        for plane in planes {
            outcome = outcome.and(self.read_plane(plane, has_devices));
        }
        outcome
    }

    fn read_text(&mut self, field: u32, text: &[u8]) -> Result<(), Fault> {
        let text = String::from_utf8_lossy(Fault::check_name(text)?).into_owned();
        match field {
            2 => self.recorder.lose(TraceCaveat::ProfilerError { text }, 0),
            3 => self.recorder.caveat(TraceCaveat::ProfilerWarning { text }),
            _ if self.trace.host.is_none() && !text.is_empty() => self.trace.host = Some(text),
            _ => {}
        }
        Ok(())
    }

    fn read_plane(&mut self, bytes: &'a [u8], has_devices: bool) -> Result<(), Fault> {
        let plane = Plane::read(bytes)?;
        let timeline = &mut self.trace.timeline;
        let device = plane::device_of(bytes).map(|(kind, index)| timeline.device(kind, index));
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
        LineReader::new(&plane, device, has_devices, timeline, self.flows.as_mut(), self.recorder).read()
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
