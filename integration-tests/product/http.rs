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
    traces::{Scratch, save_host},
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

    let found = ui.ask(&format!("search?text=BACK&workers=2&from={}", focus["start_ns"]));
    assert_eq!(found["count"], 10);
    assert!((int(&focus["start_ns"])..int(&focus["end_ns"])).contains(&int(&found["found"]["span"]["start_ns"])));
}

#[test]
fn a_search_visits_each_match_once_in_either_direction_and_order() {
    let scratch = slow(2, "backward", 30e3).merged();
    let ui = Ui::of(&[&scratch.path("out")]);
    let walk = |search: &str, steps: usize| {
        let mut found: Vec<Value> = Vec::new();
        for _ in 0..steps {
            let cursor = found.last().and_then(|last| last["cursor"].as_str()).unwrap_or_default();
            found.push(ui.ask(&format!("search?{search}&cursor={cursor}"))["found"].clone());
        }
        found
    };
    let numbers = |found: &[Value]| found.iter().map(|it| int(&it["number"])).collect::<Vec<_>>();
    let longest = walk("text=backward&order=longest", 41);
    assert_eq!(numbers(&longest), (1..=40).chain([1]).collect::<Vec<_>>());
    assert!(longest[..40].is_sorted_by_key(|it| -int(&it["span"]["duration_ns"])));
    assert!(longest[..10].iter().all(|it| it["span"]["worker"] == 2));
    assert_eq!(numbers(&walk("text=backward&direction=previous", 3)), [40, 39, 38]);

    let least = &longest[9]["span"]["duration_ns"];
    assert_eq!(ui.ask(&format!("search?text=backward&least={least}"))["count"], 10);
    assert_eq!(ui.ask("search?text=nothing"), json!({"count": 0, "found": null}));
}

#[test]
fn a_collective_leads_to_its_members_and_a_finding_to_its_step() {
    let scratch = Simulation { skews: vec![0.0, 2e6], ..slow(2, "input", 30e3) }.merged();
    let ui = Ui::of(&[&scratch.path("out")]);
    let place = ui.ask("overview")["fixes"][0]["place"].clone();
    assert!(place["worker"] == 2 && int(&place["mark"][1]) - int(&place["mark"][0]) > 27_000_000, "{place}");

    let window = ui.ask(&format!("timeline?from={}&to={}&workers=0", place["mark"][1], place["end_ns"]));
    let details = |worker: &Value, start: &Value| ui.ask(&format!("span?worker={worker}&start={start}"));
    let call = details(&json!(0), &window["workers"][0]["calls"][0][0]);
    let members = list(&call["collective"]["members"]);
    assert!(members.len() == 4 && members[0]["call"]["worker"] == 2 && int(&members[3]["wait_ns"]) > 25_000_000);
    for member in members {
        assert_eq!(details(&member["call"]["worker"], &member["call"]["start_ns"])["collective"], call["collective"]);
    }
    assert_holds(&get(&ui.address, "/api/sessions/out/span?start=-5").json(404).to_string(), &["no span"]);
}

#[test]
fn a_host_with_fewer_steps_is_not_the_fastest() {
    let scratch = Scratch::new();
    for (host, steps, micros) in [("a", 0..4, 100), ("b", 0..4, 200), ("short", 0..1, 150)] {
        save_host(&scratch.path(&format!("in/{host}")), steps, micros);
    }
    scratch.merge().exits(0);
    let ui = Ui::of(&[&scratch.path("out")]);
    let op = ui.ask("ops?sort=spread_ns")["ops"][0].clone();
    assert_eq!([&op["least"]["host"], &op["most"]["host"]], ["a", "b"]);
    let hosts = ui.ask(&format!("node?name={}", op["name"].as_str().unwrap()))["runs"][0]["hosts"].clone();
    assert_eq!([&hosts[0]["self_ns"], &hosts[1]["self_ns"]], [&op["least"]["self_ns"], &op["most"]["self_ns"]]);
    assert_eq!(hosts[2]["is_comparable"], false);
}

#[test]
fn folders_of_one_name_are_told_apart_by_their_parents() {
    let scratch = Scratch::with_two_hosts();
    for out in ["before/profile", "after/profile", "other"] {
        scratch.run(&["merge", "in", "--out", out]).exits(0);
    }
    let ui = Ui::of(&[&scratch.path("before/profile"), &scratch.path("after/profile"), &scratch.path("other")]);
    let sessions = get(&ui.address, "/api/sessions").json(200);
    let ids: Vec<&Value> = list(&sessions["sessions"]).iter().map(|session| &session["session_id"]).collect();
    assert_eq!(ids, ["before/profile", "after/profile", "other"]);
    get(&ui.address, "/api/sessions/after%2Fprofile/query/diff?before=before%2Fprofile").json(200);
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
    let total = 1000 * int(&scratch.ask("scope", &[])["total_exec_micros"]);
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
    // As text for a viewer that runs no script, and as data for the pages' own code.
    assert_holds(
        &page,
        &["Rank 1 on &#60;b&#62;&#39; is slow in &#60;img src=x&#62;&#34;\\u{1b}", "\\u003cimg src=x>"],
    );
    assert!(!page.contains("<img") && !page.contains("<b>") && !page.contains("http:") && !page.contains('\x1b'));
}
