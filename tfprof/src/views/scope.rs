//! The scope view: names split at their slashes.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::{
    row::Row,
    tree::{ROOT, Tree},
};
use crate::{metrics::Metric, nodes::Nodes, options::Options, view::View};

/// The op type that tfprof gives a scope that is no node.
pub(crate) const SCOPE_OP_TYPE: &str = "_kTFScopeParent";

fn parent_of(name: &str) -> Option<&str> {
    name.rsplit_once('/').map(|(parent, _)| parent)
}

pub(crate) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    let mut node_of_name: BTreeMap<&str, Option<usize>> =
        nodes.all().map(|node| (nodes.name(node), Some(node))).collect();
    for node in nodes.all() {
        let mut name = nodes.name(node);
        while let Some(parent) = parent_of(name).filter(|parent| !node_of_name.contains_key(parent)) {
            node_of_name.insert(parent, None);
            name = parent;
        }
    }

    let mut bare_scope = Row { is_accounted: options.account_types.matches(SCOPE_OP_TYPE), ..Row::default() };
    bare_scope.own[Metric::Definitions] = 1;
    let mut tree = Tree::new();
    let mut row_of_name = HashMap::default();
    // A prefix sorts before the names that start with it, so parents come first.
    for (name, node) in node_of_name {
        let row = match node {
            Some(node) => Row::of_node(nodes, node, options),
            None => Row { name: name.into(), ..bare_scope.clone() },
        };
        let parent = parent_of(name).map_or(ROOT, |parent| row_of_name[parent]);
        row_of_name.insert(name, tree.add(parent, row));
    }
    tree.show(View::Scope, options)
}
