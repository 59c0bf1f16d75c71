//! The scope view: names split at their slashes. An op that ran in modules has a row under each, as `h/1/mlp/aten::mm`.

use std::{borrow::Cow, collections::BTreeMap};

use fleetprof_common::{Counts, Field, Span, Worker};
use fleetprof_files::Result;
use fleetprof_store::Selection;
use foldhash::HashMap;

use super::{
    row::Row,
    tree::{ROOT, Tree},
};
use crate::{
    by_module::ByModule,
    metrics::{Metric, Metrics},
    nodes::Nodes,
    options::Options,
    view::View,
};

/// The op type that tfprof gives a scope that is no node.
pub(crate) const SCOPE_OP_TYPE: &str = "_kTFScopeParent";

/// What is shared out among a node's modules, in the order of [`weights`].
const SHARED: [Metric; 8] = {
    use Metric::*;
    [AcceleratorMicros, CpuMicros, Bytes, PeakBytes, ResidualBytes, OutputBytes, FloatOps, Runs]
};
const FIELDS: &[Field] = {
    use Field::*;
    &[Step, SelfTime, RequestedBytes, PeakBytes, ResidualBytes, OutputBytes, FloatOps]
};
type Weights = [i64; SHARED.len()];

fn weights(span: &Span) -> Weights {
    let memory = span.memory;
    if span.counts == Counts::Accelerator {
        return [span.self_ns, 0, 0, 0, 0, 0, 0, 0];
    }
    [
        0,
        span.self_ns,
        memory.requested_bytes,
        memory.peak_bytes,
        memory.residual_bytes,
        memory.output_bytes,
        span.float_ops,
        1,
    ]
}

/// Divides a node's values by weight. The parts add up to them exactly, so that the views agree on their totals.
fn share_out(values: Metrics, weights: &[Weights]) -> Vec<Metrics> {
    let mut parts = vec![Metrics::default(); weights.len()];
    for (column, metric) in SHARED.into_iter().enumerate() {
        let weight = |weights: &Weights| i128::from(weights[column].max(0));
        let mut weight_left: i128 = weights.iter().map(weight).sum();
        let mut value_left = values[metric];
        for (part, weight) in parts.iter_mut().zip(weights.iter().map(weight)) {
            part[metric] =
                (i128::from(value_left) * weight).checked_div(weight_left).map_or(value_left, |it| it as i64);
            value_left -= part[metric];
            weight_left -= weight;
        }
    }
    for part in &mut parts {
        part[Metric::Micros] = part[Metric::CpuMicros].saturating_add(part[Metric::AcceleratorMicros]);
        part[Metric::Definitions] = 1;
    }
    parts
}

/// The part of a node's values that belongs to one module. The path is empty for what ran in none.
pub(crate) struct ModuleShare<'a> {
    pub(crate) path: &'a str,
    pub(crate) values: Metrics,
}

/// By node. A node that ran in no module has one share, with all its values.
pub(crate) fn module_shares<'a>(
    nodes: &Nodes,
    selection: &Selection<'a>,
    only_step: Option<i64>,
) -> Result<Vec<Vec<ModuleShare<'a>>>> {
    let is_wanted = |worker: &Worker, span: &Span| {
        span.step.step().is_some_and(|step| only_step.is_none_or(|only| worker.steps[step].number == only))
    };
    let measure =
        |worker: &Worker, span: &Span| if is_wanted(worker, span) { weights(span) } else { Weights::default() };
    let by_module = ByModule::read(selection, &nodes.graph, FIELDS, measure)?;
    let of_node = |node: usize| {
        let whole = nodes.values[node];
        let (paths, weights): (Vec<&str>, Vec<Weights>) =
            by_module.of_node(node).filter(|(_, weights)| *weights != Weights::default()).unzip();
        if paths.iter().all(|path| path.is_empty()) {
            return vec![ModuleShare { path: "", values: whole }];
        }
        paths.into_iter().zip(share_out(whole, &weights)).map(|(path, values)| ModuleShare { path, values }).collect()
    };
    Ok(nodes.all().map(of_node).collect())
}

/// By name.
fn rows_of_nodes<'a>(
    nodes: &'a Nodes,
    selection: &Selection,
    options: &Options,
) -> Result<BTreeMap<Cow<'a, str>, Row<'a>>> {
    let mut rows = BTreeMap::<Cow<str>, Row>::new();
    for (node, shares) in nodes.all().zip(module_shares(nodes, selection, options.step)?) {
        let whole = Row::of_node(nodes, node, options);
        for ModuleShare { path, values } in shares {
            let name = match path {
                "" => whole.name.clone(),
                _ => format!("{}/{}", path.replace('.', "/"), whole.name).into(),
            };
            let new_row = || Row { name: name.clone(), own: Metrics::default(), ..whole.clone() };
            rows.entry(name.clone()).or_insert_with(new_row).own += values;
        }
    }
    Ok(rows)
}

fn parent_of(name: &str) -> Option<&str> {
    name.rsplit_once('/').map(|(parent, _)| parent)
}

/// With one row for each node, whatever its modules.
pub(crate) fn rows<'a>(nodes: &'a Nodes, options: &Options) -> Vec<Row<'a>> {
    arrange(nodes.all().map(|node| (nodes.name(node).into(), Row::of_node(nodes, node, options))).collect(), options)
}

pub(crate) fn rows_by_module<'a>(nodes: &'a Nodes, selection: &Selection, options: &Options) -> Result<Vec<Row<'a>>> {
    Ok(arrange(rows_of_nodes(nodes, selection, options)?, options))
}

fn arrange<'a>(mut rows: BTreeMap<Cow<'a, str>, Row<'a>>, options: &Options) -> Vec<Row<'a>> {
    let names: Vec<Cow<str>> = rows.keys().cloned().collect();
    let mut bare_scope = Row { is_accounted: options.account_types.matches(SCOPE_OP_TYPE), ..Row::default() };
    bare_scope.own[Metric::Definitions] = 1;
    for name in &names {
        let mut name = &**name;
        while let Some(parent) = parent_of(name).filter(|parent| !rows.contains_key(*parent)) {
            rows.insert(parent.to_owned().into(), Row { name: parent.to_owned().into(), ..bare_scope.clone() });
            name = parent;
        }
    }

    let mut tree = Tree::new();
    let mut row_of_name = HashMap::<Cow<str>, usize>::default();
    // A prefix sorts before the names that start with it, so parents come first.
    for (name, row) in rows {
        let parent = parent_of(&name).map_or(ROOT, |parent| row_of_name[parent]);
        row_of_name.insert(name, tree.add(parent, row));
    }
    tree.show(View::Scope, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_parts_of_a_node_add_up_to_it() {
        let mut values = Metrics::default();
        values[Metric::CpuMicros] = 10;
        values[Metric::FloatOps] = 7;
        let run = weights(&Span { counts: Counts::Cpu, self_ns: 500, ..Span::default() });
        let parts = share_out(values, &[run; 3]);
        assert_eq!(parts.iter().map(|part| part[Metric::Micros]).collect::<Vec<_>>(), [3, 3, 4]);
        assert_eq!(parts.into_iter().sum::<Metrics>()[Metric::FloatOps], 7);
    }
}
