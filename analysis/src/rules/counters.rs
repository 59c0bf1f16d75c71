//! What a host's and its GPUs' counters say of why it is slow.

use std::collections::BTreeMap;

use fleetprof_common::{Counter, phrase::percent, stats};

/// A use of the CPUs that is evidence from a share of their time on.
struct CpuUse {
    counters: &'static [&'static str],
    least_share: f64,
    predicate: &'static str,
}

const CPU_USES: [CpuUse; 3] = [
    CpuUse {
        counters: &["cpu_user_seconds_total", "cpu_system_seconds_total"],
        least_share: 0.9,
        predicate: "were busy",
    },
    CpuUse { counters: &["cpu_steal_seconds_total"], least_share: 0.05, predicate: "were taken by the hypervisor" },
    CpuUse { counters: &["cpu_iowait_seconds_total"], least_share: 0.1, predicate: "waited for disks" },
];
/// What all hosts share sets none of them apart, so a share must also be this much above the others'.
const LEAST_CPU_LEAD: f64 = 0.05;
const LEAST_SWAPPED_PAGES: f64 = 256.0;
/// A GPU is slow below this share of the other hosts' clock.
const SLOW_CLOCK: f64 = 0.9;
/// The bits of the `throttle_reasons` counter. A reason is evidence if it is in the next share of the samples.
const THROTTLES: [(u64, &str); 3] = [(0x60, "heat"), (0x84, "its power limit"), (0x08, "a hardware slowdown")];
const LEAST_THROTTLED_SHARE: f64 = 0.1;

/// One host's samples in time order, by device and name.
#[derive(Default)]
struct HostSamples<'a> {
    series: BTreeMap<(&'a str, &'a str), Vec<f64>>,
}

impl<'a> HostSamples<'a> {
    fn growth(&self, name: &'a str) -> f64 {
        match self.series.get(&("host", name)).map(Vec::as_slice) {
            Some([first, .., last]) => last - first,
            _ => 0.0,
        }
    }

    fn cpu_share(&self, wanted: &CpuUse) -> Option<f64> {
        let seconds = |of: &CpuUse| of.counters.iter().map(|name| self.growth(name)).sum::<f64>();
        let all = CPU_USES.iter().map(seconds).sum::<f64>() + self.growth("cpu_idle_seconds_total");
        (all > 0.0).then(|| seconds(wanted) / all)
    }

    /// Each device that has this counter, with its samples.
    fn by_device(&self, wanted: &str) -> impl Iterator<Item = (&str, &[f64])> {
        let series = self.series.iter().filter(move |((_, name), _)| *name == wanted);
        series.map(|((device, _), values)| (*device, &values[..]))
    }

    fn mean_clocks_mhz(&self) -> impl Iterator<Item = (&str, f64)> {
        self.by_device("sm_clock_mhz").map(|(device, values)| (device, stats::mean(values.iter().copied())))
    }
}

pub(super) struct Counters<'a> {
    hosts: BTreeMap<&'a str, HostSamples<'a>>,
}

impl<'a> Counters<'a> {
    pub(super) fn new(samples: &'a [Counter]) -> Self {
        let mut hosts = BTreeMap::<&str, HostSamples>::new();
        for sample in samples {
            let host = hosts.entry(&sample.host).or_default();
            host.series.entry((&sample.device, &sample.name)).or_default().push(sample.value);
        }
        Self { hosts }
    }

    pub(super) fn evidence(&self, host: &str) -> Vec<String> {
        let Some(own) = self.hosts.get(host) else { return Vec::new() };
        let others = || self.hosts.iter().filter(|(name, _)| **name != host).map(|(_, samples)| samples);
        let mut evidence = Vec::new();
        for cpu_use in CPU_USES.iter().filter(|_| self.hosts.len() > 1) {
            let usual = stats::median(others().filter_map(|other| other.cpu_share(cpu_use)));
            if let Some(share) =
                own.cpu_share(cpu_use).filter(|&it| it >= cpu_use.least_share.max(usual + LEAST_CPU_LEAD))
            {
                evidence.push(format!("{host}'s CPUs {} {} of the time.", cpu_use.predicate, percent(share, 1.0)));
            }
        }
        let swapped = own.growth("swap_in_pages_total") + own.growth("swap_out_pages_total");
        if swapped >= LEAST_SWAPPED_PAGES {
            evidence.push(format!("{host} swapped {swapped:.0} pages during the capture."));
        }
        let usual_mhz = stats::median(others().flat_map(HostSamples::mean_clocks_mhz).map(|(_, mhz)| mhz));
        for (device, mhz) in own.mean_clocks_mhz().filter(|&(_, mhz)| mhz < SLOW_CLOCK * usual_mhz) {
            evidence
                .push(format!("{host}'s {device} ran at {mhz:.0} MHz, and the other hosts' GPUs at {usual_mhz:.0}."));
        }
        for (device, samples) in own.by_device("throttle_reasons") {
            for (bits, reason) in THROTTLES {
                let share = stats::mean(samples.iter().map(|&reasons| f64::from(reasons as u64 & bits != 0)));
                if share >= LEAST_THROTTLED_SHARE {
                    evidence.push(format!(
                        "{host}'s {device} was throttled by {reason} {} of the time.",
                        percent(share, 1.0)
                    ));
                }
            }
        }
        evidence
    }
}

#[cfg(test)]
mod tests {
    use fleetprof_common::HostTime;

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
                time: HostTime::UNKNOWN,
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
