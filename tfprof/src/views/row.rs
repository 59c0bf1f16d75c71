//! One row of a view.

use std::{borrow::Cow, cmp::Ordering, rc::Rc};

use crate::{
    checkpoint::Tensor,
    metrics::{Metric, Metrics},
    nodes::Nodes,
    options::Options,
    view::View,
};

/// A view is a flat list of rows, root first and in the order of its text, because a tree of them can be deeper than
/// any stack.
#[derive(Debug, Clone, Default)]
pub(crate) struct Row<'a> {
    pub(crate) name: Cow<'a, str>,
    /// Among the shown rows. 0 for the root.
    pub(crate) depth: usize,
    /// Whether it counts under `-account_type_regexes`.
    pub(crate) is_accounted: bool,
    pub(crate) own: Metrics,
    /// Its own values and those of the rows below it.
    pub(crate) total: Metrics,
    /// The node that it is, or none for a scope that is no node. In the op and code views, the nodes that it sums.
    pub(crate) nodes: Vec<usize>,
    /// Its index in the whole tree, before any row was hidden.
    pub(crate) tree_index: usize,
    /// Set in the code view.
    pub(crate) frame: Option<CodeFrame>,
    pub(crate) tensor: Option<Rc<Tensor>>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct CodeFrame {
    /// The place in the profile's frames of the first frame that has the row's name.
    pub(crate) id: u32,
    /// The row is that frame's copy for the gradients of what it made.
    pub(crate) is_gradient: bool,
}

impl<'a> Row<'a> {
    pub(crate) fn root() -> Self {
        Self { name: "_TFProfRoot".into(), ..Self::default() }
    }

    pub(crate) fn of_node(nodes: &'a Nodes, node: usize, options: &Options) -> Self {
        Self {
            name: nodes.name(node).into(),
            is_accounted: nodes.is_accounted(node, &options.account_types),
            own: nodes.values[node],
            nodes: vec![node],
            ..Self::default()
        }
    }

    /// One of the nodes that a row of the op or code view lists.
    pub(crate) fn listed(nodes: &'a Nodes, node: usize) -> Self {
        let values = nodes.values[node];
        Self { name: nodes.name(node).into(), own: values, total: values, nodes: vec![node], ..Self::default() }
    }

    pub(crate) fn into_owned(self) -> Row<'static> {
        let Self { name, depth, is_accounted, own, total, nodes, tree_index, frame, tensor } = self;
        Row { name: name.into_owned().into(), depth, is_accounted, own, total, nodes, tree_index, frame, tensor }
    }

    /// Whether it passes the depth limit, the minimums and the name patterns.
    pub(crate) fn is_shown(&self, view: View, depth: i64, options: &Options) -> bool {
        // tfprof tests totals, with these exceptions.
        let mut tested = self.total;
        match view {
            View::Op => tested[Metric::Runs] = self.nodes.len() as i64,
            View::Code => tested[Metric::Runs] = i64::MAX,
            View::Scope | View::Graph => {
                for metric in [Metric::Params, Metric::FloatOps, Metric::Runs] {
                    tested[metric] = self.own[metric];
                }
            }
        }
        depth <= options.max_depth
            && tested.reaches(&options.minimums)
            && options.show_names.matches(&self.name)
            && !options.hide_names.matches(&self.name)
    }

    /// The order of siblings under `-order_by`: names rising, and numbers falling.
    pub(crate) fn compare(&self, other: &Self, view: View, options: &Options) -> Ordering {
        match options.order_by {
            Some(Metric::Runs) if view.groups_nodes() => other.nodes.len().cmp(&self.nodes.len()),
            None | Some(Metric::Runs) => self.name.cmp(&other.name),
            Some(metric) => other.total[metric].cmp(&self.total[metric]),
        }
    }
}
