//! Finds the pipeline stages.
//!
//! In each step, the first stage sends before it has received anything. Every other stage first waits for the one
//! before it. That holds for any schedule, also where sends are batched, or interleaved stages close the chain to a ring.

use std::collections::BTreeMap;

use fleetprof_common::{
    CallId, CollectiveKind, StepId, TimelineId,
    collectives::{Caller, Flow},
};
use foldhash::{HashMap, HashSet};

use super::most_frequent;
use crate::model::{job::Job, timeline::Timeline};

/// Sends make no pipeline if one stage would have more than this many times the members of another, as when all ranks
/// report to one.
const MOST_UNEVEN_STAGES: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Place {
    NoPipeline,
    Stage(usize),
    /// This many stages after one that has no trace here.
    AfterUnknown(usize),
}

impl Place {
    pub(super) fn stage(self) -> Option<usize> {
        match self {
            Self::Stage(stage) => Some(stage),
            _ => None,
        }
    }

    fn next(self) -> Self {
        match self {
            Self::Stage(stage) => Self::Stage(stage + 1),
            Self::AfterUnknown(stages) => Self::AfterUnknown(stages + 1),
            Self::NoPipeline => Self::AfterUnknown(0),
        }
    }
}

/// What a timeline waits for before its first send of a step.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Upstream {
    Unknown,
    Nothing,
    Timeline(TimelineId),
}

/// A send, a receive or a batch of those. A labelled one is an op that every member of a program runs.
pub(super) fn is_pairwise(caller: &Caller, call: CallId) -> bool {
    let channel = caller.channel_of(call);
    caller.calls[call].flow.is_one_way() || (channel.kind == CollectiveKind::SendReceive && channel.label.is_empty())
}

/// `calls` are a step's pairwise ones. A receive may be posted early, so it is its end that counts.
fn opening_receive(caller: &Caller, calls: &[CallId]) -> Option<CallId> {
    let (receives, sends): (Vec<CallId>, Vec<CallId>) =
        calls.iter().partition(|&&call| caller.calls[call].flow == Flow::Receive);
    let first = receives.into_iter().min_by_key(|&call| caller.calls[call].end)?;
    sends.iter().all(|&send| caller.calls[first].end <= caller.calls[send].start).then_some(first)
}

/// The timeline of each rank that has just one.
fn timelines_by_rank(job: &Job) -> HashMap<i64, TimelineId> {
    let lone = job.timeline_ids().filter(|&id| !job.timelines[id].is_one_of_several);
    lone.filter_map(|id| Some((job.info(id).rank?, id))).collect()
}

/// None unless it sends or receives in at least half of its steps.
fn upstream(job: &Job, id: TimelineId, by_rank: &HashMap<i64, TimelineId>) -> Option<Upstream> {
    let Timeline { caller, timings, steps, .. } = &job.timelines[id];
    let mut by_step = BTreeMap::<StepId, Vec<CallId>>::new();
    for call in caller.call_ids().filter(|&call| is_pairwise(caller, call)) {
        by_step.entry(caller.calls[call].step).or_default().push(call);
    }
    by_step.remove(&StepId::NONE);
    if 2 * by_step.len() < steps.len() {
        return None;
    }
    let sender = |receive: CallId| {
        let pair = timings[receive].collective.map(|it| &job.collectives[it].members).filter(|it| it.len() == 2);
        let matched = pair.into_iter().flatten().map(|member| member.timeline).find(|&member| member != id);
        matched.or_else(|| by_rank.get(&caller.calls[receive].peer?.into()).copied())
    };
    most_frequent(by_step.values().map(|calls| match opening_receive(caller, calls) {
        Some(receive) => sender(receive).map_or(Upstream::Unknown, Upstream::Timeline),
        None => Upstream::Nothing,
    }))
}

/// Puts each timeline one stage after its upstream. Both slices are by timeline, and the places that are known stay.
fn follow(upstreams: &[Option<Upstream>], known: &[Option<Place>]) -> Vec<Place> {
    let mut places = known.to_vec();
    for start in TimelineId::all(upstreams.len()) {
        let mut path = Vec::new();
        let mut next = Some(start);
        while let Some(id) = next.take().filter(|&id| places[id].is_none()) {
            // The last case stands if the upstreams form a circle.
            places[id] = Some(match upstreams[id] {
                None => Place::NoPipeline,
                Some(Upstream::Nothing) => Place::Stage(0),
                Some(_) => Place::AfterUnknown(0),
            });
            if let Some(Upstream::Timeline(before)) = upstreams[id] {
                path.push((id, before));
                next = Some(before);
            }
        }
        for (id, before) in path.into_iter().rev() {
            places[id] = places[before].map(Place::next);
        }
    }
    places.into_iter().flatten().collect()
}

/// A timeline whose upstream has no trace is in the stage of those that it shares a group with. That is never the
/// first, with which the last stage may share its embeddings.
fn stage_of_partners(job: &Job, id: TimelineId, places: &[Place]) -> Option<Place> {
    let Timeline { caller, timings, .. } = &job.timelines[id];
    let mut seen = HashSet::default();
    let calls = caller.call_ids().filter(|&call| !is_pairwise(caller, call) && seen.insert(caller.calls[call].channel));
    most_frequent(calls.filter_map(|call| {
        let members = &job.collectives[timings[call].collective?].members;
        let mut stages = members.iter().filter_map(|member| places[member.timeline].stage());
        let first = stages.next().filter(|&stage| stage > 0)?;
        stages.all(|stage| stage == first).then_some(Place::Stage(first))
    }))
}

/// The number of timelines in each stage.
pub(super) fn stage_sizes(places: &[Place]) -> Vec<usize> {
    let mut sizes = BTreeMap::<usize, usize>::new();
    places.iter().filter_map(|place| place.stage()).for_each(|stage| *sizes.entry(stage).or_default() += 1);
    sizes.into_values().collect()
}

/// In a ring of equals, as in ring attention, all send first and so form one stage.
fn is_pipeline(sizes: &[usize]) -> bool {
    let largest = sizes.iter().copied().max().unwrap_or(0);
    sizes.len() > 1 && sizes.iter().all(|size| MOST_UNEVEN_STAGES * size >= largest)
}

/// For the live watch, which knows only each worker's upstream, or None for one that does not send or receive.
/// Gives each a number that it shares with the others of its stage.
pub fn roles(upstreams: &[Option<Upstream>]) -> Vec<usize> {
    let places = follow(upstreams, &vec![None; upstreams.len()]);
    if !upstreams.contains(&Some(Upstream::Unknown)) && !is_pipeline(&stage_sizes(&places)) {
        return vec![0; places.len()];
    }
    let mut roles = BTreeMap::new();
    let role = |place: &Place| {
        let next = roles.len();
        *roles.entry(*place).or_insert(next)
    };
    places.iter().map(role).collect()
}

/// By timeline.
pub(super) fn find(job: &Job) -> Vec<Place> {
    let by_rank = timelines_by_rank(job);
    let upstreams: Vec<_> = job.timeline_ids().map(|id| upstream(job, id, &by_rank)).collect();
    let places = follow(&upstreams, &vec![None; upstreams.len()]);
    let by_partners = |id| (places[id] == Place::AfterUnknown(0)).then(|| stage_of_partners(job, id, &places))?;
    let places = follow(&upstreams, &job.timeline_ids().map(by_partners).collect::<Vec<_>>());
    let may_be_part_of_one = job.absent_ranks().is_some() && places.iter().any(|&place| place > Place::Stage(0));
    if may_be_part_of_one || is_pipeline(&stage_sizes(&places)) {
        places
    } else {
        vec![Place::NoPipeline; places.len()]
    }
}

#[cfg(test)]
mod tests {
    use super::{Place::*, *};

    fn after(place: usize) -> Option<Upstream> {
        Some(Upstream::Timeline(TimelineId::at(place)))
    }

    #[test]
    fn stages_follow_the_first_receive_in_any_order_of_ranks() {
        let upstreams = [after(3), None, Some(Upstream::Nothing), after(2), after(5), Some(Upstream::Unknown)];
        let places = follow(&upstreams, &[None; 6]);
        assert_eq!(places, [Stage(2), NoPipeline, Stage(0), Stage(1), AfterUnknown(1), AfterUnknown(0)]);
    }

    #[test]
    fn a_circle_of_upstreams_gives_no_stage() {
        assert!(follow(&[after(1), after(0), after(2)], &[None; 3]).iter().all(|place| place.stage().is_none()));
    }

    #[test]
    fn a_pipeline_has_several_stages_of_like_sizes() {
        assert!(is_pipeline(&[4, 2]));
        assert!(!is_pipeline(&[5, 2]));
        assert!(!is_pipeline(&[4]));
    }
}
