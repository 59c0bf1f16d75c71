//! Groups that are always slower than any link that such a job is run on. That needs no like group and no good step.

use fleetprof_common::stats;

use super::{
    slowness::{SlowTransfer, Slowness, Yardstick},
    transfers::{GroupTransfers, Transfer},
};
use crate::model::Job;

/// The slowest link that a kind of job is built with.
pub(super) struct Link {
    /// Whether it carries the collectives of devices, or those of CPUs.
    on_device: bool,
    gigabits_per_s: f64,
    /// What a transfer may take beside its bytes.
    latency_ns: f64,
}

/// A job on devices that gets less has a broken link, or has fallen back on the management network.
pub(super) const BETWEEN_DEVICES: Link = Link { on_device: true, gigabits_per_s: 10.0, latency_ns: 1e6 };
/// A CPU's transfer also waits for its threads to be scheduled.
pub(super) const BETWEEN_CPUS: Link = Link { on_device: false, gigabits_per_s: 1.0, latency_ns: 20e6 };
/// A working link delivers at least this share of its nominal speed.
const LEAST_EFFICIENCY: f64 = 0.5;
/// The quantile of the steps that stands for the good ones.
const GOOD_QUANTILE: f64 = 0.25;
/// Fewer transfers may be one hiccup.
const LEAST_TRANSFERS: usize = 3;
const BITS_IN_A_BYTE: f64 = 8.0;

impl Link {
    /// At its nominal speed, if this many groups use it at once.
    fn time_ns(&self, bus_bytes: f64, sharers: f64) -> f64 {
        bus_bytes * BITS_IN_A_BYTE * sharers / self.gigabits_per_s
    }

    /// The most that a working link needs for some transfers.
    fn most_ns(&self, bus_bytes: f64, transfers: usize, sharers: f64) -> f64 {
        self.time_ns(bus_bytes, sharers) / LEAST_EFFICIENCY + transfers as f64 * self.latency_ns
    }
}

/// How long any of them was under way. Transfers that run side by side share the link.
fn busy_ns(transfers: &[&Transfer]) -> f64 {
    let Some(origin) = transfers.first().map(|first| first.end) else { return 0.0 };
    let start_ns = |transfer: &Transfer| (transfer.end - origin) as f64 - transfer.ns;
    let mut by_start = transfers.to_vec();
    by_start.sort_by(|a, b| start_ns(a).total_cmp(&start_ns(b)));
    let mut reached_ns = f64::MIN;
    let mut busy_ns = 0.0;
    for transfer in by_start {
        let end_ns = (transfer.end - origin) as f64;
        busy_ns += (end_ns - reached_ns.max(start_ns(transfer))).max(0.0);
        reached_ns = reached_ns.max(end_ns);
    }
    busy_ns
}

pub(super) fn find<'a>(job: &Job, groups: &'a [GroupTransfers<'a>], link: &Link) -> Option<Slowness<'a>> {
    let mut timelines_by_host = vec![0; job.profile.summary.hosts.len()];
    job.participants().for_each(|id| timelines_by_host[job.host_of(id)] += 1);

    let mut slowness = Slowness::against(Yardstick::SlowestLink { gigabits_per_s: link.gigabits_per_s });
    for group in groups {
        let is_judged = |it: &&Transfer| it.bus_bytes.is_some() && it.signature.on_device == link.on_device;
        let sized: Vec<&Transfer> = group.transfers.iter().filter(is_judged).collect();
        if sized.len() < LEAST_TRANSFERS {
            continue;
        }
        // The other timelines of its hosts may be in groups of their own, on the same links.
        let on_its_hosts: usize = group.hosts.iter().map(|&host| timelines_by_host[host]).sum();
        let sharers = (on_its_hosts as f64 / group.members.len() as f64).max(1.0);
        let bus_bytes = |transfers: &[&Transfer]| transfers.iter().map(|transfer| transfer.amount()).sum::<f64>();
        let steps = sized.chunk_by(|a, b| a.step == b.step);
        let overruns = steps.map(|in_step| busy_ns(in_step) / link.most_ns(bus_bytes(in_step), in_step.len(), sharers));
        let nominal_ns = link.time_ns(bus_bytes(&sized), sharers);
        if stats::quantile(overruns, GOOD_QUANTILE) > 1.0 {
            let scale = nominal_ns / busy_ns(&sized);
            slowness.add(group, sized.iter().map(|&it| SlowTransfer { transfer: it, expected_ns: scale * it.ns }));
        } else if busy_ns(&sized) <= nominal_ns {
            slowness.sound_groups.push(group);
        }
    }
    (!slowness.transfers.is_empty()).then_some(slowness)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gigabit_link_moves_125_megabytes_a_second() {
        assert_eq!(BETWEEN_CPUS.time_ns(125e6, 1.0), 1e9);
        assert_eq!(BETWEEN_DEVICES.time_ns(125e6, 4.0), 0.4e9);
    }

    #[test]
    fn a_working_link_has_half_its_speed_and_some_latency() {
        assert_eq!(BETWEEN_CPUS.most_ns(125e6, 2, 1.0), 2.04e9);
        assert_eq!(BETWEEN_DEVICES.most_ns(125e6, 2, 1.0), 0.202e9);
    }
}
