//! `--format csv`: every table has the figures of its JSON, and names stay text.

use std::{collections::BTreeMap, fs};

use serde_json::Value;

use crate::{
    simulation::{Simulation, slow},
    support::{Cluster, Ran},
};

type Row = BTreeMap<String, String>;

fn rows(ran: Ran) -> Vec<Row> {
    csv::Reader::from_reader(ran.exits(0).text().as_bytes()).deserialize().map(Result::unwrap).collect()
}

/// Checks each column that the JSON has too, and counts them.
fn shared_columns(row: &Row, json: &Value) -> usize {
    let shared = row.iter().filter_map(|(key, cell)| Some((key, cell, json.get(key)?)));
    let checked = shared.inspect(|&(key, cell, value)| match value {
        Value::Null => assert_eq!(cell, "", "{key}"),
        Value::String(text) => assert_eq!(cell, text, "{key}"),
        Value::Number(number) => assert_eq!(cell.parse().ok(), number.as_f64(), "{key}"),
        Value::Array(items) => assert_eq!(cell.is_empty(), items.is_empty(), "{key}"),
        _ => assert_eq!(*cell, value.to_string(), "{key}"),
    });
    checked.count()
}

#[test]
fn each_table_has_the_figures_of_its_json() {
    let scratch = slow(1, "forward", 30e3).merged();
    let csv = |tool, args: &[&str]| rows(scratch.run(&[&[tool, "out", "--format", "csv"], args].concat()));
    for (tool, args, list) in [
        ("diagnose", &[][..], "findings"),
        ("steps", &[], "steps"),
        ("collectives", &[], "collectives"),
        ("top", &[], "ops"),
        ("top", &["--by", "category"], "ops"),
    ] {
        let table = csv(tool, args);
        let answer = scratch.ask(tool, args);
        assert!(!table.is_empty() && table.len() == answer[list].as_array().unwrap().len(), "{tool}");
        for (place, row) in table.iter().enumerate() {
            assert_eq!(shared_columns(row, &answer[list][place]), row.len(), "{tool}");
        }
    }
    for view in ["scope", "graph", "op", "code"] {
        assert_eq!(shared_columns(&csv(view, &[])[0], &scratch.ask(view, &[])), 21, "{view}");
    }
    assert_eq!(
        shared_columns(
            &csv("diff", &["out"])[0],
            &scratch.run(&["diff", "out", "out", "--format", "json"]).json()["step"]
        ),
        6
    );
    assert_eq!(csv("hosts", &[]).iter().map(|row| &row["rank"]).collect::<Vec<_>>(), ["0", "1", "2", "3"]);
    scratch.run(&["advise", "out", "--format", "csv"]).exits(2).says(&["text, json or proto"]);
}

#[test]
fn a_name_is_never_a_formula_and_an_empty_table_has_its_headings() {
    let scratch = Simulation::default().write();
    for rank in 0..4 {
        let path = scratch.path(&format!("in/rank{rank}.json"));
        fs::write(&path, fs::read_to_string(&path).unwrap().replace("forward", r#"=cmd(\"a\",1)\n"#)).unwrap();
    }
    let top = rows(scratch.run(&["top", "in", "--format", "csv"]));
    assert!(top.iter().any(|row| row["name"] == r#"'=cmd("a",1)\n"#), "{top:?}");

    let cluster = Cluster::start();
    assert!(cluster.run(&["sessions", "--format", "csv"]).exits(0).text().starts_with(r#""session_id","state""#));
    let _agent = cluster.agent("+a", &scratch.path("in"));
    assert_eq!(rows(cluster.run(&["status", "--format", "csv"]))[0]["host"], "'+a");
}
