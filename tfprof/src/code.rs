//! The code view: nodes under the Python stacks that made them.

use std::collections::BTreeMap;

use fleetprof_proto::v1::Frame;
use foldhash::{HashMap, HashSet};

use super::{Nodes, Options, Row, View, metrics::Metric, tree::Tree};

pub(super) const GRADIENT: &str = " (gradient)";

pub(super) fn base_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}

fn row_name(frame: &Frame) -> String {
    let function = match &frame.function {
        long if long.len() >= 20 => format!("{}...", &long[..long.floor_char_boundary(17)]),
        short => short.clone(),
    };
    format!("{}:{}:{function}", base_name(&frame.file), frame.line)
}

/// The `F` of a name like `gradients/F_grad/...`.
fn forward_name(name: &str) -> Option<&str> {
    let (start, end) = (name.find("gradients/")? + "gradients/".len(), name.find("_grad/")?);
    (start != end).then(|| name.get(start..end).unwrap_or(&name[start..]))
}

/// Every stack, with the accounted nodes on their last frames.
pub(super) fn tree<'a>(nodes: &'a Nodes, options: &Options) -> Tree<'a> {
    let names: Vec<String> = nodes.graph.profile().frames.iter().map(row_name).collect();
    let (mut tree, mut children) = (Tree::new(), HashMap::default());
    let mut hang = |stack: &[u32], gradient: bool, members: &[usize]| {
        let leaf = stack.iter().fold(0, |parent, &frame| {
            let name = names[frame as usize].as_str();
            *children.entry((parent, name, gradient)).or_insert_with(|| {
                let name = [name, if gradient { GRADIENT } else { "" }].concat().into();
                tree.add(
                    parent,
                    Row {
                        name,
                        accounted: options.account_types.is_all,
                        frame: Some((frame, gradient)),
                        ..Row::default()
                    },
                )
            })
        });
        let row = &mut tree.rows[leaf];
        for &node in members.iter().filter(|&&node| nodes.is_accounted(node, &options.account_types)) {
            row.accounted = true;
            row.own += nodes.values[node];
            row.nodes.push(node);
        }
    };
    let (mut forward, mut gradients) = (HashMap::default(), BTreeMap::<&str, Vec<usize>>::new());
    for (node, stack) in (0..nodes.len()).map(|node| (node, nodes.frames(node))).filter(|(_, stack)| !stack.is_empty())
    {
        if let Some(name) = forward_name(nodes.name(node)) {
            gradients.entry(name).or_default().push(node);
        } else {
            forward.insert(nodes.name(node), stack);
            hang(stack, false, &[node]);
        }
    }
    for (name, members) in gradients {
        forward.get(name).into_iter().for_each(|stack| hang(stack, true, &members));
    }
    tree.rows.iter_mut().for_each(|row| row.nodes.sort_unstable());
    tree
}

pub(super) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    tree(nodes, options).show(View::Code, options)
}

/// Says so when the view misses more than a trifle of the time.
pub(super) fn caveat(nodes: &Nodes) -> Option<String> {
    let has_stack = |node: &usize| !nodes.frames(*node).is_empty();
    let forward: HashSet<&str> = (0..nodes.len()).filter(has_stack).map(|node| nodes.name(node)).collect();
    if forward.is_empty() {
        return Some(
            "No node has a Python stack, so the code view is empty. Add the job's op log, with its traces.".into(),
        );
    }
    let is_shown =
        |node: &usize| has_stack(node) && forward_name(nodes.name(*node)).is_none_or(|name| forward.contains(name));
    let micros = |node: usize| nodes.values[node][Metric::Micros] as f64;
    let share = 100.0 * (0..nodes.len()).filter(|node| !is_shown(node)).map(micros).sum::<f64>()
        / (0..nodes.len()).map(micros).sum::<f64>();
    (share >= 1.0).then(|| format!("{share:.0}% of the time is in nodes that have no Python stack, which the code view leaves out. The scope view has them."))
}
