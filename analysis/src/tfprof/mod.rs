//! tfprof's views, with its options, numbers and layout, for any set of hosts.

mod json;
mod metrics;
mod nodes;
mod op;
mod options;
mod proto;
mod scope;
mod text;
mod tree;

use std::borrow::Cow;

use fleetprof_common::phrase;
use metrics::Metrics;
use nodes::Nodes;
pub(crate) use options::Options;
pub use options::{OPTIONS, OptionSpec};

use crate::{Format, QueryError, selection::Selection};

const ROOT: &str = "_TFProfRoot";
/// The op type of the root, and of a scope that is no node.
const SCOPE_PARENT: &str = "_kTFScopeParent";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum View {
    Scope,
    Op,
}

impl View {
    /// Whether a row stands for several nodes, as in a `MultiGraphNodeProto`.
    fn is_multi(self) -> bool {
        self == Self::Op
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

pub(crate) fn answer(
    view: View,
    selection: &mut Selection,
    options: &Options,
    format: Format,
) -> Result<Vec<u8>, QueryError> {
    check_step(selection, options.step)?;
    let nodes = Nodes::measure(selection, options.step)?;
    let rows = match view {
        View::Scope => scope::rows(&nodes, options),
        View::Op => op::rows(&nodes, options),
    };
    Ok(match format {
        Format::Text => text::render(view, &rows, &nodes, options).into_bytes(),
        Format::Json => json::render(view, &rows, &nodes, &selection.caveats),
        Format::Proto => proto::render(view, &rows, &nodes),
    })
}

/// Also says where a total over several workers rests on fewer of them than it seems to.
fn check_step(selection: &mut Selection, step: Option<i64>) -> Result<(), QueryError> {
    let profile = selection.profile;
    let all = profile.step_numbers(0..profile.workers.len());
    if let Some(step) = step.filter(|step| !all.contains(step)) {
        let known = if all.is_empty() {
            "It has no steps: leave out -step".into()
        } else {
            format!("Its steps are {}", phrase::ranges(&all))
        };
        return Err(QueryError::NotInProfile(format!("this profile has no step {step}. {known}")));
    }
    let wanted = step.map_or_else(|| profile.step_numbers(selection.workers.iter().copied()), |step| vec![step]);
    let lacks = |&worker: &usize| {
        let has = &profile.info(worker).steps;
        !has.is_empty() && wanted.iter().any(|step| has.binary_search(step).is_err())
    };
    let mut lacking: Vec<&str> =
        selection.workers.iter().copied().filter(lacks).map(|worker| &*profile.host_of(worker).name).collect();
    lacking.dedup();
    if !lacking.is_empty() {
        let hosts = phrase::list(lacking, 5);
        selection.caveats.push(match step {
            Some(step) => format!("{hosts}: Step {step} was not traced there."),
            None => format!("{hosts}: Some steps were not traced there, which lowers the averages. Use -step or --host to compare like with like."),
        });
    }
    Ok(())
}
