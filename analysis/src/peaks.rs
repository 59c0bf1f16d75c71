//! A device's peak flops: from the `device_peaks` setting, else from its trace, else from the vocabulary's table.

use std::{str::FromStr, sync::OnceLock};

use fleetprof_common::{Device, LaneId, Worker};
use fleetprof_vocabulary::{element_types::ElementType, peaks};
use foldhash::HashMap;

/// The setting holds for every query of the process.
static SETTING: OnceLock<DevicePeaks> = OnceLock::new();

/// Entries such as `NVIDIA H20=148` or `NVIDIA H20:float8_e4m3fn=296`, parted by commas. The first that fits counts.
#[derive(Debug, Clone, Default)]
pub struct DevicePeaks(Vec<Entry>);

#[derive(Debug, Clone)]
struct Entry {
    model: String,
    /// None for any type.
    element_type: Option<&'static str>,
    flops_per_s: f64,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "device_peaks holds '{entry}'. Write MODEL=TERAFLOPS or MODEL:TYPE=TERAFLOPS, such as 'NVIDIA H20:bfloat16=148'"
)]
pub struct BadPeak {
    entry: String,
}

impl Entry {
    fn parse(text: &str) -> Option<Self> {
        let (device, teraflops) = text.rsplit_once('=')?;
        let (model, element_type) = match device.rsplit_once(':') {
            Some((model, name)) => (model.trim(), Some(ElementType::named(name.trim())?.name)),
            None => (device.trim(), None),
        };
        let flops_per_s = teraflops.trim().parse::<f64>().ok()? * peaks::FLOPS_PER_TERAFLOP;
        let is_sound = !model.is_empty() && flops_per_s.is_finite() && flops_per_s >= 1.0;
        is_sound.then(|| Self { model: model.into(), element_type, flops_per_s })
    }
}

impl FromStr for DevicePeaks {
    type Err = BadPeak;

    fn from_str(text: &str) -> Result<Self, BadPeak> {
        let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
        let parsed = entries.map(|entry| Entry::parse(entry).ok_or_else(|| BadPeak { entry: entry.into() }));
        parsed.collect::<Result<_, _>>().map(Self)
    }
}

impl DevicePeaks {
    /// Makes these the process's. Only the first call counts.
    pub fn install(self) {
        SETTING.get_or_init(|| self);
    }

    fn of(&self, model: &str, element_type: Option<&str>) -> Option<f64> {
        let fits = |entry: &&Entry| {
            peaks::is_model(&entry.model, model) && entry.element_type.is_none_or(|own| Some(own) == element_type)
        };
        self.0.iter().find(fits).map(|entry| entry.flops_per_s)
    }
}

/// With no `element_type`, only a peak that holds for any type.
pub(crate) fn of(device: &Device, element_type: Option<&str>) -> Option<f64> {
    let model = device.model.as_deref().unwrap_or_default();
    let set = SETTING.get().and_then(|setting| setting.of(model, element_type));
    let stated = device.peak_flops_per_s.filter(|&peak| peak > 0.0);
    set.or(stated).or_else(|| peaks::flops_per_s(model, element_type?))
}

/// The bandwidth of its own memory.
pub(crate) fn bytes_per_s(device: &Device) -> Option<f64> {
    let stated = device.peak_bytes_per_s.filter(|&peak| peak > 0.0);
    stated.or_else(|| peaks::memory_bytes_per_s(device.model.as_deref()?))
}

/// The peaks of one worker's lanes, each looked up once.
#[derive(Default)]
pub(crate) struct Cache(HashMap<(LaneId, Option<&'static str>), Option<f64>>);

impl Cache {
    pub(crate) fn of(&mut self, worker: &Worker, lane: LaneId, element_type: Option<&'static str>) -> Option<f64> {
        let look_up = || of(worker.devices.get(worker.lanes[lane].device?.index())?, element_type);
        *self.0.entry((lane, element_type)).or_insert_with(look_up)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_entry_that_fits_counts() {
        let setting: DevicePeaks = "*h20:bf16=148, *H20 = 74".parse().unwrap();
        assert_eq!(setting.of("NVIDIA H20", Some("bfloat16")), Some(148e12));
        assert_eq!(setting.of("NVIDIA H20", Some("float32")), Some(74e12));
        assert_eq!(setting.of("NVIDIA H200", None), None);
        for bad in ["H20", "=1", "H20=0", "H20=inf", "H20=NaN", "H20:bf17=1"] {
            assert!(bad.parse::<DevicePeaks>().is_err(), "{bad}");
        }
    }
}
