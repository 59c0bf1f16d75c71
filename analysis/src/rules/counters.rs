//! What the counters of a blamed host, and of a blamed worker's own GPU, say of why it is slow.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{
    Counter, Device, TimelineId,
    phrase::{percent, time},
    stats,
};
use fleetprof_files::Result;

use super::finding::{Cause, Finding, Verdict};
use crate::model::Job;

/// A finding gets the counters of this many of its hosts and devices.
const MOST_SHOWN: usize = 3;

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
/// A GPU is slow below this share of the other GPUs' clock.
const SLOW_CLOCK: f64 = 0.9;
/// The bits of the `throttle_reasons` counter. A reason is evidence if it is in the next share of the samples.
const THROTTLES: [(u64, &str); 3] = [(0x60, "heat"), (0x84, "its power limit"), (0x08, "a hardware slowdown")];
const LEAST_THROTTLED_SHARE: f64 = 0.1;
/// A CPU quota is evidence once it holds a worker's cgroup back for this share of its steps.
const LEAST_SHARE_OVER_QUOTA: f64 = 0.05;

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

struct Counters<'a> {
    hosts: BTreeMap<&'a str, HostSamples<'a>>,
}

impl<'a> Counters<'a> {
    fn new(samples: &'a [Counter]) -> Self {
        let mut hosts = BTreeMap::<&str, HostSamples>::new();
        for sample in samples {
            let host = hosts.entry(&sample.host).or_default();
            host.series.entry((&sample.device, &sample.name)).or_default().push(sample.value);
        }
        Self { hosts }
    }

    fn of_host(&self, host: &str) -> Vec<String> {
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
        evidence
    }

    /// The name that the host's counters give a device. Their index is the driver's, and the device's is its process's,
    /// which differs where the process sees only some GPUs. `used` are the devices of all workers on the host.
    fn name_of(&self, host: &str, device: &Device, used: &[&Device]) -> Option<&str> {
        let own = self.hosts.get(host)?;
        let has_uuids = own.series.keys().any(|(_, name)| name.starts_with(Counter::UUID_PREFIX));
        if let Some(uuid) = device.uuid.as_ref().filter(|_| has_uuids) {
            let is_its_uuid = |name: &str| name.strip_prefix(Counter::UUID_PREFIX) == Some(uuid);
            return own.series.keys().find(|(_, name)| is_its_uuid(name)).map(|&(gpu, _)| gpu);
        }
        let gpus: BTreeSet<&str> = own.series.keys().map(|&(gpu, _)| gpu).filter(|&gpu| gpu != "host").collect();
        let names: BTreeSet<String> = used.iter().map(|device| device.name()).collect();
        // The two numberings agree if the workers' numbers cover all of the host's GPUs.
        gpus.get(device.name().as_str()).copied().filter(|_| gpus.iter().all(|&gpu| names.contains(gpu)))
    }

    fn of_gpu(&self, host: &str, gpu: &str) -> Vec<String> {
        let mut evidence = Vec::new();
        let Some(own) = self.hosts.get(host) else { return evidence };
        let clocks = self.hosts.iter().flat_map(|(&name, samples)| samples.mean_clocks_mhz().map(move |it| (name, it)));
        let usual_mhz =
            stats::median(clocks.filter(|&(name, (it, _))| (name, it) != (host, gpu)).map(|(_, (_, mhz))| mhz));
        if let Some((_, mhz)) = own.mean_clocks_mhz().find(|&(it, mhz)| it == gpu && mhz < SLOW_CLOCK * usual_mhz) {
            evidence.push(format!("{host}'s {gpu} ran at {mhz:.0} MHz, and the other GPUs at {usual_mhz:.0}."));
        }
        for (_, samples) in own.by_device("throttle_reasons").filter(|&(it, _)| it == gpu) {
            for (bits, reason) in THROTTLES {
                let share = stats::mean(samples.iter().map(|&reasons| f64::from(reasons as u64 & bits != 0)));
                if share >= LEAST_THROTTLED_SHARE {
                    let share = percent(share, 1.0);
                    evidence.push(format!("{host}'s {gpu} was throttled by {reason} {share} of the time."));
                }
            }
        }
        evidence
    }

    fn of_timeline(&self, job: &Job, timeline: TimelineId) -> Option<Vec<String>> {
        let device_of = |id: TimelineId| {
            let timeline = &job.timelines[id];
            job.profile.workers[timeline.worker].devices.get(timeline.device?.index())
        };
        let host = &job.profile.summary.hosts[job.host_of(timeline)].name;
        let neighbours = job.timeline_ids().filter(|&id| job.host_of(id) == job.host_of(timeline));
        let used: Vec<&Device> = neighbours.filter_map(device_of).collect();
        Some(self.of_gpu(host, self.name_of(host, device_of(timeline)?, &used)?))
    }
}

/// For the timeline among these that a CPU quota held back most.
fn of_quota(job: &Job, timelines: impl Iterator<Item = TimelineId>) -> Option<String> {
    let throttled = timelines.filter_map(|id| {
        let steps = &job.timelines[id].steps;
        let throttled_ns = stats::mean(steps.iter().map(|step| step.usage.throttled_ns.unwrap_or(0) as f64));
        let step_ns = stats::mean(steps.iter().map(|step| step.duration_ns as f64));
        (throttled_ns > LEAST_SHARE_OVER_QUOTA * step_ns).then_some((id, throttled_ns))
    });
    let (id, throttled_ns) = throttled.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    Some(format!(
        "A CPU quota held the cgroup of {} back for {} a step, summed over its CPUs. Raise the container's CPU limit.",
        job.who(&[id]),
        time(throttled_ns)
    ))
}

/// Adds what the counters show to the findings that blame hardware. A GPU's count only where that GPU computes slowly.
pub(super) fn add_evidence(job: &Job, findings: &mut [Finding]) -> Result<()> {
    let samples = job.profile.counters()?;
    let counters = Counters::new(&samples);
    for finding in findings.iter_mut().filter(|it| matches!(it.cause, Cause::Compute | Cause::Input | Cause::Launch)) {
        let is_concerned = |id: &TimelineId| finding.timelines.is_empty() || finding.timelines.contains(id);
        let evidence = of_quota(job, job.timeline_ids().filter(is_concerned));
        finding.evidence.extend(evidence);
    }
    for finding in findings.iter_mut().filter(|it| !matches!(it.verdict, Verdict::Imbalance | Verdict::Bottleneck)) {
        finding.evidence.extend(finding.hosts.iter().take(MOST_SHOWN).flat_map(|host| counters.of_host(host)));
        if finding.cause == Cause::Compute {
            let gpus = finding.timelines.iter().take(MOST_SHOWN).filter_map(|&id| counters.of_timeline(job, id));
            finding.evidence.extend(gpus.flatten());
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use fleetprof_common::HostTime;

    use super::*;

    fn samples(series: &[(&str, &str, &str, [f64; 2])]) -> Vec<Counter> {
        let samples = series.iter().flat_map(|&(host, device, name, values)| {
            values.map(|value| Counter {
                host: host.into(),
                device: device.into(),
                name: name.into(),
                time: HostTime::UNKNOWN,
                value,
            })
        });
        samples.collect()
    }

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
        let samples = samples(&series);
        let counters = Counters::new(&samples);
        let of_host =
            ["bad's CPUs were taken by the hypervisor 20% of the time.", "bad swapped 1000 pages during the capture."];
        let of_gpu = [
            "bad's gpu:1 ran at 1000 MHz, and the other GPUs at 1980.",
            "bad's gpu:1 was throttled by heat 50% of the time.",
        ];
        assert_eq!(counters.of_host("bad"), of_host);
        assert_eq!(counters.of_gpu("bad", "gpu:1"), of_gpu);
        assert!(
            [counters.of_host("good"), counters.of_gpu("good", "gpu:0"), counters.of_gpu("bad", "gpu:0")]
                .concat()
                .is_empty()
        );
    }

    #[test]
    fn a_gpu_is_slow_under_nine_tenths_of_the_others_clock() {
        let evidence = |mhz: f64| {
            let samples =
                samples(&[("a", "gpu:0", "sm_clock_mhz", [mhz; 2]), ("a", "gpu:1", "sm_clock_mhz", [1000.0; 2])]);
            Counters::new(&samples).of_gpu("a", "gpu:0").len()
        };
        assert_eq!([evidence(899.0), evidence(901.0)], [1, 0]);
    }

    #[test]
    fn a_device_is_tied_by_its_uuid_and_by_its_number_only_where_that_is_safe() {
        let samples = samples(&[
            ("a", "gpu:0", "uuid:GPU-x", [1.0; 2]),
            ("a", "gpu:1", "uuid:GPU-y", [1.0; 2]),
            ("b", "gpu:0", "sm_clock_mhz", [1.0; 2]),
            ("b", "gpu:1", "sm_clock_mhz", [1.0; 2]),
        ]);
        let counters = Counters::new(&samples);
        let gpu = |index, uuid: Option<&str>| Device { index, uuid: uuid.map(Into::into), ..Device::default() };
        assert_eq!(counters.name_of("a", &gpu(0, Some("GPU-y")), &[]), Some("gpu:1"));
        assert_eq!(counters.name_of("a", &gpu(0, Some("GPU-z")), &[&gpu(0, None), &gpu(1, None)]), None);
        assert_eq!(counters.name_of("b", &gpu(1, None), &[&gpu(0, None), &gpu(1, None)]), Some("gpu:1"));
        assert_eq!(counters.name_of("b", &gpu(0, None), &[&gpu(0, None), &gpu(0, None)]), None);
    }
}
