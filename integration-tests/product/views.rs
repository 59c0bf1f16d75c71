//! The graph and code views, the outputs and the exports.

use std::{fs, io::Read};

use fleetprof_proto::{
    pprof,
    tensorflow::{GraphDef, tfprof::OpLogProto},
    v1::ProfileShares,
    wire::put_bytes,
};
use prost::Message;
use serde_json::{Value, json};

use crate::{
    live::two_hosts,
    support::{ask, assert_holds, named, text},
    traces::*,
};

#[test]
fn a_graph_100_000_deep_is_answered_in_every_form() {
    let scratch = Scratch::new();
    let names: Vec<String> = (0..=100_000).map(|index| format!("n{index}")).collect();
    let chain = names.windows(2).map(|pair| node(&pair[0], "Identity", &[&pair[1]]));
    save(&scratch.path("in/graph.pb"), &GraphDef { node: chain.chain([node("n100000", "Const", &[])]).collect() });
    save(&scratch.path("in/run_1.pb"), &runs(5, &[(CPU, "n100000", 7)]));
    scratch.merge().exits(0);
    let deep = |more: &[&str]| scratch.run(&[&["graph", "out", "-max_depth", "200000"], more].concat()).exits(0);
    assert!(deep(&["-select", "cpu_micros"]).text().ends_with("[depth 100001] n100000 (7us/7us)\n"));
    assert!(deep(&["--format", "json"]).text().contains(&"]}".repeat(100_000)));
    assert!(deep(&["--format", "proto", "-step", "1", "-output", "timeline:outfile=t"]).stdout.len() > 1_000_000);
    assert_eq!(timeline_runs(&fs::read(scratch.path("t_1")).unwrap()).len(), 1);
}

#[test]
fn a_cycle_counts_each_node_once_and_one_that_feeds_nothing_is_named() {
    let scratch = Scratch::new();
    let nodes = [("exit", "a"), ("a", "b"), ("b", "a"), ("x", "y"), ("y", "x"), ("me", "me")]
        .map(|(name, input)| node(name, "Add", &[input]));
    save(&scratch.path("in/graph.pb"), &GraphDef { node: nodes.into() });
    scratch.merge().exits(0);
    let root = scratch.ask("graph", &[]);
    assert_eq!(root["total_definition_count"], 3);
    assert_holds(&root["caveats"].to_string(), &["leaves out 3 nodes", "cycle"]);
}

#[test]
fn each_op_log_has_its_own_strings_and_may_come_late() {
    let scratch = Scratch::with_two_hosts();
    let mut second = OpLogProto { id_to_string: [(1, "loss.py".into()), (2, "score".into())].into(), ..op_log() };
    second.log_entries[1].name = "loss".into();
    save(&scratch.path("in/b/op_log_9.pb"), &second);
    scratch.merge().exits(0);
    let root = scratch.ask("code", &[]);
    assert_eq!(
        [&named(&root, "model.py:7:build")["exec_micros"], &named(&root, "loss.py:7:score")["exec_micros"]],
        [300, 20]
    );
    assert_holds(
        &scratch.ask("code", &["--host", "a"])["caveats"].to_string(),
        &["10% of the time", "no Python stack"],
    );
    assert_eq!(scratch.ask("code", &["-account_type_regexes", "MatMul,Mat.*"])["total_exec_micros"], 300);
}

#[test]
fn nodes_in_no_graph_are_their_own_type_or_pooled() {
    let scratch = Scratch::with_two_hosts();
    save(&scratch.path("in/a/more_1.pb"), &runs(5, &[(CPU, "_arg_x", 3), (CPU, "fused", 4), (CPU, "_SOURCE", 9)]));
    scratch.merge().exits(0);
    assert_eq!(named(&scratch.ask("op", &[]), "fused")["exec_micros"], 4);
    assert_eq!(named(&scratch.ask("op", &["-pool_runtime_nodes", "true"]), "RunTimeOp")["exec_micros"], 7);
    assert_eq!(scratch.micros(&["-account_type_regexes", "RunTimeOp", "--pool-runtime-nodes"]), 7);
}

/// Each run's process, name and lane.
fn timeline_runs(json: &[u8]) -> Vec<(String, String, i64)> {
    let events = serde_json::from_slice::<Value>(json).unwrap()["traceEvents"].as_array().unwrap().clone();
    let process = |run: &Value| {
        events.iter().find(|event| event["ph"] == "M" && event["pid"] == run["pid"]).unwrap()["args"]["name"]
            .to_string()
    };
    events
        .iter()
        .filter(|event| event["ph"] == "X")
        .map(|run| (process(run), run["name"].to_string(), run["tid"].as_i64().unwrap()))
        .collect()
}

#[test]
fn a_timeline_keeps_runs_that_start_together_and_hosts_apart() {
    let scratch = Scratch::with_two_hosts();
    let mut together = step(1, 100);
    together
        .step_stats
        .iter_mut()
        .flat_map(|stats| &mut stats.dev_stats[0].node_stats)
        .for_each(|run| run.all_start_micros = 50);
    save(&scratch.path("in/a/run_meta_1.pb"), &together);
    scratch.merge().exits(0);
    scratch.run(&["graph", "out", "-step", "1", "-output", "timeline:outfile=t"]).exits(0).says(&["t_1"]);
    let runs = timeline_runs(&fs::read(scratch.path("t_1")).unwrap());
    let lanes = |host: &str| runs.iter().filter(|run| run.0.contains(host)).map(|run| run.2).collect::<Vec<_>>();
    assert_eq!([lanes("/host:a/"), lanes("/host:b/")], [[0, 1, 2], [0, 0, 0]]);
}

#[test]
fn outputs_go_where_they_are_sent_or_say_why_not() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    assert_eq!(scratch.run(&["op", "out", "-output", "file:outfile=a b.txt"]).exits(0).text(), "");
    assert_eq!(fs::read_to_string(scratch.path("a b.txt")).unwrap(), scratch.run(&["op", "--profile_path=out"]).text());
    assert_eq!(scratch.run(&["op", "out", "-output", "none"]).exits(0).text(), "");
    for (args, code, words) in [
        (&["op", "-output", "timeline:outfile=t"][..], 2, "no timeline"),
        (&["graph", "-output", "timeline:outfile=t"], 2, "-step"),
        (&["code", "-output", "pprof:outfile=p", "-select", "micros,bytes"], 2, "one value"),
        (&["scope", "-output", "svg"], 2, "file:outfile="),
        (&["scope", "-output", "file:outfile=absent/x"], 1, "cannot write absent/x"),
        (&["scope", "-select", "tensor_value"], 0, "--checkpoint_path"),
        (&["scope", "-select", "tensor_value", "--checkpoint_path", "in"], 1, "no checkpoint"),
        (&["export", "--to", "svg", "--out", "x"], 2, "pprof"),
        (&["advise", "-step", "1"], 0, "-step had no effect"),
    ] {
        scratch.run(&[args, &["out"]].concat()).exits(code).says(&[words]);
    }
    scratch.run(&["scope"]).exits(2).says(&["--graph_path"]);
}

fn pprof_total(path: &std::path::Path) -> i64 {
    let mut bytes = Vec::new();
    flate2::read::GzDecoder::new(fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
    pprof::Profile::decode(&bytes[..]).unwrap().sample.iter().map(|sample| sample.value[1]).sum()
}

#[test]
fn exports_keep_to_their_filters_here_and_through_the_aggregator() {
    let (cluster, _agents) = two_hosts();
    cluster.run(&["capture", "--duration-ms", "50", "--session-id", "s"]).exits(0);
    let file = cluster.path("file");
    cluster.run(&["export", "s", "--to", "tfprof", "--host", "b", "--step", "2", "--out", text(&file)]).exits(0);
    let hosts = ask("hosts", &file, &[]);
    assert_eq!(
        (hosts["hosts"].as_array().unwrap().len(), &named(&hosts, "b")["workers"][0]["steps"]),
        (1, &json!([2]))
    );
    assert_eq!(ask("scope", &file, &[])["total_exec_micros"], 211);
    cluster.run(&["export", "s", "--to", "pprof", "--select", "float_ops", "--out", text(&file)]).exits(0);
    assert_eq!(pprof_total(&file), 200);
    for view in ["graph", "code", "advise"] {
        assert_eq!(
            cluster.run(&[view, "s", "--format", "json"]).exits(0).json(),
            ask(view, &cluster.session("s"), &[])
        );
    }
}

#[test]
fn without_stacks_pprof_gets_the_scopes() {
    let scratch = Scratch::new();
    save(&scratch.path("run_1.pb"), &step(1, 100));
    scratch.run(&["export", "--run_meta_path", "run_1.pb", "--to", "pprof", "--out", "p.gz"]).exits(0);
    assert_eq!(pprof_total(&scratch.path("p.gz")), 111);
}

#[test]
fn a_profile_pb_of_a_later_format_asks_for_an_upgrade() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let mut bytes = fs::read(scratch.path("out/profile.pb")).unwrap();
    put_bytes(&mut bytes, 1000, &ProfileShares { format_version: 3, ..ProfileShares::default() }.encode_to_vec());
    write(&scratch.path("later.pb"), bytes);
    scratch.run(&["op", "later.pb"]).exits(1).says(&["later.pb has format version 3", "Upgrade fleetprof"]);
}
