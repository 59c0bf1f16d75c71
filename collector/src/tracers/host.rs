//! The host's counters, from /proc and /sys.

use procfs::{Current, CurrentSI, KernelStats, LoadAverage, Meminfo, ProcResult};

use super::{
    Capture, Report, Tracer, Unavailable,
    counters::{Note, sample},
    rdma,
};

const DEVICE: &str = "host";

pub struct HostTracer;

impl Tracer for HostTracer {
    fn name(&self) -> &'static str {
        "host"
    }

    fn check(&self) -> Result<(), Unavailable> {
        read(&mut |_, _, _| ()).map_err(|error| Unavailable::Disabled(format!("/proc cannot be read: {error}")))
    }

    fn trace(&self, capture: &Capture) -> Result<Report, Unavailable> {
        self.check()?;
        let failed = |error| Unavailable::Failed(format!("/proc cannot be read: {error}"));
        let ports = rdma::Ports::find(rdma::DEVICES.as_ref());
        sample(self.name(), capture, |note| {
            if let Some(traffic) = ports.traffic() {
                note(DEVICE, "rdma_received_bytes_total", traffic.received_bytes);
                note(DEVICE, "rdma_sent_bytes_total", traffic.sent_bytes);
            }
            read(note).map_err(failed)
        })
    }
}

/// Names that end in `_total` count up since boot, so any two samples give a rate.
fn read(note: Note) -> ProcResult<()> {
    let mut note = |name, value: f64| note(DEVICE, name, value);
    let kernel = KernelStats::current()?;
    let cpu = &kernel.total;
    let seconds = |millis: u64| millis as f64 / 1e3;
    note("cpus", kernel.cpu_time.len() as f64);
    note("cpu_user_seconds_total", seconds(cpu.user_ms() + cpu.nice_ms()));
    note(
        "cpu_system_seconds_total",
        seconds(cpu.system_ms() + cpu.irq_ms().unwrap_or(0) + cpu.softirq_ms().unwrap_or(0)),
    );
    note("cpu_idle_seconds_total", seconds(cpu.idle_ms()));
    note("cpu_iowait_seconds_total", seconds(cpu.iowait_ms().unwrap_or(0)));
    note("cpu_steal_seconds_total", seconds(cpu.steal_ms().unwrap_or(0)));
    let memory = Meminfo::current()?;
    note("memory_total_bytes", memory.mem_total as f64);
    note("memory_available_bytes", memory.mem_available.unwrap_or(memory.mem_free) as f64);
    note("swap_used_bytes", memory.swap_total.saturating_sub(memory.swap_free) as f64);

    // Containers and sandboxes hide some of the rest.
    if let Ok(load) = LoadAverage::current() {
        note("runnable_threads", load.cur.into());
    }
    if let Ok(paging) = procfs::vmstat() {
        for (name, key) in [
            ("swap_in_pages_total", "pswpin"),
            ("swap_out_pages_total", "pswpout"),
            ("major_faults_total", "pgmajfault"),
        ] {
            paging.get(key).into_iter().for_each(|&pages| note(name, pages as f64));
        }
    }
    if let Ok(links) = procfs::net::dev_status() {
        let outward = || links.values().filter(|link| link.name != "lo");
        note("network_received_bytes_total", outward().map(|link| link.recv_bytes).sum::<u64>() as f64);
        note("network_sent_bytes_total", outward().map(|link| link.sent_bytes).sum::<u64>() as f64);
    }
    Ok(())
}
