//! The JSON API, the metrics and `diagnose --html`.

use std::fs;

use serde_json::{Value, json};

use crate::{
    simulation::{Simulation, slow},
    support::{
        Cluster, Ui, assert_holds,
        http::{get, post, request},
        text, wait_until,
    },
    traces::Scratch,
};

impl Ui {
    #[track_caller]
    pub(crate) fn ask(&self, route: &str) -> Value {
        get(&self.address, &format!("/api/sessions/out/{route}")).json(200)
    }
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn int(value: &Value) -> i64 {
    value.as_i64().unwrap()
}

#[test]
fn the_first_page_leads_to_the_culprits_slow_op() {
    let scratch = Simulation { skews: vec![0.0, 2e6], ..slow(2, "backward", 30e3) }.merged();
    let ui = Ui::of(&[&scratch.path("out")]);
    let overview = ui.ask("overview");
    assert_eq!(overview["diagnosis"]["summary"], scratch.ask("diagnose", &[])["summary"]);
    assert!(overview["culprit"] == 2 && overview["peer"] != 2 && list(&overview["heat"]["columns"]).len() == 10);
    for (worker, row) in list(&overview["heat"]["excess_ns"]).iter().enumerate() {
        assert!(
            list(row).iter().all(|ns| (int(ns) - if worker == 2 { 30_000_000 } else { 0 }).abs() < 3_000_000),
            "{row}"
        );
    }
    let worst = &ui.ask("worker?id=2&step=4")["ops"][0];
    assert!(worst["name"] == "backward" && int(&worst["ns"]) - int(&worst["peers_ns"]) > 27_000_000, "{worst}");
    let ops = ui.ask("ops?sort=spread_ns&search=WARD");
    assert_eq!(
        [&ops["matched"], &ops["ops"][0]["name"], &ops["ops"][0]["most"]["host"]],
        [&json!(2), &json!("backward"), &json!("h1")]
    );
    assert_eq!(
        list(&ui.ask("overview?host=h1")["workers"]).iter().map(|it| int(&it["id"])).collect::<Vec<_>>(),
        [2, 3]
    );
}

#[test]
fn the_timeline_is_on_one_clock_links_collectives_and_sums_what_is_too_small() {
    let scratch = Simulation { skews: vec![0.0, 2e6], ..slow(2, "backward", 30e3) }.merged();
    let ui = Ui::of(&[&scratch.path("out")]);
    let focus = ui.ask("overview")["focus"].clone();
    let near =
        ui.ask(&format!("timeline?from={}&to={}&workers=2,0&open=2", int(&focus["start_ns"]) + 1000, focus["end_ns"]));
    let [culprit, peer] = [0, 1].map(|at| list(&near["workers"][at]["calls"][0]).iter().map(int).collect::<Vec<_>>());
    assert_eq!((culprit[2], culprit[3]), (peer[2], 0));
    assert!(peer[3] > 25_000_000 && (culprit[0] + culprit[1] - peer[0] - peer[1]).abs() < 50_000);
    let parts: Vec<i64> = list(&near["workers"][1]["bands"]).iter().map(|band| int(&band[2])).collect();
    assert!(parts.windows(5).any(|parts| parts == [1, 0, 3, 2, 0]), "{parts:?}");
    assert!(near["workers"][1]["rows"].is_null());

    let spans = |width: i64| {
        let rows = ui.ask(&format!("timeline?width={width}&workers=2&open=2"))["workers"][0]["rows"].clone();
        let spans = list(&rows).iter().flat_map(|row| list(&row["spans"]));
        spans.fold((0, 0), |(items, count), span| (items + 1, count + int(&span[4])))
    };
    assert_eq!(spans(100_000), (60, 60));
    assert!(spans(4).0 < 20 && spans(4).1 == 60);

    let found = ui.ask(&format!("search?text=BACK&workers=2&after={}", focus["start_ns"]));
    assert!(
        found["count"] == 10
            && (int(&focus["start_ns"])..int(&focus["end_ns"])).contains(&int(&found["matches"][0]["start_ns"]))
    );
}

#[test]
fn graphs_flames_and_memory_agree_with_the_views() {
    let scratch = Scratch::with_two_hosts();
    scratch.merge().exits(0);
    let ui = Ui::of(&[&scratch.path("out"), &scratch.path("in")]);
    let node = ui.ask("node?name=dense%2FMatMul");
    assert_eq!(
        [&node["op"], &node["inputs"][0]["name"], &node["consumers"][0]["name"]],
        ["MatMul", "dense/kernel", "loss"]
    );
    let top = scratch.ask("top", &[]);
    let total: i64 = list(&top["ops"]).iter().map(|op| int(&op["self_ns"])).sum();
    let (scope, code) = (ui.ask("flame")["root"].clone(), ui.ask("flame?view=code")["root"].clone());
    assert_eq!([&scope["value"], &code["value"]], [total, total]);
    assert_holds(&(scope.to_string() + &code.to_string()), &[r#""name":"dense""#, "model.py:7 build"]);
    let memory = &ui.ask("memory")["ops"][0];
    assert_eq!(int(&memory["requested_bytes"]), 8 * int(&memory["count"]));
    assert_eq!(ui.ask("query/top"), top);
    assert_eq!(ui.ask("query/diff?before=in")["step"]["change_ns"], 0);
}

#[test]
fn bad_requests_get_a_sentence_and_a_status() {
    let scratch = Simulation::default().merged();
    let ui = Ui::of(&[&scratch.path("out")]);
    for (path, status, words) in [
        ("/api/sessions/nope/overview", 404, "no session 'nope'"),
        ("/api/sessions/out/overview?host=x", 404, "Its hosts are h0, h1"),
        ("/api/sessions/out/worker?id=9", 404, "no worker 9"),
        ("/api/sessions/out/timeline?from=x", 400, "whole number"),
        ("/api/sessions/out/timeline?from=9223372036854775807&to=-9223372036854775808", 400, "after `from`"),
        ("/api/sessions/out/query/scope?checkpoint_path=/etc/passwd", 400, "no files"),
        ("/static/..%2Fpackage.json", 404, "no such file"),
        ("/api/status", 404, "only an aggregator"),
    ] {
        assert_holds(get(&ui.address, path).json(status)["error"].as_str().unwrap(), &[words]);
    }
    assert_holds(&get(&ui.address, "/").head, &["200 ok", "text/html", "default-src 'self'"]);
}

#[test]
fn a_capture_starts_over_http_and_counts_in_the_metrics_but_not_from_another_origin() {
    let (cluster, job) = (Cluster::start(), Simulation::default().write());
    let _agent = cluster.agent("a\"b", &job.path("in"));
    for headers in [
        ["Origin: http://other.test", "Content-Type: application/json"],
        ["Host: other.test", "Content-Type: application/json"],
        ["Accept: */*", "Content-Type: text/plain"],
    ] {
        assert_eq!(request(&cluster.http, "POST /api/sessions", &headers, "{}").status, 403);
    }
    assert_eq!(request(&cluster.http, "GET /api/sessions", &["Sec-Fetch-Site: cross-site"], "").status, 403);
    assert_eq!(get(&cluster.http, "/api/sessions").json(200)["sessions"], json!([]));
    assert_holds(&post(&cluster.http, "/api/sessions", r#"{"step": 1}"#).json(400).to_string(), &["unknown field"]);

    post(&cluster.http, "/api/sessions", r#"{"session_id": "s", "duration_ms": 0}"#).json(200);
    get(&cluster.http, "/api/sessions/s/overview").json(409);
    cluster.wait_for_events("a\"b", 240);
    post(&cluster.http, "/api/sessions/s/stop", "{}").json(200);
    wait_until("it is stored", || get(&cluster.http, "/api/sessions/s").json(200)["state"] == "complete");
    assert_eq!(get(&cluster.http, "/api/sessions/s/overview").json(200)["diagnosis"]["verdict"], "healthy");
    let expected = [
        "fleetprof_events_total 240\n",
        "fleetprof_sessions_total{state=\"complete\"} 1\n",
        r#"fleetprof_agent_connected{host="a\"b"} 1"#,
    ];
    assert_holds(&get(&cluster.http, "/metrics").body, &expected);
}

#[test]
fn the_ticket_page_holds_the_answer_and_names_as_text() {
    let scratch = slow(1, "forward", 30e3).write();
    for rank in 0..4 {
        let path = scratch.path(&format!("in/rank{rank}.json"));
        let trace =
            fs::read_to_string(&path).unwrap().replace("forward", r#"<img src=x>\"\u001b"#).replace("h0", "<b>'");
        fs::write(path, trace).unwrap();
    }
    scratch.merge().exits(0);
    assert_holds(
        scratch.run(&["diagnose", "out", "--html", text(&scratch.path("a.html"))]).exits(0).text(),
        &["Verdict: straggler"],
    );
    let page = fs::read_to_string(scratch.path("a.html")).unwrap();
    assert_holds(&page, &["Rank 1 on &#60;b&#62;&#39; is slow in &#60;img src=x&#62;&#34;\\u{1b}", "--heat:9"]);
    assert!(!page.contains("<img") && !page.contains("<script") && !page.contains("http:") && !page.contains('\x1b'));
}
