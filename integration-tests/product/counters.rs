//! Host and GPU counters. The GPU is a stand-in library, built here with the C compiler that the build needs anyway.

use std::{fs, path::PathBuf, process::Command};

use fleetprof_store::Profile;
use serde_json::json;

use crate::{
    stand_in_hook::{Worker, bare_agent, now_us, wait_until_stored},
    support::{Cluster, ask, assert_holds, named, text},
    traces::save_host,
};

/// Gives the folder that has the library.
fn build_nvml(cluster: &Cluster) -> PathBuf {
    let folder = cluster.path("lib");
    fs::create_dir(&folder).unwrap();
    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/../integration-tests/support/stand_in_nvml.c");
    let mut compiler = Command::new("cc");
    compiler.args(["-shared", "-fPIC", source, "-o"]).arg(folder.join("libnvidia-ml.so.1"));
    assert!(compiler.status().unwrap().success());
    folder
}

#[test]
fn a_lost_gpu_is_named_and_the_others_keep_their_counters() {
    let cluster = Cluster::start();
    save_host(&cluster.path("a"), [1], 100);
    let mut agent = cluster.agent_command("a", &cluster.address);
    agent.args(["--watch", text(&cluster.path("a"))]).env("LD_LIBRARY_PATH", build_nvml(&cluster)).env("LOST_GPU", "1");
    let _agent = cluster.join("a", &mut agent);
    let capture = cluster.run(&["capture", "--duration-ms", "300", "--session-id", "s"]);
    capture.exits(3).says(&["no counters for its gpu:0"]);
    let counters = Profile::open(&cluster.session("s")).unwrap().counters().unwrap();
    let samples = |gpu: &str| counters.iter().filter(|it| it.device == gpu && it.name == "utilization_percent").count();
    assert!(samples("gpu:0") == 0 && samples("gpu:1") >= 2);
}

#[test]
fn a_steps_peak_memory_and_throttling_are_stored_and_survive_a_merge() {
    let cluster = Cluster::start();
    let _agent = bare_agent(&cluster, "a");
    let mut worker = Worker::attach(&cluster, "a", 1, 0);
    cluster.run(&["capture", "--steps", "1", "--session-id", "s", "--detach"]).exits(0);
    worker.arm();
    let start_us = now_us();
    let step = json!({
        "number": 7, "from_job": true, "start_ns": start_us * 1000, "end_ns": (start_us + 900) * 1000,
        "peak_device_memory_bytes": 3_000_000, "peak_process_memory_bytes": 5_000_000, "throttled_ns": 40,
    });
    let op =
        json!({"ph": "X", "cat": "cpu_op", "name": "aten::mm", "pid": 1, "tid": 1, "ts": start_us + 9, "dur": 800});
    let header = json!({"type": "kineto", "session": worker.start["session"], "steps": [step]});
    worker.send(header, &json!({"traceEvents": [op]}).to_string());
    worker.say("done");
    wait_until_stored(&cluster);

    crate::support::run(&["merge", text(&cluster.session("s")), "--out", text(&cluster.path("again"))]).exits(0);
    for session in [cluster.session("s"), cluster.path("again")] {
        let step = ask("steps", &session, &[])["steps"][0].clone();
        assert_eq!([&step["step"], &step["peak_memory_bytes"], &step["throttled_ns"]], [7, 3_000_000, 40]);
    }
}

#[test]
fn counters_are_stored_and_survive_a_merge() {
    let cluster = Cluster::start();
    let (with, without) = (build_nvml(&cluster), cluster.path("broken"));
    fs::create_dir(&without).unwrap();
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
