//! Figures of each node's spans, summed for each module of the model that ran them.

use std::collections::BTreeMap;

use fleetprof_common::{Counts, Field, NodeId, Span, StringId, Worker, WorkerId};
use fleetprof_files::Result;
use fleetprof_store::{Modules, Selection};
use foldhash::HashMap;
use rayon::prelude::*;

use crate::merged_graph::Graph;

/// By a node's place in the graph, and then by a module's path, which is empty for the spans in no module.
pub(crate) struct ByModule<'a, const N: usize>(BTreeMap<(usize, &'a str), [i64; N]>);

fn add<const N: usize>(sums: &mut [i64; N], figures: [i64; N]) {
    sums.iter_mut().zip(figures).for_each(|(sum, figure)| *sum = sum.saturating_add(figure));
}

impl<'a, const N: usize> ByModule<'a, N> {
    /// `measure` reads only `fields` of a span. If no selected worker has modules, nothing is read and no node has sums.
    pub(crate) fn read(
        selection: &Selection<'a>,
        graph: &Graph,
        fields: &[Field],
        measure: impl Fn(&Worker, &Span) -> [i64; N] + Sync,
    ) -> Result<Self> {
        let profile = selection.profile;
        if !selection.workers.par_iter().any(|&worker| Modules::exist_in(&profile.workers[worker])) {
            return Ok(Self(BTreeMap::new()));
        }
        let mut places: Vec<Vec<Option<usize>>> =
            profile.workers.iter().map(|worker| vec![None; worker.nodes.len()]).collect();
        for (place, node) in graph.nodes.iter().enumerate() {
            node.members.iter().for_each(|member| places[member.worker][member.node] = Some(place));
        }
        let fields = [&[Field::Node, Field::Counts], &Modules::FIELDS[..], fields].concat();
        let of_worker = |&id: &WorkerId| {
            let worker = &profile.workers[id];
            let modules = Modules::read(profile, id)?;
            let mut sums = HashMap::<(NodeId, StringId), [i64; N]>::default();
            profile.scan(id, Some(&fields), None, |spans| {
                for span in spans.rows.iter().filter(|span| matches!(span.counts, Counts::Cpu | Counts::Accelerator)) {
                    add(sums.entry((span.node, modules.of(span))).or_insert([0; N]), measure(worker, span));
                }
            })?;
            let mut all = Self(BTreeMap::new());
            all.extend(
                sums.into_iter()
                    .filter_map(|((node, path), sums)| Some(((places[id][node]?, worker.string(path)), sums))),
            );
            Ok(all)
        };
        let join = |mut all: Self, more: Self| {
            all.extend(more.0);
            Ok(all)
        };
        selection.workers.par_iter().map(of_worker).try_reduce(|| Self(BTreeMap::new()), join)
    }

    fn extend(&mut self, more: impl IntoIterator<Item = ((usize, &'a str), [i64; N])>) {
        more.into_iter().for_each(|(key, sums)| add(self.0.entry(key).or_insert([0; N]), sums));
    }

    /// Each module's path and sums, in the order of the paths.
    pub(crate) fn of_node(&self, place: usize) -> impl Iterator<Item = (&'a str, [i64; N])> {
        self.0.range((place, "")..(place + 1, "")).map(|(&(_, path), &sums)| (path, sums))
    }
}
