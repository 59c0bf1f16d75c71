//! TensorFlow 2's and JAX's traces: an XSpace with CPU, GPU and TPU planes.

mod hlo;
mod lines;
mod plane;

use fleetprof_proto::wire::{Value::Bytes, fields};
use plane::Plane;

use crate::{
    fault::Fault,
    kineto::Trace,
    recorder::{Recorder, long_name},
};

/// Room for the events is reserved at once, since growing leaves each smaller buffer behind in the allocator.
const USUAL_EVENT_BYTES: usize = 24;

/// What cannot be read becomes a loss in `recorder`, under the name `source`.
pub(crate) fn read(space: &[u8], source: &str, recorder: &mut Recorder) -> Trace {
    let (mut trace, mut programs, mut base_ns, mut damage) = (Trace::default(), Vec::new(), 0, None);
    trace.timeline.reserve(space.len() / USUAL_EVENT_BYTES);
    for field in fields(space) {
        let read = field.map_err(Fault::from).and_then(|field| {
            match field {
                (1, Bytes(plane)) => {
                    let plane = Plane::read(plane)?;
                    let stats = plane.stats.iter().chain(plane.metadata.values().flat_map(|metadata| &metadata.stats));
                    for stat in stats.filter_map(|stat| plane.stat(stat)) {
                        match stat {
                            ("profile_start_time", time) => base_ns = plane::integer(time).unwrap_or(0),
                            ("Hlo Proto", Bytes(program)) => programs.push(program),
                            _ => {}
                        }
                    }
                    lines::read(&plane, &mut trace.timeline, recorder)?;
                }
                (2, Bytes(error)) => recorder.lose(
                    format!(
                        "The framework's profiler reported: {}",
                        String::from_utf8_lossy(Fault::check_name(error)?)
                    ),
                    0,
                ),
                (3, Bytes(warning)) => recorder.caveat(format!(
                    "The framework's profiler warned: {}",
                    String::from_utf8_lossy(Fault::check_name(warning)?)
                )),
                (4, Bytes(host)) if trace.host.is_none() && !host.is_empty() => {
                    trace.host = Some(String::from_utf8_lossy(Fault::check_name(host)?).into())
                }
                _ => {}
            }
            Ok(())
        });
        damage = damage.or(read.err());
    }
    if let Some(Fault::LongName) = damage {
        recorder.lose(format!("{source} {}. Only its other planes are whole here.", long_name()), 0);
    } else if let Some(error) = damage {
        recorder.lose(format!("{source} is cut short or corrupt ({error}), and only its whole planes are here. Copy or capture it again."), 0);
    }
    // They come from a map, in no fixed order.
    programs.sort_unstable();
    if programs.into_iter().filter(|program| hlo::add_program(program, &mut trace.timeline).is_err()).count() > 0 {
        recorder.caveat(format!(
            "{source} has an XLA program that is corrupt or nests deeper than the limit of 100, so some ops lack \
             their types, shapes and stacks. Copy or capture it again."
        ));
    }
    trace.timeline.shift(base_ns, recorder);
    trace
}
