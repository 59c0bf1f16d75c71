//! The code view: nodes under the Python stacks that made them.

use std::collections::BTreeMap;

use fleetprof_common::caveat::ViewCaveat;
use fleetprof_proto::v1::Frame;
use foldhash::{HashMap, HashSet};

use super::{
    row::{CodeFrame, Row},
    tree::{ROOT, Tree},
};
use crate::{metrics::Metric, nodes::Nodes, options::Options, view::View};

/// Ends the name of a frame's copy for gradients.
pub(crate) const GRADIENT: &str = " (gradient)";
/// tfprof cuts a function's name of this many bytes, and ends it with three dots.
const LONG_FUNCTION_BYTES: usize = 20;
/// A caveat says so if the view leaves out this much of the time.
const NOTABLE_PERCENT: f64 = 1.0;

pub(crate) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    tree(nodes, options).show(View::Code, options)
}

/// Every stack, with the accounted nodes on their innermost frames.
///
/// All gradient nodes have the stack of the optimizer's call, which tells nothing. So each goes under a copy of the
/// stack of its forward node.
pub(crate) fn tree<'a>(nodes: &'a Nodes, options: &Options) -> Tree<'a> {
    let frame_names: Vec<String> = nodes.graph.profile().frames.iter().map(frame_name).collect();
    let mut builder =
        Builder { nodes, options, frame_names: &frame_names, tree: Tree::new(), known: HashMap::default() };
    let mut forward_stacks = HashMap::default();
    let mut gradients: BTreeMap<&str, Vec<usize>> = BTreeMap::new();
    for node in nodes.all() {
        let stack = nodes.frames(node);
        match forward_name(nodes.name(node)) {
            _ if stack.is_empty() => {}
            Some(forward) => gradients.entry(forward).or_default().push(node),
            None => {
                forward_stacks.insert(nodes.name(node), stack);
                builder.add(stack, false, &[node]);
            }
        }
    }
    for (forward, members) in gradients {
        if let Some(stack) = forward_stacks.get(forward) {
            builder.add(stack, true, &members);
        }
    }
    builder.tree.rows.iter_mut().for_each(|row| row.nodes.sort_unstable());
    builder.tree
}

struct Builder<'a, 'b> {
    nodes: &'b Nodes<'b>,
    options: &'b Options,
    frame_names: &'b [String],
    tree: Tree<'a>,
    known: HashMap<RowKey<'b>, usize>,
}

/// Frames of one name under one parent share a row.
#[derive(PartialEq, Eq, Hash)]
struct RowKey<'a> {
    parent: usize,
    name: &'a str,
    is_gradient: bool,
}

impl Builder<'_, '_> {
    fn add(&mut self, stack: &[u32], is_gradient: bool, members: &[usize]) {
        let innermost = stack.iter().fold(ROOT, |parent, &id| self.row_of(parent, CodeFrame { id, is_gradient }));
        let row = &mut self.tree.rows[innermost];
        for &node in members.iter().filter(|&&node| self.nodes.is_accounted(node, &self.options.account_types)) {
            row.is_accounted = true;
            row.own += self.nodes.values[node];
            row.nodes.push(node);
        }
    }

    fn row_of(&mut self, parent: usize, frame: CodeFrame) -> usize {
        let name = self.frame_names[frame.id as usize].as_str();
        *self.known.entry(RowKey { parent, name, is_gradient: frame.is_gradient }).or_insert_with(|| {
            let name = [name, if frame.is_gradient { GRADIENT } else { "" }].concat().into();
            let is_accounted = self.options.account_types.is_all();
            self.tree.add(parent, Row { name, is_accounted, frame: Some(frame), ..Row::default() })
        })
    }
}

pub(crate) fn base_name(file: &str) -> &str {
    file.rsplit('/').next().unwrap_or(file)
}

fn frame_name(frame: &Frame) -> String {
    let Frame { file, function, line, .. } = frame;
    let file = base_name(file);
    if function.len() < LONG_FUNCTION_BYTES {
        return format!("{file}:{line}:{function}");
    }
    let start = &function[..function.floor_char_boundary(LONG_FUNCTION_BYTES - "...".len())];
    format!("{file}:{line}:{start}...")
}

/// The `F` of a name like `gradients/F_grad/...`.
fn forward_name(name: &str) -> Option<&str> {
    let start = name.find("gradients/")? + "gradients/".len();
    let end = name.find("_grad/")?;
    // Where the two come in the other order, tfprof takes the rest of the name.
    (start != end).then(|| name.get(start..end).unwrap_or(&name[start..]))
}

/// Says so when the view is empty, or misses a notable part of the time.
pub(crate) fn caveat(nodes: &Nodes) -> Option<ViewCaveat> {
    let has_stack = |node: usize| !nodes.frames(node).is_empty();
    let with_stacks: HashSet<&str> = nodes.all().filter(|&node| has_stack(node)).map(|node| nodes.name(node)).collect();
    if with_stacks.is_empty() {
        return Some(ViewCaveat::NoStacks);
    }
    let is_in_view = |node: usize| {
        has_stack(node) && forward_name(nodes.name(node)).is_none_or(|forward| with_stacks.contains(forward))
    };
    let micros = |node: usize| nodes.values[node][Metric::Micros] as f64;
    let left_out: f64 = nodes.all().filter(|&node| !is_in_view(node)).map(micros).sum();
    let percent = 100.0 * left_out / nodes.all().map(micros).sum::<f64>();
    (percent >= NOTABLE_PERCENT).then_some(ViewCaveat::TimeWithoutStacks { percent: percent.round() as u32 })
}
