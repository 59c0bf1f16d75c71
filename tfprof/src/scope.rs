//! The scope view: names split at their slashes.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{Nodes, Options, Row, SCOPE_PARENT, View, metrics::Metric, tree::Tree};

fn parent_of(name: &str) -> Option<&str> {
    name.rsplit_once('/').map(|(parent, _)| parent)
}

pub(super) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    let mut names: BTreeMap<&str, Option<usize>> =
        (0..nodes.len()).map(|node| (nodes.name(node), Some(node))).collect();
    for node in 0..nodes.len() {
        let mut name = nodes.name(node);
        while let Some(parent) = parent_of(name).filter(|parent| !names.contains_key(parent)) {
            names.insert(parent, None);
            name = parent;
        }
    }
    // A prefix sorts before what it starts, so parents come first.
    let (mut tree, mut places) = (Tree::new(), HashMap::default());
    let mut made_up = Row { accounted: options.account_types.matches(SCOPE_PARENT), ..Row::default() };
    made_up.own[Metric::Definitions] = 1;
    for (name, node) in names {
        let row = node
            .map_or_else(|| Row { name: name.into(), ..made_up.clone() }, |node| Row::of_node(nodes, node, options));
        let parent = parent_of(name).map_or(0, |parent| places[parent]);
        places.insert(name, tree.add(parent, row));
    }
    tree.show(View::Scope, options)
}
