//! Time or bytes by name scope or by Python stack, as a tree.

use std::collections::BTreeMap;

use fleetprof_common::{Span, node};
use fleetprof_proto::tensorflow::attr_value::Value as Attribute;
use serde_json::{Value, json};

use super::{graph::Sums, parameters::Parameters};
use crate::{QueryError, selection::Selection};

const MOST_DEPTH: usize = 48;
/// One part in this many is the least that is drawn.
const FINEST: i64 = 1000;

#[derive(Default)]
struct Tree {
    value: i64,
    node: Option<String>,
    children: BTreeMap<String, Tree>,
}

impl Tree {
    fn json(&self, name: &str, least: i64) -> Value {
        let (mut shown, small): (Vec<_>, Vec<_>) = self.children.iter().partition(|(_, child)| child.value >= least);
        shown.sort_by_key(|(_, child)| std::cmp::Reverse(child.value));
        let mut children: Vec<Value> = shown.iter().map(|(name, child)| child.json(name, least)).collect();
        let rest = small.iter().fold(0i64, |sum, (_, child)| sum.saturating_add(child.value));
        children.extend((rest > 0).then(|| json!({"name": "(smaller)", "value": rest, "children": []})));
        json!({"name": name, "value": self.value, "node": self.node, "children": children})
    }
}

pub(super) fn answer(selection: &mut Selection, parameters: &Parameters) -> Result<Value, QueryError> {
    let by_code = parameters.choice("view", &["scope", "code"])? == "code";
    let sums = match parameters.choice("metric", &["time", "bytes"])? {
        "time" => Sums::read(selection, &["self_ns"], |[sum], span: &Span| *sum = sum.saturating_add(span.self_ns)),
        _ => Sums::read(selection, &["requested_bytes"], |[sum], span: &Span| {
            *sum = sum.saturating_add(span.requested_bytes)
        }),
    }?;
    let (profile, graph, mut root) = (selection.profile, selection.graph(), Tree::default());
    let has_stacks = graph.nodes.iter().any(|node| !graph.frames(node).is_empty());
    if by_code && !has_stacks {
        selection.caveats.push("This profile has no Python stacks. Capture with --python-tracer-level 1.".into());
    }
    for node in graph.nodes.iter().filter(|_| has_stacks || !by_code) {
        let value = sums.total(node, 0);
        let path: Vec<String> = match (graph.frames(node), node::attr(node.definition, "op_name")) {
            ([], _) if by_code => vec!["(no stack)".into(), node.name.to_string()],
            (frames, _) if by_code => {
                let frames = frames.iter().filter_map(|&id| profile.frames.get(id as usize));
                let text = frames.map(|it| {
                    format!("{}:{} {}", it.file.rsplit('/').next().unwrap_or_default(), it.line, it.function)
                });
                text.chain([node.name.to_string()]).collect()
            }
            (_, Some(Attribute::S(scope))) => {
                String::from_utf8_lossy(&scope).split('/').chain([&*node.name]).map(String::from).collect()
            }
            // A kernel's name is no scope, whatever it holds.
            _ if node.name.contains(['<', '(']) => vec![node.name.to_string()],
            _ => node.name.split('/').map(String::from).collect(),
        };
        if value > 0 {
            let (mut tree, last) = (&mut root, path.len() - 1);
            for (_, name) in path.into_iter().enumerate().filter(|(depth, _)| *depth < MOST_DEPTH || *depth == last) {
                tree.value = tree.value.saturating_add(value);
                tree = tree.children.entry(name).or_default();
            }
            (tree.value, tree.node) = (tree.value.saturating_add(value), Some(node.name.to_string()));
        }
    }
    Ok(json!({"root": root.json("all", (root.value / FINEST).max(1))}))
}
