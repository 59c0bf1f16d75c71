//! Host and GPU counters as series to draw.

use fleetprof_common::{Counter, Profile, Result};
use serde_json::{Value, json};

const MOST_POINTS: usize = 200;

/// The counters that are drawn: the stored name, the shown one, and the unit. Totals are drawn as rates.
const DRAWN: [(&str, &str, &str); 14] = [
    ("cpu_user_seconds_total", "CPU user", "percent"),
    ("cpu_system_seconds_total", "CPU system", "percent"),
    ("cpu_steal_seconds_total", "CPU steal", "percent"),
    ("cpu_iowait_seconds_total", "CPU waiting for disks", "percent"),
    ("memory_available_bytes", "memory available", "bytes"),
    ("swap_used_bytes", "swap used", "bytes"),
    ("network_received_bytes_total", "network in", "bytes/s"),
    ("network_sent_bytes_total", "network out", "bytes/s"),
    ("utilization_percent", "busy", "percent"),
    ("memory_used_bytes", "memory used", "bytes"),
    ("sm_clock_mhz", "clock", "MHz"),
    ("power_watts", "power", "W"),
    ("temperature_celsius", "temperature", "°C"),
    ("throttle_reasons", "throttle reasons", ""),
];

pub(super) struct Series {
    /// Its index in the summary.
    pub(super) host: usize,
    name: String,
    pub(super) unit: &'static str,
    points: Vec<(i64, f64)>,
}

/// Leaves out the series that are 0 throughout.
pub(super) fn read(profile: &Profile, origin_ns: i64) -> Result<Vec<Series>> {
    let (samples, mut all) = (profile.counters()?, Vec::new());
    for samples in samples.chunk_by(|a, b| a.host == b.host) {
        let Some(host) = profile.summary.hosts.iter().position(|host| host.name == samples[0].host) else { continue };
        let cpus = samples.iter().find(|sample| sample.name == "cpus").map_or(1.0, |sample| sample.value);
        let zero_ns = origin_ns.saturating_add(profile.summary.hosts[host].clock_offset_ns);
        for samples in samples.chunk_by(|a, b| (&a.device, &a.name) == (&b.device, &b.name)) {
            let Counter { device, name, .. } = &samples[0];
            let Some(&(_, shown, unit)) = DRAWN.iter().find(|drawn| drawn.0 == name) else { continue };
            let scale = if unit == "percent" { 1e11 / cpus.max(1.0) } else { 1e9 };
            let rate = |[a, b]: &[Counter; 2]| {
                (b.time_ns, scale * (b.value - a.value) / b.time_ns.saturating_sub(a.time_ns).max(1) as f64)
            };
            let mut points: Vec<(i64, f64)> = match name.ends_with("_total") {
                true => samples.array_windows().map(rate).collect(),
                false => samples.iter().map(|sample| (sample.time_ns, sample.value)).collect(),
            };
            points.iter_mut().for_each(|point| point.0 = point.0.saturating_sub(zero_ns));
            let name = if device == "host" { shown.into() } else { format!("{device} {shown}") };
            all.extend(points.iter().any(|point| point.1 != 0.0).then_some(Series { host, name, unit, points }));
        }
    }
    Ok(all)
}

impl Series {
    /// With one more point on either side of the window. Where there are too many, each is the highest of several.
    pub(super) fn json(&self, from: i64, to: i64) -> Value {
        let first = self.points.partition_point(|point| point.0 < from).saturating_sub(1);
        let points = &self.points[first..self.points.len().min(self.points.partition_point(|point| point.0 <= to) + 1)];
        let highest = points
            .chunks(points.len().div_ceil(MOST_POINTS).max(1))
            .filter_map(|it| it.iter().max_by(|a, b| a.1.total_cmp(&b.1)));
        let points: Value = highest.map(|(time, value)| json!([time, (value * 10.0).round() / 10.0])).collect();
        json!({"name": self.name, "unit": self.unit, "points": points})
    }
}
