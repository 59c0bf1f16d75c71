//! What a host's and its GPUs' counters say of why it is slow.

use std::collections::BTreeMap;

use fleetprof_common::Counter;

use crate::{
    stats::{mean, median},
    words::percent,
};

/// NVML's reasons for slowing a GPU's clocks.
const THROTTLES: [(u64, &str); 3] = [(0x60, "heat"), (0x84, "its power limit"), (0x08, "a hardware slowdown")];

/// Each host's samples, by device and name, in time order.
pub(super) struct Counters<'a>(BTreeMap<&'a str, BTreeMap<(&'a str, &'a str), Vec<f64>>>);

impl<'a> Counters<'a> {
    pub(super) fn new(samples: &'a [Counter]) -> Self {
        let mut hosts = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        for it in samples {
            hosts.entry(&*it.host).or_default().entry((&*it.device, &*it.name)).or_default().push(it.value);
        }
        Self(hosts)
    }

    fn values(&self, host: &str, name: &'a str) -> &[f64] {
        self.0.get(host).and_then(|series| series.get(&("host", name))).map_or(&[], Vec::as_slice)
    }

    fn growth(&self, host: &str, name: &'a str) -> f64 {
        match self.values(host, name) {
            [first, .., last] => last - first,
            _ => 0.0,
        }
    }

    /// The parts of the host's CPU time that were busy, stolen and waiting for disks.
    fn cpu(&self, host: &str) -> Option<[f64; 3]> {
        let names = [
            "cpu_user_seconds_total",
            "cpu_system_seconds_total",
            "cpu_steal_seconds_total",
            "cpu_iowait_seconds_total",
            "cpu_idle_seconds_total",
        ];
        let [user, system, steal, disks, idle] = names.map(|name| self.growth(host, name));
        let all = user + system + steal + disks + idle;
        (all > 0.0).then(|| [user + system, steal, disks].map(|seconds| seconds / all))
    }

    pub(super) fn evidence(&self, host: &str) -> Vec<String> {
        let (mut found, others) = (Vec::new(), || self.0.iter().filter(move |(other, _)| **other != host));
        if let Some(own) = self.cpu(host).filter(|_| others().count() > 0) {
            let usual = [0, 1, 2].map(|part| median(others().filter_map(|(other, _)| Some(self.cpu(other)?[part]))));
            let lines = [(0.9, "were busy"), (0.05, "were taken by the hypervisor"), (0.1, "waited for disks")];
            for ((least, what), (own, usual)) in lines.into_iter().zip(own.into_iter().zip(usual)) {
                // What all hosts share sets none of them apart.
                if own >= least && own >= usual + 0.05 {
                    found.push(format!("{host}'s CPUs {what} {} of the time.", percent(100.0 * own, 100.0)));
                }
            }
        }
        let swapped = self.growth(host, "swap_in_pages_total") + self.growth(host, "swap_out_pages_total");
        found.extend((swapped >= 256.0).then(|| format!("{host} swapped {swapped:.0} pages during the capture.")));

        let clocks = others().flat_map(|(_, series)| series).filter(|(key, _)| key.1 == "sm_clock_mhz");
        let usual_clock = median(clocks.map(|(_, values)| mean(values.iter().copied())));
        for (&(device, name), values) in self.0.get(host).into_iter().flatten() {
            let clock = mean(values.iter().copied());
            if name == "sm_clock_mhz" && clock < 0.9 * usual_clock {
                found.push(format!(
                    "{host}'s {device} ran at {clock:.0} MHz, and the other hosts' GPUs at {usual_clock:.0}."
                ));
            }
            for (bits, reason) in THROTTLES.into_iter().filter(|_| name == "throttle_reasons") {
                let throttled = values.iter().filter(|&&reasons| reasons as u64 & bits != 0).count();
                let share = percent(throttled as f64, values.len() as f64);
                found.extend(
                    (10 * throttled >= values.len())
                        .then(|| format!("{host}'s {device} was throttled by {reason} {share} of the time.")),
                );
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_is_amiss_is_evidence() {
        let series: [(&str, &str, &str, [f64; 2]); 9] = [
            ("bad", "host", "cpu_idle_seconds_total", [100.0, 108.0]),
            ("bad", "host", "cpu_steal_seconds_total", [50.0, 52.0]),
            ("bad", "host", "swap_in_pages_total", [7.0, 1007.0]),
            ("bad", "gpu:1", "sm_clock_mhz", [900.0, 1100.0]),
            ("bad", "gpu:1", "throttle_reasons", [1.0, 64.0]),
            ("good", "host", "cpu_idle_seconds_total", [100.0, 110.0]),
            ("good", "host", "cpu_steal_seconds_total", [50.0, 50.0]),
            ("good", "gpu:0", "sm_clock_mhz", [1980.0, 1980.0]),
            ("good", "gpu:0", "throttle_reasons", [1.0, 1.0]),
        ];
        let samples = series.iter().flat_map(|&(host, device, name, values)| {
            values.map(|value| Counter {
                host: host.into(),
                device: device.into(),
                name: name.into(),
                time_ns: 0,
                value,
            })
        });
        let samples: Vec<Counter> = samples.collect();
        let expected = [
            "bad's CPUs were taken by the hypervisor 20% of the time.",
            "bad swapped 1000 pages during the capture.",
            "bad's gpu:1 ran at 1000 MHz, and the other hosts' GPUs at 1980.",
            "bad's gpu:1 was throttled by heat 50% of the time.",
        ];
        assert_eq!(Counters::new(&samples).evidence("bad"), expected);
        assert_eq!(Counters::new(&samples).evidence("good"), [""; 0]);
    }
}
