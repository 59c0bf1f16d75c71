//! The graph view: each node under the first of its consumers that a depth-first walk reaches.

use fleetprof_common::caveat::ViewCaveat;

use super::{
    row::Row,
    tree::{ROOT, Tree},
};
use crate::{nodes::Nodes, options::Options, view::View};

/// The op type that tfprof gives this view's root.
pub(crate) const ROOT_OP_TYPE: &str = "_TFGraphParent";

/// The walk starts at the nodes that nothing consumes. The caveat counts the nodes that it never reaches.
pub(crate) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> (Vec<Row<'a>>, Option<ViewCaveat>) {
    let inputs: Vec<Vec<usize>> = nodes.all().map(|node| nodes.inputs(node).collect()).collect();
    let mut is_consumed = vec![false; inputs.len()];
    for &input in inputs.iter().flatten() {
        is_consumed[input] = true;
    }

    let mut tree = Tree::new();
    let mut is_reached = vec![false; inputs.len()];
    let outputs = nodes.all().rev().filter(|&node| !is_consumed[node]);
    let mut pending: Vec<(usize, usize)> = outputs.map(|node| (node, ROOT)).collect();
    while let Some((node, parent)) = pending.pop() {
        if is_reached[node] {
            continue;
        }
        is_reached[node] = true;
        // A node that is not accounted hands its inputs to its parent.
        let row = Row::of_node(nodes, node, options);
        let parent = if row.is_accounted { tree.add(parent, row) } else { parent };
        pending.extend(inputs[node].iter().rev().map(|&input| (input, parent)));
    }
    let unreached = is_reached.iter().filter(|is_reached| !**is_reached).count();
    let caveat = (unreached > 0).then_some(ViewCaveat::NodesInCycles { nodes: unreached });
    (tree.show(View::Graph, options), caveat)
}
