//! XSpace and Kineto captures against their expected.json.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::{
    corpus, entries, name_of,
    support::{Cluster, ask, named, run, text},
};

pub(crate) struct Case {
    pub(crate) name: String,
    pub(crate) expected: Value,
    pub(crate) out: tempfile::TempDir,
    hosts: Value,
}

pub(crate) fn cases(kind: &str) -> Vec<Case> {
    let case = |folder: PathBuf| {
        let out = tempfile::tempdir().unwrap();
        run(&["merge", text(&folder), "--out", text(out.path())]).exits(0);
        let expected = serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap();
        Case { name: name_of(&folder).into(), expected, hosts: ask("hosts", out.path(), &[]), out }
    };
    let cases: Vec<Case> = entries(&corpus(kind)).into_iter().filter(|folder| folder.is_dir()).map(case).collect();
    assert!(cases.len() >= 3);
    cases
}

pub(crate) fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

impl Case {
    fn workers(&self) -> Vec<(&Value, &Value)> {
        list(&self.hosts["hosts"])
            .iter()
            .flat_map(|host| list(&host["workers"]).iter().map(move |worker| (&host["name"], worker)))
            .collect()
    }

    fn top(&self, filter: &[&str], on: &str) -> Vec<Value> {
        list(&ask("top", self.out.path(), &[filter, &["--limit", "0"]].concat())["ops"])
            .iter()
            .filter(|op| op["on"] == on)
            .cloned()
            .collect()
    }

    fn is_inferred(&self) -> bool {
        self.hosts["caveats"].to_string().contains("inferred")
    }

    #[track_caller]
    fn assert_op(&self, ops: &[Value], expected: &Value, times: &[(&str, &str, f64)]) {
        let op = ops
            .iter()
            .find(|op| op["name"] == expected["name"])
            .unwrap_or_else(|| panic!("{}: no {expected}", self.name));
        assert_eq!(op["count"], expected["count"], "{}: {op}", self.name);
        for &(ours, theirs, unit_ns) in times {
            let difference = op[ours].as_f64().unwrap() - expected[theirs].as_f64().unwrap() * unit_ns;
            assert!(difference.abs() < 1.0, "{}: {op} is not {expected}", self.name);
        }
    }
}

#[test]
fn xspace() {
    for case in cases("xspace") {
        assert_eq!(json!(case.workers().iter().map(|(host, _)| host).collect::<Vec<_>>()), case.expected["hosts"]);
        for (host, worker) in case.workers() {
            let (host, steps) = (host.as_str().unwrap(), &worker["steps"]);
            assert_eq!(case.is_inferred(), case.expected["markers"] == "off");
            if case.is_inferred() {
                assert!(list(steps).len().abs_diff(case.expected["collectives"][host].as_u64().unwrap() as usize) <= 1);
            } else {
                assert_eq!(steps, &case.expected["steps"][host], "{}", case.name);
            }
            let ops = case.top(&["--host", host], "cpu");
            list(&case.expected["top_ops"][host])
                .iter()
                .for_each(|op| case.assert_op(&ops, op, &[("total_ns", "total_ns", 1.0)]));
            let stored = std::fs::read(case.out.path().join(format!("{host}.xplane.pb"))).unwrap();
            assert!(
                stored == std::fs::read(corpus("xspace").join(&case.name).join(format!("{host}.xplane.pb"))).unwrap()
            );
        }
    }
}

#[test]
fn jax_gets_op_types_edges_and_stacks_from_its_program() {
    let case = cases("xspace").into_iter().find(|case| case.name == "jax_no_markers").unwrap();
    let reduce = named(&ask("op", case.out.path(), &["-max_depth", "99"]), "all-reduce")["graph_nodes"][0].clone();
    assert_eq!([&reduce["name"], &reduce["input_shapes"]], [&json!("psum.7"), &json!([[2 * 64 * 128 + 1]])]);
    assert!(ask("code", case.out.path(), &["-max_depth", "30"]).to_string().contains("jax_multiprocess.py"));
}

#[test]
fn kineto() {
    for case in cases("kineto") {
        assert_eq!(case.expected["ranks"], case.workers().len());
        for (host, worker) in case.workers() {
            let rank = worker["rank"].to_string();
            assert_eq!(
                [host, &worker["steps"]],
                [&case.expected["host_of_rank"][rank.parse::<usize>().unwrap()], &case.expected["step_numbers"]]
            );
            let ops = case.top(&["--rank", &rank], "cpu");
            for op in ["by_total", "by_self"].iter().flat_map(|order| list(&case.expected["top_ops"][&rank][order])) {
                // Torch gives gloo's spans no self time, although their thread does nothing else.
                let times = [("total_ns", "total_us", 1e3), ("self_ns", "self_us", 1e3)];
                case.assert_op(&ops, op, &times[..if op["name"] == "gloo:all_reduce" { 1 } else { 2 }]);
            }
        }
    }
}

#[test]
fn public_gpu_traces() {
    for case in cases("public/hta") {
        assert_eq!(list(&case.expected["whole_file"]).len(), case.workers().len());
        for (expected, (host, worker)) in list(&case.expected["whole_file"]).iter().zip(case.workers()) {
            assert_eq!(worker["rank"], expected["rank"], "{}", case.name);
            assert_eq!(case.is_inferred(), expected["step_numbers"] == json!([]), "{}", case.name);
            assert!(case.is_inferred() || worker["steps"] == expected["step_numbers"], "{}", case.name);
            let ops = case.top(&["--host", host.as_str().unwrap()], "device");
            assert_eq!(
                expected["device_events"],
                ops.iter().map(|op| op["count"].as_u64().unwrap()).sum::<u64>(),
                "{}",
                case.name
            );
            expected["top_kernels"]
                .as_array()
                .into_iter()
                .flatten()
                .for_each(|op| case.assert_op(&ops, op, &[("total_ns", "sum_us", 1e3)]));
        }
    }
}

#[test]
fn public_pipelines() {
    for case in cases("public/whatif") {
        assert_eq!(case.expected["ranks"], case.workers().len());
        assert!(
            case.workers().iter().all(|(_, worker)| case.expected["steps"] == list(&worker["steps"]).len()),
            "{}",
            case.name
        );
    }
}

#[test]
fn a_watched_folder_gives_what_merge_gives() {
    for (kind, name) in [("xspace", "jax_slow_op"), ("kineto", "slow_op")] {
        let (case, cluster) = (cases(kind).into_iter().find(|case| case.name == name).unwrap(), Cluster::start());
        let _agent = cluster.agent("one", &corpus(kind).join(name));
        cluster.run(&["capture", "--duration-ms", "50", "--session-id", "s"]).exits(0);
        let totals = |profile| {
            list(&ask("top", profile, &[])["ops"])
                .iter()
                .map(|op| [op["name"].clone(), op["self_ns"].clone()])
                .collect::<Vec<_>>()
        };
        assert_eq!(totals(&cluster.session("s")), totals(case.out.path()));
    }
}
