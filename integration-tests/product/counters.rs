//! Host and GPU counters. The GPU is a stand-in library, built here with the C compiler that the build needs anyway.

use std::{fs, process::Command};

use fleetprof_store::Profile;

use crate::{
    support::{Cluster, assert_holds, named, text},
    traces::save_host,
};

#[test]
fn counters_are_stored_and_survive_a_merge() {
    let cluster = Cluster::start();
    let (with, without) = (cluster.path("lib"), cluster.path("broken"));
    [&with, &without].into_iter().for_each(|folder| fs::create_dir(folder).unwrap());
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/support/stand_in_nvml.c");
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(with.join("libnvidia-ml.so.1"))
            .status()
            .unwrap()
            .success()
    );
    // Hides the real library on a machine that has one.
    fs::write(without.join("libnvidia-ml.so.1"), "").unwrap();
    let _agents = [("gpu", &with), ("cpu", &without)].map(|(host, libraries)| {
        save_host(&cluster.path(host), [1], 100);
        let mut agent = cluster.agent_command(host, &cluster.address);
        cluster.join(host, agent.args(["--watch", text(&cluster.path(host))]).env("LD_LIBRARY_PATH", libraries))
    });
    assert_holds(cluster.run(&["status"]).exits(0).text(), &["gpu", "disabled", "no NVIDIA driver"]);
    cluster.run(&["capture", "--duration-ms", "500", "--session-id", "s"]).exits(0);

    let counters = Profile::open(&cluster.session("s")).unwrap().counters().unwrap();
    let series = |host: &str, device: &str, name: &str| -> Vec<f64> {
        counters
            .iter()
            .filter(|it| (&*it.host, &*it.device, &*it.name) == (host, device, name))
            .map(|it| it.value)
            .collect()
    };
    for host in ["cpu", "gpu"] {
        let busy = series(host, "host", "cpu_user_seconds_total");
        assert!(busy.len() >= 2 && busy[0] > 0.0 && busy.is_sorted(), "{busy:?}");
        assert!(series(host, "host", "memory_total_bytes")[0] > series(host, "host", "memory_available_bytes")[0]);
    }
    for (device, name, value) in [
        ("gpu:0", "utilization_percent", 40.0),
        ("gpu:1", "utilization_percent", 80.0),
        ("gpu:0", "power_watts", 250.5),
        ("gpu:1", "temperature_celsius", 62.0),
        ("gpu:1", "sm_clock_mhz", 1401.0),
        ("gpu:1", "throttle_reasons", 4.0),
        ("gpu:1", "uuid:GPU-2", 1.0),
        ("gpu:0", "memory_used_bytes", 2.0 * 1024f64.powi(3)),
    ] {
        assert_eq!(series("gpu", device, name).get(..2), Some(&[value; 2][..]), "{device} {name}");
    }
    assert!(
        series("gpu", "gpu:1", "power_watts").is_empty() && series("cpu", "gpu:0", "utilization_percent").is_empty()
    );

    crate::support::run(&["merge", text(&cluster.session("s")), "--out", text(&cluster.path("again"))]).exits(0);
    assert_eq!(Profile::open(&cluster.path("again")).unwrap().counters().unwrap(), counters);

    cluster.run(&["capture", "--duration-ms", "50", "--device-tracer-level", "0", "--session-id", "off"]).exits(3);
    assert_holds(
        &named(&crate::live::manifest(&cluster, "off"), "gpu")["tracers"].to_string(),
        &["device_tracer_level is 0"],
    );
}
