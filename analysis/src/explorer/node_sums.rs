//! Figures of the spans that tfprof counts, summed for each node of each selected worker.

use fleetprof_common::{Counts, Field, Span, WorkerId};
use fleetprof_store::Selection;
use fleetprof_tfprof::GraphNode;
use rayon::prelude::*;

use crate::error::QueryError;

/// By worker and then by node. A worker that is not selected has no nodes.
pub(super) struct NodeSums<T>(Vec<Vec<T>>);

impl<T: Clone + Default + Send> NodeSums<T> {
    /// `add` takes a span into its node's sums, and reads only `fields` of it.
    pub(super) fn read(
        selection: &Selection,
        fields: &[Field],
        add: impl Fn(&mut T, &Span) + Sync,
    ) -> Result<Self, QueryError> {
        let profile = selection.profile;
        let fields = [&[Field::Node, Field::Counts], fields].concat();
        let of_worker = |worker: WorkerId| {
            let mut sums = Vec::new();
            if selection.includes_worker(worker) {
                sums.resize(profile.workers[worker].nodes.len(), T::default());
                profile.scan(worker, Some(&fields), None, |spans| {
                    for span in
                        spans.rows.iter().filter(|span| matches!(span.counts, Counts::Cpu | Counts::Accelerator))
                    {
                        add(&mut sums[span.node], span);
                    }
                })?;
            }
            Ok(sums)
        };
        (0..profile.workers.len()).into_par_iter().map(WorkerId::at).map(of_worker).collect::<Result<_, _>>().map(Self)
    }

    /// By node.
    pub(super) fn of_worker(&self, worker: WorkerId) -> &[T] {
        &self.0[worker]
    }

    /// The sums of each worker that has the node, in the order of its members.
    pub(super) fn of_node<'s>(&'s self, node: &'s GraphNode) -> impl Iterator<Item = &'s T> {
        node.members.iter().map(|member| &self.0[member.worker][member.node])
    }

    /// One figure over all workers that have the node.
    pub(super) fn total(&self, node: &GraphNode, figure: impl Fn(&T) -> i64) -> i64 {
        self.of_node(node).map(figure).fold(0, i64::saturating_add)
    }
}
