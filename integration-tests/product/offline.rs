//! `merge` and the queries, on sound input.

use std::{fs, io::Write};

use prost::Message;
use serde_json::json;

use crate::{
    support::{ask, assert_holds, named},
    traces::*,
};

#[test]
fn replicas_add_up_and_parameters_count_once() {
    let scratch = Scratch::with_two_hosts();
    assert_eq!(scratch.merge().exits(0).text(), "out\n");
    let all = scratch.ask("scope", &[]);
    assert_eq!(
        ["total_exec_micros", "total_parameters", "total_float_ops", "total_requested_bytes"].map(|key| &all[key]),
        [322, 12, 200, 48]
    );
    assert_eq!(all["caveats"], json!([]));
    assert_eq!(
        [&["--host", "a"][..], &["--host", "b"], &["--host", "a", "--host", "b"]].map(|args| scratch.micros(args)),
        [111, 211, 322]
    );
    assert_eq!(named(&scratch.ask("op", &["-step", "2"]), "MatMul")["exec_micros"], 300);
    let worker = json!({"name": "b", "rank": null, "steps": [1, 2], "events": 6, "dropped": 0});
    let workers = named(&scratch.ask("hosts", &[]), "b")["workers"].clone();
    assert_eq!(workers.as_array().unwrap().len(), 1);
    worker.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(&workers[0][key], value, "{key}"));
}

#[test]
fn a_parameter_servers_ops_are_recorded_by_workers_and_ran_on_it() {
    let scratch = Scratch::new();
    for task in 0..2 {
        let (own, folder) =
            (format!("/job:worker/replica:0/task:{task}/device:CPU:0"), scratch.path(&format!("in/w{task}")));
        save_host(&folder, [], 0);
        let ps = "/job:ps/replica:0/task:0/device:CPU:0";
        save(
            &folder.join("run_meta_1.pb"),
            &runs(5, &[(ps, "dense/kernel", 7), (&own, "dense/MatMul", 100 + task), (&own, "RecvTensor", 5000)]),
        );
    }
    scratch.merge().exits(0);
    let filters = [
        &[][..],
        &["--on", "ps-0"],
        &["--on", "w1"],
        &["--host", "w1"],
        &["--rank", "1"],
        &["--host", "w0", "--on", "ps-0"],
    ];
    assert_eq!(filters.map(|args| scratch.micros(args)), [215, 14, 101, 108, 108, 7]);
    assert_eq!(named(&scratch.ask("hosts", &[]), "w0")["workers"][0]["events"], 3);
    scratch.run(&["op", "out", "--host", "ps-0"]).exits(1).says(&["w0, w1", "--on ps-0"]);
}

#[test]
fn one_name_with_two_op_types_stays_two_nodes() {
    let scratch = Scratch::with_two_hosts();
    let mut other = graph();
    other.node[2].op = "Mean".into();
    save(&scratch.path("in/b/graph.pb"), &other);
    scratch.merge().exits(0);
    let all = scratch.ask("scope", &[]);
    assert_eq!([&named(&all, "loss")["exec_micros"], &named(&all, "loss@Mean")["exec_micros"]], [10, 10]);
    assert_eq!(named(&scratch.ask("scope", &["--host", "b"]), "loss")["exec_micros"], 10);
}

#[test]
fn tfprofs_flaws_are_corrected() {
    let scratch = Scratch::with_two_hosts();
    let mut split = graph();
    split
        .node
        .extend([with_outputs(node("split", "Split", &[]), &[&[2], &[5]]), node("use", "Add", &["split:1", "split"])]);
    save(&scratch.path("in/a/graph.pb"), &split);
    scratch.merge().exits(0);
    for profile in ["out", "out/profile.pb"] {
        assert_eq!(named(&ask("scope", &scratch.path(profile), &[]), "use")["input_shapes"], json!([[5], [2]]));
    }
    assert_eq!(scratch.ask("op", &["-account_type_regexes", "MatMul,Mat.*"])["total_exec_micros"], 300);
}

#[test]
fn unnumbered_steps_are_matched_by_time() {
    let scratch = Scratch::new();
    for (host, steps) in [("a", 0..4), ("b", 2..4)] {
        save_host(&scratch.path(&format!("in/{host}")), [], 0);
        for (number, letter) in steps.zip('a'..) {
            save(&scratch.path(&format!("in/{host}/trace_{letter}.pb")), &step(number, 100 * (number + 1)));
        }
    }
    scratch.merge().exits(0).says(&["matched by time"]);
    assert_eq!(named(&scratch.ask("hosts", &[]), "b")["workers"][0]["steps"], json!([2, 3]));
    assert_eq!([scratch.micros(&["-step", "1"]), scratch.micros(&["-step", "3"])], [211, 822]);
    scratch.run(&["op", "out"]).exits(0).says(&["b: Some steps were not traced"]);
}

const GRAPH_TEXT: &str = r#"# the model
node { name: "dense/kernel" op: "VariableV2" device: "/cpu:0"
  attr { key: "_output_shapes" value { list { shape { dim { size: 3 } dim { size: 4 } } } } }
  attr { key: "shape" value { shape { dim { size: 3 } dim { size: 4 } } } } }
node { name: "dense/MatMul" op: "MatMul" input: "dense/kernel" }
node { name: "loss" op: "Sum" input: "dense/MatMul" }
versions { producer: 2000 }
"#;

#[test]
fn files_as_people_save_them_give_the_same_profile() {
    let clean = Scratch::with_two_hosts();
    clean.merge().exits(0);
    let gzip = |bytes: Vec<u8>| {
        let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&bytes).and_then(|()| encoder.finish()).unwrap()
    };
    let messy = Scratch::new();
    let put = |name: &str, bytes: Vec<u8>| write(&messy.path(&format!("in/export 1/{name}")), bytes);
    put("a/Model.TXT", format!("\u{feff}{}", GRAPH_TEXT.replace('\n', "\r\n")).into());
    put("b/g", [0xfeff].into_iter().chain(GRAPH_TEXT.encode_utf16()).flat_map(u16::to_le_bytes).collect());
    for (host, micros) in [("a", 100), ("b", 200)] {
        put(&format!("{host}/tfprof_log"), op_log().encode_to_vec());
        put(&format!("{host}/step-001.bin.gz"), gzip(step(1, micros).encode_to_vec()));
        put(&format!("{host}/graph_2.zst"), zstd::encode_all(&step(2, micros).encode_to_vec()[..], 1).unwrap());
        put(&format!("{host}/._step-001.bin.gz"), vec![0, 5, 22, 7]);
    }
    put("notes.md", "node counts: see below".into());
    messy.merge().exits(0).says(&["Passed over 1 file", "notes.md"]);
    assert!(fs::read(clean.path("out/profile.pb")).unwrap() == fs::read(messy.path("out/profile.pb")).unwrap());
}

#[test]
fn hosts_can_be_named_and_share_a_graph() {
    let scratch = Scratch::new();
    save(&scratch.path("model/graph.pb"), &graph());
    save(&scratch.path("x/run_1.pb"), &step(1, 100));
    save(&scratch.path("y/first/run_1.pb"), &step(1, 200));
    save(&scratch.path("y/second/run_1.pb"), &step(1, 300));
    scratch.run(&["merge", "model/graph.pb", "é <b>=x/run_1.pb", "..=y", "--out", "out"]).exits(0);
    for profile in ["out", "out/profile.pb"].map(|name| scratch.path(name)) {
        assert_eq!(named(&ask("op", &profile, &["--host", "é <b>"]), "MatMul")["exec_micros"], 100);
        assert_eq!(named(&ask("op", &profile, &["--host", ".."]), "MatMul")["exec_micros"], 500);
        assert_eq!(named(&ask("hosts", &profile, &[]), "..")["workers"][1]["name"], "second");
    }
    assert!(scratch.path("out/events/host=%C3%A9%20%3Cb%3E").is_dir());
}

#[test]
fn merging_is_associative_and_counts_a_copy_once() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    for host in ["a", "b"] {
        scratch.run(&["merge", &format!("in/{host}"), "--out", &format!("part-{host}")]).exits(0);
    }
    scratch
        .run(&["merge", "part-b", "part-a", "out", "--out", "joined", "--threads", "1"])
        .exits(0)
        .says(&["counts once"]);
    scratch.run(&["merge", "out/profile.pb", "--out", "again"]).exits(0);
    let bytes = |folder: &str| fs::read(scratch.path(folder).join("profile.pb")).unwrap();
    assert!(bytes("joined") == bytes("out") && bytes("again") == bytes("out"));
}

#[test]
fn past_its_limit_profile_pb_holds_fewer_steps_and_says_so() {
    let scratch = Scratch::new();
    let names: Vec<String> = (0..1000).map(|index| format!("n{index}")).collect();
    let records: Vec<_> = names.iter().map(|name| (CPU, name.as_str(), 2)).collect();
    (1..=20).for_each(|step| save(&scratch.path(&format!("in/a/run_{step}.pb")), &runs(step * 1_000_000, &records)));
    scratch
        .run(&["merge", "in", "--out", "out", "--max-profile-mb", "1"])
        .exits(0)
        .says(&["profile.pb holds only", "20 steps"]);
    assert!((600_000..=1 << 20).contains(&fs::metadata(scratch.path("out/profile.pb")).unwrap().len()));
    assert_eq!(scratch.micros(&["-step", "20"]), 2000);
    assert_holds(
        &ask("scope", &scratch.path("out/profile.pb"), &[])["caveats"].to_string(),
        &["profile.pb holds only"],
    );
}

#[test]
fn a_graph_alone_gives_parameters() {
    let scratch = Scratch::new();
    save_host(&scratch.path("in"), [], 0);
    scratch.merge().exits(0);
    let root = scratch.ask("scope", &[]);
    assert_eq!([&root["total_parameters"], &root["total_float_ops"]], [12, 100]);
}
