//! The traffic of a host's RDMA ports, which bypasses the kernel's network counters.

use std::{
    fs,
    path::{Path, PathBuf},
};

pub(super) const DEVICES: &str = "/sys/class/infiniband";

/// A port's files for one way of counting, and the bytes in each unit.
struct Files {
    received: &'static str,
    sent: &'static str,
    unit_bytes: f64,
}

/// InfiniBand and RoCE count words. Amazon's EFA has only counters of its own.
const WAYS: [Files; 2] = [
    Files { received: "counters/port_rcv_data", sent: "counters/port_xmit_data", unit_bytes: 4.0 },
    Files { received: "hw_counters/rx_bytes", sent: "hw_counters/tx_bytes", unit_bytes: 1.0 },
];

/// Since boot.
#[derive(Debug, PartialEq)]
pub(super) struct Traffic {
    pub(super) received_bytes: f64,
    pub(super) sent_bytes: f64,
}

pub(super) struct Ports(Vec<(PathBuf, &'static Files)>);

fn number_in(file: PathBuf) -> Option<f64> {
    fs::read_to_string(file).ok()?.trim().parse().ok()
}

impl Ports {
    pub(super) fn find(devices: &Path) -> Self {
        let entries = |folder: &Path| fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path());
        let with_files = |port: PathBuf| {
            let files = WAYS.iter().find(|files| number_in(port.join(files.sent)).is_some())?;
            Some((port, files))
        };
        Self(entries(devices).flat_map(|device| entries(&device.join("ports"))).filter_map(with_files).collect())
    }

    /// Over all ports. None if there is none, or one cannot be read: the sum would seem to fall.
    pub(super) fn traffic(&self) -> Option<Traffic> {
        let mut total = Traffic { received_bytes: 0.0, sent_bytes: 0.0 };
        for (port, files) in &self.0 {
            total.received_bytes += number_in(port.join(files.received))? * files.unit_bytes;
            total.sent_bytes += number_in(port.join(files.sent))? * files.unit_bytes;
        }
        (!self.0.is_empty()).then_some(total)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ports_of_both_kinds_add_up_in_bytes() {
        let devices = tempfile::tempdir().unwrap();
        assert_eq!(Ports::find(devices.path()).traffic(), None);
        for (file, number) in [
            ("mlx5_0/ports/1/counters/port_rcv_data", "10\n"),
            ("mlx5_0/ports/1/counters/port_xmit_data", "20\n"),
            ("efa_0/ports/1/hw_counters/rx_bytes", "1\n"),
            ("efa_0/ports/1/hw_counters/tx_bytes", "2\n"),
            ("mlx4_0/ports/1/counters/port_xmit_data", "N/A (no PMA)\n"),
        ] {
            let path = devices.path().join(file);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, number).unwrap();
        }
        assert_eq!(Ports::find(devices.path()).traffic(), Some(Traffic { received_bytes: 41.0, sent_bytes: 82.0 }));
    }
}
