//! The job's pipeline stages. Sends and receives that join timelines into chains make pipelines, whose stages go by rank.

use std::collections::BTreeMap;

use fleetprof_common::{TimelineId, WorkerId};

use super::job::Job;

/// A trace may not name a send's peer, so the odd pair may be wrong. A neighbour has one in this many of them at least.
const NEIGHBOUR_DIVISOR: usize = 5;

impl Job<'_> {
    /// By timeline: those among `members` that it regularly sends to or receives from.
    fn neighbours(&self, members: &[TimelineId]) -> Vec<Vec<TimelineId>> {
        let mut peers = vec![Vec::new(); self.timelines.len()];
        for collective in &self.collectives {
            if let [a, b] = collective.members[..]
                && self.timelines[a.timeline].caller.calls[a.call].flow.is_one_way()
                && [a, b].iter().all(|end| members.binary_search(&end.timeline).is_ok())
            {
                peers[a.timeline].push(b.timeline);
                peers[b.timeline].push(a.timeline);
            }
        }
        let regular = |mut peers: Vec<TimelineId>| {
            peers.sort_unstable();
            let runs = peers.chunk_by(|a, b| a == b).filter(|run| NEIGHBOUR_DIVISOR * run.len() >= peers.len());
            runs.map(|run| run[0]).collect()
        };
        peers.into_iter().map(regular).collect()
    }

    /// The `members`, which must be rising, by stage. Those in no pipeline come first, as one set.
    pub(super) fn stages(&self, members: &[TimelineId]) -> Vec<Vec<TimelineId>> {
        let neighbours = self.neighbours(members);
        let mut ends: Vec<TimelineId> = members.iter().copied().filter(|&id| neighbours[id].len() == 1).collect();
        ends.sort_by_key(|&id| self.info(id).rank);
        let mut stage_of = vec![None::<usize>; self.timelines.len()];
        for end in ends {
            let mut next = Some(end).filter(|&end| stage_of[end].is_none());
            let mut stage = 0;
            while let Some(id) = next {
                stage_of[id] = Some(stage);
                stage += 1;
                next = neighbours[id].iter().copied().find(|&neighbour| stage_of[neighbour].is_none());
            }
        }
        let mut stages = BTreeMap::<Option<usize>, Vec<TimelineId>>::new();
        members.iter().for_each(|&id| stages.entry(stage_of[id]).or_default().push(id));
        stages.into_values().collect()
    }

    /// The sets of workers that do the same work.
    pub(crate) fn peer_sets(&self) -> Vec<Vec<WorkerId>> {
        let members: Vec<TimelineId> = self.timeline_ids().filter(|&id| !self.timelines[id].steps.is_empty()).collect();
        self.stages(&members).into_iter().map(|stage| self.workers_of(stage)).collect()
    }
}
