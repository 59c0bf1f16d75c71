//! tfprof's views, with its options, numbers and layout, for any set of hosts.

mod advise;
mod checkpoint;
mod code;
mod graph;
mod json;
mod metrics;
mod nodes;
mod op;
mod options;
mod patterns;
mod pprof;
mod proto;
mod scope;
mod text;
mod timeline;
mod tree;

use std::{borrow::Cow, path::PathBuf, rc::Rc};

pub(crate) use advise::answer as advise;
use checkpoint::{Checkpoint, Tensor};
use fleetprof_common::phrase;
use metrics::Metrics;
use nodes::Nodes;
pub(crate) use options::Options;
use options::Output;
pub use options::{OPTIONS, OptionSpec, option_choices};

use crate::{Format, QueryError, selection::Selection};

const ROOT: &str = "_TFProfRoot";
/// The op types of a scope that is no node, and of the graph view's root.
const SCOPE_PARENT: &str = "_kTFScopeParent";
const GRAPH_PARENT: &str = "_TFGraphParent";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Scope,
    Graph,
    Op,
    Code,
}

impl View {
    /// Whether a row stands for several nodes, as in a `MultiGraphNodeProto`.
    fn is_multi(self) -> bool {
        matches!(self, Self::Op | Self::Code)
    }
}

/// One row of an answer. Answers are flat lists, root first and in the order of their text, as they can be deeper
/// than any stack.
#[derive(Debug, Clone, Default)]
struct Row<'a> {
    name: Cow<'a, str>,
    /// 0 for the root.
    depth: usize,
    accounted: bool,
    own: Metrics,
    total: Metrics,
    /// The node that it is (none for a made-up scope), or in a multi view those that it sums, in name order.
    nodes: Vec<usize>,
    /// Its index in the whole tree, before any row was hidden.
    place: usize,
    /// In the code view: the first frame of this name, and whether the row is its copy for gradients.
    frame: Option<(u32, bool)>,
    tensor: Option<Rc<Tensor>>,
}

impl<'a> Row<'a> {
    fn of_node(nodes: &'a Nodes, node: usize, options: &Options) -> Self {
        let accounted = nodes.is_accounted(node, &options.account_types);
        Self { name: nodes.name(node).into(), accounted, own: nodes.values[node], nodes: vec![node], ..Self::default() }
    }

    /// One of the nodes that a row of a multi view lists.
    fn listed(nodes: &'a Nodes, node: usize) -> Self {
        Self {
            name: nodes.name(node).into(),
            own: nodes.values[node],
            total: nodes.values[node],
            nodes: vec![node],
            ..Self::default()
        }
    }
}

/// To six digits, which is all that tfprof keeps of a real number.
fn significant(value: f64) -> f64 {
    format!("{value:.5e}").parse().unwrap_or(value)
}

type OutputFile = (PathBuf, Vec<u8>);

/// What goes to the asker, and the file that `-output` names.
pub(crate) fn answer(
    view: View,
    selection: &mut Selection,
    options: &Options,
    format: Format,
) -> Result<(Vec<u8>, Option<OutputFile>), QueryError> {
    selection.check_step(options.step)?;
    let nodes = Nodes::measure(selection, options.step, options.pool_runtime_nodes)?;
    let caveats = &mut selection.caveats;
    let mut rows = match view {
        View::Scope => scope::rows(&nodes, options),
        View::Op => op::rows(&nodes, options),
        View::Graph => {
            let (rows, unreached) = graph::rows(&nodes, options);
            let nodes = phrase::count(unreached, "node");
            caveats.extend((unreached > 0).then(|| format!("This view leaves out {nodes} in or before a cycle that feeds no other node. The scope view has them.")));
            rows
        }
        View::Code => {
            caveats.extend(code::caveat(&nodes));
            code::rows(&nodes, options)
        }
    };
    if options.selects("tensor_value") {
        add_tensors(view, &mut rows, options, caveats)?;
    }
    let text = || text::render(view, &rows, &nodes, options).into_bytes();
    let file = match &options.output {
        Output::Stdout | Output::None => None,
        Output::File(path) => Some((path.into(), text())),
        Output::Pprof(path) => Some((path.into(), pprof::render(view, &rows, &nodes, options, caveats))),
        Output::Timeline(path) => {
            let trace = match (view, options.step) {
                (View::Graph, Some(step)) => timeline::of_step(&rows, &nodes, step)?,
                _ => timeline::of_tree(&rows),
            };
            Some((format!("{path}_{}", options.step.unwrap_or(-1)).into(), trace))
        }
    };
    let bytes = match format {
        Format::Text if options.output == Output::Stdout => text(),
        Format::Text => Vec::new(),
        Format::Json => json::render(view, &rows, &nodes, caveats),
        Format::Proto => proto::render(view, &rows, &nodes),
    };
    Ok((bytes, file))
}

fn add_tensors(view: View, rows: &mut [Row], options: &Options, caveats: &mut Vec<String>) -> Result<(), QueryError> {
    let Some(path) = options.checkpoint.as_ref().filter(|_| !view.is_multi()) else {
        caveats.push("No values are shown: tensor_value needs --checkpoint_path, and the scope or graph view.".into());
        return Ok(());
    };
    let checkpoint = Checkpoint::open(path)?;
    for row in rows.iter_mut() {
        match checkpoint.tensor(&row.name) {
            Some(Ok(tensor)) => row.tensor = Some(Rc::new(tensor)),
            Some(Err(why)) => caveats.push(format!("The value of {} is not shown: {why}.", row.name)),
            None => {}
        }
    }
    if rows.iter().all(|row| row.tensor.is_none()) {
        caveats.push(format!(
            "{} has a value for none of these rows. Show the variables' own rows, or use their checkpoint.",
            path.display()
        ));
    }
    Ok(())
}
