//! Gathers each timeline's calls by their group, and says what each group is for.

use std::collections::BTreeMap;

use fleetprof_common::{Axis, CallId, CollectiveKind, Group, TimelineId, collectives::Collective};
use fleetprof_vocabulary::groups;
use foldhash::HashMap;
use rayon::prelude::*;

use super::{
    purpose::Purpose,
    stages::{self, Place},
    traffic::{self, Progress, Traffic},
};
use crate::model::{job::Job, timeline::Timeline};

/// One timeline's calls of one sort on one group.
pub(super) struct UsedGroup {
    pub(super) calls: Vec<CallId>,
    /// None if it is not known.
    pub(super) size: Option<u32>,
    pub(super) purpose: Purpose,
    pub(super) is_described: bool,
}

/// One group may serve several axes, each with its own sort of calls.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sort {
    Pairwise,
    AllToAll,
    Other,
}

/// The members that a collective was matched across. One timeline's groups differ in these figures.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Matched {
    count: u32,
    sum_of_ids: usize,
    spans_stages: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct GroupKey {
    /// The first of the timeline's channels that has the group.
    channel: usize,
    sort: Sort,
    /// Only for a group whose size the trace does not state.
    matched: Option<Matched>,
}

impl Matched {
    fn of(Collective { members }: &Collective, places: &[Place]) -> Self {
        Self {
            count: members.len() as u32,
            sum_of_ids: members.iter().map(|member| member.timeline.index()).sum(),
            spans_stages: members.iter().any(|member| places[member.timeline] != places[members[0].timeline]),
        }
    }
}

fn stated_size(group: &Group) -> Option<u32> {
    group.size.or(u32::try_from(group.members.len()).ok().filter(|&count| count > 0))
}

/// `matched` is by collective.
fn calls_by_group(timeline: &Timeline, matched: &[Matched]) -> BTreeMap<GroupKey, Vec<CallId>> {
    let caller = &timeline.caller;
    let mut firsts = HashMap::<&Group, usize>::default();
    let channels = caller.channels.iter().enumerate();
    let firsts: Vec<usize> = channels.map(|(place, channel)| *firsts.entry(&channel.group).or_insert(place)).collect();
    let mut groups = BTreeMap::<GroupKey, Vec<CallId>>::new();
    for call in caller.call_ids() {
        let channel = caller.channel_of(call);
        let sort = match channel.kind {
            _ if stages::is_pairwise(caller, call) => Sort::Pairwise,
            CollectiveKind::AllToAll => Sort::AllToAll,
            _ => Sort::Other,
        };
        let collective = timeline.timings[call].collective.filter(|_| stated_size(&channel.group).is_none());
        let key =
            GroupKey { channel: firsts[caller.calls[call].channel], sort, matched: collective.map(|id| matched[id]) };
        groups.entry(key).or_default().push(call);
    }
    groups
}

/// By timeline. Groups of one member are left out.
pub(super) fn find(job: &Job, places: &[Place]) -> Vec<Vec<UsedGroup>> {
    let matched: Vec<Matched> = job.collectives.iter().map(|collective| Matched::of(collective, places)).collect();
    let has_all_ranks = job.absent_ranks().is_none();
    let of_timeline = |id: TimelineId| {
        let timeline = &job.timelines[id];
        let progress = Progress::of(timeline);
        let used = |(key, calls): (GroupKey, Vec<CallId>)| {
            let group = &timeline.caller.channels[key.channel].group;
            let described = groups::axis(&group.description);
            let mut collectives = calls.iter().filter_map(|&call| timeline.timings[call].collective);
            let purpose = match (described, key.sort) {
                (Some(axis), _) => Purpose::Known(axis),
                (None, Sort::Pairwise) if places[id] == Place::NoPipeline => Purpose::Perhaps(Axis::Pipeline),
                (None, Sort::Pairwise) => Purpose::Known(Axis::Pipeline),
                _ if collectives.any(|id| matched[id].spans_stages) => Purpose::AcrossStages,
                (None, Sort::AllToAll) => traffic::purpose_of_all_to_alls(calls.len(), timeline.steps.len()),
                (None, Sort::Other) => Traffic::of(timeline, &calls, &progress).purpose(),
            };
            let size = stated_size(group).or(key.matched.filter(|_| has_all_ranks).map(|matched| matched.count));
            UsedGroup { calls, size, purpose, is_described: described.is_some() }
        };
        calls_by_group(timeline, &matched).into_iter().map(used).filter(|group| group.size != Some(1)).collect()
    };
    (0..job.timelines.len()).into_par_iter().map(TimelineId::at).map(of_timeline).collect()
}
