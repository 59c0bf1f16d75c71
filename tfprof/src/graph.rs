//! The graph view: each node under the first of its consumers that a depth-first walk reaches.

use super::{Nodes, Options, Row, View, tree::Tree};

/// Also returns how many nodes the walk never reached, because they only feed a cycle that feeds nothing.
pub(super) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> (Vec<Row<'a>>, usize) {
    let inputs: Vec<Vec<usize>> = (0..nodes.len()).map(|node| nodes.inputs(node).collect()).collect();
    let mut consumed = vec![false; nodes.len()];
    inputs.iter().flatten().for_each(|&input| consumed[input] = true);

    let (mut tree, mut reached) = (Tree::new(), vec![false; nodes.len()]);
    let mut pending: Vec<(usize, usize)> =
        (0..nodes.len()).rev().filter(|&node| !consumed[node]).map(|node| (node, 0)).collect();
    while let Some((node, parent)) = pending.pop() {
        if !std::mem::replace(&mut reached[node], true) {
            // A node that is not accounted hands its inputs to its parent.
            let row = Row::of_node(nodes, node, options);
            let parent = if row.accounted { tree.add(parent, row) } else { parent };
            pending.extend(inputs[node].iter().rev().map(|&input| (input, parent)));
        }
    }
    (tree.show(View::Graph, options), reached.iter().filter(|reached| !**reached).count())
}
