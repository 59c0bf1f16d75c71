//! A figure is the same on a page, in the report and from a command, on every kind of capture.

use std::{fs, path::Path};

use serde_json::Value;

use crate::{
    corpus, entries,
    support::{Ui, ask, http::get, run, text},
};

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn int(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

fn encoded(name: &Value) -> String {
    name.as_str().unwrap().bytes().map(|byte| format!("%{byte:02x}")).collect()
}

/// A capture, and its pages. The commands' own answers come from the query route, which runs the commands' code.
struct Capture {
    ui: Ui,
    name: String,
    scratch: tempfile::TempDir,
}

impl Capture {
    fn merge(traces: &Path) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let profile = scratch.path().join("out");
        assert!(matches!(run(&["merge", text(traces), "--out", text(&profile)]).code, 0 | 3));
        Self { ui: Ui::of(&[&profile]), name: traces.display().to_string(), scratch }
    }

    fn page(&self, route: &str) -> Value {
        get(&self.ui.address, &format!("/api/sessions/out/{route}")).json(200)
    }

    fn check_overview(&self) {
        let overview = self.page("overview");
        assert_eq!(overview["diagnosis"], ask("diagnose", &self.scratch.path().join("out"), &[]), "{}", self.name);

        // A worker's mean step is over the steps that the diagnosis compared.
        let compared = list(&overview["diagnosis"]["steps"]);
        let steps = self.page("query/steps");
        let worker = &overview["workers"][0];
        let own =
            list(&steps["steps"]).iter().filter(|row| row["host"] == worker["host"] && row["rank"] == worker["rank"]);
        let own: Vec<_> =
            own.filter(|row| compared.contains(&row["step"])).map(|row| int(&row["compute_ns"])).collect();
        if own.len() == compared.len() && !overview["excess_ns"][0].is_null() {
            let mean = own.iter().sum::<i64>() / own.len() as i64;
            assert!((int(&worker["parts"][0]) - mean).abs() <= 1, "{}", self.name);
        }

        let host = encoded(&list(&overview["workers"]).last().unwrap()["host"]);
        let filtered = self.page(&format!("overview?host={host}"))["diagnosis"].clone();
        assert_eq!(filtered, self.page(&format!("query/diagnose?host={host}")), "{}", self.name);
        assert!(list(&overview["fixes"]).iter().all(|fix| fix["place"].is_object()), "{}", self.name);
    }

    fn check_ops(&self) {
        let scope = self.page("query/scope?max_depth=0");
        assert_eq!(self.page("flame")["root"]["value"], 1000 * int(&scope["total_exec_micros"]), "{}", self.name);
        assert_eq!(self.page("flame?metric=bytes")["root"]["value"], scope["total_requested_bytes"], "{}", self.name);
        let memory = self.page("memory");
        let requested: i64 = list(&memory["ops"]).iter().map(|op| int(&op["requested_bytes"])).sum();
        assert!(memory["ops_left_out"] != 0 || scope["total_requested_bytes"] == requested, "{}", self.name);

        let top = &self.page("query/top?limit=1")["ops"][0];
        let rows = self.page(&format!("ops?search={}", encoded(&top["name"])));
        let row = list(&rows["ops"]).iter().find(|row| row["name"] == top["name"] && row["on"] == top["on"]).unwrap();
        let node = self.page(&format!("node?name={}", encoded(&top["name"])));
        let runs = list(&node["runs"]).iter().find(|runs| runs["on"] == top["on"]).unwrap();
        for key in ["count", "self_ns", "total_ns"] {
            assert!(top[key] == row[key] && top[key] == runs[key], "{}: {key}", self.name);
        }
        let comparable = list(&runs["hosts"]).iter().filter(|host| host["is_comparable"] == true);
        assert_eq!(
            comparable.map(|host| int(&host["self_ns"])).max(),
            row["most"]["self_ns"].as_i64(),
            "{}",
            self.name
        );
    }

    fn check_report(&self) {
        let [profile, file] = ["out", "report.html"].map(|name| self.scratch.path().join(name));
        run(&["diagnose", text(&profile), "--html", text(&file)]).exits(0);
        let page = fs::read_to_string(file).unwrap();
        let (_, rest) = page.split_once(r#"type="application/json">"#).unwrap();
        let report: Value = serde_json::from_str(rest.split_once("</script>").unwrap().0).unwrap();
        assert_eq!(report["overview"], self.page("overview"), "{}", self.name);
        assert_eq!(report["collectives"], self.page("query/collectives"), "{}", self.name);
        assert_eq!(report["ops"], self.page("query/top?by=op&limit=100"), "{}", self.name);
    }
}

fn check_all(folder: &str) {
    let folders: Vec<_> = entries(&corpus(folder)).into_iter().filter(|path| path.is_dir()).collect();
    assert!(folders.len() > 3);
    for traces in folders.into_iter().filter(|path| !path.ends_with("make")) {
        let hosts = traces.join("hosts");
        let capture = Capture::merge(if hosts.is_dir() { &hosts } else { &traces });
        capture.check_overview();
        capture.check_ops();
        capture.check_report();
    }
}

#[test]
fn on_tensorflow_graphs_and_xspaces() {
    check_all("tfprof");
    check_all("xspace");
}

#[test]
fn on_cpu_jobs_and_parallel_layouts() {
    check_all("kineto");
    check_all("situations");
}

#[test]
fn on_real_gpus_and_tpus() {
    check_all("public/field");
}

#[test]
fn the_flame_graph_is_of_a_mean_step() {
    let capture = Capture::merge(&corpus("tfprof/gpu_shaped/hosts"));
    assert_eq!(int(&capture.page("flame")["root"]["value"]) / 10_000, 1591);
}

#[test]
fn a_steps_page_keeps_its_heaviest_ops() {
    let capture = Capture::merge(&corpus("public/hta/nccl_two_of_128"));
    let step = capture.page("worker?id=0&step=552");
    assert_eq!(step["ops_left_out"], 0);
    let times = |ops: &[Value]| ops.iter().map(|op| int(&op["ns"])).collect::<Vec<_>>();
    let mut longest = times(list(&step["ops"]));
    longest.sort_unstable();
    let first_screen = times(&list(&step["ops"])[..25]);
    assert!(longest.iter().rev().take(10).all(|ns| first_screen.contains(ns)));
}

#[test]
fn a_host_filter_gives_that_hosts_heaviest_ops() {
    let capture = Capture::merge(&corpus("situations/batched_sends_slow_rank"));
    let overview = capture.page("overview");
    let heaviest_on = |id: &Value| {
        let host = encoded(&overview["workers"][int(id) as usize]["host"]);
        int(&capture.page(&format!("query/diagnose?host={host}"))["heaviest_ops"][0]["ns_per_step"])
    };
    assert!(heaviest_on(&overview["culprit"]) > int(&overview["diagnosis"]["heaviest_ops"][0]["ns_per_step"]));
}

#[test]
fn the_peak_of_memory_is_the_traces_own() {
    let traces = corpus("public/field/h100_bert");
    let trace: Value =
        serde_json::from_reader(flate2::read::GzDecoder::new(fs::File::open(&entries(&traces)[0]).unwrap())).unwrap();
    let on_device =
        list(&trace["traceEvents"]).iter().filter(|it| it["name"] == "[memory]" && it["args"]["Device Id"] != -1);
    let peak = on_device.map(|event| int(&event["args"]["Total Allocated"])).max();
    assert_eq!(Capture::merge(&traces).page("memory")["workers"][0]["peak_bytes"].as_i64(), peak);
    assert!(peak > Some(0));

    let of_jax = Capture::merge(&corpus("public/field/tpu_v6e")).page("memory");
    // 21,491,712,000 bytes are reserved for a program's temporary buffers, and a few more are allocated.
    assert_eq!(int(&of_jax["workers"][0]["peak_bytes"]) / 10_000_000, 2149);
}
