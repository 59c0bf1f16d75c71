//! The documented JSON answers for one made-up job. A key may be added; none may go or change its value.
//!
//! Sentences are not pinned, only that they are there. Neither are the routes that only the pages use.

use std::fs;

use serde_json::{Map, Value};

use crate::{
    simulation::{Simulation, slow},
    stored_format::{assert_keeps, fixture},
    support::{run, text},
};

const SENTENCE_KEYS: [&str; 4] = ["summary", "advice", "evidence", "reports"];

/// Replaces each sentence by whether it is there, and rounds real numbers.
fn as_pinned(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let field = |(key, value): (String, Value)| {
                let is_sentence = SENTENCE_KEYS.contains(&key.as_str());
                (key, if is_sentence { (!value.is_null()).into() } else { as_pinned(value) })
            };
            fields.into_iter().map(field).collect::<Map<_, _>>().into()
        }
        Value::Array(items) => items.into_iter().map(as_pinned).collect(),
        Value::Number(number) if number.is_f64() => format!("{:.4}", number.as_f64().unwrap()).into(),
        other => other,
    }
}

/// The stored session is the same job in format 1, so it also shows that such a session keeps its aligned clocks.
#[test]
fn answers_keep_their_keys_and_values() {
    let merged = |simulation| Simulation { steps: 5, skews: vec![0.0, 4e5], ..simulation }.merged();
    let healthy = merged(Simulation::default());
    let fresh = merged(slow(1, "forward", 30e3));
    let before = healthy.path("out");
    let pinned: Map<_, _> = serde_json::from_slice(&fs::read(fixture("straggler.answers.json")).unwrap()).unwrap();
    assert!(["diagnose", "hosts", "top", "diff"].iter().all(|query| pinned.contains_key(*query)));
    for folder in [fresh.path("out"), fixture("straggler")] {
        for (query, then) in &pinned {
            let mut args: Vec<&str> = query.split(' ').collect();
            if query == "diff" {
                args.push(text(&before));
            }
            args.extend([text(&folder), "--format", "json"]);
            assert_keeps(&as_pinned(run(&args).exits(0).json()), then, query);
        }
    }
}
