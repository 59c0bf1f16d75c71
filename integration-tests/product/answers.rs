//! `hosts`, the exports and the pages' timeline, for a process with two devices.

use std::{collections::BTreeMap, fs};

use fleetprof_proto::perfetto::{Trace, track_event::Type};
use prost::Message;
use serde_json::{Value, json};

use crate::{
    support::{Ui, assert_holds, http::get},
    traces::{Scratch, write},
};

const STEPS: i64 = 4;
/// Each device's one kernel in a step, and its microseconds. Both run at once, on streams of the same number.
const KERNELS: [(&str, i64); 2] = [("quick_kernel", 300), ("slow_kernel", 700)];

fn two_devices() -> Scratch {
    let mut events = Vec::new();
    for step in 0..STEPS {
        let start = 1_000_000 + step * 1000;
        let marker = format!("ProfilerStep#{}", step + 1);
        events.push(json!({"ph": "X", "cat": "user_annotation", "name": marker, "pid": 90, "tid": 90, "ts": start, "dur": 1000}));
        for (device, (name, micros)) in (0..).zip(KERNELS) {
            let link = 1 + 2 * step + device;
            events.push(json!({
                "ph": "X", "cat": "cuda_runtime", "name": "cudaLaunchKernel", "pid": 90, "tid": 90,
                "ts": start + 10 + 10 * device, "dur": 5, "args": {"correlation": link},
            }));
            events.push(json!({
                "ph": "X", "cat": "kernel", "name": name, "pid": device, "tid": 7, "ts": start + 50, "dur": micros,
                "args": {"correlation": link, "device": device, "stream": 7},
            }));
        }
    }
    let devices = [0, 1].map(|id| json!({"id": id, "name": "Made-up GPU", "totalGlobalMem": 1024}));
    let trace = json!({
        "schemaVersion": 1, "deviceProperties": devices, "distributedInfo": {"rank": 0}, "host_name": "a",
        "traceEvents": events,
    });
    let scratch = Scratch::new();
    write(&scratch.path("in/trace.json"), trace.to_string());
    scratch.merge().exits(0);
    scratch
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

#[test]
fn hosts_lists_the_devices_and_leaves_null_what_the_trace_does_not_say() {
    let scratch = two_devices();
    let worker = &scratch.ask("hosts", &[])["hosts"][0]["workers"][0];
    let facts = |device: &Value| json!([device["name"], device["model"], device["memory_bytes"], device["uuid"]]);
    let devices: Vec<Value> = list(&worker["devices"]).iter().map(facts).collect();
    assert_eq!(devices, ["gpu:0", "gpu:1"].map(|name| json!([name, "Made-up GPU", 1024, null])));
    assert_eq!(
        json!([worker["framework"], worker["framework_version"], worker["command"]]),
        json!(["pytorch", null, null])
    );
    assert_holds(scratch.run(&["hosts", "out"]).exits(0).text(), &["gpu:0-1 (Made-up GPU)", "pytorch"]);
}

#[test]
fn a_chrome_timeline_has_a_row_for_each_devices_stream() {
    let scratch = two_devices();
    scratch.run(&["export", "out", "--to", "chrome", "--out", "t.json"]).exits(0);
    let timeline: Value = serde_json::from_slice(&fs::read(scratch.path("t.json")).unwrap()).unwrap();
    let events = list(&timeline["traceEvents"]);
    let row_of = |kernel: &str| {
        let tid = &events.iter().find(|event| event["name"] == kernel).unwrap()["tid"];
        let row = events.iter().find(|event| event["name"] == "thread_name" && event["tid"] == *tid).unwrap();
        row["args"]["name"].as_str().unwrap()
    };
    assert_eq!(KERNELS.map(|(name, _)| row_of(name)), ["gpu:0 stream 7", "gpu:1 stream 7"]);
}

#[test]
fn a_perfetto_timeline_groups_tracks_by_device_and_joins_launches_to_kernels() {
    let scratch = two_devices();
    scratch.run(&["export", "out", "--to", "perfetto", "--out", "t.pb"]).exits(0);
    let packets = Trace::decode(&fs::read(scratch.path("t.pb")).unwrap()[..]).unwrap().packet;
    let tracks: BTreeMap<_, _> = packets.iter().flat_map(|it| &it.track_descriptor).map(|it| (it.uuid, it)).collect();
    let mut open = BTreeMap::<u64, Vec<_>>::new();
    let mut kernel_ns = BTreeMap::new();
    let mut arrows = BTreeMap::<u64, Vec<&str>>::new();
    for packet in &packets {
        let Some(event) = &packet.track_event else { continue };
        let stack = open.entry(event.track_uuid).or_default();
        if event.r#type() == Type::SliceBegin {
            stack.push((event, packet.timestamp));
            event.flow_ids.iter().for_each(|&id| arrows.entry(id).or_default().push(&event.categories[0]));
            continue;
        }
        let (begin, start) = stack.pop().unwrap();
        if begin.categories == ["kernel"] {
            let group = &tracks[&tracks[&event.track_uuid].parent_uuid].name;
            *kernel_ns.entry((group.as_str(), begin.name.as_str())).or_insert(0) += packet.timestamp - start;
        }
    }
    assert!(open.values().all(Vec::is_empty));
    assert_eq!(kernel_ns, [(("gpu:0", "quick_kernel"), 1_200_000), (("gpu:1", "slow_kernel"), 2_800_000)].into());
    assert_eq!(arrows.into_values().collect::<Vec<_>>(), vec![["launch", "kernel"]; 8]);
}

#[test]
fn the_pages_show_each_device_as_a_worker_with_only_its_own_kernels() {
    let scratch = two_devices();
    let ui = Ui::of(&[&scratch.path("out")]);
    let ask = |route: &str| get(&ui.address, &format!("/api/sessions/out/{route}")).json(200);
    let overview = ask("overview");
    let timeline = ask("timeline?open=0,1");
    assert_eq!(list(&overview["workers"]).len(), 2);
    for (id, (kernel, micros)) in KERNELS.into_iter().enumerate() {
        assert_holds(overview["workers"][id]["label"].as_str().unwrap(), &[&format!("gpu:{id}")]);
        assert_eq!(overview["workers"][id]["parts"][0], micros * 1000);
        let spans = list(&timeline["workers"][id]["rows"]).iter().flat_map(|row| list(&row["spans"]));
        let look_up = |table: &str, place: &Value| timeline[table][place.as_u64().unwrap() as usize].clone();
        let kernels = spans.filter(|span| look_up("kinds", &span[3]) == "kernel");
        assert_eq!(kernels.map(|span| look_up("names", &span[2])).collect::<Vec<_>>(), [kernel; STEPS as usize]);
        let found = ask(&format!("search?text={kernel}"));
        assert_eq!(json!([found["count"], found["found"]["span"]["worker"]]), json!([STEPS, id]));
    }
    // The CPU's thread is drawn beside both devices, and is still counted once.
    assert_eq!(ask("search?text=launch")["count"], 2 * STEPS);
    // From that thread, an op leads to its kernel on either device, and the kernel leads back.
    let details =
        |link: &Value| ask(&format!("span?worker={}&start={}&node={}", link["worker"], link["start_ns"], link["node"]));
    for (id, (kernel, _)) in KERNELS.into_iter().enumerate() {
        let link = ask(&format!("search?text={kernel}"))["found"]["span"].clone();
        let mut launcher = details(&link)["launched_by"].clone();
        launcher["worker"] = json!(1 - id);
        assert!(list(&details(&launcher)["launched"]).contains(&link), "{launcher}");
    }
}
