//! One node with its inputs and consumers, and the sums by node that other pages share.

use std::collections::{BTreeMap, BTreeSet};

use fleetprof_common::{Counts, Span, merge::GraphNode, node};
use rayon::prelude::*;
use serde_json::{Value, json};

use super::parameters::Parameters;
use crate::{QueryError, selection::Selection};

const MOST_NEIGHBOURS: usize = 200;

/// Sums of some figures of each counted span, by worker and then by node. Other workers have no rows.
pub(super) struct Sums<const N: usize>(pub(super) Vec<Vec<[i64; N]>>);

impl<const N: usize> Sums<N> {
    /// `add` takes a span into its node's sums, from the `columns` that it names.
    pub(super) fn read(
        selection: &Selection,
        columns: &[&str],
        add: fn(&mut [i64; N], &Span),
    ) -> Result<Self, QueryError> {
        let (profile, columns) = (selection.profile, [&["node", "counts"], columns].concat());
        let of_worker = |worker: usize| {
            let mut sums = Vec::new();
            if selection.includes_worker(worker) {
                sums.resize(profile.workers[worker].nodes.len(), [0; N]);
                profile.scan(worker, Some(&columns), None, |spans| {
                    let counted = spans.rows.iter().filter(|it| matches!(it.counts, Counts::Cpu | Counts::Accelerator));
                    counted.for_each(|span| add(&mut sums[span.node as usize], span));
                })?;
            }
            Ok(sums)
        };
        (0..profile.workers.len()).into_par_iter().map(of_worker).collect::<Result<_, _>>().map(Self)
    }

    /// One figure of each worker that has the node.
    pub(super) fn each<'s>(&'s self, node: &'s GraphNode, figure: usize) -> impl Iterator<Item = i64> + 's {
        node.members.iter().map(move |member| self.0[member.worker as usize][member.node as usize][figure])
    }

    pub(super) fn total(&self, node: &GraphNode, figure: usize) -> i64 {
        self.each(node, figure).fold(0, i64::saturating_add)
    }
}

pub(super) fn answer(selection: &Selection, parameters: &Parameters) -> Result<Value, QueryError> {
    let (profile, graph, name) = (selection.profile, selection.graph(), parameters.text("name").unwrap_or_default());
    let found = graph.nodes.iter().position(|node| node.name == name);
    let index = found.ok_or_else(|| QueryError::NotInProfile(format!("these hosts have no node '{name}'")))?;
    let add =
        |[time, runs]: &mut [i64; 2], span: &Span| (*time, *runs) = (time.saturating_add(span.self_ns), *runs + 1);
    let (node, sums) = (&graph.nodes[index], Sums::read(selection, &["self_ns"], add)?);
    let neighbours = |indexes: BTreeSet<usize>| {
        let nodes = indexes.into_iter().take(MOST_NEIGHBOURS).map(|index| &graph.nodes[index]);
        nodes.map(|node| json!({"name": node.name, "op": node.op(), "self_ns": sums.total(node, 0)})).collect::<Value>()
    };
    let consumers =
        (0..graph.nodes.len()).filter(|&other| graph.inputs(&graph.nodes[other]).any(|it| it.0 == Some(index)));
    let mut hosts = BTreeMap::<&str, i64>::new();
    for (member, ns) in node.members.iter().zip(sums.each(node, 0)) {
        let sum = hosts.entry(&profile.host_of(member.worker as usize).name).or_default();
        *sum = sum.saturating_add(ns);
    }
    let stack = graph.frames(node).iter().filter_map(|&id| profile.frames.get(id as usize));
    let shapes = node::output_shapes(node.definition).into_iter().filter(|shape| !shape.is_empty());
    Ok(json!({
        "name": node.name, "op": node.op(), "devices": graph.devices(node), "self_ns": sums.total(node, 0),
        "count": sums.total(node, 1), "shapes": shapes.map(|shape| format!("{shape:?}")).collect::<Value>(),
        "stack": stack.map(|frame| format!("{}:{} {}", frame.file, frame.line, frame.function)).collect::<Value>(),
        "hosts": hosts.into_iter().map(|(name, self_ns)| json!({"name": name, "self_ns": self_ns})).collect::<Value>(),
        "inputs": neighbours(graph.inputs(node).filter_map(|input| input.0).collect()),
        "consumers": neighbours(consumers.collect()),
    }))
}
