//! The JSON answers that main has given, for one made-up job. A key may be added; none may go or change its value.

use std::fs;

use serde_json::{Map, Value};

use crate::{
    simulation::{Simulation, slow},
    stored_format::{assert_keeps, fixture},
    support::{Ui, http::get, run, text},
};

const QUERIES: [&str; 7] = ["diagnose", "steps --rank 1", "hosts", "top", "op", "scope", "advise"];
const ROUTES: [&str; 8] = [
    "overview",
    "worker?id=1&step=2",
    "ops",
    "flame",
    "node?name=forward",
    "memory",
    "timeline?workers=0,1&open=1",
    "search?text=update&workers=1",
];

/// Sentences may be reworded.
fn without_prose(value: Value) -> Value {
    let is_prose = |key: &str| ["summary", "advice", "evidence", "reports"].contains(&key);
    match value {
        Value::Object(fields) => {
            let field = |(key, value): (String, Value)| {
                let value = if is_prose(&key) { (!value.is_null()).into() } else { without_prose(value) };
                (key, value)
            };
            fields.into_iter().map(field).collect::<Map<_, _>>().into()
        }
        Value::Array(items) => items.into_iter().map(without_prose).collect(),
        Value::Number(number) if number.is_f64() => format!("{:.4}", number.as_f64().unwrap()).into(),
        other => other,
    }
}

/// The stored session was merged from the same job, so it also shows that aligned clocks keep opening.
#[test]
fn answers_keep_their_keys_and_values() {
    let job = |simulation| Simulation { steps: 5, skews: vec![0.0, 4e5], ..simulation }.merged();
    let (healthy, fresh) = (job(Simulation::default()), job(slow(1, "forward", 30e3)));
    let then: Value = serde_json::from_slice(&fs::read(fixture("straggler.answers.json")).unwrap()).unwrap();
    for folder in [fresh.path("out"), fixture("straggler")] {
        let ask = |words: Vec<&str>| run(&[&words[..], &[text(&folder), "--format", "json"]].concat()).exits(0).json();
        let mut now: Map<_, _> =
            QUERIES.iter().map(|query| (query.to_string(), ask(query.split(' ').collect()))).collect();
        now.insert("diff".into(), ask(vec!["diff", text(&healthy.path("out"))]));
        let (ui, id) = (Ui::of(&[&folder]), folder.file_name().unwrap().display());
        now.extend(
            ROUTES
                .map(|route| (format!("/{route}"), get(&ui.address, &format!("/api/sessions/{id}/{route}")).json(200))),
        );
        assert_eq!(then.as_object().unwrap().len(), now.len());
        assert_keeps(&without_prose(now.into()), &then, "");
    }
}
