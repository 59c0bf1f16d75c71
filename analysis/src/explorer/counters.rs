//! Host and GPU counters as series to draw.

use fleetprof_common::{CommonTime, Counter, HostId};
use fleetprof_files::Result;
use fleetprof_store::Profile;
use serde::Serialize;
use ts_rs::TS;

const MOST_POINTS: usize = 200;
const SECOND_NS: f64 = 1e9;

#[derive(Clone, Copy, PartialEq, Eq, Serialize, TS)]
pub(crate) enum CounterUnit {
    #[serde(rename = "percent")]
    Percent,
    #[serde(rename = "bytes")]
    Bytes,
    #[serde(rename = "bytes/s")]
    BytesPerSecond,
    #[serde(rename = "MHz")]
    Megahertz,
    #[serde(rename = "W")]
    Watts,
    #[serde(rename = "°C")]
    Celsius,
    #[serde(rename = "")]
    None,
}

/// How a counter's samples become points.
#[derive(Clone, Copy)]
enum Reading {
    Level(CounterUnit),
    /// A running total of CPU seconds, drawn as the share of all the host's CPUs.
    CpuSeconds,
    /// A running total of bytes, drawn as a rate.
    TotalBytes,
}

/// The shown name of a stored counter, if it is drawn.
fn drawn(stored_name: &str) -> Option<(&'static str, Reading)> {
    Some(match stored_name {
        "cpu_user_seconds_total" => ("CPU user", Reading::CpuSeconds),
        "cpu_system_seconds_total" => ("CPU system", Reading::CpuSeconds),
        "cpu_steal_seconds_total" => ("CPU steal", Reading::CpuSeconds),
        "cpu_iowait_seconds_total" => ("CPU waiting for disks", Reading::CpuSeconds),
        "memory_available_bytes" => ("memory available", Reading::Level(CounterUnit::Bytes)),
        "swap_used_bytes" => ("swap used", Reading::Level(CounterUnit::Bytes)),
        "network_received_bytes_total" => ("network in", Reading::TotalBytes),
        "network_sent_bytes_total" => ("network out", Reading::TotalBytes),
        "utilization_percent" => ("busy", Reading::Level(CounterUnit::Percent)),
        "memory_used_bytes" => ("memory used", Reading::Level(CounterUnit::Bytes)),
        "sm_clock_mhz" => ("clock", Reading::Level(CounterUnit::Megahertz)),
        "power_watts" => ("power", Reading::Level(CounterUnit::Watts)),
        "temperature_celsius" => ("temperature", Reading::Level(CounterUnit::Celsius)),
        "throttle_reasons" => ("throttle reasons", Reading::Level(CounterUnit::None)),
        _ => return None,
    })
}

#[derive(Clone, Copy)]
struct Point {
    time_ns: i64,
    value: f64,
}

pub(super) struct Series {
    pub(super) host: HostId,
    name: String,
    pub(super) unit: CounterUnit,
    points: Vec<Point>,
}

#[derive(Serialize, TS)]
pub(crate) struct DrawnCounter {
    name: String,
    unit: CounterUnit,
    /// Each is a time and a value.
    points: Vec<(i64, f64)>,
}

/// Leaves out the series that are 0 throughout.
pub(super) fn read(profile: &Profile, origin: CommonTime) -> Result<Vec<Series>> {
    let hosts = &profile.summary.hosts;
    let mut all = Vec::new();
    for of_host in profile.counters()?.chunk_by(|a, b| a.host == b.host) {
        let Some(host) = HostId::all(hosts.len()).find(|&id| hosts[id].name == of_host[0].host) else { continue };
        let cpus = of_host.iter().find(|sample| sample.name == "cpus").map_or(1.0, |sample| sample.value.max(1.0));
        let point = |sample: &Counter, value| Point {
            time_ns: sample.time.aligned(hosts[host].clock_offset_ns) - origin,
            value,
        };
        for samples in of_host.chunk_by(|a, b| a.device == b.device && a.name == b.name) {
            let Some((shown_name, reading)) = drawn(&samples[0].name) else { continue };
            let rates = |scale: f64| {
                let rate = |[earlier, later]: &[Counter; 2]| {
                    let seconds = (later.time - earlier.time).max(1) as f64 / SECOND_NS;
                    point(later, scale * (later.value - earlier.value) / seconds)
                };
                samples.array_windows().map(rate).collect()
            };
            let (unit, points): (_, Vec<Point>) = match reading {
                Reading::Level(unit) => (unit, samples.iter().map(|sample| point(sample, sample.value)).collect()),
                Reading::CpuSeconds => (CounterUnit::Percent, rates(100.0 / cpus)),
                Reading::TotalBytes => (CounterUnit::BytesPerSecond, rates(1.0)),
            };
            if points.iter().any(|point| point.value != 0.0) {
                let device = &samples[0].device;
                let name = if device == "host" { shown_name.into() } else { format!("{device} {shown_name}") };
                all.push(Series { host, name, unit, points });
            }
        }
    }
    Ok(all)
}

impl Series {
    /// With one more point on either side of the window. Where there are too many, each is the highest of several.
    pub(super) fn draw(&self, from_ns: i64, to_ns: i64) -> DrawnCounter {
        let first = self.points.partition_point(|point| point.time_ns < from_ns).saturating_sub(1);
        let end = self.points.partition_point(|point| point.time_ns <= to_ns) + 1;
        let points = &self.points[first..end.min(self.points.len())];
        let groups = points.chunks(points.len().div_ceil(MOST_POINTS).max(1));
        let highest = groups.filter_map(|group| group.iter().max_by(|a, b| a.value.total_cmp(&b.value)));
        let points = highest.map(|point| (point.time_ns, (point.value * 10.0).round() / 10.0));
        DrawnCounter { name: self.name.clone(), unit: self.unit, points: points.collect() }
    }
}
