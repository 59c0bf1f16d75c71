//! Time or bytes of the mean step, as the `scope` view counts them, by module and name scope, or by Python stack, as a tree.

use std::{cmp::Reverse, collections::BTreeMap};

use fleetprof_common::{
    Caveat,
    caveat::{self, AnswerCaveat},
};
use fleetprof_proto::v1::Frame;
use fleetprof_store::Selection;
use fleetprof_tfprof::{GraphNode, InModule, MeanStep, NodeFigures, node};
use serde::Serialize;
use ts_rs::TS;

use super::parameters::Parameters;
use crate::error::QueryError;

const MOST_DEPTH: usize = 48;
/// Frames of less than one part in this many are drawn as one.
const FINEST_PART: i64 = 1000;

#[derive(Serialize, TS)]
pub(crate) struct FlameAnswer {
    root: FlameFrame,
    #[serde(serialize_with = "caveat::as_sentences")]
    #[ts(type = "string[]")]
    caveats: Vec<Caveat>,
}

#[derive(Serialize, TS)]
struct FlameFrame {
    name: String,
    value: i64,
    /// The node's whole name, where the frame is one.
    node: Option<String>,
    /// Largest first.
    children: Vec<FlameFrame>,
}

#[derive(Clone, Copy, PartialEq)]
enum Grouping {
    Scope,
    Code,
}

#[derive(Default)]
struct Tree {
    value: i64,
    node: Option<String>,
    children: BTreeMap<String, Tree>,
}

impl Tree {
    /// A path that is too deep keeps its outer frames and its last.
    fn add(&mut self, mut path: Vec<String>, node: &str, value: i64) {
        if path.len() > MOST_DEPTH {
            path.drain(MOST_DEPTH..path.len() - 1);
        }
        let mut tree = self;
        for name in path {
            tree.value = tree.value.saturating_add(value);
            tree = tree.children.entry(name).or_default();
        }
        tree.value = tree.value.saturating_add(value);
        tree.node = Some(node.into());
    }

    fn into_frame(self, name: String, least_value: i64) -> FlameFrame {
        let (shown, small): (Vec<_>, Vec<_>) = self.children.into_iter().partition(|(_, it)| it.value >= least_value);
        let mut children: Vec<_> = shown.into_iter().map(|(name, child)| child.into_frame(name, least_value)).collect();
        children.sort_by_key(|child| Reverse(child.value));
        let rest = small.iter().map(|(_, child)| child.value).fold(0, i64::saturating_add);
        if rest > 0 {
            children.push(FlameFrame { name: "(smaller)".into(), value: rest, node: None, children: Vec::new() });
        }
        FlameFrame { name, value: self.value, node: self.node, children }
    }
}

pub(super) fn answer(selection: &Selection, parameters: &Parameters) -> Result<FlameAnswer, QueryError> {
    let grouping = parameters.choice("view", &[("scope", Grouping::Scope), ("code", Grouping::Code)])?;
    type Metric = fn(NodeFigures) -> i64;
    let metrics: [(_, Metric); 2] = [("time", |it| it.self_ns), ("bytes", |it| it.requested_bytes)];
    let measure = parameters.choice("metric", &metrics)?;
    let mean_step = MeanStep::of(selection)?;
    let graph = mean_step.graph();
    let mut caveats = selection.caveats.clone();
    let parts = match grouping {
        Grouping::Scope => mean_step.by_module(selection)?,
        Grouping::Code if graph.nodes.iter().all(|node| graph.frames(node).is_empty()) => {
            caveats.push(AnswerCaveat::NoPythonStacks.into());
            Vec::new()
        }
        Grouping::Code => {
            (0..graph.nodes.len()).map(|node| InModule { node, path: "", figures: mean_step.figures(node) }).collect()
        }
    };
    let mut root = Tree::default();
    for part in parts.into_iter().filter(|part| measure(part.figures) > 0) {
        let node = &graph.nodes[part.node];
        let path = match grouping {
            Grouping::Scope => scope_path(node),
            Grouping::Code => code_path(node, graph.frames(node), &selection.profile.frames),
        };
        let modules = part.path.split_terminator('.').map(String::from);
        root.add(modules.chain(path).collect(), &node.name, measure(part.figures));
    }
    let least_value = (root.value / FINEST_PART).max(1);
    Ok(FlameAnswer { root: root.into_frame("all".into(), least_value), caveats })
}

fn scope_path(node: &GraphNode) -> Vec<String> {
    match node::scope(node.definition) {
        Some(scope) => scope.split('/').chain([&*node.name]).map(String::from).collect(),
        // A kernel's signature is no scope, whatever it holds.
        None if node.name.contains(['<', '(']) => vec![node.name.to_string()],
        None => node.name.split('/').map(String::from).collect(),
    }
}

fn code_path(node: &GraphNode, stack: &[u32], frames: &[Frame]) -> Vec<String> {
    let describe = |frame: &Frame| {
        let file_name = frame.file.rsplit('/').next().unwrap_or_default();
        format!("{file_name}:{} {}", frame.line, frame.function)
    };
    let mut path: Vec<String> = stack.iter().filter_map(|&id| frames.get(id as usize)).map(describe).collect();
    if stack.is_empty() {
        path.push("(no stack)".into());
    }
    path.push(node.name.to_string());
    path
}
