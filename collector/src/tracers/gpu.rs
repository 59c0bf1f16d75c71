//! NVIDIA GPUs' counters, from NVML. The library is loaded at run time, so one binary serves all hosts.

use std::collections::BTreeMap;

use fleetprof_common::{Counter, caveat::SessionCaveat};
use nvml_wrapper::{
    Nvml,
    enum_wrappers::device::{Clock, TemperatureSensor},
    error::NvmlError,
};

use super::{
    Capture, Report, Tracer, Unavailable,
    counters::{Note, sample},
};

/// The driver installs this name. The one without a version comes only with the CUDA toolkit.
const LIBRARY: &str = "libnvidia-ml.so.1";

pub struct GpuTracer(Result<Nvml, Unavailable>);

impl GpuTracer {
    pub fn load() -> Self {
        let loaded =
            Nvml::builder().lib_path(LIBRARY.as_ref()).init().and_then(|nvml| Ok((nvml.device_count()?, nvml)));
        Self(match loaded {
            Ok((0, _)) => Err(Unavailable::Disabled("NVML finds no GPU".into())),
            Ok((_, nvml)) => Ok(nvml),
            Err(NvmlError::LibloadingError(_) | NvmlError::LibraryNotFound | NvmlError::DriverNotLoaded) => {
                Err(Unavailable::Disabled(format!("no NVIDIA driver: {LIBRARY} cannot be loaded")))
            }
            Err(error) => Err(Unavailable::Failed(format!("NVML does not start: {error}"))),
        })
    }
}

impl Tracer for GpuTracer {
    fn name(&self) -> &'static str {
        "gpu"
    }

    fn check(&self) -> Result<(), Unavailable> {
        self.0.as_ref().map(drop).map_err(Clone::clone)
    }

    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable> {
        let nvml = self.0.as_ref().map_err(Clone::clone)?;
        if capture.plan.device_level == 0 {
            return Err(Unavailable::Disabled("the session's device_tracer_level is 0".into()));
        }
        let mut lost = BTreeMap::new();
        let mut report = sample(self.name(), capture, |note| {
            let stopped = |error| Unavailable::Failed(format!("NVML stopped answering: {error}"));
            for index in 0..nvml.device_count().map_err(stopped)? {
                let gpu = format!("gpu:{index}");
                if let Err(error) = read(nvml, index, &gpu, note) {
                    lost.entry(gpu).or_insert(error.to_string());
                }
            }
            Ok(())
        })?;
        report.losses.extend(lost.into_iter().map(|(gpu, error)| SessionCaveat::GpuLost { gpu, error }.into()));
        Ok(report)
    }
}

/// A counter that this model lacks is left out.
fn read(nvml: &Nvml, index: u32, device: &str, note: Note) -> Result<(), NvmlError> {
    let gpu = nvml.device_by_index(index)?;
    let load = match gpu.utilization_rates() {
        Err(NvmlError::GpuLost) => return Err(NvmlError::GpuLost),
        load => load.ok(),
    };
    let memory = gpu.memory_info().ok();
    let readings = [
        ("utilization_percent", load.as_ref().map(|load| f64::from(load.gpu))),
        ("memory_utilization_percent", load.as_ref().map(|load| f64::from(load.memory))),
        ("memory_used_bytes", memory.as_ref().map(|memory| memory.used as f64)),
        ("memory_total_bytes", memory.as_ref().map(|memory| memory.total as f64)),
        ("temperature_celsius", gpu.temperature(TemperatureSensor::Gpu).ok().map(f64::from)),
        ("power_watts", gpu.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3)),
        ("sm_clock_mhz", gpu.clock_info(Clock::SM).ok().map(f64::from)),
        ("throttle_reasons", gpu.current_throttle_reasons().ok().map(|reasons| reasons.bits() as f64)),
    ];
    for (name, value) in readings {
        value.into_iter().for_each(|value| note(device, name, value));
    }
    if let Ok(uuid) = gpu.uuid() {
        note(device, &format!("{}{uuid}", Counter::UUID_PREFIX), 1.0);
    }
    Ok(())
}
